"""YOLO heads: a grid of boxes, objectness and classes for each level."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from od_edgetpu.graph.builder import Builder, fused_activation
from od_edgetpu.graph.model import Graph, Tensor
from od_edgetpu.heads.boxes import corners, sigmoid, softmax
from od_edgetpu.heads.postprocess import Nms, append_postprocess_op
from od_edgetpu.options import Size


class Channels(NamedTuple):
    """Some channels of one raw output [1, H, W, C]. `indices` has a row for each anchor."""

    output: int
    indices: np.ndarray


@dataclasses.dataclass(frozen=True)
class Level:
    """With t for the raw values, a box's centre (from its cell's corner) and size are, in cells:

    darknet    s * (sigmoid(t) - 0.5) + 0.5    anchor * exp(t)                s is `scale_xy`
    yolov5     the same                        anchor * (2 * sigmoid(t)) ** 2
    yolox      t                               exp(t)
    distances  from the cell's middle to the left, top, right and bottom edges; each is t, or the mean of a
               distribution whose logits are t (DFL)
    """

    grid: Size
    stride: float
    formula: str
    box: Channels  # x, y, w, h, or the distances
    objectness: Channels | None
    classes: Channels
    anchors: np.ndarray  # [anchors, 2]: width and height in pixels; the stride where the formula has none
    scale_xy: float = 1.0

    @property
    def bins(self) -> int:
        return self.box.indices.shape[1] // 4

    @property
    def rows(self) -> int:
        return self.grid.width * self.grid.height * len(self.anchors)

    def origins(self) -> np.ndarray:
        """[rows, 2]: y and x, in cells, of a centre whose offset is 0."""
        cells = np.indices((self.grid.height, self.grid.width)).reshape(2, -1).T.repeat(len(self.anchors), axis=0)
        return cells + {"yolox": 0.0, "distances": 0.5}.get(self.formula, (1 - self.scale_xy) / 2)

    def anchor_sizes(self) -> np.ndarray:
        """[rows, 2]: height and width, in cells."""
        return np.tile(self.anchors[:, ::-1] / self.stride, (self.grid.width * self.grid.height, 1))

    def decode(self, raw: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Centres (y, x) and sizes (h, w) in pixels, and scores, with the rows ordered by cell and then anchor."""

        def take(channels: Channels) -> np.ndarray:
            return raw[channels.output][..., channels.indices].reshape(self.rows, -1)

        box, scores = take(self.box), sigmoid(take(self.classes))
        if self.objectness is not None:
            scores = scores * sigmoid(take(self.objectness))
        if self.formula == "distances":
            edges = softmax(box.reshape(-1, 4, self.bins)) @ np.arange(self.bins) if self.bins > 1 else box
            offsets, sizes = edges @ _OFFSETS.T, edges @ _SIZES.T
        else:
            offsets = box[:, [1, 0]] if self.formula == "yolox" else self.scale_xy * sigmoid(box[:, [1, 0]])
            sizes = (2 * sigmoid(box[:, [3, 2]])) ** 2 if self.formula == "yolov5" else np.exp(box[:, [3, 2]])
        return (self.origins() + offsets) * self.stride, sizes * self.anchor_sizes() * self.stride, scores


# From left, top, right and bottom distances to (y, x) and to (h, w).
_OFFSETS = np.array([[0, -0.5, 0, 0.5], [-0.5, 0, 0.5, 0]], np.float32)
_SIZES = np.array([[0, 1, 0, 1], [1, 0, 1, 0]], np.float32)


def anchor_level(
    output: int, grid: Size, stride: float, anchors: ArrayLike, num_classes: int, formula: str, scale_xy: float = 1.0
) -> Level:
    """A level whose one output holds x, y, w, h, objectness and the classes, for each anchor in turn."""
    sizes = np.array(anchors, float).reshape(-1, 2)
    columns = np.split(np.arange(len(sizes) * (5 + num_classes)).reshape(len(sizes), -1), [4, 5], axis=1)
    box, objectness, classes = (Channels(output, part) for part in columns)
    return Level(grid, stride, formula, box, objectness, classes, sizes, scale_xy)


@dataclasses.dataclass
class YoloHead:
    size: Size
    levels: list[Level]  # all of one formula

    @property
    def num_classes(self) -> int:
        return self.levels[0].classes.indices.shape[1]

    def decode(self, raw: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        centres, sizes, scores = map(np.concatenate, zip(*(level.decode(raw) for level in self.levels)))
        return corners(centres, sizes) / np.tile(self.size[::-1], 2), scores

    def append_scoring(self, graph: Graph) -> None:
        """Leaves centre offsets, sizes and scores for each level. Each has its own filters, and so its own scale."""
        build = _HeadBuilder(graph)
        outputs = []
        for level in self.levels:
            build.scope = f"head/stride{level.stride:g}/box"
            outputs += build.distances(level) if level.formula == "distances" else build.centres_and_sizes(level)
            build.scope = f"head/stride{level.stride:g}/scores"
            outputs.append(build.scores(level))
        graph.outputs = outputs
        graph.prune()

    def append_postprocess(self, graph: Graph, nms: Nms) -> None:
        # Flattening happens here, since the compiler refuses to reshape large tensors.
        build = Builder(graph, "decode")
        offsets, sizes, scores = (
            build.concat([build.reshape(part, [1, -1, columns]) for part in graph.outputs[first::3]], 1)
            for first, columns in enumerate((2, 2, self.num_classes))
        )
        formula = self.levels[0].formula
        cell = np.concatenate([np.full((level.rows, 1), level.stride) for level in self.levels]) / self.size[::-1]
        origins = np.concatenate([level.origins() for level in self.levels]) * cell
        step = np.concatenate([np.full((level.rows, 1), level.scale_xy) for level in self.levels]) * cell
        if formula in ("darknet", "yolox"):  # the op's own decode: linear centres, exponential sizes
            encodings, anchors = build.concat([offsets, sizes], 2), build.constant(np.hstack([origins, step]))
        else:  # zero encodings leave the anchors as they are, so computed boxes take their place
            extent = np.concatenate([level.anchor_sizes() for level in self.levels]) * cell
            if formula == "yolov5":
                sizes, extent = build.op("MUL", sizes, sizes), 4 * extent
            scaled = build.op("MUL", build.concat([offsets, sizes], 2), np.hstack([step, extent])[None])
            anchors = build.reshape(build.op("ADD", scaled, np.hstack([origins, 0 * origins])[None]), [-1, 4])
            encodings = build.constant(np.zeros((1, *anchors.shape), np.float32))
        append_postprocess_op(graph, (encodings, scores, anchors), self.num_classes, nms)


class _HeadBuilder(Builder):
    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self._producers = graph.producers()

    def select(self, output: int, indices: np.ndarray, shift: ArrayLike = 0.0) -> Tensor:
        """raw[..., indices] + shift, by giving those filters a convolution of their own."""
        raw, indices = self.graph.outputs[output], indices.reshape(-1)
        conv = self._producers.get(raw)
        if conv is None or conv.kind != "CONV_2D" or fused_activation(conv) or not conv.inputs[2].size:
            return self.mix(raw, np.eye(raw.shape[3])[indices], shift)
        x, weights, bias = conv.inputs
        return self.like(conv, x, weights.value[indices], bias.value[indices] + shift)

    def mix(self, x: Tensor, matrix: np.ndarray, shift: ArrayLike = 0.0) -> Tensor:
        return self.conv(x, matrix[:, None, None, :], np.full(len(matrix), shift, np.float32))

    def centres_and_sizes(self, level: Level) -> list[Tensor]:
        output, indices = level.box
        # The post-process op scales offsets and sizes by the same anchor, so the true anchor moves into the bias.
        shift = np.log(level.anchors[:, ::-1] / (level.stride * level.scale_xy)).reshape(-1)
        offsets = self.select(output, indices[:, [1, 0]])
        sizes = self.select(output, indices[:, [3, 2]], 0.0 if level.formula == "yolov5" else shift)
        return [
            offsets if level.formula == "yolox" else self.op("LOGISTIC", offsets),
            self.op("LOGISTIC", sizes) if level.formula == "yolov5" else sizes,
        ]

    def distances(self, level: Level) -> list[Tensor]:
        output, indices = level.box
        if level.bins == 1:
            edges, bins = self.select(output, indices), np.ones(1)
        else:  # a convolution for each edge puts its bins on the last axis, with no reshape or transpose
            edges = self.concat([self.softmax(self.select(output, side)) for side in indices.reshape(4, -1)], 3)
            bins = np.arange(level.bins, dtype=float)
        # One negative size would fail the whole invoke.
        return [self.mix(edges, np.kron(_OFFSETS, bins)), self.op("RELU", self.mix(edges, np.kron(_SIZES, bins)))]

    def scores(self, level: Level) -> Tensor:
        scores = self.op("LOGISTIC", self.select(*level.classes))
        if level.objectness is None:
            return scores
        objectness = self.op("LOGISTIC", self.select(*level.objectness))
        anchors, num_classes = level.classes.indices.shape
        if num_classes > 1:  # repeated for each class by a convolution, where broadcasting would take a reshape
            objectness = self.mix(objectness, np.eye(anchors).repeat(num_classes, axis=0))
        return self.op("MUL", scores, objectness)
