"""What a detector found in one image."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np

from od_edgetpu.options import Size


@dataclasses.dataclass(frozen=True, eq=False)
class Detections:
    boxes: np.ndarray  # [n, 4]: ymin, xmin, ymax, xmax, from 0 to 1 across the original image
    classes: np.ndarray  # [n], from 0
    scores: np.ndarray  # [n]

    def __len__(self) -> int:
        return len(self.scores)

    def above(self, score: float) -> Detections:
        kept = self.scores >= score
        return Detections(self.boxes[kept], self.classes[kept], self.scores[kept])

    @classmethod
    def from_outputs(cls, outputs: Sequence[np.ndarray], filled: Size, size: Size) -> Detections:
        """From boxes, classes, scores and count, for an image that filled the top left of an input of `size`."""
        boxes, classes, scores, count = outputs
        rows = int(np.ravel(count)[0])
        stretch = np.tile([size.height / filled.height, size.width / filled.width], 2)
        boxes = np.clip(np.nan_to_num(np.reshape(boxes, (-1, 4))[:rows]) * stretch, 0, 1)
        return cls(boxes, np.rint(np.ravel(classes)[:rows]).astype(np.int64), np.ravel(scores)[:rows].astype(float))


def class_name(labels: Sequence[str | None] | None, index: int) -> str:
    return (labels[index] if labels and 0 <= index < len(labels) else None) or f"class {index}"
