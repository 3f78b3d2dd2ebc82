"""Finding the raw YOLO heads in a whole model, and what their channels mean."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from od_edgetpu.graph.linear import LINEAR
from od_edgetpu.graph.model import Graph, Op, Tensor
from od_edgetpu.graph.runner import Runner
from od_edgetpu.heads.fit import fit_to_outputs
from od_edgetpu.heads.yolo import Channels, Level, YoloHead, anchor_level
from od_edgetpu.options import ExportOptions, Size

_NO_DECODE = {"RESHAPE", "TRANSPOSE", "CONCATENATION", "STRIDED_SLICE", "LOGISTIC"}
_MOST_PARTS = 3  # convolutions at one level: boxes, objectness and classes
_MOST_ANCHORS = 9
_USUAL_BINS = (16, 17)
_OTHER_MODEL = "For a classifier, or a pose, segmentation or oriented-box model, use `od-edgetpu convert`."


class NoYoloHead(Exception):
    """Says why, and what to do."""


class Finding(NamedTuple):
    graph: Graph  # up to the raw heads
    head: YoloHead
    is_proved: bool  # by a decode in the model; without one, shapes and flags are all there is to go by


def find_yolo_head(graph: Graph, options: ExportOptions, probes: Sequence[np.ndarray]) -> Finding:
    """A decode in the model must equal ours on `probes`, which are model inputs."""
    size = Size(*graph.inputs[0].shape[2:0:-1])
    raw = _last_convolutions(graph)
    grids: dict[Size, list[int]] = {}
    for position, tensor in sorted(enumerate(raw), key=lambda entry: -entry[1].shape[1]):
        grids.setdefault(Size(tensor.shape[2], tensor.shape[1]), []).append(position)
    parts = {len(positions) for positions in grids.values()}
    if set(grids) <= {Size(1, 1)}:
        raise NoYoloHead("it ends in no grid of boxes, so it looks like a classifier. Use `od-edgetpu convert`.")
    if len(parts) > 1 or max(parts) > _MOST_PARTS:
        raise NoYoloHead(f"its outputs hold more than boxes and classes, such as masks or keypoints. {_OTHER_MODEL}")
    decode = graph.between(raw, graph.outputs)
    decodes = not _NO_DECODE.issuperset(decode.kinds())
    head = _decoded_head(graph, decode, size, grids, probes) if decodes else _undecoded_head(size, raw, grids, options)
    return Finding(graph.between(graph.inputs, raw), head, decodes)


def _last_convolutions(graph: Graph) -> list[Tensor]:
    """In the order in which the outputs hold them. Empty if the model ends in a dense layer."""
    producers = graph.producers()
    found, seen, stack = [], set(), graph.outputs[::-1]
    while stack:
        tensor = stack.pop()
        op = producers.get(tensor)
        if op is None or tensor in seen:
            continue
        seen.add(tensor)
        if op.kind not in LINEAR or _averages_bins(op, producers):
            stack += op.activations[::-1]
        elif op.kind == "FULLY_CONNECTED":
            return []
        else:
            found.append(tensor)
    return found


def _averages_bins(op: Op, producers: dict[Tensor, Op]) -> bool:
    """The convolution of a DFL head belongs to the decode."""
    before = producers.get(op.activations[0])
    while before is not None and before.kind in ("RESHAPE", "TRANSPOSE"):
        before = producers.get(before.inputs[0])
    return before is not None and before.kind == "SOFTMAX" and op.output.shape[-1] == 1


def _anchor_free_level(size: Size, grid: Size, raw: Sequence[Tensor], outputs: Sequence[int]) -> Level | None:
    """From outputs for boxes and classes (YOLOv8), or for boxes, objectness and classes (YOLOX)."""
    box, *objectness, classes = (Channels(output, np.arange(raw[output].shape[3])[None]) for output in outputs)
    stride, widths = size.width / grid.width, [part.indices.size for part in (box, *objectness)]
    if widths == [4, 1]:
        return Level(grid, stride, "yolox", box, objectness[0], classes, np.full((1, 2), stride))
    if not objectness and widths[0] % 4 == 0:
        return Level(grid, stride, "distances", box, None, classes, np.full((1, 2), stride))
    return None


def _is_consistent(levels: Sequence[Level | None]) -> bool:
    return all(levels) and len({(level.formula, level.classes.indices.shape[1]) for level in levels if level}) == 1


def _readings(size: Size, raw: Sequence[Tensor], grids: dict[Size, list[int]]) -> Iterator[list[Level]]:
    """Every way to read the channels as a YOLO's. Anchors and `scale_xy` are placeholders, to be fitted."""
    parts = len(next(iter(grids.values())))
    if parts > 1:
        for order in itertools.permutations(range(parts)):
            levels = [_anchor_free_level(size, grid, raw, [own[at] for at in order]) for grid, own in grids.items()]
            if _is_consistent(levels):
                yield [level for level in levels if level]
        return
    widths = [tensor.shape[3] for tensor in raw]
    for columns, formula in itertools.product(range(6, min(widths) + 1), ("darknet", "yolov5")):
        if all(width % columns == 0 and width // columns <= _MOST_ANCHORS for width in widths):
            anchors = [np.ones((width // columns, 2)) for width in widths]
            yield [
                anchor_level(at, grid, size.width / grid.width, anchors[at], columns - 5, formula)
                for grid, (at,) in grids.items()
            ]


def _decoded_head(
    graph: Graph, decode: Graph, size: Size, grids: dict[Size, list[int]], probes: Sequence[np.ndarray]
) -> YoloHead:
    # Random heads tell the formulas apart, however little the model finds in real images.
    random = np.random.default_rng(0)
    trial = [random.normal(0, 0.5, tensor.shape).astype(np.float32) for tensor in decode.inputs]
    outputs = Runner(decode)(*trial)
    fits = (fit_to_outputs(YoloHead(size, levels), trial, outputs) for levels in _readings(size, decode.inputs, grids))
    fit = next(filter(None, fits), None)
    if fit is None:
        shapes = ", ".join(str(list(tensor.shape)) for tensor in graph.outputs)
        raise NoYoloHead(f"its outputs ({shapes}) are not just the boxes and scores of a known YOLO. {_OTHER_MODEL}")
    run, count = Runner(graph, [*decode.inputs, *graph.outputs]), len(decode.inputs)
    for probe in probes:
        results = run(probe)
        if not fit.agrees(results[:count], results[count:]):
            raise NoYoloHead(
                "decoding its heads does not give its own output on the calibration images. "
                "Export the model without its decode, and give --anchors."
            )
    return fit.head


def _undecoded_head(size: Size, raw: list[Tensor], grids: dict[Size, list[int]], options: ExportOptions) -> YoloHead:
    if len(raw) > len(grids):
        for levels in _readings(size, raw, grids):
            if levels[0].formula == "yolox" or levels[0].bins in _USUAL_BINS:
                return YoloHead(size, levels)
        raise NoYoloHead(f"its raw outputs are not those of YOLOX or YOLOv8. {_OTHER_MODEL}")
    if options.anchors is None:
        raise NoYoloHead(
            "it has no decode in it, so its anchors are unknown. For a YOLO with raw heads, give --anchors, "
            f"finest level first, and --box_formula=yolov5 for a v5 or v7. {_OTHER_MODEL}"
        )
    formula, count = options.box_formula or "darknet", len(options.anchors) // len(grids)
    widths = {tensor.shape[3] for tensor in raw}
    if len(options.anchors) % len(grids) or len(widths) > 1 or min(widths) % count or min(widths) // count < 6:
        raise NoYoloHead(
            f"{len(options.anchors)} anchors do not fit its {len(grids)} levels of {sorted(widths)} channels. "
            "Give --anchors the same number of width,height pairs for each level."
        )
    scales = options.scale_xy or (2.0 if formula == "yolov5" else 1.0,)
    if len(scales) not in (1, len(grids)) or min(scales) <= 0:
        raise NoYoloHead(f"it has {len(grids)} levels. Give --scale_xy one positive value, or one for each level.")
    settings = zip(grids.items(), np.reshape(options.anchors, (len(grids), -1, 2)), itertools.cycle(scales))
    levels = [
        anchor_level(at, grid, size.width / grid.width, anchors, min(widths) // count - 5, formula, scale)
        for (grid, (at,)), anchors, scale in settings
    ]
    return YoloHead(size, levels)
