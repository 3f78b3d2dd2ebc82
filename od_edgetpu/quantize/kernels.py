"""What the int8 kernels accept, and what they demand of their tensors' scales."""

from __future__ import annotations

import numpy as np

from od_edgetpu.graph import shapes
from od_edgetpu.graph.linear import LINEAR, LinearOp
from od_edgetpu.graph.model import FLOAT, Graph, Op, Quantization, Tensor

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


def scale_groups(graph: Graph, image: Quantization) -> tuple[dict[Tensor, Quantization], list[list[Tensor]]]:
    """The scales that are not ours to choose, and the other tensors in groups that have to share one."""
    dictated = {graph.inputs[0]: image}
    groups: dict[Tensor, list[Tensor]] = {}
    for op in int8_ops(graph):
        sources = {dictated.get(tensor) for tensor in op.activations}
        if op.kind in FIXED_OUTPUTS:
            dictated[op.output] = FIXED_OUTPUTS[op.kind]
        elif keeps_scale(op) and len(sources) == 1 and None not in sources and op.kind != "MAXIMUM":
            dictated[op.output] = dictated[op.activations[0]]
        else:  # an input with a dictated scale stays out of the group, and is requantized
            tied = [tensor for tensor in op.activations if tensor in groups] if keeps_scale(op) else []
            group = list(dict.fromkeys([op.output, *(member for tensor in tied for member in groups[tensor])]))
            groups.update(dict.fromkeys(group, group))
    return dictated, list({id(group): group for group in groups.values()}.values())
