"""Whether two models make the same detections. This needs no labels."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Sequence

import numpy as np

from od_edgetpu.device.detections import Detections
from od_edgetpu.verify.result import Agreement

CONFIDENT = 0.3
_TELLING_CLASS_SIZE = 5
_MIN_IOU = 0.5
_MAX_SCORE_DROP = 0.25
_MARGIN = 0.05  # above a cut-off, within which rounding may decide whether a detection is listed
_HIGHEST_THRESHOLD = 0.5  # a lowest score above this tells of easy images, not of a threshold


@dataclasses.dataclass(frozen=True)
class Search:
    """One model's confident detections in an image, looked for among all of the other's."""

    found: list[int]  # their classes
    missed: list[int]
    ious: list[float]  # of those that were found
    score_errors: list[float]


def compare(first: Sequence[Detections], second: Sequence[Detections], rows: int) -> tuple[Agreement, list[int]]:
    """The agreement, and the misses in each image. `rows` is the most detections that a model can list."""
    threshold = min(float(found.scores.min(initial=_HIGHEST_THRESHOLD)) for found in (*first, *second))
    forward = [_search(ours, theirs, threshold, rows) for ours, theirs in zip(first, second)]
    backward = [_search(ours, theirs, threshold, rows) for ours, theirs in zip(second, first)]
    (first_count, kept), (second_count, confirmed) = _share_found(forward), _share_found(backward)
    ious = [iou for search in forward for iou in search.ious]
    errors = [error for search in forward for error in search.score_errors]
    mean_iou, mean_error = (float(np.mean(values)) if values else None for values in (ious, errors))
    agreement = Agreement(
        CONFIDENT, first_count, second_count, kept, confirmed, mean_iou, mean_error, _share_per_class(forward)
    )
    return agreement, [len(one.missed) + len(other.missed) for one, other in zip(forward, backward)]


def _share_found(searches: list[Search]) -> tuple[int, float | None]:
    found = sum(len(search.found) for search in searches)
    count = found + sum(len(search.missed) for search in searches)
    return count, found / count if count else None


def _share_per_class(searches: list[Search]) -> float | None:
    found = collections.Counter(index for search in searches for index in search.found)
    counts = found + collections.Counter(index for search in searches for index in search.missed)
    shares = [found[index] / count for index, count in counts.items() if count >= _TELLING_CLASS_SIZE]
    return float(np.mean(shares)) if shares else None


def _search(ours: Detections, theirs: Detections, threshold: float, rows: int) -> Search:
    ours = ours.above(CONFIDENT)
    cut_off = float(theirs.scores.min()) if len(theirs) >= rows else threshold
    overlaps = _ious(ours.boxes, theirs.boxes)
    overlaps *= (ours.classes[:, None] == theirs.classes) & (ours.scores[:, None] - theirs.scores <= _MAX_SCORE_DROP)
    search = Search([], [], [], [])
    for row in np.argsort(-ours.scores, kind="stable"):
        if overlaps[row].max(initial=0) >= _MIN_IOU:
            match = int(overlaps[row].argmax())
            search.found.append(int(ours.classes[row]))
            search.ious.append(float(overlaps[row, match]))
            search.score_errors.append(abs(float(ours.scores[row] - theirs.scores[match])))
            overlaps[:, match] = 0
        elif ours.scores[row] > cut_off + _MARGIN and np.all(ours.boxes[row, 2:] > ours.boxes[row, :2]):
            search.missed.append(int(ours.classes[row]))
    return search


def _ious(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    sides = np.minimum(first[:, None, 2:], second[:, 2:]) - np.maximum(first[:, None, :2], second[:, :2])
    shared = np.maximum(sides, 0).prod(axis=2)
    first_areas, second_areas = ((boxes[:, 2:] - boxes[:, :2]).prod(axis=1) for boxes in (first, second))
    return shared / np.maximum(first_areas[:, None] + second_areas - shared, 1e-12)
