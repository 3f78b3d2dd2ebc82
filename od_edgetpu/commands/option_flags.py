"""Command-line flags made from the options, in absl's spellings."""

from __future__ import annotations

import argparse
import dataclasses
from collections.abc import Collection

from od_edgetpu.options import ConvertOptions


def add_option_flags(
    parser: argparse.ArgumentParser, kind: type[ConvertOptions], only: Collection[str] | None = None
) -> None:
    """Adds a flag for each option. Values stay text, or None, until `build_options` checks them."""
    for field in dataclasses.fields(kind):
        if only is not None and field.name not in only:
            continue
        names = [f"--{name}" for name in (field.name, field.metadata["alias"]) if name]
        about = field.metadata["help"] + ("" if field.default is None else f" Default: {str(field.default).lower()}.")
        if isinstance(field.default, bool):
            add_bool_flag(parser, field.name, about)
        else:
            parser.add_argument(*names, metavar="X", help=about)


def add_bool_flag(parser: argparse.ArgumentParser, name: str, about: str) -> None:
    parser.add_argument(f"--{name}", nargs="?", const="true", metavar="BOOL", help=f"{about} --no{name} turns it off.")
    parser.add_argument(f"--no{name}", dest=name, action="store_const", const="false", help=argparse.SUPPRESS)
