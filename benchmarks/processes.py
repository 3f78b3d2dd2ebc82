"""The time and the peak memory of a command and all that it starts."""

from __future__ import annotations

import contextlib
import itertools
import resource
import statistics
import subprocess
import time
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import psutil

_SAMPLE_SECONDS = 0.01
_SAMPLES_PER_LISTING = 10  # listing the tree costs far more than reading its memory


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float

    def then(self, later: Cost) -> Cost:
        return Cost(
            self.seconds + later.seconds, self.cpu_seconds + later.cpu_seconds, max(self.megabytes, later.megabytes)
        )

    def columns(self) -> dict[str, str]:
        return {
            "Time, s": f"{self.seconds:.1f}",
            "CPU, s": f"{self.cpu_seconds:.1f}",
            "Peak, MB": f"{self.megabytes:.0f}",
        }


def median(costs: Sequence[Cost]) -> Cost:
    return Cost(*map(statistics.median, zip(*costs)))


def measure(command: Sequence[object], log: Path, statuses: Collection[int] = (0,), **settings: Any) -> Cost:
    """Runs `command` in the folder of `log`, and ends the benchmarks if it fails."""
    cpu_before, start = _children_cpu(), time.perf_counter()
    with log.open("wb") as sink:
        process = subprocess.Popen(list(map(str, command)), stdout=sink, stderr=sink, cwd=log.parent, **settings)
    peak = _peak_bytes(process)
    cost = Cost(time.perf_counter() - start, _children_cpu() - cpu_before, peak / 1e6)
    if process.returncode not in statuses:
        ending = log.read_text(errors="replace")[-3000:]
        raise SystemExit(f"{log.stem} ended with status {process.returncode}:\n{ending}")
    return cost


def _children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _peak_bytes(process: subprocess.Popen[bytes]) -> int:
    root = psutil.Process(process.pid)
    peak, listed, counted = 0, set(), set()
    for sample in itertools.count():
        if process.poll() is not None:
            break
        if sample % _SAMPLES_PER_LISTING == 0:
            # Between fork and exec a child shows its parent's memory, so it counts from its second listing.
            earlier, listed = listed, set(root.children(recursive=True))
            counted = earlier & listed
        peak = max(peak, sum(map(_resident_bytes, (root, *counted))))
        time.sleep(_SAMPLE_SECONDS)
    return peak


def _resident_bytes(process: psutil.Process) -> int:
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.memory_info().rss
    return 0
