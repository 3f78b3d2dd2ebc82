"""Matrix products of two activations, as in attention. There is no evidence that BATCH_MATMUL maps."""

from __future__ import annotations

import math

from od_edgetpu.edgetpu.limits import LARGEST_MAPPED
from od_edgetpu.graph.model import Op, Tensor
from od_edgetpu.rewrites.engine import Editor, Outcome, Refusal

MAX_PRODUCTS = 1 << 26  # admits YOLO11s at 640; elementwise work beyond that is no longer cheap
# An order of the axes M, K and N that agrees with how both operands are stored, by whether K comes first in each.
_AXES = {(False, True): "MKN", (False, False): "MNK", (True, True): "KNM", (True, False): "NKM"}


def lower_matmul(edit: Editor, op: Op) -> Outcome:
    """[M, K] @ [K, N] is a broadcast MUL and a SUM over K, for each head.

    Neither operand is transposed, whichever way it is stored, and the result is stored like the left one.
    """
    left, right = op.inputs
    if len(op.activations) < 2:
        return Refusal("one of its operands is a constant")
    if left.shape[:-2] != right.shape[:-2] or math.prod(left.shape[:-3]) > 1:
        return Refusal("it broadcasts, or has several batch axes")
    if left.size * op.output.shape[-1] > MAX_PRODUCTS:
        return Refusal(f"it has over {MAX_PRODUCTS:,} products; a smaller --image_size avoids that")
    (left, left_order), (right, right_order) = edit.untransposed(left), edit.untransposed(right)
    if op.options.adjX:
        left_order[-2:] = left_order[:-3:-1]
    if op.options.adjY:
        right_order[-2:] = right_order[:-3:-1]
    axes = _AXES[left_order[-1] < left_order[-2], right_order[-2] < right_order[-1]]
    sizes = {"M": left.shape[left_order[-2]], "K": left.shape[left_order[-1]], "N": right.shape[right_order[-1]]}

    def heads(x: Tensor, order: list[int], own: str) -> list[Tensor]:
        parts = edit.split(x, order[-3], [1] * x.shape[order[-3]]) if len(order) > 2 else [x]
        return [edit.reshape(part, [1, *(sizes[axis] if axis in own else 1 for axis in axes)]) for part in parts]

    shape = [1] * len(left_order)
    shape[left_order[-2]], shape[left_order[-1]] = sizes["M"], sizes["N"]
    results = [
        edit.reshape(_sum_of_products(edit, a, b, 1 + axes.index("K")), shape)
        for a, b in zip(heads(left, left_order, "MK"), heads(right, right_order, "KN"))
    ]
    return edit.permute(edit.concat(results, left_order[-3]) if len(results) > 1 else results[0], left_order)


def _sum_of_products(edit: Editor, a: Tensor, b: Tensor, summed: int) -> Tensor:
    """In strips, each within the largest tensor that is known to map."""
    axis = 2 if summed == 1 else 1
    shape = [max(pair) for pair in zip(a.shape, b.shape)]
    step = max(1, LARGEST_MAPPED["MUL"] * shape[axis] // math.prod(shape))
    strips = []
    for start in range(0, shape[axis], step):
        operands = (x if x.shape[axis] == 1 else edit.narrow(x, axis, start, start + step) for x in (a, b))
        strips.append(edit.op("SUM", edit.op("MUL", *operands), [summed], keepDims=True))
    return edit.concat(strips, axis)
