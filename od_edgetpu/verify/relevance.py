"""The values of a tensor that make a difference to what follows it.

A good quantizer spends no levels on the others, such as the far negative side before a LOGISTIC. That is no error.
"""

from __future__ import annotations

import math

from od_edgetpu.graph.model import Graph, Op, Tensor

Bounds = tuple[float, float]
EVERYTHING = (-math.inf, math.inf)
MOVES = frozenset(
    ("CONCATENATION", "RESHAPE", "TRANSPOSE", "STRIDED_SLICE", "SLICE", "SPLIT", "SPLIT_V", "SQUEEZE", "PACK")
)
_FLAT = 4.0  # from here on, a logistic is within 2% of 0 or 1
_RESPONSIVE = {
    "HARD_SWISH": (-3.0, math.inf),
    "LOGISTIC": (-_FLAT, _FLAT),
    "RELU": (0.0, math.inf),
    "RELU6": (0.0, 6.0),
    "RELU_N1_TO_1": (-1.0, 1.0),
    "TANH": (-_FLAT / 2, _FLAT / 2),
}


def relevant_bounds(graph: Graph) -> dict[Tensor, Bounds]:
    """For each tensor, the values past which its readers see next to no change."""
    readers, producers = graph.readers(), graph.producers()
    bounds: dict[Tensor, Bounds] = {}

    def seen_by(reader: Op, tensor: Tensor) -> Bounds:
        if reader.kind in MOVES:
            return _union([bounds[output] for output in reader.outputs])
        gates = [producers.get(other) for other in reader.inputs if other is not tensor]
        if reader.kind == "MUL" and any(op and op.kind == "LOGISTIC" and op.inputs == [tensor] for op in gates):
            return -_FLAT, math.inf
        return _RESPONSIVE.get(reader.kind, EVERYTHING)

    for op in reversed(graph.ops):
        for tensor in op.outputs:
            views = [seen_by(reader, tensor) for reader in readers[tensor]]
            bounds[tensor] = EVERYTHING if tensor in graph.outputs or not views else _union(views)
    return bounds


def _union(views: list[Bounds]) -> Bounds:
    return min(low for low, _ in views), max(high for _, high in views)
