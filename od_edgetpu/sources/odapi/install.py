"""Where `object_detection` is: the user's own, or else a pinned copy in the cache."""

from __future__ import annotations

import importlib.util
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from od_edgetpu.console import notice
from od_edgetpu.errors import InputError
from od_edgetpu.shipped import THIRD_PARTY

NO_INSTALL_VARIABLE = "OD_EDGETPU_NO_INSTALL"
_PIN = THIRD_PARTY / "object_detection" / "requirements.txt"


def private_package() -> Path:
    """Where the pinned copy is, or would be."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute()
    return cache / "od_edgetpu" / re.sub("==", "-", _requirement()) / "object_detection"


def find_package() -> Path | None:
    spec = importlib.util.find_spec("object_detection")
    # A mere folder of that name in the working directory imports too.
    folders = [Path(folder) for folder in spec.submodule_search_locations or ()] if spec else []
    return next((folder for folder in (*folders, private_package()) if (folder / "protos").is_dir()), None)


def require_package() -> Path:
    package = find_package()
    if package is None and os.environ.get(NO_INSTALL_VARIABLE, "0") not in ("", "0"):
        raise InputError(
            f"The Object Detection API is not installed, and {NO_INSTALL_VARIABLE} forbids fetching it. "
            "Run `od-edgetpu doctor --install`, or put your own `object_detection` on PYTHONPATH."
        )
    return package or install_private_package()


def install_private_package() -> Path:
    """The copy appears by one rename, so a process that races with this one sees all of it or nothing."""
    package = private_package()
    home = package.parent
    notice(f"Installing the Object Detection API ({_requirement()}) into {home}. This happens once.")
    try:
        home.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=home.parent, prefix="installing-") as staging:
            _pip_install(Path(staging, "target"))
            Path(staging, "target").rename(home)
    except OSError as error:
        if not (package / "protos").is_dir():
            raise InputError(
                f"{home}: cannot install the Object Detection API here ({error.strerror}). "
                "Remove that folder if it exists, or set XDG_CACHE_HOME to a folder that can be written."
            ) from None
    return package


def _requirement() -> str:
    return _PIN.read_text("utf-8").split()[0]


def _pip_install(target: Path) -> None:
    options = ["--no-deps", "--require-hashes", "--no-user", "--no-input", "--quiet"]
    command = [sys.executable, "-m", "pip", "install", *options, f"--target={target}", f"--requirement={_PIN}"]
    pip = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if pip.returncode:
        reason = (re.findall(r"(?im)^error: (.+)", pip.stderr) or pip.stderr.splitlines() or ["no reason given"])[-1]
        raise InputError(
            f"pip could not install the Object Detection API ({reason.strip()}). Check the network and run "
            "`od-edgetpu doctor --install`, or put your own `object_detection` on PYTHONPATH."
        )
