"""Full YOLOv4 at 512, with generated weights."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Callable

import numpy as np

from benchmarks.models import Model
from benchmarks.suite import Suite
from benchmarks.tables import print_table
from od_edgetpu.options import Size
from od_edgetpu.sources.darknet.cfg import Section, read_sections
from od_edgetpu.sources.darknet.layers import Layers

_MODEL = Model("yolov4", "darknet/yolov4.cfg")
_SIZE = Size(512, 512)
_IMAGES = 200
_RESIDUAL_GAIN = 0.3  # at 1, each of the 23 shortcuts would double the variance


def run(suite: Suite) -> None:
    weights = suite.folder / "yolov4.weights"
    _write_weights(_MODEL.flags(suite.shared)["model"], weights)
    flags = {
        "checkpoint": weights,
        "image_size": _SIZE,
        "calibration": suite.repeated_record(_MODEL, 2),
        "num_calibration_images": suite.images(_IMAGES),
        "verify": False,
    }
    rows = []
    for effort in [suite.effort] if suite.effort else ["fast", "auto"]:
        cost, report, _ = suite.export(effort, _MODEL, effort=effort, **flags)
        (mish,) = (record for record in report.rewrites if "mish" in record["name"].lower())
        rows.append(
            {
                "Effort": effort,
                "Effort spent": report.quantization["effort"],
                "Images": report.calibration["images"],
                **cost.columns(),
                "Error of Mish": f"{mish['error']:.2%}",
                "Placement": report.prediction["summary"],
            }
        )
    print_table(rows)


def _write_weights(cfg: Path, path: Path) -> None:
    """The reader's own layers say how many numbers each part takes."""
    random, parts = np.random.RandomState(0), [np.array([0, 2, 5, 0, 0], "<i4")]

    def take(count: int) -> np.ndarray:
        parts.append(next(draws)(count).astype("<f4"))
        return parts[-1]

    sections = read_sections(cfg)[1:]
    draws = (
        draw
        for section, following in zip(sections, sections[1:])
        if section.kind == "convolutional"
        for draw in _draws(random, section, _RESIDUAL_GAIN if following.kind == "shortcut" else 1)
    )
    layers = Layers(_SIZE, 3, take)
    for section in sections:
        layers.add(section)
    with path.open("wb") as file:
        file.writelines(part.tobytes() for part in parts)


def _draws(random: np.random.RandomState, section: Section, gain: float) -> Iterator[Callable[[int], np.ndarray]]:
    """Biases, batch normalisation and a He-scaled kernel, which keeps activations near the bend of Mish."""
    filters = section.integer("filters")
    yield lambda count: random.normal(0, 0.1, count)
    if section.integer("batch_normalize", 0):
        yield lambda _: np.repeat([gain, 0, 1], filters)
    yield lambda count: random.normal(0, np.sqrt(2 * filters / count), count)
