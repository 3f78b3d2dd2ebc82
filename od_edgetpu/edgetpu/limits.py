"""Figures of compiler 16, read from public runs of it. Coral publishes none; docs/edgetpu.md has the evidence."""

# Output elements that an op of this kind was seen to map with, in the least favourable shape seen.
LARGEST_MAPPED: dict[str, int] = {
    "MUL": 1_638_400,  # [1, 320, 320, 16] in YOLOv8n at 640
    "RESHAPE": 102_000,  # to [1, 1200, 85] in YOLOv5n at 640
    "SOFTMAX": 48_384,  # [1, 4, 756, 16] in YOLOv8n at 192
    "TRANSPOSE": 69_696,  # [1, 22, 22, 144] in YOLOv5nu at 352
    "RESIZE_BILINEAR": 119_232,  # to [1, 46, 54, 48] in OpenPose
    "RESIZE_NEAREST_NEIGHBOR": 819_200,  # to [1, 80, 80, 128] in YOLOv8n at 640
}

# A row is a tensor's two innermost axes. All of a [1, anchors, classes] tensor is one row.
LONGEST_MAPPED_ROW = 176_400  # [1, 84, 2100] passes the checks in YOLOv8n at 320

# The compiler parses what TensorFlow Lite 2.6 parses.
HIGHEST_OPCODE = 144
_KINDS_BY_HIGHEST_VERSION = {
    1: "CAST EXP EXPAND_DIMS HARD_SWISH LOG NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5 PRELU RELU_N1_TO_1 RESHAPE "
    "SHAPE SQRT",
    2: "ARG_MAX DEPTH_TO_SPACE DIV L2_NORMALIZATION LEAKY_RELU MIRROR_PAD QUANTIZE RSQRT SPACE_TO_DEPTH SPLIT_V "
    "SQUARED_DIFFERENCE SQUEEZE SUM TILE TOPK_V2",
    3: "AVERAGE_POOL_2D CONCATENATION GATHER_ND LOGISTIC MAX_POOL_2D MEAN PACK REDUCE_MAX REDUCE_MIN RELU RELU6 "
    "SOFTMAX TANH TRANSPOSE_CONV",
    4: "ADD BATCH_MATMUL DEQUANTIZE MAXIMUM MINIMUM PAD PADV2 RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR SPLIT UNPACK",
    5: "CONV_2D GATHER MUL SLICE SUB TRANSPOSE",
    6: "DEPTHWISE_CONV_2D STRIDED_SLICE",
    9: "FULLY_CONNECTED",
}
HIGHEST_VERSIONS = {kind: version for version, kinds in _KINDS_BY_HIGHEST_VERSION.items() for kind in kinds.split()}

# The chip has 8 MiB. Runs left 6.1 to 7.7 MiB of it to weights, which the compiler padded by up to a third.
WEIGHTS_THAT_FIT = int(4.5 * 2**20)
WEIGHTS_THAT_DO_NOT_FIT = int(7.7 * 2**20)
