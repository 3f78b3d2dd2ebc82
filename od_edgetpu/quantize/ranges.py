"""Each activation's scale and zero point: the range at which clipping and rounding together cost least."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from od_edgetpu.graph.model import Graph, Quantization, Tensor
from od_edgetpu.parallel import ordered_map
from od_edgetpu.quantize.effect import Effects
from od_edgetpu.quantize.kernels import FIXED_OUTPUTS, int8_ops, keeps_scale
from od_edgetpu.quantize.observe import Observed

_SHARES = 0.84 ** np.arange(16)  # the candidates for a range's end, as shares of the extreme
# Large values are few, but they mark the objects, and unseen images have larger ones.
CLIP_PENALTY = 8.0
_NARROWEST = 1e-6


def tensors_to_observe(graph: Graph) -> list[Tensor]:
    """Those whose values are computed with. The others only pass their values, and their scale, along."""
    ops = int8_ops(graph)
    passing = {op for op in ops if keeps_scale(op)}
    readers = graph.readers()
    return [
        op.output
        for op in ops
        if op.kind not in FIXED_OUTPUTS or any(reader.kind == "CONCATENATION" for reader in readers[op.output])
        if op.output in graph.outputs or not passing.issuperset(readers[op.output])
    ]


def choose_ranges(graph: Graph, observed: Mapping[Tensor, Observed], image: Quantization) -> dict[Tensor, Quantization]:
    """`image` is the int8 quantization of the graph's input."""
    ops = int8_ops(graph)
    chosen = {graph.inputs[0]: image}
    groups: dict[Tensor, list[Tensor]] = {}  # tensors that must share a scale share a list
    for op in ops:
        fixed = [chosen.get(tensor) for tensor in op.activations]
        if op.kind in FIXED_OUTPUTS:
            chosen[op.output] = FIXED_OUTPUTS[op.kind]
        elif keeps_scale(op) and fixed[0] and fixed.count(fixed[0]) == len(fixed) and op.kind != "MAXIMUM":
            chosen[op.output] = fixed[0]
        else:  # an input with a fixed scale stays out of the group, and is requantized
            tied = [tensor for tensor in op.activations if tensor in groups] if keeps_scale(op) else []
            group = list(dict.fromkeys([op.output, *(member for tensor in tied for member in groups[tensor])]))
            groups.update(dict.fromkeys(group, group))
    effects = Effects(graph)
    distinct = list({id(group): group for group in groups.values()}.values())

    def choose(group: list[Tensor]) -> Quantization:
        return from_range(*_best_range([(t, observed[t]) for t in group if t in observed], effects))

    for group, quantization in zip(distinct, ordered_map(choose, distinct)):
        chosen.update(dict.fromkeys(group, quantization))
    return chosen


def from_range(low: float, high: float) -> Quantization:
    low, high = min(low, 0.0), max(high, 0.0)
    scale = max(high - low, _NARROWEST) / 255
    return Quantization.per_tensor(scale, round(-128 - low / scale))


def _best_range(members: Sequence[tuple[Tensor, Observed]], effects: Effects) -> tuple[float, float]:
    lows = min(0.0, *(float(seen.lows.min()) for _, seen in members)) * _SHARES
    highs = max(0.0, *(float(seen.highs.max()) for _, seen in members)) * _SHARES
    steps = (highs[None] - lows[:, None]) / 255
    cost = np.zeros(steps.shape)
    for tensor, seen in members:
        effect, channels = effects.of(tensor), effects.channel_weights(tensor)
        slopes = 1.0
        if effect is not None:
            nudge = np.float32(max(steps.max() / 8, _NARROWEST))
            slopes = (effect(seen.sample + nudge) - effect(seen.sample)) / nudge
        cost += steps**2 / 12 * seen.weight * (np.ones_like(seen.sample) * np.square(slopes) * channels).sum()
        for ends, extremes, clip, shape in (
            (lows, seen.lows, np.maximum, (-1, 1)),
            (highs, seen.highs, np.minimum, -1),
        ):
            rows = np.concatenate([seen.sample, extremes])
            weights = np.repeat([seen.weight, 1.0], [len(seen.sample), len(extremes)]) * CLIP_PENALTY
            exact = effect(rows, rounded=True) if effect else rows
            clipping = np.full(len(ends), np.inf)
            for position, end in enumerate(ends if ends[0] else ends[:1]):
                clipped = clip(rows, np.float32(end))
                error = (effect(clipped, rounded=True) if effect else clipped) - exact
                clipping[position] = np.square(error) @ channels @ weights
            cost += clipping.reshape(shape)
    low, high = np.unravel_index(cost.argmin(), cost.shape)
    return float(lows[low]), float(highs[high])
