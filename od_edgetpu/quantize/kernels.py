"""What the int8 kernels accept, and what they demand of their tensors' scales."""

from __future__ import annotations

import numpy as np

from od_edgetpu.graph import shapes
from od_edgetpu.graph.linear import LINEAR, LinearOp
from od_edgetpu.graph.model import FLOAT, Graph, Op, Quantization

# These copy or average stored values, so their inputs and outputs share one scale.
SAME_SCALE = (
    *shapes.POOLS,
    *shapes.RESIZES,
    *("RESHAPE", "TRANSPOSE", "STRIDED_SLICE", "CONCATENATION", "PACK", "PAD", "PADV2", "MIRROR_PAD", "TILE"),
    *("SPACE_TO_DEPTH", "DEPTH_TO_SPACE", "SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND", "GATHER"),
    *("MAXIMUM", "MINIMUM", "REDUCE_MAX", "REDUCE_MIN"),
)
FIXED_OUTPUTS = {
    **dict.fromkeys(("LOGISTIC", "SOFTMAX"), Quantization.per_tensor(1 / 256, -128)),
    **dict.fromkeys(("TANH", "L2_NORMALIZATION"), Quantization.per_tensor(1 / 128, 0)),
}
_FREE_SCALE = ("ADD", "SUB", "MUL", "MEAN", "SUM", "PRELU", "RELU", "RELU6", "RELU_N1_TO_1", "BATCH_MATMUL")


def int8_ops(graph: Graph) -> list[Op]:
    """The others stay in float, with all that follows them: that part runs on the CPU either way."""
    quantized, ops = set(graph.inputs), []
    for op in graph.ops:
        has_kernel = LinearOp.of(op) if op.kind in LINEAR else op.kind in (*SAME_SCALE, *FIXED_OUTPUTS, *_FREE_SCALE)
        if has_kernel and op.output.dtype == FLOAT and quantized.issuperset(op.activations):
            ops.append(op)
            quantized.update(op.outputs)
    return ops


def copies_channels(op: Op) -> bool:
    """A convolution whose filters each hold a single 1 loses nothing if it keeps its input's scale."""
    linear = LinearOp.of(op) if op.kind == "CONV_2D" else None
    if linear is None or linear.bias.any() or op.options.fusedActivationFunction:
        return False
    filters = linear.weights.reshape(len(linear.weights), -1)
    return np.count_nonzero(filters) == len(filters) and bool(np.all(filters.max(axis=1) == 1))


def keeps_scale(op: Op) -> bool:
    return op.kind in SAME_SCALE or copies_channels(op)
