"""Matching a reading of the raw heads to what a model's own decode makes of them."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Sequence

import numpy as np

from od_edgetpu.heads.boxes import corners
from od_edgetpu.heads.yolo import Level, YoloHead

Arrays = Sequence[np.ndarray]
_TOLERANCE = 1e-3  # in scores, and in boxes as a share of the image


@dataclasses.dataclass(frozen=True)
class _Rows:
    """How a model orders and scores its rows."""

    coarse_first: bool
    anchor_major: bool
    times_objectness: bool  # the class columns are still to be multiplied by the objectness column

    def read(self, head: YoloHead, outputs: Arrays) -> tuple[np.ndarray, np.ndarray] | None:
        """The model's box columns and scores, in the order of `YoloHead.decode`."""
        levels = head.levels[:: -1 if self.coarse_first else 1]
        whole = _table(outputs, sum(level.rows for level in levels), head.num_classes)
        if whole is None:
            tables = [_table(outputs, level.rows, head.num_classes) for level in levels]
        else:
            tables = [*np.split(whole, np.cumsum([level.rows for level in levels])[:-1])]
        parts = []
        for level, part in zip(levels, tables):
            if part is None or part.shape[1] < 4 + self.times_objectness + head.num_classes:
                return None
            by_cell = part.reshape(len(level.anchors), -1, part.shape[1]).swapaxes(0, 1) if self.anchor_major else part
            parts.append(by_cell.reshape(part.shape))
        table = np.concatenate(parts[:: -1 if self.coarse_first else 1])
        return table[:, :4], table[:, -head.num_classes :] * (table[:, 4:5] if self.times_objectness else 1)


def _table(outputs: Arrays, rows: int, num_classes: int) -> np.ndarray | None:
    """The outputs that have so many rows, side by side: boxes, perhaps objectness, and scores."""
    parts = []
    for output in outputs:
        if output.size % rows == 0 and (columns := output.size // rows) in (*output.shape, 1):
            axis = max((axis for axis, size in enumerate(output.shape) if size == columns), default=-1)
            parts.append(np.moveaxis(output, axis, -1).reshape(rows, columns))
    parts.sort(key=lambda part: (part.shape[1] != 4, part.shape[1]))
    return np.hstack(parts) if sum(part.shape[1] for part in parts) - num_classes in (4, 5) else None


@dataclasses.dataclass(frozen=True)
class _Boxes:
    """How a model writes a box."""

    as_corners: bool
    y_first: bool
    normalised: bool

    def read(self, head: YoloHead, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Centres (y, x) and sizes (h, w) in pixels."""
        pairs = columns.reshape(-1, 2, 2)[..., :: 1 if self.y_first else -1]
        first, second = (pairs * (head.size[::-1] if self.normalised else 1)).swapaxes(0, 1)
        return ((first + second) / 2, second - first) if self.as_corners else (first, second)


@dataclasses.dataclass(frozen=True)
class Fit:
    head: YoloHead
    rows: _Rows
    boxes: _Boxes

    def agrees(self, raw: Arrays, outputs: Arrays) -> bool:
        table = self.rows.read(self.head, outputs)
        assert table is not None
        theirs = corners(*self.boxes.read(self.head, table[0])) / np.tile(self.head.size[::-1], 2)
        boxes, scores = self.head.decode(raw)
        return _close(scores, table[1]) and _close(boxes.clip(0, 1), theirs.clip(0, 1))


def _close(ours: np.ndarray, theirs: np.ndarray) -> bool:
    return bool(np.abs(ours - theirs).max() <= _TOLERANCE)


def fit_to_outputs(head: YoloHead, raw: Arrays, outputs: Arrays) -> Fit | None:
    """Finds the layout of `outputs`, and the anchors and `scale_xy` with which `head` decodes `raw` into them."""
    choices = list(itertools.product((False, True), repeat=3))
    for rows in itertools.starmap(_Rows, choices):
        table = rows.read(head, outputs)
        if table is None or not _close(head.decode(raw)[1], table[1]):
            continue
        for boxes in itertools.starmap(_Boxes, choices):
            cuts = np.cumsum([level.rows for level in head.levels])[:-1]
            centres, sizes = (np.split(part, cuts) for part in boxes.read(head, table[0]))
            levels = [_fit_level(*parts, raw) for parts in zip(head.levels, centres, sizes)]
            fit = Fit(YoloHead(head.size, levels), rows, boxes)
            if all(level.scale_xy > 0 and level.anchors.min() > 0 for level in levels) and fit.agrees(raw, outputs):
                return fit
    return None


def _fit_level(level: Level, centres: np.ndarray, sizes: np.ndarray, raw: Arrays) -> Level:
    """`level` has anchors and `scale_xy` of 1. Medians see past boxes that the model clips to the image."""
    if level.formula not in ("darknet", "yolov5"):
        return level
    unit_centres, unit_sizes, _ = level.decode(raw)
    middles = (level.origins() + 0.5) * level.stride
    with np.errstate(divide="ignore", invalid="ignore"):
        scale_xy = np.nanmedian((centres - middles) / (unit_centres - middles))
    anchors = np.median((sizes / unit_sizes).reshape(-1, len(level.anchors), 2), axis=0)[:, ::-1]
    return dataclasses.replace(level, anchors=anchors.round(3), scale_xy=round(float(scale_xy), 3))
