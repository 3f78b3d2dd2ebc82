"""od-edgetpu export."""

from __future__ import annotations

import argparse
import json

from od_edgetpu.commands.option_flags import add_bool_flag, add_option_flags
from od_edgetpu.commands.outcome import print_outcome
from od_edgetpu.errors import ExitStatus
from od_edgetpu.options import ExportOptions, build_options, parse_bool, parse_flag


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_option_flags(parser, ExportOptions)
    add_bool_flag(parser, "ssd_use_regular_nms", "The OD API's spelling of --nms.")
    add_bool_flag(parser, "dry_run", "Find every file, build nothing, and print what was found as JSON.")


def run(arguments: argparse.Namespace) -> ExitStatus:
    from od_edgetpu.pipeline.plan import make_plan

    flags = vars(arguments)
    is_dry_run = parse_flag("dry_run", parse_bool, flags.pop("dry_run") or False)
    plan = make_plan(build_options(ExportOptions, flags))
    if is_dry_run:
        plan.check_images()
        print(json.dumps(plan.to_json(), indent=2))
        return ExitStatus.DONE
    from od_edgetpu.pipeline.detector import export

    return print_outcome(export(plan))
