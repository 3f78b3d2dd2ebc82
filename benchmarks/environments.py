"""The other routes' environments. Each function makes one, unless it is there, and returns its Python."""

from __future__ import annotations

import subprocess
import sys
from pathlib import Path

from benchmarks.suite import ROOT, Suite
from od_edgetpu.console import notice

_ULTRALYTICS = (
    *("ultralytics==8.4.190", "tensorflow==2.19.0", "tf_keras==2.19.0", "onnx2tf==1.28.2", "onnx==1.17.0"),
    *("ai-edge-litert<1.4", "onnx_graphsurgeon", "onnxruntime", "onnxslim", "sng4onnx"),
)


def stock(suite: Suite) -> Path:
    """TensorFlow 2.15 and the OD API, as a user has them."""
    folder = suite.environments / "stock"
    _run("bash", suite.shared / "baseline/stock_environment", folder)
    return folder / "bin/python"


def ours_on_stock(suite: Suite) -> Path:
    """The packages of `stock`, which stays as it is, under this checkout and what else that needs."""
    base, folder = stock(suite), suite.environments / "ours-on-stock"
    python = _layer(base, folder, "--editable", ROOT, below=_site_packages(base))
    _run(python, "-m", "compileall", "-q", ROOT / "od_edgetpu")  # as a normal install does
    return python


def ultralytics(suite: Suite) -> Path:
    return _layer(sys.executable, suite.environments / "ultralytics", *_ULTRALYTICS)


def _layer(base: Path | str, folder: Path, *requirements: object, below: Path | None = None) -> Path:
    python, ready = folder / "bin/python", folder / "ready"
    if not ready.exists():
        notice(f"Making {folder}...")
        _run(base, "-m", "venv", folder)
        if below:
            (_site_packages(python) / "below.pth").write_text(f"import site; site.addsitedir({str(below)!r})\n")
        _run(python, "-m", "pip", "install", "--quiet", *requirements)
        ready.touch()
    return python


def _site_packages(python: Path) -> Path:
    (folder,) = python.parents[1].glob("lib/python*/site-packages")
    return folder


def _run(*command: object) -> None:
    subprocess.run(list(map(str, command)), stdout=sys.stderr, check=True)
