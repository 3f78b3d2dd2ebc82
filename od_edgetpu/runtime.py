"""Whichever TFLite runtime is installed, started without its log lines."""

from __future__ import annotations

import contextlib
import importlib
import os
import sys
import threading
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from od_edgetpu.errors import InputError

_RUNTIMES = ("ai_edge_litert.interpreter", "tflite_runtime.interpreter")
_STDERR_LOCK = threading.Lock()


def runtime_module() -> ModuleType:
    for name in _RUNTIMES:
        with contextlib.suppress(ImportError):
            return importlib.import_module(name)
    raise InputError("No TFLite runtime is installed. Run `pip install ai-edge-litert`.")


def start_interpreter(content: bytes, **settings: Any) -> Any:
    """An allocated interpreter. It has one thread: on N threads, regular NMS drops class N."""
    with _native_log_muted():
        interpreter = runtime_module().Interpreter(model_content=content, num_threads=1, **settings)
        interpreter.allocate_tensors()
    return interpreter


@contextlib.contextmanager
def _native_log_muted() -> Iterator[None]:
    """The runtime announces its delegate on file descriptor 2, and has no setting against that."""
    with _STDERR_LOCK, open(os.devnull, "wb") as nowhere:  # noqa: PTH123
        sys.stderr.flush()
        saved = os.dup(2)
        os.dup2(nowhere.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(saved, 2)
            os.close(saved)
