"""Evening out the channels of a tensor, which all share one int8 scale.

A convolution divides each output channel by a factor, and the convolutions that read it multiply it back. The
factors pass through whatever commutes with them: ReLU, PReLU, pooling, resizing, sums and concatenations. A gate,
such as SiLU's sigmoid, needs the true values; it gets them from one more op, where the gain is worth that op.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from od_edgetpu.graph import shapes
from od_edgetpu.graph.builder import FUSED_ACTIVATIONS, Builder, fused_activation
from od_edgetpu.graph.linear import LinearOp
from od_edgetpu.graph.model import Graph, Op, Tensor
from od_edgetpu.quantize.effect import Effects
from od_edgetpu.quantize.kernels import copies_channels, int8_ops
from od_edgetpu.quantize.observe import Observed

STRENGTH = 0.85  # 1 would even the channels out fully, and leave a quiet one no room on unseen images
FLOOR = 1 / 32
WORTH_AN_OP = 1.7  # by this factor a gated layer's rounding noise has to fall
_GATE_CLOSES = 5.0  # below minus this, every gated activation is all but 0
_PINNED = 0  # the class of the channels that keep their values
_COMMUTING = ("RELU", "PRELU", "PAD", "MIRROR_PAD", *shapes.POOLS, *shapes.RESIZES)


class _Classes:
    """Sorts the channels of all tensors into classes that share a factor."""

    def __init__(self, graph: Graph, gates: Mapping[Tensor, list[Op]]) -> None:
        self._parent = [_PINNED]
        self._ids: dict[Tensor, np.ndarray] = {}
        inside_gates = {op for ops in gates.values() for op in ops[:-1]}
        products = {ops[-1]: x for x, ops in gates.items()}
        quantized = set(int8_ops(graph))
        for op in graph.ops:
            if op in products:
                self._ids[op.output] = self._of(products[op])
            elif op not in inside_gates and not (op in quantized and self._follow(op)):
                self._pin(*op.activations)
        self._pin(*graph.outputs)
        self._roots = np.array([self._root(index) for index in range(len(self._parent))])

    def __len__(self) -> int:
        return len(self._parent)

    def __getitem__(self, tensor: Tensor) -> np.ndarray:
        return self._roots[self._of(tensor)]

    def _of(self, tensor: Tensor) -> np.ndarray:
        return self._ids.get(tensor, np.full(tensor.shape[-1:] or 1, _PINNED))

    def _root(self, index: int) -> int:
        while self._parent[index] != index:
            index = self._parent[index]
        return index

    def _join(self, *members: np.ndarray) -> np.ndarray:
        for column in zip(*(ids.tolist() for ids in np.broadcast_arrays(*members))):
            roots = [self._root(index) for index in column]
            for root in roots:
                self._parent[root] = min(roots)
        return members[0]

    def _pin(self, *tensors: Tensor) -> None:
        for tensor in tensors:
            self._join(self._of(tensor), np.array([_PINNED]))

    def _follow(self, op: Op) -> bool:
        """Gives the output its classes. False if the op needs its inputs' true values."""
        x, y, linear = op.activations[0], op.output, LinearOp.of(op)
        commutes = fused_activation(op) in (0, FUSED_ACTIVATIONS["RELU"])
        if linear and linear.weights.shape[-1] % x.shape[-1] == 0 and not copies_channels(op):
            if commutes:
                self._ids[y] = len(self._parent) + np.arange(y.shape[-1])
                self._parent += self._ids[y].tolist()
            return op.kind == "DEPTHWISE_CONV_2D" or linear.weights.shape[-1] == x.shape[-1]
        if not commutes or not y.shape:
            return False
        parts, last = [self._of(tensor) for tensor in op.inputs], len(y.shape) - 1
        same_channels = x.shape[-1:] == y.shape[-1:]
        if op.kind == "CONCATENATION":
            self._ids[y] = np.concatenate(parts) if op.options.axis in (-1, last) else self._join(*parts)
        elif op.kind in ("ADD", "SUB") and op.inputs[1].shape[-1:] == op.inputs[0].shape[-1:]:
            self._ids[y] = self._join(*parts)
        elif shapes.is_plain_slice(op):
            self._ids[y] = parts[0][shapes.slices(op)[-1]]
        elif same_channels and (op.kind in (*_COMMUTING, "RESHAPE") or _reduces_space(op)):
            self._ids[y] = parts[0]
        elif op.kind == "MUL":  # as in squeeze-and-excite: the factor follows one operand, if the other has none
            for carrier, other in (op.inputs, op.inputs[::-1]):
                if carrier.shape == y.shape and other not in self._ids:
                    self._ids[y] = self._of(carrier)
                    break
        return y in self._ids


def _reduces_space(op: Op) -> bool:
    return op.kind in shapes.REDUCTIONS and len(op.inputs[0].shape) - 1 not in shapes.reduced_axes(op)


def _gates(graph: Graph) -> dict[Tensor, list[Op]]:
    """For each x in x * gate(x): the gate's ops, and last the product."""
    effects, gates = Effects(graph), {}
    for op in graph.ops:
        x = op.output
        ops = effects.activation_ops(x) if len(x.shape) == 4 and LinearOp.of(op) else []
        end = next((at for at, last in enumerate(ops) if last.kind == "MUL" and x in last.inputs and at), 0)
        if end and len(ops[end].activations) == 2 and not fused_activation(ops[end]) and effects.of(x):
            gates[x] = ops[: end + 1]
    return gates


def _magnitudes(seen: Observed, is_gated: bool) -> np.ndarray:
    low = -seen.lows.min(axis=0)
    return np.maximum(seen.highs.max(axis=0), np.minimum(low, _GATE_CLOSES) if is_gated else low).clip(1e-12)


def _factors(classes: _Classes, observed: Mapping[Tensor, Observed], gates: Mapping[Tensor, list[Op]]) -> np.ndarray:
    largest, peers = np.zeros(len(classes)), np.zeros(len(classes))
    levels = np.full(len(classes), np.inf)
    for tensor, seen in observed.items():
        ids, magnitudes = classes[tensor], _magnitudes(seen, tensor in gates)
        np.maximum.at(largest, ids, magnitudes)
        np.maximum.at(peers, ids, magnitudes.max())
        if np.any(ids == _PINNED):  # free channels aim at the level of the pinned ones beside them
            np.minimum.at(levels, ids, magnitudes[ids == _PINNED].max())
    target = np.where(np.isfinite(levels), levels, peers)
    with np.errstate(divide="ignore", invalid="ignore"):
        factors = (np.maximum(largest, FLOOR * peers) / target) ** STRENGTH
    factors[_PINNED] = 1
    return np.nan_to_num(factors, nan=1.0).astype(np.float32)


def _gain(seen: Observed, factors: np.ndarray) -> float:
    """By how much the factors shrink the RMS step of the channels."""
    high, low = seen.highs.max(axis=0), np.minimum(-seen.lows.min(axis=0), _GATE_CLOSES)
    before = high.max() + low.max()
    return float(before / (((high / factors).max() + (low / factors).max()) * np.sqrt(np.square(factors).mean())))


def equalise(graph: Graph, observed: dict[Tensor, Observed]) -> None:
    """Edits the graph, whose outputs keep their values, and brings `observed` in line."""
    gates = {x: ops for x, ops in _gates(graph).items() if x in observed}
    classes = _Classes(graph, gates)
    factors = _factors(classes, observed, gates)
    opened = {x: ops for x, ops in gates.items() if _gain(observed[x], factors[classes[x]]) >= WORTH_AN_OP}
    classes = _Classes(graph, opened)
    factors = _factors(classes, observed, gates)

    ops, graph.ops = graph.ops, []
    build = Builder(Graph(graph.inputs, graph.outputs, list(ops)))
    build.graph, true_values = graph, {}
    for op in ops:
        build.scope = op.name
        linear = LinearOp.of(op)
        if linear and not any(op in gate for gate in opened.values()):
            before, after = factors[classes[linear.input]], factors[classes[op.output]]
            if np.any(before != 1) or np.any(after != 1):
                weights = linear.weights * before.repeat(linear.weights.shape[-1] // before.size)
                operands = linear.operands(weights / linear.per_filter(after), linear.bias / after)
                op.inputs = [build.constant(operand) for operand in operands]
        build.append(op)
        if op.output in opened and np.any(factors[classes[op.output]] != 1):
            x = op.output
            true = build.channel_affine(x, factors[classes[x]])
            true_values[true] = observed[x]
            for inner in opened[x][:-1]:
                inner.inputs = [true if tensor is x else tensor for tensor in inner.inputs]
    observed.update({tensor: seen.divided_by(factors[classes[tensor]]) for tensor, seen in observed.items()})
    observed.update(true_values)
