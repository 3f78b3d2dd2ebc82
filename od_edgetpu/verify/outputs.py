"""A written model with no detection head against the float model that it was made of."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Callable

import numpy as np

from od_edgetpu.console import progress
from od_edgetpu.data.example import Example, fit_image
from od_edgetpu.data.sample import Sample
from od_edgetpu.graph import flatbuffer
from od_edgetpu.graph.model import Shape
from od_edgetpu.graph.runner import Runner
from od_edgetpu.options import Size
from od_edgetpu.parallel import ordered_map
from od_edgetpu.verify.result import OutputError, Verification
from od_edgetpu.verify.sqnr import energy, sqnr_db
from od_edgetpu.verify.verdict import ADVICE, counted

_FAILING_DB, _DOUBTFUL_DB = 10.0, 16.0
_FAILING_ARGMAX, _DOUBTFUL_ARGMAX = 0.5, 0.85
_MAX_MASK_STRIDE = 8  # a coarser map holds features, not classes


def verify_outputs(
    reference: Callable[[np.ndarray], Sequence[np.ndarray]],
    written: bytes,
    size: Size,
    resize: str,
    sample: Sample,
) -> Verification:
    """`reference` gives the float outputs, in the written model's order, for RGB bytes [H, W, 3] of `size`."""
    graph = flatbuffer.read(written, "the written model")
    run = Runner(graph)
    axes = [_class_axis(tensor.shape, size) for tensor in graph.outputs]

    def measure(example: Example) -> np.ndarray:
        fitted = fit_image(example.pixels, size, resize)
        expected, actual = reference(fitted), run(fitted[None])
        if [np.shape(value) for value in expected] != [value.shape for value in actual]:
            raise ValueError("the written model's outputs differ in shape from the float model's")
        return np.array([_sums(*output) for output in zip(expected, actual, axes)])

    totals = np.zeros((len(axes), 5))
    for sums in progress(ordered_map(measure, sample), "Verifying", len(sample)):
        totals += sums
    outputs, failures, doubts = [], [], []
    for tensor, axis, (signal, noise, actual, product, agreeing) in zip(graph.outputs, axes, totals.tolist()):
        cosine = product / math.sqrt(signal * actual) if 0 < signal * actual < math.inf else float(noise == 0)
        argmax = None if axis is None else agreeing / len(sample)
        output = OutputError(tensor.name, tensor.shape, sqnr_db(signal, noise), cosine, argmax)
        outputs.append(output)
        if _is_below(output, _FAILING_DB, _FAILING_ARGMAX):
            failures.append(f"The output {output.name} is far from the float model's: {_figures(output)}. {ADVICE}")
        elif _is_below(output, _DOUBTFUL_DB, _DOUBTFUL_ARGMAX):
            doubts.append(f"The output {output.name} strays from the float model's: {_figures(output)}. {ADVICE}")
        elif signal == 0:
            doubts.append(f"The float model's output {output.name} is zero for every image, so it proves nothing.")
    which = "output" if len(outputs) == 1 else f"worst of {len(outputs)} outputs"
    worst = min(outputs, key=lambda output: output.sqnr_db)
    summary = f"{which} against float: {_figures(worst)} on {counted(len(sample), 'image')}"
    compared = bool(totals[:, 0].any())
    return Verification(
        not failures, summary, failures + doubts, sample.description, len(sample), outputs=outputs, compared=compared
    )


def _class_axis(shape: Shape, size: Size) -> int | None:
    """That of a classifier, or of a mask with its channels last or first."""
    if len(shape) == 2 and shape[1] > 1:
        return 1
    for axis, (height, width) in ((3, shape[1:3]), (1, shape[2:4])) if len(shape) == 4 else ():
        stride = size.height / height
        if 1 < shape[axis] < height and stride <= _MAX_MASK_STRIDE and abs(size.width / stride - width) <= 2:
            return axis
    return None


def _sums(expected: np.ndarray, actual: np.ndarray, axis: int | None) -> list[float]:
    expected, actual = np.asarray(expected, np.float64), actual.astype(np.float64)
    agreeing = 0.0 if axis is None else float(np.mean(expected.argmax(axis) == actual.argmax(axis)))
    return [energy(expected), energy(actual - expected), energy(actual), float(np.vdot(expected, actual)), agreeing]


def _is_below(output: OutputError, decibels: float, argmax: float) -> bool:
    return output.sqnr_db < decibels or (output.argmax_agreement is not None and output.argmax_agreement < argmax)


def _figures(output: OutputError) -> str:
    figures = f"SQNR {output.sqnr_db:.1f} dB, cosine {output.cosine:.4f}"
    if output.argmax_agreement is None:
        return figures
    kind = "top-1" if len(output.shape) == 2 else "per-pixel"
    return f"{figures}, {kind} agreement {output.argmax_agreement:.1%}"
