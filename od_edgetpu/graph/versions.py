"""The op version that a file has to declare: the lowest whose kernel has the features that the op uses."""

from __future__ import annotations

import numpy as np

from od_edgetpu.graph.model import ABSENT, Op

# Most kernels gained int8 in their second version.
_INT8_VERSIONS = {
    "CONV_2D": 3,
    "DEPTHWISE_CONV_2D": 3,
    "FULLY_CONNECTED": 4,
    **dict.fromkeys(("EXPAND_DIMS", "HARD_SWISH", "LEAKY_RELU", "PRELU", "QUANTIZE", "RELU_N1_TO_1"), 1),
    **dict.fromkeys(("RESHAPE", "SHAPE", "SQUEEZE", "TILE", "CAST", "MIRROR_PAD", "GATHER_ND"), 1),
}


def lowest_version(op: Op) -> int:
    if op.custom_options is not None:
        return 1
    if op.kind.startswith("RESIZE_") and (op.options.halfPixelCenters or op.options.alignCorners):
        return 3
    if op.kind == "TRANSPOSE_CONV" and len(op.inputs) == 4 and op.inputs[3] is not ABSENT:
        return 3
    if op.kind == "FULLY_CONNECTED" and op.options.keepNumDims:
        return 5
    if not any(tensor.dtype == np.int8 for tensor in op.activations):
        return 1
    return _INT8_VERSIONS.get(op.kind, 2)
