"""What a careful user writes in NumPy for a YOLO file that has no post-process op."""

from __future__ import annotations

from typing import Callable

import numpy as np

from od_edgetpu.device.detections import Detections
from od_edgetpu.graph.model import Quantization
from od_edgetpu.heads.postprocess import Nms


def detect(
    scores: np.ndarray, quantization: Quantization, decode: Callable[[np.ndarray], np.ndarray], nms: Nms
) -> Detections:
    """From int8 scores [N, classes]. Only the rows that pass the threshold are dequantized, or given to `decode`."""
    lowest = np.ceil(nms.score_threshold / quantization.scale) + quantization.zero_point
    rows, classes = np.divmod(np.flatnonzero(scores >= np.int8(min(lowest, 127))), scores.shape[1])
    confidences = quantization.dequantize(scores[rows, classes])
    order = np.argsort(-confidences, kind="stable")
    boxes, classes, confidences = decode(rows[order]), classes[order], confidences[order]
    kept = _suppress(boxes, classes, nms)
    return Detections(boxes[kept].clip(0, 1), classes[kept], confidences[kept])


def _suppress(boxes: np.ndarray, classes: np.ndarray, nms: Nms) -> list[int]:
    """Greedy NMS within each class, of boxes in falling order of score. It stops when the output is full."""
    areas = (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])
    alive, kept = np.ones(len(boxes), bool), []
    while len(kept) < nms.max_detections and alive.any():
        best = int(alive.argmax())
        kept.append(best)
        alive[best] = False
        rivals = np.flatnonzero(alive & (classes == classes[best]))
        others = boxes[rivals]
        sides = np.maximum(np.minimum(others[:, 2:], boxes[best, 2:]) - np.maximum(others[:, :2], boxes[best, :2]), 0)
        shared = sides[:, 0] * sides[:, 1]
        alive[rivals] = shared <= nms.iou_threshold * (areas[rivals] + areas[best] - shared)
    return kept
