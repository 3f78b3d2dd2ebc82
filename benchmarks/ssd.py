"""The SSD export beside the documented route, both on TensorFlow 2.15."""

from __future__ import annotations

from benchmarks import documented_route, environments
from benchmarks.models import SSD
from benchmarks.processes import median
from benchmarks.suite import Suite
from benchmarks.tables import beside, print_table


def run(suite: Suite) -> None:
    python = environments.ours_on_stock(suite)
    flags = {"num_calibration_images": documented_route.IMAGES, "verify": False}
    pairs = [(documented_route.export(suite), suite.export("ours", SSD, python, **flags)) for _ in range(suite.repeats)]
    stock, ours = zip(*pairs)
    whole = median([export.graph_cost.then(export.converter_cost) for export in stock])
    effort = ours[0].report.quantization["effort"]
    print_table(
        [
            {"Route": "export_tflite_graph_tf2.py", **median([export.graph_cost for export in stock]).columns()},
            {"Route": "TFLiteConverter", **median([export.converter_cost for export in stock]).columns()},
            {"Route": "the documented route: both", **beside(whole, whole)},
            {"Route": f"od-edgetpu, effort spent: {effort}", **beside(median([export.cost for export in ours]), whole)},
        ]
    )
