"""The SSD head, which RetinaNet and EfficientDet share."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np

from od_edgetpu.graph.builder import Builder
from od_edgetpu.graph.model import Graph
from od_edgetpu.heads.boxes import decode_boxes, sigmoid, softmax
from od_edgetpu.heads.postprocess import Nms, append_postprocess_op


@dataclasses.dataclass
class SsdHead:
    """The raw outputs are encodings [1, N, 4] as y, x, h, w, and class logits [1, N, num_classes].

    The logits may have one column more: the background, in front.
    """

    anchors: np.ndarray  # [N, 4]: normalised centre y, centre x, height, width
    scales: tuple[float, ...]  # the box coder's, as y, x, h, w
    num_classes: int
    activation: str | None  # "LOGISTIC", "SOFTMAX", or None when the logits are the scores

    def decode(self, raw: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        scores = raw[1][0]
        if self.activation:
            scores = sigmoid(scores) if self.activation == "LOGISTIC" else softmax(scores)
        return decode_boxes(raw[0][0], self.anchors, self.scales), scores[:, -self.num_classes :]

    def append_scoring(self, graph: Graph) -> None:
        if self.activation:
            build, logits = Builder(graph, "scores"), graph.outputs[1]
            graph.outputs[1] = build.op("LOGISTIC", logits) if self.activation == "LOGISTIC" else build.softmax(logits)

    def append_postprocess(self, graph: Graph, nms: Nms) -> None:
        anchors = Builder(graph, "anchors").constant(self.anchors)
        append_postprocess_op(graph, (graph.outputs[0], graph.outputs[1], anchors), self.num_classes, nms, self.scales)
