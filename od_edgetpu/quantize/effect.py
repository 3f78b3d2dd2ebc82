"""What the ops after a tensor make of its values, so that its range need not cover what they ignore."""

from __future__ import annotations

from typing import Callable

import numpy as np

from od_edgetpu.graph.builder import FUSED_KINDS, fused_activation
from od_edgetpu.graph.model import Graph, Op, Tensor

_FUNCTIONS: dict[str, Callable[..., np.ndarray]] = {
    "LOGISTIC": lambda x: 0.5 + 0.5 * np.tanh(0.5 * x),
    "TANH": np.tanh,
    "RELU": lambda x: np.maximum(x, 0),
    "RELU6": lambda x: np.clip(x, 0, 6),
    "RELU_N1_TO_1": lambda x: np.clip(x, -1, 1),
    "PRELU": lambda x, alpha: np.where(x < 0, x * alpha, x),
    "ADD": np.add,
    "SUB": np.subtract,
    "MUL": np.multiply,
    "DEPTHWISE_CONV_2D": lambda x, weights, bias: x * weights + bias,
}


class Effects:
    def __init__(self, graph: Graph) -> None:
        self._readers, self._outputs = graph.readers(), set(graph.outputs)
        self._position = {op: position for position, op in enumerate(graph.ops)}

    def activation_ops(self, x: Tensor) -> list[Op]:
        """The elementwise ops that compute from x alone: a SiLU, a Mish, a sigmoid. In the order they run."""
        inside, ops = {x}, []
        pending = set(self._readers[x])
        while pending:
            op = min(pending, key=self._position.__getitem__)
            pending.remove(op)
            if _is_elementwise(op) and inside.issuperset(op.activations):
                ops.append(op)
                inside.add(op.output)
                pending.update(self._readers[op.output])
        return ops

    def result(self, x: Tensor) -> Tensor:
        """The one tensor through which x reaches the rest of the graph: its activation's output, or x itself."""
        ops = self.activation_ops(x)
        exits = [
            tensor
            for tensor in (x, *(op.output for op in ops))
            if tensor in self._outputs or any(reader not in ops for reader in self._readers[tensor])
        ]
        return exits[0] if len(exits) == 1 else x

    def of(self, x: Tensor) -> Callable[..., np.ndarray]:
        """The result as a function of rows of x.

        With `rounded=True` a sigmoid gives what its int8 kernel does, which is 0 below about -6.2.
        """
        result = self.result(x)
        ops = [] if result is x else self.activation_ops(x)

        def effect(rows: np.ndarray, rounded: bool = False) -> np.ndarray:
            values = {x: rows}
            for op in ops:
                y = _FUNCTIONS[op.kind](*(t.value.reshape(-1) if t.is_constant else values[t] for t in op.inputs))
                if rounded and op.kind == "LOGISTIC":
                    y = np.minimum(np.round(y * 256), 255) / 256
                values[op.output] = _FUNCTIONS[FUSED_KINDS[fused_activation(op)]](y) if fused_activation(op) else y
            return values[result]

        return effect


def _is_elementwise(op: Op) -> bool:
    """With at most one constant for each channel."""
    if op.kind not in _FUNCTIONS or op.activations[0].shape != op.output.shape:
        return False
    if op.kind == "DEPTHWISE_CONV_2D" and (len(op.inputs) < 3 or not op.inputs[2].size):
        return False
    return all(size == 1 for tensor in op.inputs if tensor.is_constant for size in tensor.shape[:-1])
