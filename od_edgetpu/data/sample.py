"""A seeded choice of usable images."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator

import numpy as np

from od_edgetpu.data.example import Example
from od_edgetpu.data.part import Part, UnusableImageError
from od_edgetpu.errors import InputError
from od_edgetpu.parallel import ordered_map

_MAX_FAILURES_AT_START = 2000


@dataclasses.dataclass(frozen=True)
class Sample:
    """Streams the same images in the same order each time. The order is random, so any first few are a sample too."""

    description: str
    skipped: int  # unusable images that were drawn, and replaced where others were left
    warnings: list[str]
    _images: Part
    _indices: list[int]

    def __len__(self) -> int:
        return len(self._indices)

    def __iter__(self) -> Iterator[Example]:
        return ordered_map(self._images.load, self._indices)

    def select(self, positions: Iterable[int]) -> Sample:
        return dataclasses.replace(self, _indices=[self._indices[position] for position in positions])

    def in_source_order(self) -> Sample:
        return dataclasses.replace(self, _indices=sorted(self._indices))


def draw(images: Part, count: int, seed: int, origin: str) -> Sample:
    def failure(index: int) -> str | None:
        try:
            images.load(index, draft=True)
        except UnusableImageError as error:
            return str(error)
        return None

    order = np.random.RandomState(seed).permutation(len(images))  # the one generator that NumPy keeps stable
    chosen: list[int] = []
    failures: list[str] = []
    while len(chosen) < min(count, len(order) - len(failures)) and (chosen or len(failures) < _MAX_FAILURES_AT_START):
        start = len(chosen) + len(failures)
        # Each round is a pass through a compressed file, so rounds grow with the failures.
        batch = order[start : start + max(count - len(chosen), len(failures))].tolist()
        images.stage(sorted(batch))
        for index, cause in zip(batch, ordered_map(failure, batch)):
            if cause:
                failures.append(cause)
            else:
                chosen.append(index)
            if len(chosen) == count:
                break
    if not chosen:
        why = f"{len(failures)} tried; {failures[0]}" if failures else "it is empty"
        raise InputError(f"{origin}: there is no usable image ({why}). Give records or a folder with images in them.")
    warnings = [f"Skipped {len(failures)} unusable image(s) in {origin}: {cause}." for cause in failures[:1]]
    return Sample(f"{len(chosen)} of {len(order)} images from {origin}", len(failures), warnings, images, chosen)
