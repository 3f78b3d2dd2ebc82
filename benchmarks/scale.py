"""Ten times the images, ten times the record, and a repeated run."""

from __future__ import annotations

from collections.abc import Iterator

from benchmarks.models import SSD, YOLO_FASTEST, Model
from benchmarks.suite import Suite
from benchmarks.tables import print_table, ratio
from od_edgetpu.options import ExportOptions

_EFFORTS = {SSD: None, YOLO_FASTEST: "best"}


def run(suite: Suite) -> None:
    print_table([row for model in suite.models if model in _EFFORTS for row in _rows(suite, model)])


def _rows(suite: Suite, model: Model) -> Iterator[dict[str, object]]:
    count, large = suite.images(ExportOptions.num_calibration_images), suite.repeated_record(model, 10)
    cases = {
        "base": {},
        "repeated": {},
        "10x-record": {"calibration": large},
        "10x-images": {"calibration": large, "num_calibration_images": 10 * count},
    }
    exports = {
        case: suite.export(f"{model.name}-{case}", model, effort=_EFFORTS[model], verify=False, **flags)
        for case, flags in cases.items()
    }
    base = exports["base"]
    is_identical = exports["repeated"].model.read_bytes() == base.model.read_bytes()
    for case, (cost, report, _) in exports.items():
        yield {
            "Model": model.name,
            "Case": case,
            "Images": report.calibration["images"],
            "Effort spent": report.quantization["effort"],
            **cost.columns(),
            "Time / base": ratio(cost.seconds, base.cost.seconds),
            "Memory / base": ratio(cost.megabytes, base.cost.megabytes),
            "Same bytes": ("yes" if is_identical else "NO") if case == "repeated" else "",
        }
