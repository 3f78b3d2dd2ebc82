"""Class names from label maps, text files and YAML."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path

from od_edgetpu.errors import InputError
from od_edgetpu.files import read_text

MAX_CLASSES = 100_000
_GAP = "???"
_BACKGROUNDS = ("background", "none_of_the_above", "bg")
_PBTXT_ITEM = re.compile(r"^[ \t]*items?[ \t]*:?\s{0,9}[{<\[]", re.MULTILINE | re.IGNORECASE)
_YAML_NAMES = re.compile(r"^(names|nc)[ \t]*:", re.MULTILINE)
# The form of a numbered line, and the number that it gives to the first class.
_NUMBERED_LINES = ((re.compile(r"(\d{1,18}) ?: ?(\S.*)"), 1), (re.compile(r"(\d{1,18})(?: ?[,;] ?| )(\S.*)"), 0))


def read_labels(path: str | os.PathLike[str]) -> list[str | None]:
    """The name of each class, counted from 0 as a model's outputs are, with None for a gap.

    Reads an OD API label map, an Ultralytics YAML file, or text with `name`, `index name` or `id:name` on each line.
    Raises InputError for anything else.
    """
    path = Path(path)
    text = read_text(path, "label file")
    try:
        if _PBTXT_ITEM.search(text):
            labels = _from_pbtxt(text)
        elif _YAML_NAMES.search(text) or path.suffix.lower() in (".yaml", ".yml", ".json"):
            labels = _from_yaml(text)
        else:
            labels = _from_lines(text)
        if not any(labels):
            raise ValueError("it names no class")
    except (ValueError, RecursionError) as error:
        cause = "it is nested too deeply" if isinstance(error, RecursionError) else str(error).rstrip(".")
        raise InputError(f"{path}: cannot read the labels: {cause}. Correct the file, or give another.") from None
    return labels


def fit_labels(labels: Sequence[str | None], num_classes: int, origin: object) -> list[str | None]:
    """The labels, one for each of the model's classes."""
    fitted = list(labels)
    while len(fitted) > num_classes and fitted[-1] is None:
        fitted.pop()
    if len(fitted) == num_classes + 1 and (fitted[0] or "").strip("_").lower() in _BACKGROUNDS:
        del fitted[0]
    if len(fitted) != num_classes:
        named = sum(label is not None for label in fitted)
        found = f"{named} classes" if named == len(fitted) else f"{len(fitted)} class ids, {named} of them with a name"
        fix = "Number them without gaps" if named == num_classes else "Give the labels that the model was trained with"
        raise InputError(
            f"{origin}: the labels cover {found}, but the model's num_classes is {num_classes}. {fix} (--label_map)."
        )
    return fitted


def _listed(names: dict[int, str], first: int) -> list[str | None]:
    """`first` is the number of class 0. Where that is 1, number 0 is the background."""
    for number in names:
        if not 0 <= number <= MAX_CLASSES:
            raise ValueError(f"the id {number} is not between 0 and {MAX_CLASSES:,}")
    tidy = (" ".join(names.get(number, "").split()) for number in range(first, max(names, default=-1) + 1))
    return [None if name in ("", _GAP) else name for name in tidy]


def _from_pbtxt(text: str) -> list[str | None]:
    from google.protobuf import text_format

    from od_edgetpu.data.protos import LabelMap

    try:
        items = text_format.Parse(text, LabelMap(), allow_unknown_field=True).item
    except text_format.ParseError as error:
        line = min(error.GetLine() or len(text), len(text.rstrip().split("\n")))
        raise ValueError(
            f"line {line} is not valid in a label map, whose entries read item {{ id: 1 name: 'cat' }}"
        ) from None
    names: dict[int, str] = {}
    for position, item in enumerate(items, 1):
        if not (item.HasField("id") and (item.display_name or item.name)):
            raise ValueError(f"item {position} needs both an id and a name")
        names.setdefault(item.id, item.display_name or item.name)  # the OD API merges classes that share an id
    return _listed(names, first=1)


def _from_yaml(text: str) -> list[str | None]:
    import yaml

    try:
        document = yaml.load(text, yaml.BaseLoader)  # builds only strings, so a class named `no` or `007` survives
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        raise ValueError(f"{f'line {mark.line + 1}' if mark else 'it'} is not valid YAML") from None
    names = document.get("names", document) if isinstance(document, dict) else document
    if isinstance(names, list):
        names = {str(index): name for index, name in enumerate(names)}
    if not (isinstance(names, dict) and all(key.isdecimal() and isinstance(names[key], str) for key in names)):
        raise ValueError("`names` must be a list of class names, or a mapping from index to name")
    return _listed({int(key): name for key, name in names.items()}, first=0)


def _from_lines(text: str) -> list[str | None]:
    if "\0" in text:
        raise ValueError("it is not text")
    tidy = (" ".join(line.split()) for line in text.split("\n"))
    lines = [line for line in tidy if line and not line.startswith("# ")]
    for form, first in _NUMBERED_LINES:
        matches = [match for match in map(form.fullmatch, lines) if match]
        names = {int(match[1]): match[2] for match in matches}
        if 0 in names and len(lines) > len(names) and len(matches) > len(lines) / 2:
            odd = next((line for line in lines if not form.fullmatch(line)), None)
            raise ValueError(f"the line {odd[:60]!r} has no number" if odd else "two lines have the same number")
        # In "20 km/h" and "30 km/h" the numbers belong to the names.
        if len(names) == len(lines) and (0 in names or len(set(names.values())) == len(names)):
            return _listed(names, first)
    return _listed(dict(enumerate(lines)), first=int(lines[0] == _GAP))
