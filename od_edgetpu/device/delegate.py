"""The Edge TPU's own runtime library."""

from __future__ import annotations

import ctypes
import sys
from typing import Any

from od_edgetpu.errors import InputError
from od_edgetpu.runtime import runtime_module

LIBRARY = {"darwin": "libedgetpu.1.dylib", "win32": "edgetpu.dll"}.get(sys.platform, "libedgetpu.so.1")


def is_compiled(content: bytes) -> bool:
    return b"edgetpu-custom-op" in content


def load_delegate(origin: str) -> Any:
    needs, instead = f"{origin}: this model is compiled for the Edge TPU", "or give the uncompiled model.tflite."
    try:
        ctypes.CDLL(LIBRARY)
    except OSError:
        raise InputError(
            f"{needs}, and its runtime ({LIBRARY}) is not installed. Install the package libedgetpu1-std, {instead}"
        ) from None
    try:
        return runtime_module().load_delegate(LIBRARY)
    except ValueError:
        raise InputError(
            f"{needs}, and none could be opened. Check that it is attached, that no other program holds it and that "
            f"you are in the group plugdev (USB) or apex (PCIe), {instead}"
        ) from None
