"""Where an int8 model's error arises, tensor by tensor."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from od_edgetpu.graph.model import Graph, Tensor
from od_edgetpu.graph.runner import Runner
from od_edgetpu.verify.relevance import EVERYTHING, relevant_bounds
from od_edgetpu.verify.tally import Tally, TensorError
from od_edgetpu.verify.twins import CONVERSIONS, ModelPair, Twin, real_values

__all__ = ["TensorError", "compare_pair", "compare_tensors"]

_MAX_PRESERVED_VALUES = 12_000_000  # bounds the memory; a larger model is compared a stretch at a time


def compare_tensors(float_graph: Graph, int8_graph: Graph, images: Iterable[np.ndarray]) -> list[TensorError]:
    """Worst first. `images` are RGB bytes [H, W, 3]; the float graph takes the dequantized value of those bytes."""
    return compare_pair(ModelPair(float_graph, int8_graph), list(images))


def compare_pair(pair: ModelPair, images: Sequence[np.ndarray]) -> list[TensorError]:
    relevant = relevant_bounds(pair.float_graph)
    errors = []
    for twins in _stretches(pair):
        tallies = [Tally(twin, relevant.get(twin.float, EVERYTHING)) for twin in twins]
        stretch = _Stretch(pair, twins)
        for pixels in images:
            stretch.measure(pixels, tallies)
        errors += [tally.result() for tally in tallies]
    return sorted(errors, key=lambda error: error.local_sqnr_db)


def _stretches(pair: ModelPair) -> Iterator[list[Twin]]:
    # Each stretch loads the weights again, so a heavy model gets longer ones.
    weights = sum(tensor.size for tensor in pair.float_graph.tensors() if tensor.is_constant)
    twins: list[Twin] = []
    values = 0
    for twin in pair.twins:
        if values > max(_MAX_PRESERVED_VALUES, weights):
            yield twins
            twins, values = [], 0
        twins.append(twin)
        values += twin.int8.size
    yield twins


class _Stretch:
    """Runs three graphs: the int8 one, the float one, and the float ops cut apart and fed the int8 activations."""

    def __init__(self, pair: ModelPair, twins: list[Twin]) -> None:
        self._pair, self._twins = pair, twins
        computed = list(dict.fromkeys(twin.float for twin in twins if twin.op.kind not in CONVERSIONS))
        self._positions = {tensor: position for position, tensor in enumerate(computed)}
        apart, self._feeds = _cut_apart(pair, computed)
        self._run_apart = Runner(apart) if computed else None
        converted = [twin.op.inputs[0] for twin in twins if twin.op.kind in CONVERSIONS]
        self._preserved = list(dict.fromkeys([*(twin.int8 for twin in twins), *self._feeds, *converted]))
        self._run_int8 = Runner(pair.int8_graph, self._preserved)
        self._run_float = Runner(pair.float_graph, [twin.float for twin in twins])

    def measure(self, pixels: np.ndarray, tallies: list[Tally]) -> None:
        float_input, int8_input = self._pair.inputs(pixels)
        stored = dict(zip(self._preserved, self._run_int8.views(int8_input)))
        feeds = (real_values(tensor, stored[tensor]) for tensor in self._feeds)
        answers = self._run_apart.views(*feeds) if self._run_apart else []
        for twin, tally, whole in zip(self._twins, tallies, self._run_float.views(float_input)):
            source = twin.op.inputs[0]
            if twin.op.kind not in CONVERSIONS:
                local = answers[self._positions[twin.float]]
            elif source in self._pair.int8_graph.inputs:  # the input's own rounding and clipping belong here
                local = whole
            else:
                local = real_values(source, stored[source])
            tally.add(stored[twin.int8], local, whole)


def _cut_apart(pair: ModelPair, outputs: list[Tensor]) -> tuple[Graph, list[Tensor]]:
    """The float ops, each reading inputs of its own, and the int8 tensors whose values those inputs take."""
    int8_of: dict[Tensor, Tensor] = {}
    for int8, twin in pair.float_of.items():
        int8_of.setdefault(twin, int8)
    fresh = {tensor: dataclasses.replace(tensor, name=f"{tensor.name}/fed") for tensor in int8_of}
    ops = [dataclasses.replace(op, inputs=[fresh.get(x, x) for x in op.inputs]) for op in pair.float_graph.ops]
    needed = Graph([], outputs, ops).between([], outputs)
    used = set(needed.tensors())
    fed = [tensor for tensor in fresh if fresh[tensor] in used]
    return Graph([fresh[tensor] for tensor in fed], outputs, needed.ops), [int8_of[tensor] for tensor in fed]
