"""The manual against the code."""

import argparse
import ast
import dataclasses
import importlib
import re
from pathlib import Path

import pytest

from od_edgetpu.commands.dispatch import COMMANDS
from od_edgetpu.options import ExportOptions

ROOT = Path(__file__).parents[1]


def flag_rows(command):
    """{flag: its default} from the command's table."""
    page = (ROOT / "docs/flags.md").read_text("utf-8")
    section = page.split(f"\n## `{command}`\n")[1].split("\n## ")[0]
    rows = re.findall(r"^\| (`--.*?)\|(.*?)\|", section, re.MULTILINE)
    own = {flag: default.strip() for names, default in rows for flag in re.findall(r"--\w+", names)}
    return {**flag_rows("convert"), **own} if command == "export" else own


@pytest.mark.parametrize("command", COMMANDS)
def test_a_commands_table_lists_its_flags(command):
    parser = argparse.ArgumentParser(add_help=False)
    importlib.import_module(f"od_edgetpu.commands.{command}").add_arguments(parser)
    shown = [action for action in parser._actions if action.help != argparse.SUPPRESS]
    assert set(flag_rows(command)) == {flag for action in shown for flag in action.option_strings}


def test_the_defaults_are_those_of_the_options():
    stated = {flag: default for flag, default in flag_rows("export").items() if default.startswith("`")}
    fields = [field for field in dataclasses.fields(ExportOptions) if field.default is not None]
    assert stated == {f"--{field.name}": f"`{str(field.default).lower()}`" for field in fields}


def test_troubleshooting_quotes_real_messages():
    trees = (ast.parse(path.read_bytes()) for path in (ROOT / "od_edgetpu").rglob("*.py"))
    texts = "\n".join(str(node.value) for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Constant))
    cells = re.findall(r"^\| (`.*?) \|", (ROOT / "docs/troubleshooting.md").read_text("utf-8"), re.MULTILINE)
    quotes = [quote for cell in cells for quote in re.findall(r"`(.+?)`", cell)]
    assert quotes and [quote for quote in quotes if quote not in texts] == []
