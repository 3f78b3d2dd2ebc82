"""`od-edgetpu evaluate`: the mAP of any detection .tflite."""

from __future__ import annotations

import argparse
import json

from od_edgetpu.commands.model_flags import add_detector_flags, checked_options, open_detector
from od_edgetpu.commands.option_flags import add_option_flags
from od_edgetpu.console import notice, progress
from od_edgetpu.data.source import open_source
from od_edgetpu.device.detections import class_name
from od_edgetpu.errors import ExitStatus, InputError
from od_edgetpu.options import ConvertOptions
from od_edgetpu.parallel import ordered_map
from od_edgetpu.verify.coco import score
from od_edgetpu.verify.result import rounded
from od_edgetpu.verify.truth import Annotation, ground_truth

_SHARED_OPTIONS = ("num_eval_images", "seed")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_detector_flags(parser)
    parser.add_argument("--eval", required=True, metavar="X", help="Records with boxes, or tfds:NAME:SPLIT.")
    add_option_flags(parser, ConvertOptions, _SHARED_OPTIONS)
    parser.add_argument("--json", action="store_true", help="Print one JSON object.")


def run(arguments: argparse.Namespace) -> ExitStatus:
    arguments.model = arguments.model or arguments.model_path
    options = checked_options(arguments, ("model", "label_map", "eval", *_SHARED_OPTIONS))
    model = open_detector(options)
    sample = open_source(options.eval or ()).sample(options.num_eval_images, options.seed, model.size).in_source_order()
    results = ordered_map(lambda example: (Annotation.of(example), model.detect(example.pixels)), sample)
    annotations, detections = zip(*progress(results, "Evaluating", len(sample)))
    truth = ground_truth(annotations, model.labels)
    if not truth.box_counts:
        cause = " ".join(truth.warnings) or "mAP needs records with boxes and classes; `detect` takes plain images."
        raise InputError(f"{arguments.eval}: there are no boxes to score against. {cause}")
    scores = score(truth, detections)
    per_class = [
        {"id": index, "name": class_name(model.labels, index), "boxes": truth.box_counts[index], "ap": ap}
        for index, ap in scores.per_class.items()
    ]
    warnings = sample.warnings + truth.warnings
    for warning in warnings:
        notice(f"Warning: {warning}")
    if arguments.json:
        facts = {"model": model.origin, "source": sample.description, "images": len(truth.images)}
        figures = {"map": scores.map, "map50": scores.map50, "per_class": per_class, "warnings": warnings}
        print(json.dumps(rounded({**facts, **figures}), indent=2))
    else:
        print(f"mAP {scores.map:.2f}, mAP50 {scores.map50:.2f} on {sample.description}\n\n    AP   boxes  class")
        for row in per_class:
            print(f"{row['ap']:6.2f}  {row['boxes']:6}  {row['name']}")
    return ExitStatus.DONE
