"""Reading intermediate tensors, the right way and the way that misleads."""

from __future__ import annotations

import difflib
import shlex
from collections.abc import Collection, Sequence

import numpy as np

from od_edgetpu.errors import InputError
from od_edgetpu.graph import flatbuffer
from od_edgetpu.graph.model import Tensor
from od_edgetpu.graph.runner import Runner
from od_edgetpu.runtime import start_interpreter
from od_edgetpu.verify.twins import CONVERSIONS, ModelPair, real_values, short_name

_HINT_CHARACTERS = 160


def find_tensors(pair: ModelPair, names: Sequence[str]) -> list[Tensor]:
    """Tensors of the int8 graph, by name or by a part that only one name has. A QUANTIZE brings its input along."""
    known = {tensor.name: tensor for tensor in pair.int8_graph.tensors() if not tensor.is_constant}
    producers = pair.int8_graph.producers()
    found = []
    for name in names:
        hits = _matches(name, known)
        if len(hits) != 1:
            hints = _hints(hits[:3] or difflib.get_close_matches(name, known), known)
            raise InputError(
                f"--dump={name} matches {len(hits)} tensors. Give a name from the table or from --json"
                + (f", such as {' or '.join(hints)}." if hints else ".")
            )
        op = producers.get(known[hits[0]])
        found += [*(op.activations if op and op.kind in CONVERSIONS else ()), known[hits[0]]]
    return list(dict.fromkeys(found))


def _matches(name: str, known: Collection[str]) -> list[str]:
    hits = [name] if name in known else [other for other in known if short_name(other) == name]
    return hits or [other for other in known if name in other]


def _hints(names: list[str], known: Collection[str]) -> list[str]:
    """A part of each name that selects it alone, ready for a shell; as many as fit in a short message."""
    parts = (next(part for part in (*name.split(";"), name) if _matches(part, known) == [name]) for name in names)
    hints = sorted(map(shlex.quote, parts), key=len)
    while sum(map(len, hints)) > _HINT_CHARACTERS:
        hints.pop()
    return hints


def read_tensors(pair: ModelPair, tensors: Sequence[Tensor], pixels: np.ndarray) -> dict[str, np.ndarray]:
    """For each name, `stored/NAME` (the integers), `int8/NAME` (those dequantized) and `float/NAME`, if it exists."""
    float_input, int8_input = pair.inputs(pixels)
    arrays = {}
    for tensor, stored in zip(tensors, Runner(pair.int8_graph, tensors)(int8_input)):
        arrays[f"stored/{tensor.name}"], arrays[f"int8/{tensor.name}"] = stored, real_values(tensor, stored)
    if twinned := [tensor for tensor in tensors if tensor in pair.float_of]:
        values = Runner(pair.float_graph, [pair.float_of[tensor] for tensor in twinned])(float_input)
        arrays.update({f"float/{tensor.name}": value for tensor, value in zip(twinned, values)})
    return arrays


def overwritten_tensors(pair: ModelPair, pixels: np.ndarray) -> list[Tensor]:
    """Those for which `get_tensor`, after a plain `invoke()`, does not give what the op wrote."""
    graph, (_, value) = pair.int8_graph, pair.inputs(pixels)
    indices = {tensor: index for index, tensor in enumerate(graph.tensors())}
    plain = start_interpreter(flatbuffer.write(graph))
    plain.set_tensor(indices[graph.inputs[0]], value)
    plain.invoke()

    def survives(tensor: Tensor, written: np.ndarray) -> bool:
        try:
            return np.array_equal(plain.get_tensor(indices[tensor]), written)
        except ValueError:  # inside a delegate, it has no buffer at all
            return False

    tensors = [twin.int8 for twin in pair.twins]
    return [tensor for tensor, kept in zip(tensors, Runner(graph, tensors).views(value)) if not survives(tensor, kept)]
