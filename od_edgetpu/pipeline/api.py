"""The public functions."""

from __future__ import annotations

from typing import Any

from od_edgetpu.bundle.report import Report
from od_edgetpu.options import ConvertOptions, ExportOptions, build_options
from od_edgetpu.pipeline.detector import export
from od_edgetpu.pipeline.network import convert
from od_edgetpu.pipeline.plan import make_plan


def export_detector(**flags: Any) -> Report:
    """Exports an SSD or a YOLO to `output_dir`. The keywords are the flags of `od-edgetpu export`.

    Raises InputError for bad input. A model that fails its checks is still written: see `Report.passed`.
    """
    return export(make_plan(build_options(ExportOptions, flags)))


def convert_model(**flags: Any) -> Report:
    """Like `export_detector`, for any image model. The keywords are the flags of `od-edgetpu convert`."""
    return convert(build_options(ConvertOptions, flags))
