"""od-edgetpu compile: finish an exported folder on a machine that has the compiler."""

from __future__ import annotations

import argparse

from od_edgetpu.bundle.folder import compile_folder
from od_edgetpu.commands.option_flags import add_option_flags
from od_edgetpu.commands.outcome import print_outcome
from od_edgetpu.errors import ExitStatus
from od_edgetpu.options import ConvertOptions, build_options, parse_path

_FLAGS = ("compiler", "compiler_timeout")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=parse_path, metavar="DIR", help="The --output_dir of an export.")
    add_option_flags(parser, ConvertOptions, only=_FLAGS)


def run(arguments: argparse.Namespace) -> ExitStatus:
    options = build_options(ConvertOptions, {name: getattr(arguments, name) for name in _FLAGS})
    return print_outcome(compile_folder(arguments.folder, options))
