"""Backpropagation through a float graph, in NumPy. It tells how much an error in any value moves the outputs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Callable

import numpy as np

from od_edgetpu.graph import shapes
from od_edgetpu.graph.builder import FUSED_KINDS, fused_activation
from od_edgetpu.graph.linear import LinearOp
from od_edgetpu.graph.model import FLOAT, Graph, Op, Tensor

Values = Mapping[Tensor, np.ndarray]
# From the values of an op's inputs and of its output, and the output's gradient: those of its leading inputs.
Rule = Callable[[Op, list[np.ndarray], np.ndarray, np.ndarray], list[np.ndarray]]

_LINEAR_PARTS = {"RELU": (0, np.inf), "RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1)}


def backpropagate(graph: Graph, values: Values, seeds: Values) -> Iterator[tuple[Tensor, np.ndarray]]:
    """Each computed tensor's gradient, last first, given those of the outputs. `values` has all computed tensors."""
    pending = dict(seeds)
    for op in reversed(graph.ops):
        reached = {tensor: pending.pop(tensor) for tensor in op.outputs if tensor in pending}
        yield from reached.items()
        for output, gradient in reached.items():
            if fused_activation(op) in FUSED_KINDS:
                gradient = _clipped(FUSED_KINDS[fused_activation(op)], values[output], gradient)
            operands = [tensor.value if tensor.is_constant else values[tensor] for tensor in op.inputs]
            for tensor, part in zip(op.inputs, _rule(op)(op, operands, values[output], gradient)):
                if not tensor.is_constant and tensor.dtype == FLOAT:
                    part = _unbroadcast(part, tensor.shape)
                    pending[tensor] = pending[tensor] + part if tensor in pending else part
    yield from pending.items()


def _rule(op: Op) -> Rule:
    if op.kind in shapes.CONVOLUTIONS:
        linear = LinearOp.of(op)
        is_grouped = linear and op.kind == "CONV_2D" and linear.weights.shape[3] != linear.input.shape[3]
        return _convolution if linear and not is_grouped else _spread
    return _spread if op.kind == "STRIDED_SLICE" and not shapes.is_plain_slice(op) else _RULES.get(op.kind, _spread)


def _spread(op: Op, xs: list[np.ndarray], y: np.ndarray, gradient: np.ndarray) -> list[np.ndarray]:
    """For an op without a rule: all of its inputs' values weigh the same, and together as much as its output."""
    random, norm = np.random.default_rng(0), np.linalg.norm(gradient)
    return [random.standard_normal(x.shape, np.float32) * (norm / max(x.size, 1) ** 0.5) for x in xs]


def _unbroadcast(gradient: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if gradient.shape == shape:
        return gradient
    sizes = (1,) * (gradient.ndim - len(shape)) + shape
    return gradient.sum(axis=tuple(axis for axis, size in enumerate(sizes) if size == 1)).reshape(shape)


def _clipped(kind: str, y: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    low, high = _LINEAR_PARTS[kind]
    return gradient * ((y > low) & (y < high))


def _over_window(op: Op, x: np.ndarray, share: Callable[[int, int, np.ndarray], np.ndarray], fill: float) -> np.ndarray:
    """Sums `share(row, column, what that tap sees)` over the taps of a convolution or pool."""
    (extent, stride), ((top, _), (left, _)) = shapes.window(op), shapes.own_padding(op)
    if extent == stride == (1, 1):
        return share(0, 0, x)
    gaps = (1, 1) if op.kind in shapes.POOLS else (op.options.dilationHFactor, op.options.dilationWFactor)
    padded = np.pad(x, [[0, 0], *shapes.own_padding(op), [0, 0]], constant_values=fill)
    total, (_, height, width, _) = np.zeros_like(padded), op.output.shape
    for row, down in enumerate(range(0, extent[0], gaps[0])):
        for column, right in enumerate(range(0, extent[1], gaps[1])):
            seen = np.s_[:, down : down + height * stride[0] : stride[0], right : right + width * stride[1] : stride[1]]
            total[seen] += share(row, column, padded[seen])
    return total[:, top : top + x.shape[1], left : left + x.shape[2]]


def _convolution(op: Op, xs: list[np.ndarray], y: np.ndarray, gradient: np.ndarray) -> list[np.ndarray]:
    x, weights = xs[:2]

    def share(row: int, column: int, seen: np.ndarray) -> np.ndarray:
        if op.kind == "CONV_2D":
            return (gradient.reshape(-1, len(weights)) @ weights[:, row, column]).reshape(seen.shape)
        part = gradient * weights[0, row, column]
        return part if part.shape == seen.shape else part.reshape(*seen.shape, -1).sum(axis=-1)

    return [_over_window(op, x, share, 0.0)]


def _transposed_convolution(op: Op, xs: list[np.ndarray], y: np.ndarray, gradient: np.ndarray) -> list[np.ndarray]:
    _, weights, x = xs[:3]
    (_, height, width, _), stride = x.shape, (op.options.strideH, op.options.strideW)
    padding = shapes.same_padding(y.shape[1:3], weights.shape[1:3], stride)
    before = [amounts[0] * (op.options.padding == shapes.SAME) for amounts in padding]
    padded = np.pad(gradient, [[0, 0], *zip(before, weights.shape[1:3]), [0, 0]])
    total = np.zeros_like(x)
    for row, column in np.ndindex(weights.shape[1:3]):
        total += padded[:, row :: stride[0], column :: stride[1]][:, :height, :width] @ weights[:, row, column]
    return [xs[0], weights, total]


def _max_pool(op: Op, xs: list[np.ndarray], y: np.ndarray, gradient: np.ndarray) -> list[np.ndarray]:
    unclaimed = gradient.copy()  # of equal values, as after an earlier pool, only the first gets it

    def share(row: int, column: int, seen: np.ndarray) -> np.ndarray:
        part = unclaimed * (seen == y)
        unclaimed[...] -= part
        return part

    return [_over_window(op, xs[0], share, -np.inf)]


def _average_pool(op: Op, xs: list[np.ndarray], y: np.ndarray, gradient: np.ndarray) -> list[np.ndarray]:
    part = gradient / (op.options.filterHeight * op.options.filterWidth)  # a little low where the window overhangs
    return [_over_window(op, xs[0], lambda *_: part, 0.0)]


def _resize(op: Op, xs: list[np.ndarray], y: np.ndarray, gradient: np.ndarray) -> list[np.ndarray]:
    """To the nearest pixel, which is close enough for a bilinear resize too."""
    for axis, size in enumerate(xs[0].shape[1:3], 1):
        sources = (2 * np.arange(y.shape[axis]) + 1) * size // (2 * y.shape[axis])
        choice = (sources[:, None] == np.arange(size)).astype(np.float32)
        gradient = np.moveaxis(np.tensordot(gradient, choice, (axis, 0)), -1, axis)
    return [gradient]


def _slice(op: Op, xs: list[np.ndarray], y: np.ndarray, gradient: np.ndarray) -> list[np.ndarray]:
    total = np.zeros_like(xs[0])
    total[shapes.slices(op)] = gradient
    return [total]


def _unpad(op: Op, xs: list[np.ndarray], y: np.ndarray, gradient: np.ndarray) -> list[np.ndarray]:
    return [gradient[tuple(slice(before, before + size) for (before, _), size in zip(xs[1], xs[0].shape))]]


def _split(op: Op, xs: list[np.ndarray], y: np.ndarray, gradient: np.ndarray) -> list[np.ndarray]:
    return np.split(gradient, np.cumsum([x.shape[op.options.axis] for x in xs[:-1]], dtype=int), op.options.axis)


def _reduction(op: Op, xs: list[np.ndarray], y: np.ndarray, gradient: np.ndarray) -> list[np.ndarray]:
    x, axes = xs[0], shapes.reduced_axes(op)
    kept = gradient.reshape([1 if axis in axes else size for axis, size in enumerate(x.shape)])
    return [np.broadcast_to(kept * (y.size / x.size if op.kind == "MEAN" else 1), x.shape)]


_RULES: dict[str, Rule] = {
    "ADD": lambda op, xs, y, g: [g, g],
    "AVERAGE_POOL_2D": _average_pool,
    "CONCATENATION": _split,
    "FULLY_CONNECTED": lambda op, xs, y, g: [(g @ xs[1]).reshape(xs[0].shape)],
    "LOGISTIC": lambda op, xs, y, g: [g * y * (1 - y)],
    "MAX_POOL_2D": _max_pool,
    "MUL": lambda op, xs, y, g: [g * xs[1], g * xs[0]],
    "PRELU": lambda op, xs, y, g: [g * (1 + (xs[0] < 0) * (xs[1] - 1))],
    "RESHAPE": lambda op, xs, y, g: [g.reshape(xs[0].shape)],
    "SOFTMAX": lambda op, xs, y, g: [op.options.beta * y * (g - (g * y).sum(axis=-1, keepdims=True))],
    "STRIDED_SLICE": _slice,
    "SUB": lambda op, xs, y, g: [g, -g],
    "TANH": lambda op, xs, y, g: [g * (1 - y * y)],
    "TRANSPOSE": lambda op, xs, y, g: [g.transpose(np.argsort(xs[1]))],
    "TRANSPOSE_CONV": _transposed_convolution,
    **dict.fromkeys(_LINEAR_PARTS, lambda op, xs, y, g: [_clipped(op.kind, y, g)]),
    **dict.fromkeys(("MEAN", "SUM"), _reduction),
    **dict.fromkeys(("PAD", "PADV2", "MIRROR_PAD"), _unpad),
    **dict.fromkeys(shapes.RESIZES, _resize),
}
