"""The values of a tensor that make a difference to what follows it.

A good quantizer spends no levels on the others, such as the far negative side before a LOGISTIC. That is no error.
"""

from __future__ import annotations

import math

from od_edgetpu.graph.model import Graph, Op, Tensor

Bounds = tuple[float, float]
EVERYTHING = (-math.inf, math.inf)
_MOVES = frozenset(
    ("CONCATENATION", "RESHAPE", "TRANSPOSE", "STRIDED_SLICE", "SLICE", "SPLIT", "SPLIT_V", "SQUEEZE", "PACK")
)
_GATE_KINDS = ("LOGISTIC", "ADD", "MUL", "RELU", "DEPTHWISE_CONV_2D")
_MAX_GATE_OPS = 6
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

    def seen_by(reader: Op, gated: set[Op]) -> Bounds:
        if reader in gated:
            return -_FLAT, math.inf
        if reader.kind in _MOVES:
            return _union([bounds[output] for output in reader.outputs])
        return _RESPONSIVE.get(reader.kind, EVERYTHING)

    for op in reversed(graph.ops):
        for tensor in op.outputs:
            gated = {member for reader in readers[tensor] for member in _gated_ops(reader, tensor, producers)}
            views = [seen_by(reader, gated) for reader in readers[tensor]]
            bounds[tensor] = EVERYTHING if tensor in graph.outputs or not views else _union(views)
    return bounds


def _gated_ops(product: Op, x: Tensor, producers: dict[Tensor, Op]) -> list[Op]:
    """The ops of x * logistic(f(x)), as in SiLU and in our Mish and GELU, if `product` is its last. Otherwise none."""
    pending = [tensor for tensor in product.activations if tensor is not x]
    if product.kind != "MUL" or [producers[gate].kind for gate in pending if gate in producers] != ["LOGISTIC"]:
        return []
    ops = [product]
    while pending:
        op = producers.get(pending.pop())
        if op is None or op.kind not in _GATE_KINDS or len(ops) > _MAX_GATE_OPS:
            return []
        ops.append(op)
        pending += [tensor for tensor in op.activations if tensor is not x]
    return ops


def _union(views: list[Bounds]) -> Bounds:
    return min(low for low, _ in views), max(high for _, high in views)
