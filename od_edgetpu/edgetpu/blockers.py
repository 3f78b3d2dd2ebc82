"""What stops the compiler before it maps anything."""

from __future__ import annotations

from od_edgetpu.edgetpu.limits import HIGHEST_OPCODE, HIGHEST_VERSIONS
from od_edgetpu.graph.flatbuffer import BUILTIN_CODES
from od_edgetpu.graph.model import Graph, Op
from od_edgetpu.graph.shapes import RESIZES

POSTPROCESS = "TFLite_Detection_PostProcess"
# Those that TensorFlow Lite registers by itself, and Coral's own pose decoder.
_KNOWN_CUSTOM_OPS = (POSTPROCESS, "AudioSpectrogram", "Mfcc", "NumericVerify", "PosenetDecoderOp")
# The input from which an op takes the shape of its output.
_SHAPE_OPERANDS = {"TRANSPOSE_CONV": 0, "FILL": 0, "WHERE": 0, **dict.fromkeys(("RESHAPE", "TILE", *RESIZES), 1)}
_AGAIN = "Export the float model with od-edgetpu"


def find_blockers(graph: Graph) -> list[str]:
    """One sentence, with its fix, for each distinct cause."""
    found = [
        f"The input {tensor.name} has no fixed size. {_AGAIN} and --image_size."
        for tensor in graph.inputs
        if any(tensor.dynamic_axes)  # an open batch, axis 0, is accepted
    ]
    return list(dict.fromkeys([*found, *filter(None, map(_op_blocker, graph.ops))]))


def _op_blocker(op: Op) -> str | None:
    if op.custom_options is not None:
        if op.kind.startswith("Flex"):
            return f"{op.kind} is a TensorFlow op that the compiler cannot load. {_AGAIN}, or remove the op."
        known = op.kind in _KNOWN_CUSTOM_OPS
        return None if known else f"The compiler does not know the custom op {op.kind}. Remove it from the model."
    if op.kind not in BUILTIN_CODES or BUILTIN_CODES[op.kind] > HIGHEST_OPCODE:
        return f"{op.kind} is newer than the compiler. Replace it with older ops."
    highest = HIGHEST_VERSIONS.get(op.kind)
    if highest and op.version and op.version > highest:
        return f"{op.kind} is version {op.version}, and the compiler parses up to version {highest}. {_AGAIN}."
    if op.kind == "WHILE":
        return f"WHILE loops have tensors of no fixed size, which the compiler rejects. {_AGAIN}, or unroll the loop."
    operand = _SHAPE_OPERANDS.get(op.kind, len(op.inputs))
    if operand < len(op.inputs) and not op.inputs[operand].is_constant:
        return f"{op.kind} computes its output's shape at run time. {_AGAIN}, which fixes every shape."
    return None
