"""Running a graph."""

from __future__ import annotations

import threading
from collections.abc import Sequence

import numpy as np

from od_edgetpu.graph import flatbuffer
from od_edgetpu.graph.model import Graph, Tensor
from od_edgetpu.runtime import start_interpreter


class Runner:
    """Computes a graph's outputs, or any of its tensors. Each calling thread gets an interpreter of its own.

    The tensors asked for become outputs of the model that runs. So the interpreter cannot reuse their buffers,
    and keeps its optimised kernels.
    """

    def __init__(self, graph: Graph, tensors: Sequence[Tensor] | None = None) -> None:
        wanted = graph.outputs if tensors is None else tensors
        distinct = {tensor: index for index, tensor in enumerate(dict.fromkeys(wanted))}
        self._positions = [distinct[tensor] for tensor in wanted]
        self._content = flatbuffer.write(graph.between(graph.inputs, list(distinct)))
        self._local = threading.local()

    def __call__(self, *inputs: np.ndarray) -> list[np.ndarray]:
        return [view.copy() for view in self.views(*inputs)]

    def views(self, *inputs: np.ndarray) -> list[np.ndarray]:
        """The results without a copy. Drop them before this thread's next call."""
        local = self._local
        if not hasattr(local, "interpreter"):
            local.interpreter = start_interpreter(self._content)
            local.inputs = local.interpreter.get_input_details()
            outputs = local.interpreter.get_output_details()
            local.outputs = [local.interpreter.tensor(outputs[position]["index"]) for position in self._positions]
        for details, value in zip(local.inputs, inputs):
            local.interpreter.set_tensor(details["index"], np.asarray(value, details["dtype"]))
        local.interpreter.invoke()
        return [view() for view in local.outputs]
