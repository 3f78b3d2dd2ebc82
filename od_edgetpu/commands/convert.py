"""od-edgetpu convert."""

from __future__ import annotations

import argparse

from od_edgetpu.commands.option_flags import add_option_flags
from od_edgetpu.commands.outcome import print_outcome
from od_edgetpu.errors import ExitStatus
from od_edgetpu.options import ConvertOptions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_option_flags(parser, ConvertOptions)


def run(arguments: argparse.Namespace) -> ExitStatus:
    from od_edgetpu.pipeline.api import convert_model

    return print_outcome(convert_model(**vars(arguments)))
