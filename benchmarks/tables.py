"""Markdown tables on stdout."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tabulate import tabulate

from benchmarks.processes import Cost


def print_table(rows: Sequence[dict[str, Any]]) -> None:
    if rows:
        print(f"\n{tabulate(rows, headers='keys', tablefmt='github', disable_numparse=True)}", flush=True)


def ratio(value: float, base: float) -> str:
    return f"{value / base:.2f}x"


def beside(ours: Cost, theirs: Cost) -> dict[str, str]:
    return {
        **ours.columns(),
        "Speed": ratio(theirs.seconds, ours.seconds),
        "Memory": ratio(ours.megabytes, theirs.megabytes),
    }
