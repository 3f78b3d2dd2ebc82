"""Decoding images, by their content and not by their name."""

from __future__ import annotations

import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from od_edgetpu.data.example import Example
from od_edgetpu.data.part import Part, UnusableImageError

MAX_PIXELS = 80_000_000
SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".ppm", ".pgm")
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF", "PPM")  # some of Pillow's other readers start programs


def decode(source: bytes | Path, name: str, draft: bool = False) -> np.ndarray:
    """RGB bytes [H, W, 3].

    A file is turned upright by its EXIF tag, as in a viewer. A record's bytes are not, as in training.
    """
    Image.init()
    formats = [known for known in _FORMATS if known in Image.OPEN]
    try:
        with Image.open(io.BytesIO(source) if isinstance(source, bytes) else source, formats=formats) as image:
            if image.width * image.height > MAX_PIXELS:
                raise ValueError(f"it has more than {MAX_PIXELS:,} pixels")
            if draft:
                image.draft(None, (1, 1))
            return _rgb(image if isinstance(source, bytes) else ImageOps.exif_transpose(image))
    except UnidentifiedImageError:
        raise UnusableImageError(f"{name} is not an image ({', '.join(formats)})") from None
    except Exception as error:  # what Pillow raises for a damaged file depends on the format
        raise UnusableImageError(f"{name} cannot be decoded ({error})") from None


def _rgb(image: Image.Image) -> np.ndarray:
    if image.mode.startswith("I"):  # 16-bit grey, which Pillow would clip
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if "transparency" in image.info:
        image = image.convert("RGBA")
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


class ImageFiles(Part):
    def __init__(self, paths: Sequence[Path]) -> None:
        self._paths = paths

    def __len__(self) -> int:
        return len(self._paths)

    def load(self, index: int, draft: bool = False) -> Example:
        path = self._paths[index]
        return Example(str(path), decode(path, str(path), draft))
