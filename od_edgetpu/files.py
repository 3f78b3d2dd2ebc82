"""Reading users' files, with the failures that every reader shares turned into messages."""

from __future__ import annotations

from pathlib import Path

from od_edgetpu.errors import InputError

MAX_TEXT_BYTES = 4 << 20
_LFS_POINTER = b"version https://git-lfs"


def require_file(path: Path, what: str, max_bytes: int | None = None) -> None:
    """Refuses a file that is missing, unreadable, empty, too large or a Git LFS pointer."""
    try:
        with path.open("rb") as file:
            start = file.read(len(_LFS_POINTER))
    except OSError as error:
        raise InputError(f"{path}: cannot read the {what} ({error.strerror}). Check the path.") from None
    if not start:
        raise InputError(f"{path}: the {what} is empty. Copy or create it again.")
    if start == _LFS_POINTER:
        raise InputError(f"{path}: this is a Git LFS pointer, not the {what}. Run `git lfs pull` in its repository.")
    if max_bytes is not None and path.stat().st_size > max_bytes:
        raise InputError(f"{path}: a {what} may have at most {max_bytes >> 20} MiB. Check that this is the right file.")


def read_text(path: Path, what: str) -> str:
    require_file(path, what, MAX_TEXT_BYTES)
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path}: the {what} is not UTF-8 text. Check the file, and save it as UTF-8.") from None
