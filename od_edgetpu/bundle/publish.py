"""Replacing several files of a folder, all or none."""

from __future__ import annotations

import contextlib
import itertools
import os
import shutil
import tempfile
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from od_edgetpu.console import notice
from od_edgetpu.errors import InputError


@contextlib.contextmanager
def staging_area(folder: Path) -> Iterator[Path]:
    """A scratch folder inside `folder`. Afterwards it is gone, and so are the parents made for it if they are empty."""
    missing: list[Path] = []
    try:
        missing = list(itertools.takewhile(lambda path: not path.exists(), (folder, *folder.parents)))
        folder.mkdir(parents=True, exist_ok=True)
        area = Path(tempfile.mkdtemp(prefix=".od-edgetpu-", dir=folder))
        try:
            yield area
        finally:
            shutil.rmtree(area, ignore_errors=True)
    except OSError as error:
        cause = "it is a file" if isinstance(error, FileExistsError) else error.strerror
        raise InputError(f"{folder}: cannot write the output folder ({cause}). Choose another --output_dir.") from None
    finally:
        for path in missing:
            with contextlib.suppress(OSError):
                path.rmdir()


def publish(folder: Path, files: Mapping[str, bytes | None], keep: Collection[str]) -> None:
    """Writes each file, or removes it for None. The present files named in `keep` live on under another name."""
    with staging_area(folder) as area:
        leaving, arriving = [], []
        for name, content in files.items():
            if os.path.lexists(folder / name):
                leaving.append((folder / name, _spare_name(folder / name) if name in keep else area / f"old-{name}"))
            if content is not None:
                _write(area / name, content)
                arriving.append((area / name, folder / name))
        _move_all([*leaving, *arriving])
    for old, new in leaving:
        if old.name in keep:
            notice(f"{old} was not as od-edgetpu left it, so it is kept as {new.name}.")


def _spare_name(path: Path) -> Path:
    candidates = (path.with_name(f"{path.name}.previous{number or ''}") for number in itertools.count())
    return next(candidate for candidate in candidates if not os.path.lexists(candidate))


def _write(path: Path, content: bytes) -> None:
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())  # a full disk must show before the earlier result is touched


def _move_all(moves: list[tuple[Path, Path]]) -> None:
    begun = []
    try:
        for source, target in moves:
            begun.append((source, target))
            source.rename(target)
    except BaseException:
        for source, target in reversed(begun):
            if not os.path.lexists(source):
                target.rename(source)
        raise
