"""Darknet's cfg format: like INI, but sections repeat and their order is the network."""

from __future__ import annotations

import dataclasses
import math
import re
from pathlib import Path

from od_edgetpu.errors import InputError
from od_edgetpu.files import read_text

MAX_SECTIONS = 2000
_LARGEST_NUMBER = 1 << 20


@dataclasses.dataclass
class Section:
    path: Path
    line: int
    kind: str
    values: dict[str, str] = dataclasses.field(default_factory=dict)

    def error(self, cause: str, fix: str = "Correct the cfg.") -> InputError:
        return InputError(f"{self.path}, line {self.line}: [{self.kind}] {cause}. {fix}")

    def numbers(self, key: str, default: list[float] | None = None) -> list[float]:
        if key not in self.values:
            if default is None:
                raise self.error(f"has no {key}")
            return default
        try:
            numbers = [float(word) for word in self.values[key].split(",") if word]
        except ValueError:
            numbers = [math.nan]
        if not numbers or not all(abs(number) <= _LARGEST_NUMBER for number in numbers):
            raise self.error(f"has {key}={self.values[key]}, where numbers up to {_LARGEST_NUMBER} belong")
        return numbers

    def integer(self, key: str, default: int | None = None, lowest: int = 0) -> int:
        number, *others = self.numbers(key, None if default is None else [default])
        if others or number != int(number) or number < lowest:
            raise self.error(f"has {key}={self.values[key]}, where one whole number from {lowest} up belongs")
        return int(number)


def read_sections(path: Path) -> list[Section]:
    sections: list[Section] = []
    for number, written in enumerate(read_text(path, "Darknet cfg").splitlines(), 1):
        line = re.sub(r"\s|[#;].*", "", written).lower()
        key, equals, value = line.partition("=")
        if line.startswith("[") and line.endswith("]"):
            sections.append(Section(path, number, line[1:-1]))
        elif equals and sections:
            sections[-1].values.setdefault(key, value)  # Darknet, too, takes the first of a repeated key
        elif line:
            raise InputError(f"{path}, line {number}: expected [section] or key=value. Correct the Darknet cfg.")
    if not sections or sections[0].kind not in ("net", "network"):
        raise InputError(f"{path}: a Darknet cfg starts with [net]. Check that this is the right file.")
    if len(sections) > MAX_SECTIONS:
        raise InputError(f"{path}: a cfg may have at most {MAX_SECTIONS} sections. Check that this is the right file.")
    return sections
