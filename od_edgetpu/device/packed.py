"""The files packed into a model. TFLite metadata appends them as a zip archive."""

from __future__ import annotations

import io
import json
import zipfile
import zlib
from typing import NamedTuple

from od_edgetpu.errors import InputError
from od_edgetpu.files import MAX_TEXT_BYTES

_DAMAGE = (zipfile.BadZipFile, zlib.error, ValueError, AttributeError, RuntimeError, EOFError)


class Packed(NamedTuple):
    labels: list[str | None] | None = None
    resize: str = "stretch"


def read_packed(content: bytes, origin: str) -> Packed:
    try:
        archive = zipfile.ZipFile(io.BytesIO(content))
    except zipfile.BadZipFile:
        return Packed()

    def text(name: str) -> str:
        with archive.open(name) as file:
            return file.read(MAX_TEXT_BYTES).decode("utf-8-sig")

    names = archive.namelist()
    label_files = [name for name in names if "label" in name.lower()]
    try:
        lines = text(label_files[0]).splitlines() if label_files else []
        settings = json.loads(text("preprocessing.json")) if "preprocessing.json" in names else {}
        resize = settings.get("resize", "stretch")
        if resize not in ("stretch", "pad"):
            raise ValueError(resize)
    except _DAMAGE:
        raise InputError(f"{origin}: the files packed into the model are damaged. Copy or export it again.") from None
    return Packed([None if line.strip() in ("", "???") else line.strip() for line in lines] or None, resize)
