"""A Darknet cfg and its weights as a detector."""

from __future__ import annotations

from pathlib import Path
from typing import Callable

import numpy as np

from od_edgetpu.errors import InputError
from od_edgetpu.files import require_file
from od_edgetpu.graph.flatbuffer import MAX_MODEL_BYTES
from od_edgetpu.heads.yolo import YoloHead
from od_edgetpu.options import MAX_IMAGE_SIDE, ExportOptions, Size
from od_edgetpu.preprocessing import Preprocessing
from od_edgetpu.sources.darknet.cfg import Section, read_sections
from od_edgetpu.sources.darknet.layers import Layers
from od_edgetpu.sources.detector import Description, Detector, Probes
from od_edgetpu.sources.retarget import retarget_yolo

_ARCHITECTURE = "YOLO (Darknet)"
_TRAINING_SUFFIXES = ("", "_best", "_final", "_last")  # as Darknet names what it saves, the most wanted first


def describe(options: ExportOptions) -> Description:
    assert options.model
    net, *sections = read_sections(options.model)
    description = Description(_ARCHITECTURE, options.image_size or _size(net))
    description.num_classes = next((s.integer("classes", 20, 1) for s in sections if s.kind == "yolo"), None)
    if description.num_classes is None:
        description.problems.append(
            f"{options.model}: the cfg has no [yolo] layer, so it is a classifier or a YOLOv2. Use a YOLOv3 or later."
        )
    try:
        description.checkpoint = _find_weights(options.model, options.checkpoint)
    except InputError as error:
        description.problems.append(str(error))
    return description


def load(options: ExportOptions, description: Description, probes: Probes) -> Detector:
    assert options.model and description.checkpoint
    net, *sections = read_sections(options.model)
    weights, used = _read_weights(description.checkpoint), 0
    mismatch = (
        f"{description.checkpoint}: its {len(weights):,} weights are {{}} than {options.model.name} needs. "
        "The file is incomplete or belongs to another cfg; compare classes and filters with the cfg used in training."
    )

    def take(count: int) -> np.ndarray:
        nonlocal used
        used += count
        if used > len(weights):
            raise InputError(mismatch.replace("{}", "fewer"))
        return weights[used - count : used]

    layers = _build(net, sections, take)
    if used < len(weights):
        raise InputError(mismatch.replace("{}", f"{len(weights) - used:,} more"))
    preprocessing = Preprocessing(channel_order="gray" if layers.graph.inputs[0].shape[3] == 1 else "rgb")
    detector = Detector(layers.graph, preprocessing, _ARCHITECTURE, YoloHead(_size(net), layers.levels))
    return retarget_yolo(detector, options)


def _size(net: Section) -> Size:
    size = Size(net.integer("width", lowest=1), net.integer("height", lowest=1))
    if max(size) > MAX_IMAGE_SIDE:
        raise net.error(f"is {size}, and a side may be at most {MAX_IMAGE_SIDE}")
    return size


def _build(net: Section, sections: list[Section], take: Callable[[int], np.ndarray]) -> Layers:
    channels = net.integer("channels", 3)
    if channels not in (1, 3):
        raise net.error(f"has channels={channels}", "Only grey and RGB models are supported.")
    layers = Layers(_size(net), channels, take)
    for section in sections:
        layers.add(section)
    layers.graph.prune()
    return layers


def _find_weights(cfg: Path, given: Path | None) -> Path:
    if given is not None and not given.is_dir():
        require_file(given, "Darknet weights file")
        return given
    folder = given or cfg.parent
    present = {path.name.lower(): path for path in sorted(folder.iterdir())}
    for suffix in _TRAINING_SUFFIXES:
        if found := present.get(f"{cfg.stem}{suffix}.weights".lower()):
            return found
    raise InputError(f"{cfg}: there is no {cfg.stem}.weights in {folder}. Name the weights with --checkpoint.")


def _read_weights(path: Path) -> np.ndarray:
    require_file(path, "Darknet weights file", MAX_MODEL_BYTES)
    version = np.fromfile(path, "<i4", 2).tolist()
    header = 20 if len(version) == 2 and version[0] * 10 + version[1] >= 2 else 16  # the image count grew to 64 bits
    weights = np.fromfile(path, "<f4", offset=min(header, path.stat().st_size))
    if not np.isfinite(weights).all():
        raise InputError(f"{path}: some weights are not numbers, so training diverged. Use an earlier weights file.")
    return weights
