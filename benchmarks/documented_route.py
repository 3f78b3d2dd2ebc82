"""The SSD by way of the OD API's export_tflite_graph_tf2.py and then TFLiteConverter."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from benchmarks import environments
from benchmarks.models import SSD
from benchmarks.processes import Cost, measure
from benchmarks.suite import Suite
from od_edgetpu.console import notice

IMAGES = 100  # fixed by the recipe
_SIDE = 320


class StockExport(NamedTuple):
    graph_cost: Cost
    converter_cost: Cost
    model: Path


def model_path(suite: Suite) -> Path:
    """Beside the benchmarks' own folders, since two of them use it."""
    return suite.folder.parent / "stock_ssd.tflite"


def export(suite: Suite) -> StockExport:
    python, flags = environments.stock(suite), SSD.flags(suite.shared)
    notice("Exporting by the documented route...")
    config, folder, model = flags["pipeline_config"], suite.folder / "stock", model_path(suite)
    graph = [
        *(python, "-m", "object_detection.export_tflite_graph_tf2"),
        *(f"--pipeline_config_path={config}", f"--trained_checkpoint_dir={config.parent}"),
        f"--output_directory={folder}",
    ]
    recipe = suite.shared / "baseline/stock_recipe.py"
    converter = [python, recipe, folder / "saved_model", _SIDE, flags["calibration"], model]
    return StockExport(
        measure(graph, suite.folder / "stock-graph.log"),
        measure(converter, suite.folder / "stock-converter.log"),
        model,
    )
