"""The images of one export."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

import numpy as np

from od_edgetpu.data.checks import calibration_warnings
from od_edgetpu.data.example import fit_image
from od_edgetpu.data.source import Sample, open_source
from od_edgetpu.graph.model import Quantization
from od_edgetpu.options import ConvertOptions, Size
from od_edgetpu.parallel import ordered_map
from od_edgetpu.preprocessing import Preprocessing

_CHECKED_IMAGES = 24


def draw_samples(
    options: ConvertOptions, preprocessing: Preprocessing, size: Size | None
) -> tuple[Sample, Sample | None]:
    """For calibration, and for verification if that has images of its own."""
    assert options.calibration
    calibration = open_source(options.calibration, preprocessing).sample(
        options.num_calibration_images, options.seed, size
    )
    if not (options.verify and options.eval):
        return calibration, None
    return calibration, open_source(options.eval, preprocessing).sample(options.num_eval_images, options.seed, size)


@dataclasses.dataclass(frozen=True)
class CalibrationImages:
    """A sample at the model's size. Iterating gives the values that the uint8 input stands for."""

    sample: Sample
    size: Size
    resize: str
    quantization: Quantization

    def __len__(self) -> int:
        return len(self.sample)

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self.quantization.dequantize(pixels[None]) for pixels in self.pixels())

    def pixels(self) -> Iterator[np.ndarray]:
        return ordered_map(lambda example: fit_image(example.pixels, self.size, self.resize), self.sample)

    def first(self, count: int) -> CalibrationImages:
        return dataclasses.replace(self, sample=self.sample.select(range(min(count, len(self)))))

    def warnings(self) -> list[str]:
        return self.sample.warnings + calibration_warnings(self.first(_CHECKED_IMAGES).pixels())
