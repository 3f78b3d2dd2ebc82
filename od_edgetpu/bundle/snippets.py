"""What to paste into other programs. Each runs on one thread: on N threads, regular NMS drops class N."""

from __future__ import annotations

from typing import TYPE_CHECKING

from od_edgetpu.bundle import names
from od_edgetpu.bundle.labels import line_names

if TYPE_CHECKING:
    from od_edgetpu.bundle.report import Report

_FRIGATE_FOLDER = "/config/model_cache"
_FRIGATE_HEADER = f"""\
# Copy {names.COMPILED_MODEL} and {names.LABELS} to {_FRIGATE_FOLDER}/, and merge this into Frigate's config.
# Without a Coral, use {names.MODEL} and a detector with `type: cpu` and `num_threads: 1`.
# Keep that to one thread: on N threads, the TFLite runtime drops class N.
"""

_LITERT = """\
import numpy as np
from ai_edge_litert.interpreter import Interpreter
from PIL import Image

# One thread: on N threads, the runtime's NMS drops class N.
interpreter = Interpreter("{names.MODEL}", num_threads=1)
interpreter.allocate_tensors()
image = Image.open("image.jpg").convert("RGB")
{fit}
interpreter.set_tensor(interpreter.get_input_details()[0]["index"], np.asarray(fitted)[None])
interpreter.invoke()
outputs = [interpreter.get_tensor(output["index"])[0] for output in interpreter.get_output_details()]
"""
_LITERT_DETECTIONS = """
labels = open("{names.LABELS}", encoding="utf-8").read().splitlines()
boxes, classes, scores, count = outputs
to_pixels = [{height} / scale[1], {width} / scale[0]] * 2
for i in range(int(count)):
    ymin, xmin, ymax, xmax = boxes[i] * to_pixels
    print(labels[int(classes[i])], scores[i], xmin, ymin, xmax, ymax)
"""
_PYCORAL = """\
from PIL import Image
from pycoral.adapters import common{adapters}
from pycoral.utils import edgetpu

interpreter = edgetpu.make_interpreter("{names.COMPILED_MODEL}")  # it has one thread
interpreter.allocate_tensors()
image = Image.open("image.jpg").convert("RGB")
{fit}
common.set_input(interpreter, fitted)
interpreter.invoke()
"""
_PYCORAL_DETECTIONS = """
labels = open("{names.LABELS}", encoding="utf-8").read().splitlines()
for found in detect.get_objects(interpreter, 0.4, scale):
    print(labels[found.id], found.score, found.bbox)
"""
_PYCORAL_OUTPUTS = """\
outputs = [common.output_tensor(interpreter, i)[0] for i in range(len(interpreter.get_output_details()))]
"""
_PRINT_OUTPUTS = "print([output.shape for output in outputs])\n"
_FITS = {
    "stretch": """\
scale = ({width} / image.width, {height} / image.height)
fitted = image.resize(({width}, {height}), Image.BILINEAR)""",
    "pad": """\
scale = (min({width} / image.width, {height} / image.height),) * 2
fitted = Image.new("RGB", ({width}, {height}))
fitted.paste(image.resize([round(side * scale[0]) for side in image.size], Image.BILINEAR))""",
}


def frigate_yaml(report: Report) -> str:
    import yaml

    labels = report.labels or []
    named = [name for name, label in zip(line_names(labels), labels) if label or not any(labels)]
    settings = {
        "detectors": {"coral": {"type": "edgetpu", "device": "usb"}},
        "model": {
            "path": f"{_FRIGATE_FOLDER}/{names.COMPILED_MODEL}",
            "labelmap_path": f"{_FRIGATE_FOLDER}/{names.LABELS}",
            "model_type": "ssd",  # names the layout of the outputs, which is the same for a YOLO
            "width": report.input["width"],
            "height": report.input["height"],
            "input_tensor": "nhwc",
            "input_pixel_format": "rgb",
        },
        # Frigate tracks only people unless it is told otherwise.
        "objects": {"track": ["person"] if "person" in named else list(dict.fromkeys(named))},
    }
    return _FRIGATE_HEADER + yaml.safe_dump(settings, sort_keys=False, allow_unicode=True)


def snippets(report: Report) -> dict[str, str]:
    """By the name of the program. The Python ones are run from inside the output folder."""
    is_detector = report.kind == "detector"
    size = {side: int(report.input[side]) for side in ("width", "height")}
    fit = _FITS[report.input["resize"]].format(**size)
    values = {"names": names, "fit": fit, "adapters": ", detect" if is_detector else "", **size}
    found = {
        "pycoral": _PYCORAL + (_PYCORAL_DETECTIONS if is_detector else _PYCORAL_OUTPUTS + _PRINT_OUTPUTS),
        "LiteRT": _LITERT + (_LITERT_DETECTIONS if is_detector else _PRINT_OUTPUTS),
    }
    found = {program: code.format(**values) for program, code in found.items()}
    return {**found, "Frigate": frigate_yaml(report)} if is_detector else found
