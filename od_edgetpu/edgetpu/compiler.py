"""Running the real Edge TPU compiler, and judging what it wrote."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import re
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from od_edgetpu.console import notice
from od_edgetpu.edgetpu.predict import predict
from od_edgetpu.errors import InputError
from od_edgetpu.graph import flatbuffer

PROGRAM = "edgetpu_compiler"
WHERE_TO_GET = "It runs only on x86-64 Linux: https://coral.ai/docs/edgetpu/compiler/"
_MAX_LOG_BYTES = 1 << 20
_TABLE_ROW = re.compile(r"^(\w+) +(\d{1,9}) +([A-Z].*?)\s*$", re.MULTILINE)
_FIGURES = {
    "version": "Edge TPU Compiler version",
    "cached": "On-chip memory used for caching model parameters:",
    "streamed": "Off-chip memory used for streaming uncached model parameters:",
}
# The failures that a shorter segment has been seen to cure: large activations, and those without a reason.
_SEGMENT_FAILED = re.compile(r"large activation tensors|seconds\.\s+Compilation child .*\s+Compilation failed!")
_CAUSE = re.compile(r"^(?:ERROR: |Compilation failed[: ]|Internal compiler error|Invalid model).*", re.MULTILINE)


@dataclasses.dataclass(frozen=True)
class Compilation:
    log: str
    model: bytes | None = None
    error: str | None = None  # why there is no model

    def to_json(self) -> dict[str, Any]:
        facts: dict[str, Any] = {"passed": self.model is not None, "error": self.error, **parse_log(self.log)}
        if self.model is not None:  # the file is better evidence than the log, which has no names for custom ops
            mapping = predict(flatbuffer.read(self.model))
            facts.update(segments=mapping.segments, cpu_ops=mapping.to_json()["cpu_ops"])
        return facts


def find_compiler(named: Path | None) -> Path | None:
    """The program that --compiler names, which must exist, or else the one on the PATH, if any."""
    found = (named and shutil.which(named.absolute())) or shutil.which(named or PROGRAM)
    if named and not found:
        raise InputError(f"{named}: this is not a program that can be run. Check --compiler.")
    return Path(found).absolute() if found else None


def parse_log(log: str) -> dict[str, Any]:
    figures = {key: re.search(rf"^{label} *(\S+)", log, re.MULTILINE) for key, label in _FIGURES.items()}
    rows = dict.fromkeys(_TABLE_ROW.findall(log))  # the table is both printed and written to a file
    return {
        **{key: match and match[1] for key, match in figures.items()},
        "table": [{"op": kind, "count": int(count), "status": status} for kind, count, status in rows],
    }


def run_compiler(program: Path, model: bytes, timeout: int) -> Compilation:
    """Never raises for the compiler's own failure: the uncompiled model is still worth keeping."""
    first = _attempt([str(program)], model, timeout)
    if first.model is not None or not _SEGMENT_FAILED.search(first.log):
        return first
    notice("The compiler failed. Trying again with fewer ops on the Edge TPU...")
    second = _attempt([str(program), "-d"], model, timeout)
    return dataclasses.replace(second, log=f"{first.log}\n{second.log}")


def _attempt(command: list[str], model: bytes, timeout: int) -> Compilation:
    with tempfile.TemporaryDirectory(prefix="od-edgetpu-") as name:
        folder = Path(name)
        source, compiled, printed = folder / "model.tflite", folder / "model_edgetpu.tflite", folder / "printed.txt"
        source.write_bytes(model)
        failure = _execute([*command, "-s", "-t", str(timeout), "-o", name, str(source)], printed, timeout)
        log = "\n".join(_tail(path) for path in (printed, compiled.with_suffix(".log")) if path.is_file())
        content = compiled.read_bytes() if compiled.is_file() else b""
    failure = failure or _fault_of(content)
    if failure is None:
        return Compilation(log, content)
    cause = _CAUSE.search(log)
    return Compilation(
        log, error=f'The compiler {failure}: "{cause[0][:200].strip()}"' if cause else f"The compiler {failure}."
    )


def _execute(command: list[str], printed: Path, timeout: int) -> str | None:
    with printed.open("wb") as sink:
        try:
            process = subprocess.Popen(
                command, cwd=printed.parent, stdin=subprocess.DEVNULL, stdout=sink, stderr=sink, start_new_session=True
            )
        except OSError as error:
            return f"could not be started ({error.strerror})"
    try:
        status = process.wait(timeout)
    except subprocess.TimeoutExpired:
        return f"did not finish within --compiler_timeout={timeout} seconds"
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)  # the compiler does its work in a child process
        process.wait()
    if status < 0:
        return f"crashed ({signal.strsignal(-status)})"
    return f"ended with status {status}" if status else None


def _tail(path: Path) -> str:
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - _MAX_LOG_BYTES))
        return file.read().decode(errors="replace")


def _fault_of(compiled: bytes) -> str | None:
    """The compiler can exit with 0 and leave a stub, or a model of which nothing is mapped."""
    try:
        segments = predict(flatbuffer.read(compiled)).segments
    except InputError:
        return "wrote no usable model"
    return None if segments else "mapped no op to the Edge TPU"
