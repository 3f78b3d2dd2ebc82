"""`od-edgetpu launch SCRIPT FLAGS...`"""

from __future__ import annotations

import argparse

from od_edgetpu.errors import ExitStatus
from od_edgetpu.training.launcher import launch


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("script", help="model_main_tf2.py, another absl script, or a module: official.vision.train.")
    parser.add_argument(
        "flags",
        nargs=argparse.REMAINDER,
        help="The script's own, --edgetpu_when=end|each|best, and --edgetpu_X for each flag X of `export`.",
    )


def run(arguments: argparse.Namespace) -> ExitStatus:
    launch(arguments.script, arguments.flags)
    return ExitStatus.DONE
