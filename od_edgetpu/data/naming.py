"""Whether two sources mean the same classes by the same ids."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

_SYNONYMS = 0.25  # the share of names that may differ, as "motorbike" and "motorcycle" do among COCO's
_PLACEHOLDER = re.compile(r"(class)?\d*")


def naming_warnings(
    names: Iterable[tuple[int, str | None]], source: str, labels: Sequence[str | None] | None
) -> list[str]:
    """At most one. `names` are those that `source`, a plural, gives to class indices from 0."""
    labels = labels or ()
    keys = [_key(label) for label in labels]
    known = set(keys)
    pairs = sorted({(index, name) for index, name in names if name and 0 <= index < len(keys) and keys[index]})
    moved = [(index, name) for index, name in pairs if _key(name) != keys[index] and _key(name) in known]
    others = [
        (index, name)
        for index, name in pairs
        if _key(name) not in known and not any(map(_PLACEHOLDER.fullmatch, (_key(name), keys[index])))
    ]
    if not moved and len(others) <= _SYNONYMS * len(pairs):
        return []
    index, name = (moved or others)[0]
    return [
        f"{source} name the classes otherwise than the labels do: id {index + 1} (from 1) is {name[:60]!r} there, but "
        f"{str(labels[index])[:60]!r} in the labels. Check that both are the model's, in its order (--label_map)."
    ]


def _key(name: str | None) -> str:
    return re.sub(r"[\W_]", "", (name or "").casefold())
