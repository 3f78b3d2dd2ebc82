"""The steps from a float graph to an int8 one, and how far to take them."""

from __future__ import annotations

import dataclasses

import numpy as np
from threadpoolctl import threadpool_limits

from od_edgetpu.graph.model import Graph, Quantization
from od_edgetpu.graph.runner import Runner
from od_edgetpu.parallel import ordered_map
from od_edgetpu.quantize.equalise import equalise
from od_edgetpu.quantize.kernels import scale_groups
from od_edgetpu.quantize.lower import Lowered
from od_edgetpu.quantize.observe import Images, Task, observe
from od_edgetpu.quantize.ranges import choose_ranges, tensors_to_observe
from od_edgetpu.quantize.sensitivity import measure_sensitivity
from od_edgetpu.quantize.widen import widen

_GOOD_ENOUGH = 0.02  # `auto` stops at this error
_JUDGED_IMAGES = 12
_TRACED_IMAGES = 8
_CLEARLY_WORSE = 1.1  # than can be put down to the few images that judge


class OverflowingModel(Exception):
    """The float model gives values that are not finite."""


@dataclasses.dataclass
class Quantized:
    graph: Graph  # takes uint8, gives float32
    twin: Graph  # in float, with the same tensors under the same names
    effort: str  # the one that was spent
    error: float  # by the task's measure, on calibration images


def quantize(original: Graph, image: Quantization, images: Images, task: Task, effort: str) -> Quantized:
    """`image` is the uint8 quantization of the input, whose values `images` yields."""
    graph = original.copy()
    # The work is spread over images. BLAS threads on top of that would only compete, and vary the rounding.
    with threadpool_limits(1):
        observed = observe(graph, tensors_to_observe(graph), images, task)
        for tensor, seen in observed.items():
            if not np.isfinite([seen.lows, seen.highs]).all():
                raise OverflowingModel(tensor.name)
        sensitivity = measure_sensitivity(graph, images.first(_TRACED_IMAGES), task)
        signed = Quantization.per_tensor(image.scale, image.zero_point - 128)
        equalise(graph, scale_groups(graph, signed)[1], observed, sensitivity)
        ranges = choose_ranges(graph, observed, sensitivity, signed)
        means = {tensor: seen.sample.mean(axis=0) for tensor, seen in observed.items()}
        widen(graph, ranges, sensitivity, means)
        lowered = Lowered(graph, ranges, means)

        judged = list(images.first(_JUDGED_IMAGES))
        expected = list(ordered_map(Runner(original), judged))

        def measured(spent: str) -> Quantized:
            as_bytes = (np.round(pixels / image.scale) + image.zero_point for pixels in judged)
            actual = list(ordered_map(Runner(lowered.graph), as_bytes))
            return Quantized(lowered.graph.copy(), graph, spent, task.error(expected, actual))

        fast = measured("fast")
        if effort == "fast" or (effort == "auto" and fast.error <= _GOOD_ENOUGH):
            return fast
        from od_edgetpu.quantize.refit import refit  # brings in SciPy, which a quick export can do without

        refit(graph, lowered, images, task)
        best = measured("best")
        return fast if best.error > _CLEARLY_WORSE * fast.error else best
