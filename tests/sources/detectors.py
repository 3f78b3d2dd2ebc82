"""Loading a detector as an export does."""

import numpy as np

from od_edgetpu.data.example import fit_image
from od_edgetpu.data.source import open_source
from od_edgetpu.errors import InputError
from od_edgetpu.graph.runner import Runner
from od_edgetpu.options import ExportOptions, build_options
from od_edgetpu.sources.formats import normalised
from od_edgetpu.sources.loading import describe_detector, load_detector

PIXELS = np.random.default_rng(0).integers(0, 256, (40, 40, 3), np.uint8)


def load(model, **flags):
    """The detector and its description."""
    options = normalised(build_options(ExportOptions, {"model": model, **flags}))
    description = describe_detector(options)
    if description.problems:
        raise InputError(description.problems[0])
    return load_detector(options, description, [PIXELS])


def decode(detector, image):
    """Normalised centres and sizes, x first, and scores."""
    boxes, scores = detector.head.decode(Runner(detector.graph)(image))
    return np.hstack([(boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]])[:, [1, 0, 3, 2]], scores


def real_input(shared, detector):
    (example,) = open_source((str(shared / "data/coco/train.record"),)).sample(1, 0, None)
    return detector.preprocessing.apply(fit_image(example.pixels, detector.size))
