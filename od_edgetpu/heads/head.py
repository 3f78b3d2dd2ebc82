"""What every kind of head can do."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from od_edgetpu.graph.model import Graph
from od_edgetpu.heads.postprocess import Nms


class Head(Protocol):
    """Describes the raw outputs of a graph, by their positions in `graph.outputs`."""

    @property
    def num_classes(self) -> int: ...

    def decode(self, raw: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """In NumPy, before NMS: boxes [N, 4] as normalised ymin, xmin, ymax, xmax, and scores [N, num_classes]."""

    def append_scoring(self, graph: Graph) -> None:
        """Appends the part of the decode that is quantized and runs on the Edge TPU."""

    def append_postprocess(self, graph: Graph, nms: Nms) -> None:
        """Appends the rest, which runs on the CPU in float, to the outputs that `append_scoring` left."""
