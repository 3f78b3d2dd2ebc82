"""Labelled pictures of circles, squares and triangles."""

from __future__ import annotations

import colorsys
import dataclasses
from collections.abc import Iterator

import numpy as np
from PIL import Image, ImageDraw

LABELS = ("circle", "square", "triangle")
SIDE = 192
_SHAPE_SIDES = (36, 104)
_ATTEMPTS = 6  # at placing a shape where it touches no other
_MOST_SHAPES = 4


@dataclasses.dataclass
class Picture:
    image: Image.Image
    boxes: list[tuple[float, ...]]  # normalised ymin, xmin, ymax, xmax
    classes: list[int]  # indices into LABELS


def draw_pictures(count: int, seed: int) -> Iterator[Picture]:
    random = np.random.default_rng(seed)
    return (_draw_picture(random) for _ in range(count))


def _draw_picture(random: np.random.Generator) -> Picture:
    blotches = Image.fromarray(random.integers(0, 110, (4, 4, 3), np.uint8))
    picture = Picture(blotches.resize((SIDE, SIDE), Image.Resampling.BILINEAR), [], [])
    for _ in range(_ATTEMPTS):
        side = int(random.integers(*_SHAPE_SIDES))
        top, left = random.integers(0, SIDE - side, 2).tolist()
        box = tuple(edge / SIDE for edge in (top, left, top + side, left + side))
        if len(picture.boxes) < _MOST_SHAPES and not any(_overlap(box, other) for other in picture.boxes):
            kind = int(random.integers(len(LABELS)))
            colour = tuple(int(part) for part in colorsys.hsv_to_rgb(random.random(), random.uniform(0, 0.8), 255))
            _draw_shape(ImageDraw.Draw(picture.image), LABELS[kind], left, top, side, colour)
            picture.boxes.append(box)
            picture.classes.append(kind)
    return picture


def _overlap(box: tuple[float, ...], other: tuple[float, ...]) -> bool:
    return all(box[axis] < other[axis + 2] and other[axis] < box[axis + 2] for axis in (0, 1))


def _draw_shape(
    canvas: ImageDraw.ImageDraw, label: str, left: int, top: int, side: int, colour: tuple[int, ...]
) -> None:
    right, bottom = left + side - 1, top + side - 1
    if label == "circle":
        canvas.ellipse((left, top, right, bottom), colour)
    elif label == "square":
        canvas.rectangle((left, top, right, bottom), colour)
    else:
        canvas.polygon([(left, bottom), (right, bottom), ((left + right) / 2, top)], colour)
