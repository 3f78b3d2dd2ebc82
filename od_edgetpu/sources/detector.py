"""What a source yields.

A source is a module with some of these functions, all of which raise InputError:

    describe(options) -> Description                  quick, and builds nothing
    load(options, description, probes) -> Detector    for a format that states its heads
    read_network(options) -> Network                  for a format that holds any model
    read_detector(options, probes)                    for one that may hold more than the network, such as an NMS:
                                                      a Network, or a Detector with its Description

An export calls the first of `load`, `read_detector` and `read_network` that there is, if the description has no
problems, and looks for YOLO heads in a plain Network. `convert` calls `read_network`.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from od_edgetpu.graph.model import Graph
from od_edgetpu.heads.head import Head
from od_edgetpu.options import Size
from od_edgetpu.preprocessing import Preprocessing

# A few real images, as RGB bytes [H, W, 3] of any size, on which a source proves what it has inferred.
Probes = Sequence[np.ndarray]


@dataclasses.dataclass
class Description:
    """What is known of a model before it is built. None is unknown."""

    architecture: str | None = None
    size: Size | None = None
    num_classes: int | None = None
    labels: list[str | None] | None = None  # names stored in the model itself
    checkpoint: Path | None = None
    # Paths as a config spells them. The pipeline looks for them, unless a flag names others.
    label_map: str | None = None
    calibration: tuple[str, ...] = ()
    eval: tuple[str, ...] = ()
    score_threshold: float | None = None
    iou_threshold: float | None = None
    max_detections: int | None = None
    detections_per_class: int | None = None
    problems: list[str] = dataclasses.field(default_factory=list)  # sentences; each one stops the export
    warnings: list[str] = dataclasses.field(default_factory=list)  # sentences; the export goes on


@dataclasses.dataclass
class Network:
    """A float32 graph with static shapes and one NHWC input, which takes what `preprocessing` makes of an image."""

    graph: Graph
    preprocessing: Preprocessing
    architecture: str

    @property
    def size(self) -> Size:
        _, height, width, _ = self.graph.inputs[0].shape
        return Size(width, height)


@dataclasses.dataclass
class Detector(Network):
    """A network that ends at the raw heads."""

    head: Head
