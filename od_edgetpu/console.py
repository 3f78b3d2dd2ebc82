"""Notices and progress bars. Both go to stderr, which leaves stdout to results."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import TypeVar

Item = TypeVar("Item")


def notice(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def progress(items: Iterable[Item], title: str, total: int | None = None) -> Iterable[Item]:
    """A bar on a terminal, and a single line in a log."""
    if not sys.stderr.isatty():
        notice(f"{title}...")
        return items
    from tqdm import tqdm

    return tqdm(items, desc=title, total=total, leave=False, dynamic_ncols=True)
