"""Max pools with padding of their own. PADV2 stays on the CPU, and its -inf has no int8 value."""

from __future__ import annotations

import numpy as np

from od_edgetpu.graph import shapes
from od_edgetpu.graph.builder import FUSED_ACTIVATIONS, fused_activation
from od_edgetpu.graph.model import FLOAT, Op, Tensor
from od_edgetpu.rewrites.engine import Editor, Outcome, Refusal, rewrite_of

_NEVER_WINS = -1e9


def _is_non_negative(edit: Editor, x: Tensor) -> bool:
    op = edit.producers.get(x)
    rectifiers = ("RELU", "RELU6")
    return op is not None and (op.kind in rectifiers or fused_activation(op) in map(FUSED_ACTIVATIONS.get, rectifiers))


@rewrite_of("MAX_POOL_2D")
def lower_pool_padding(edit: Editor, op: Op) -> Outcome:
    """SAME where that pads alike; else zeros after a ReLU; else copies of the edge, which change no maximum."""
    pad = edit.producer(op.inputs[0], "PADV2")
    if pad is None or len(pad.activations) != 1 or op.options.padding != shapes.VALID:
        return None
    x, amounts, fill = pad.inputs[0], pad.inputs[1].value, pad.inputs[2].value.item()
    extent, stride = shapes.window(op)
    if fill > _NEVER_WINS or amounts[::3].any() or np.any(amounts[1:3].max(axis=1) >= extent):
        return Refusal("its padding can be the maximum")
    if amounts[1:3].tolist() == shapes.same_padding(x.shape[1:3], extent, stride):
        return edit.like(op, x, padding=shapes.SAME)
    if _is_non_negative(edit, x):
        return edit.like(op, edit.pad(x, amounts.tolist()))
    for axis in (1, 2):
        (before, after), size = amounts[axis], x.shape[axis]
        first, last = edit.narrow(x, axis, 0, 1), edit.narrow(x, axis, size - 1, size)
        x = edit.concat([first] * before + [x] + [last] * after, axis)
    return edit.like(op, x)


@rewrite_of("PADV2")
def zero_padv2_to_pad(edit: Editor, op: Op) -> Outcome:
    x, amounts, fill = op.inputs
    is_zero_pad = x.dtype == FLOAT and op.activations == [x] and not fill.value.any()
    return edit.pad(x, amounts.value.tolist()) if is_zero_pad else None
