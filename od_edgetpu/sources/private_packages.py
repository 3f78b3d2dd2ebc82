"""Packages that cannot be ordinary dependencies: the user's own copy if there is one, else a pinned one in the cache.

third_party/README.md gives the reasons.
"""

from __future__ import annotations

import dataclasses
import importlib.metadata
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
TENSORFLOW_DISTRIBUTIONS = ("tensorflow", "tensorflow-cpu", "tensorflow-macos", "tensorflow-intel", "tf-nightly")


@dataclasses.dataclass(frozen=True)
class Package:
    title: str
    module: str
    landmark: str  # a folder inside it, which tells it from a mere folder of its name in the working directory
    pin_start: str  # picks its line of pins.txt

    def find(self) -> Path | None:
        spec = importlib.util.find_spec(self.module)
        folders = [Path(folder) for folder in spec.submodule_search_locations or ()] if spec else []
        folders += [self._private_folder(pin) for pin in self._pins()]
        return next((folder for folder in folders if (folder / self.landmark).is_dir()), None)

    def require(self) -> Path:
        folder = self.find()
        if folder is None and install_is_forbidden():
            raise InputError(
                f"{self.title} is not installed, and {NO_INSTALL_VARIABLE} forbids fetching it. "
                f"Run `od-edgetpu doctor --install`, or put your own `{self.module}` on PYTHONPATH."
            )
        return folder or self.install()

    def search_path(self) -> list[str]:
        """What `sys.path` needs at its end for the package to import."""
        folder = self.require()
        return [str(folder.parent)] if folder.is_relative_to(cache_folder()) else []

    def install(self) -> Path:
        """The copy appears by one rename, so a process that races with this one sees all of it or nothing."""
        if not self._pins():
            raise InputError(f"{self.title} is not installed. Run `pip install '{self.pin_start}*'`.")
        (pin,) = self._pins()
        folder = self._private_folder(pin)
        notice(f"Installing {pin.split()[0]} into {folder.parent}. This happens once.")
        try:
            cache_folder().mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=cache_folder(), prefix="installing-") as staging:
                self._pip_install(pin, Path(staging)).rename(folder.parent)
        except OSError as error:
            if not os.path.isdir(folder / self.landmark):  # noqa: PTH112 (Path.is_dir raises where access is denied)
                raise InputError(
                    f"{folder.parent}: cannot install here ({error.strerror}). "
                    "Remove that folder if it exists, or set XDG_CACHE_HOME to a folder that can be written."
                ) from None
        return folder

    def _pins(self) -> list[str]:
        lines = (THIRD_PARTY / "pins.txt").read_text("utf-8").splitlines()
        return [line for line in lines if line.startswith(self.pin_start)]

    def _private_folder(self, pin: str) -> Path:
        return cache_folder() / pin.split()[0].replace("==", "-") / self.module

    def _pip_install(self, pin: str, staging: Path) -> Path:
        requirements, target = staging / "requirements.txt", staging / "target"
        requirements.write_text(pin, "utf-8")
        options = ["--no-deps", "--require-hashes", "--no-user", "--no-input", "--quiet"]
        command = [sys.executable, "-m", "pip", "install", *options, f"--target={target}", f"-r{requirements}"]
        pip = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
        if pip.returncode:
            reasons = re.findall(r"(?im)^error: (.+)", pip.stderr) or pip.stderr.splitlines() or ["no reason given"]
            raise InputError(
                f"pip could not install {pin.split()[0]} ({reasons[-1].strip()}). Check the network and run "
                f"`od-edgetpu doctor --install`, or put your own `{self.module}` on PYTHONPATH."
            )
        return target


OBJECT_DETECTION = Package("The Object Detection API", "object_detection", "protos", "tf-models-research-object-")


def keras_2() -> Package | None:
    """The tf-keras that suits the installed TensorFlow. None if `keras` is itself Keras 2."""
    if (installed_version("keras") or "").startswith("2."):
        return None
    release = ".".join((installed_version(*TENSORFLOW_DISTRIBUTIONS) or "").split(".")[:2])
    return Package("Keras 2 (tf-keras)", "tf_keras", "src", f"tf-keras=={release}.")


def install_is_forbidden() -> bool:
    return os.environ.get(NO_INSTALL_VARIABLE, "0") not in ("", "0")


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "od_edgetpu"


def installed_version(*distributions: str) -> str | None:
    """Of the first one that is installed."""
    found = (found for name in distributions for found in importlib.metadata.distributions(name=name))
    return next((distribution.version for distribution in found), None)
