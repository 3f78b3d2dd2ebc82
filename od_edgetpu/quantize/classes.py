"""Which channels of a graph can be scaled, and which have to be scaled together.

A factor on a convolution's output channel passes through whatever commutes with it: ReLU, PReLU, pooling, resizing,
sums and concatenations. It passes a gate, such as SiLU's sigmoid, if one more op gives the gate the true values.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from od_edgetpu.graph import shapes
from od_edgetpu.graph.builder import FUSED_ACTIVATIONS, fused_activation
from od_edgetpu.graph.linear import LinearOp
from od_edgetpu.graph.model import Graph, Op, Tensor
from od_edgetpu.quantize.effect import Effects
from od_edgetpu.quantize.kernels import copies_channels, int8_ops

PINNED = 0  # the class of the channels that keep their values
_COMMUTING = ("RELU", "PRELU", "PAD", "MIRROR_PAD", *shapes.POOLS, *shapes.RESIZES)


class Classes:
    """Sorts the channels of all tensors into classes that share a factor."""

    def __init__(self, graph: Graph, gates: Mapping[Tensor, list[Op]]) -> None:
        self._parent = [PINNED]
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
        return self._ids.get(tensor, np.full(tensor.shape[-1:] or 1, PINNED))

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
            self._join(self._of(tensor), np.array([PINNED]))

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


def find_gates(graph: Graph) -> dict[Tensor, list[Op]]:
    """For each x in x * gate(x): the gate's ops, and last the product."""
    effects, gates = Effects(graph), {}
    for op in graph.ops:
        x = op.output
        ops = effects.activation_ops(x) if len(x.shape) == 4 and LinearOp.of(op) else []
        end = next((at for at, last in enumerate(ops) if last.kind == "MUL" and x in last.inputs and at), 0)
        if end and len(ops[end].activations) == 2 and not fused_activation(ops[end]) and effects.result(x) is not x:
            gates[x] = ops[: end + 1]
    return gates
