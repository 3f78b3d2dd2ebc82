"""od-edgetpu demo: from nothing to an exported detector."""

from __future__ import annotations

import argparse
import itertools
import os
import shlex
from pathlib import Path

from od_edgetpu.bundle.publish import staging_area
from od_edgetpu.commands.outcome import print_outcome
from od_edgetpu.console import notice
from od_edgetpu.demo.train import train
from od_edgetpu.demo.workspace import CONFIG, SAMPLES, write_workspace
from od_edgetpu.errors import ExitStatus
from od_edgetpu.options import parse_path
from od_edgetpu.pipeline.api import export_detector
from od_edgetpu.sources.private_packages import OBJECT_DETECTION
from od_edgetpu.sources.tensorflow_process import call_in_tensorflow_process


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--output_dir",
        type=parse_path,
        required=True,
        metavar="DIR",
        help="The folder to write. The data and the checkpoint go into its workspace/ folder.",
    )


def run(arguments: argparse.Namespace) -> ExitStatus:
    folder = arguments.output_dir
    workspace = _trained_workspace(folder)
    status = print_outcome(export_detector(pipeline_config=workspace / CONFIG, output_dir=folder))
    detect = ["od-edgetpu", "detect", str(folder), str(workspace / SAMPLES)]
    notice(f"Try it: {shlex.join(detect)}")
    return status


def _trained_workspace(folder: Path) -> Path:
    """A new subfolder. That of an earlier run may hold the user's experiments, so it is left alone."""
    with staging_area(folder) as area:
        OBJECT_DETECTION.require()
        config = write_workspace(area / "workspace")
        notice("Training a small SSD on generated shapes. This takes a few minutes.")
        call_in_tensorflow_process(train, config.absolute())
        candidates = (folder / f"workspace{number or ''}" for number in itertools.count())
        return config.parent.rename(next(path for path in candidates if not os.path.lexists(path)))
