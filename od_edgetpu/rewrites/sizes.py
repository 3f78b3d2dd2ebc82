"""Splitting ops that are larger than any the compiler is known to have mapped."""

from __future__ import annotations

from od_edgetpu.edgetpu.limits import LARGEST_MAPPED
from od_edgetpu.graph.model import Op, Tensor
from od_edgetpu.rewrites.engine import Editor, Outcome, Refusal, rewrite_of

MAX_STRIPS = 32


def _strips(edit: Editor, x: Tensor, limit: int) -> list[Tensor]:
    """Rows of x, as few strips as the limit allows. Empty if one row is already too large."""
    rows = x.shape[1] if len(x.shape) > 2 and x.shape[0] == 1 else 0
    step = limit * rows // x.size
    return [edit.narrow(x, 1, start, start + step) for start in range(0, rows, step)] if step else []


@rewrite_of("SOFTMAX")
def split_large_softmax(edit: Editor, op: Op) -> Outcome:
    """For a DFL head's bins and attention's weights, whose rows are independent."""
    x, limit = op.inputs[0], LARGEST_MAPPED["SOFTMAX"]
    if x.size <= limit:
        return None
    strips = _strips(edit, x, limit)
    if not strips or len(strips) > MAX_STRIPS:
        return Refusal("it would take too many pieces")
    return edit.concat([edit.like(op, strip) for strip in strips], 1)


@rewrite_of("RESHAPE")
def split_large_reshape(edit: Editor, op: Op) -> Outcome:
    """For the flattening of a head, [1, H, W, A * C] to [1, H * W * A, C]."""
    x, shape, limit = op.inputs[0], op.output.shape, LARGEST_MAPPED["RESHAPE"]
    if x.size <= limit:
        return None
    strips = _strips(edit, x, limit) if len(shape) > 1 and shape[0] == 1 else []
    if not strips or shape[1] % x.shape[1]:
        return Refusal("it cannot be cut between rows")
    if len(strips) > MAX_STRIPS:
        return Refusal("it would take too many pieces")
    return edit.concat([edit.reshape(strip, [1, -1, *shape[2:]]) for strip in strips], 1)
