"""Finding a TensorFlow checkpoint, and checking that its files are all there, without TensorFlow."""

from __future__ import annotations

import glob
import os
import re
from pathlib import Path, PureWindowsPath

from od_edgetpu.errors import InputError
from od_edgetpu.files import read_text, require_file

_FILE_SUFFIX = re.compile(r"\.(index|meta|data-\d{5}-of-\d{5})$")
_INDEX_MAGIC = bytes.fromhex("57fb808b247547db")  # ends every LevelDB table
_STATE_FILE = "checkpoint"
_EXPORT_FOLDER = "checkpoint"


def find_checkpoint(given: Path | None, config: Path) -> Path:
    """The prefix, such as `folder/ckpt-7`, of the checkpoint that `given` means, or else of the newest by `config`.

    `given` is a folder, a prefix, one of a checkpoint's files, or the state file.
    """
    place = config.parent if given is None else given
    if place.name == _STATE_FILE and os.path.isfile(place):  # noqa: PTH113 (Path.is_file raises where access is denied)
        place = place.parent
    prefix = place.parent / _FILE_SUFFIX.sub("", place.name)
    if os.path.isdir(place):  # noqa: PTH112
        newest = _newest_in(place) or _newest_in(place / _EXPORT_FOLDER)
        if newest is None:
            raise InputError(
                f"{place}: there is no checkpoint (a file such as ckpt-1.index) in this folder or in its "
                f"{_EXPORT_FOLDER}/ folder. Give the training folder with --checkpoint."
            )
        prefix = newest
    elif prefix not in _prefixes_in(prefix.parent):
        others = ", ".join(other.name for other in _prefixes_in(prefix.parent)[-7:])
        raise InputError(
            f"{place}: there is no such checkpoint, as {prefix.name}.index is missing. "
            + (f"That folder has {others}; give one of them" if others else "Give the training folder")
            + " with --checkpoint."
        )
    _require_files(prefix)
    return prefix


def _prefixes_in(folder: Path) -> list[Path]:
    """Oldest first."""
    prefixes = (index.with_suffix("") for index in _starting_with(f"{folder}{os.sep}", "*.index"))
    return sorted(prefixes, key=lambda prefix: ([int(n) for n in re.findall(r"\d+", prefix.name)[-1:]], prefix.name))


def _starting_with(start: str, pattern: str) -> list[Path]:
    return [Path(name) for name in sorted(glob.glob(glob.escape(start) + pattern))]  # noqa: PTH207


def _newest_in(folder: Path) -> Path | None:
    prefixes = _prefixes_in(folder)
    if not prefixes:
        return None
    named = _named_by_state_file(folder)
    return named if named in prefixes else prefixes[-1]


def _named_by_state_file(folder: Path) -> Path | None:
    """The state file is only a hint: it may be stale, or hold the paths of another machine."""
    try:
        state = read_text(folder / _STATE_FILE, "checkpoint state file")
    except InputError:
        return None
    match = re.search(r"""^\s*model_checkpoint_path\s*:\s*["'](.+)["']""", state, re.MULTILINE)
    return folder / PureWindowsPath(match[1]).name if match else None


def _require_files(prefix: Path) -> None:
    index = Path(f"{prefix}.index")
    require_file(index, "checkpoint index")
    with index.open("rb") as file:
        file.seek(max(0, index.stat().st_size - len(_INDEX_MAGIC)))
        if file.read() != _INDEX_MAGIC:
            raise InputError(f"{index}: the checkpoint index is truncated or damaged. Copy it again.")
    shards = _starting_with(f"{prefix}.data-", "[0-9]" * 5 + "-of-" + "[0-9]" * 5)
    count = int(shards[0].name[-5:]) if shards else 1
    for number in range(count):
        shard = Path(f"{prefix}.data-{number:05}-of-{count:05}")
        if shard not in shards:
            raise InputError(f"{shard}: this file, which holds the checkpoint's weights, is missing. Copy it here too.")
        require_file(shard, "checkpoint data file")
