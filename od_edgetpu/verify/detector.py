"""A written detector against the float model that it was made of."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Callable

import numpy as np
from PIL import Image

from od_edgetpu.console import progress
from od_edgetpu.data.example import Example, filled_size, fit_image
from od_edgetpu.data.sample import Sample
from od_edgetpu.device.detections import Detections, class_name
from od_edgetpu.device.model import DetectionModel
from od_edgetpu.options import Size
from od_edgetpu.parallel import ordered_map
from od_edgetpu.verify import agreement as agreements
from od_edgetpu.verify.bootstrap import loss_interval
from od_edgetpu.verify.coco import score
from od_edgetpu.verify.result import Accuracy, ClassAccuracy, ComparedImage, Verification
from od_edgetpu.verify.truth import Annotation, Truth, ground_truth
from od_edgetpu.verify.verdict import is_telling, judge, summarize

_EXAMPLES_OF_EACH_KIND = 3
_THUMBNAIL_SIZE = (384, 384)


def verify_detector(
    reference: Callable[[np.ndarray], Sequence[np.ndarray]],
    written: bytes,
    size: Size,
    resize: str,
    sample: Sample,
    labels: Sequence[str | None] | None,
    max_map_loss: float,
) -> Verification:
    """`reference` gives boxes, classes, scores and count for RGB bytes [H, W, 3] of `size`, on any thread."""
    model = DetectionModel(written, "the written model")
    # Quantized scores tie often, and pycocotools breaks ties by image: this order keeps the seed out of the mAP.
    sample = sample.in_source_order()

    def detect(example: Example) -> tuple[Annotation | None, Detections, Detections]:
        fitted, filled = fit_image(example.pixels, size, resize), filled_size(example.pixels, size, resize)
        first, second = (Detections.from_outputs(run(fitted), filled, size) for run in (reference, model.run))
        return Annotation.of(example), first, second

    annotations, floats, int8s = zip(*progress(ordered_map(detect, sample), "Verifying", len(sample)))
    truth = ground_truth(annotations, labels)
    accuracy = _accuracy(truth, floats, int8s, labels) if truth.box_counts else None
    agreement, misses = agreements.compare(floats, int8s, model.max_detections)
    failures, doubts = judge(accuracy, agreement, max_map_loss, labels_fit=not truth.warnings)
    return Verification(
        passed=not failures,
        summary=summarize(accuracy, agreement, len(sample)),
        warnings=failures + truth.warnings + doubts,
        source=sample.description,
        images=len(sample),
        accuracy=accuracy,
        agreement=agreement,
        examples=_examples(sample, floats, int8s, misses),
        compared=is_telling(accuracy) or agreement.float_detections > 0,
    )


def _accuracy(
    truth: Truth, floats: Sequence[Detections], int8s: Sequence[Detections], labels: Sequence[str | None] | None
) -> Accuracy:
    before, after = score(truth, floats), score(truth, int8s)
    per_class = [
        ClassAccuracy(index, class_name(labels, index), boxes, before.per_class[index], after.per_class[index])
        for index, boxes in truth.box_counts.items()
    ]
    interval = loss_interval(before.matches, after.matches, len(truth.images))
    return Accuracy(before.map, before.map50, after.map, after.map50, before.map - after.map, interval, per_class)


def _examples(
    sample: Sample, floats: Sequence[Detections], int8s: Sequence[Detections], misses: list[int]
) -> list[ComparedImage]:
    shown = [
        (first.above(agreements.CONFIDENT), second.above(agreements.CONFIDENT)) for first, second in zip(floats, int8s)
    ]
    eventful = [position for position, pair in enumerate(shown) if any(map(len, pair))] or range(len(shown))
    ranked = sorted(eventful, key=lambda position: -misses[position])
    worst = [position for position in ranked[:_EXAMPLES_OF_EACH_KIND] if misses[position]]
    others = ranked[len(worst) :]
    typical = others[max(0, (len(others) - _EXAMPLES_OF_EACH_KIND) // 2) :][:_EXAMPLES_OF_EACH_KIND]
    examples = []
    for position, example in zip(typical + worst, sample.select(typical + worst)):
        thumbnail = Image.fromarray(example.pixels)
        thumbnail.thumbnail(_THUMBNAIL_SIZE)
        kind = "worst" if position in worst else "typical"
        examples.append(ComparedImage(example.name, kind, np.asarray(thumbnail), *shown[position], misses[position]))
    return examples
