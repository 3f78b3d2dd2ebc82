"""The table of ONNX ops. Each entry builds TFLite ops that take and give tensors in ONNX's own layout."""

from __future__ import annotations

import dataclasses
import math
from typing import Any, Callable, Union

import numpy as np

from od_edgetpu.graph import shapes
from od_edgetpu.graph.builder import Builder, Padding
from od_edgetpu.graph.model import Tensor
from od_edgetpu.rewrites.layout import TO_NCHW, TO_NHWC

Value = Union[Tensor, np.ndarray]
_FLOAT_TYPES = (1, 10, 11, 16)  # TensorProto's FLOAT, FLOAT16, DOUBLE and BFLOAT16


@dataclasses.dataclass
class Node:
    inputs: list[Any]  # a Tensor, an array for a constant, or None where left out
    attributes: dict[str, Any]
    output_count: int
    opset: int

    @property
    def x(self) -> Tensor:
        _require(isinstance(self.inputs[0], Tensor), "a constant first input")
        return self.inputs[0]

    def get(self, name: str, default: Any = None, position: int | None = None) -> Any:
        """An attribute, or the constant input at `position` that later opsets have in its place."""
        if position is not None and position < len(self.inputs) and self.inputs[position] is not None:
            _require(not isinstance(self.inputs[position], Tensor), f"computing its {name} at run time")
            return self.inputs[position]
        value = self.attributes.get(name, default)
        return value.decode() if isinstance(value, bytes) else value


Converter = Callable[[Builder, Node], Any]
OPS: dict[str, Converter] = {}


def _converts(*op_types: str) -> Callable[[Converter], Converter]:
    def register(converter: Converter) -> Converter:
        OPS.update(dict.fromkeys(op_types, converter))
        return converter

    return register


def _require(condition: Any, otherwise: str) -> None:
    if not condition:
        raise NotImplementedError(f"{otherwise} is not supported")


def _floats(node: Node) -> list[Value]:
    return [value if isinstance(value, Tensor) else np.asarray(value, np.float32) for value in node.inputs]


def _nhwc(build: Builder, x: Tensor) -> Tensor:
    _require(len(x.shape) == 4, f"an input of rank {len(x.shape)}")
    return build.op("TRANSPOSE", x, TO_NHWC)


def _nchw(build: Builder, x: Tensor) -> Tensor:
    return build.op("TRANSPOSE", x, TO_NCHW)


def _elementwise(kind: str) -> Converter:
    def convert(build: Builder, node: Node) -> Any:
        result, *others = _floats(node)
        for other in others:
            result = build.op(kind, result, other)
        return result if kind in shapes.BINARY else build.op(kind, result)

    return convert


def _reduction(kind: str) -> Converter:
    def convert(build: Builder, node: Node) -> Tensor:
        axes = list(node.get("axes", range(len(node.x.shape)), 1))
        return build.op(kind, node.x, axes, keepDims=bool(node.get("keepdims", 1)))

    return convert


_RENAMED = {"Sigmoid": "LOGISTIC", "HardSwish": "HARD_SWISH", "Max": "MAXIMUM", "Min": "MINIMUM", "Sum": "ADD"}
_SAME_NAME = ("Relu", "Tanh", "Exp", "Log", "Sqrt", "Neg", "Abs", "Gelu", "Add", "Sub", "Mul", "Div", "Pow")
_REDUCTIONS = {"ReduceMean": "MEAN", "ReduceSum": "SUM", "ReduceMax": "REDUCE_MAX", "ReduceMin": "REDUCE_MIN"}
OPS.update({name: _elementwise(_RENAMED.get(name, name.upper())) for name in (*_RENAMED, *_SAME_NAME)})
OPS.update({name: _reduction(kind) for name, kind in _REDUCTIONS.items()})
OPS.update(
    Identity=lambda build, node: node.x,
    Dropout=lambda build, node: node.x,
    Shape=lambda build, node: np.array(node.x.shape[node.get("start", 0) : node.get("end")], np.int64),
    Softplus=lambda build, node: build.softplus(node.x),
    Mish=lambda build, node: build.mish(node.x),
    LeakyRelu=lambda build, node: build.op("LEAKY_RELU", node.x, alpha=node.get("alpha", 0.01)),
    PRelu=lambda build, node: build.op("PRELU", node.x, node.get("slope", position=1)),
    GlobalAveragePool=lambda build, node: build.op("MEAN", node.x, [2, 3], keepDims=True),
    GlobalMaxPool=lambda build, node: build.op("REDUCE_MAX", node.x, [2, 3], keepDims=True),
    Concat=lambda build, node: build.concat([build.constant(part) for part in _floats(node)], node.get("axis")),
    Transpose=lambda build, node: build.op("TRANSPOSE", node.x, list(node.get("perm", range(len(node.x.shape))[::-1]))),
    Flatten=lambda build, node: build.reshape(node.x, [math.prod(node.x.shape[: node.get("axis", 1)]), -1]),
)


@_converts("Cast")
def _cast(build: Builder, node: Node) -> Tensor:
    _require(node.get("to") in _FLOAT_TYPES, "a cast to integers")
    return node.x


@_converts("Clip")
def _clip(build: Builder, node: Node) -> Tensor:
    x, low, high = node.x, float(node.get("min", -np.inf, 1)), float(node.get("max", np.inf, 2))
    if (low, high) == (0, 6):
        return build.op("RELU6", x)
    if low > -1e38:
        x = build.op("MAXIMUM", x, low) if low else build.op("RELU", x)
    return build.op("MINIMUM", x, high) if high < 1e38 else x


@_converts("HardSigmoid")
def _hard_sigmoid(build: Builder, node: Node) -> Tensor:
    line = build.op("ADD", build.op("MUL", node.x, 6 * node.get("alpha", 0.2)), 6 * node.get("beta", 0.5))
    return build.op("MUL", build.op("RELU6", line), 1 / 6)


@_converts("Softmax")
def _softmax(build: Builder, node: Node) -> Tensor:
    x = node.x
    if node.opset >= 13:
        return build.softmax(x, node.get("axis", -1))
    axis = node.get("axis", 1) % len(x.shape)  # older opsets normalise over all axes from this one on
    return build.reshape(build.softmax(build.reshape(x, [*x.shape[:axis], -1])), x.shape)


def _padding(node: Node, extent: shapes.Shape, stride: shapes.Shape) -> Padding:
    mode = node.get("auto_pad", "NOTSET")
    if mode == "SAME_UPPER":
        return None
    if mode == "SAME_LOWER":
        return [pair[::-1] for pair in shapes.same_padding(node.x.shape[2:], extent, stride)]
    return np.reshape(node.get("pads", [0] * 4), (2, 2)).T.tolist()


@_converts("Conv")
def _conv(build: Builder, node: Node) -> Tensor:
    x, weights = _nhwc(build, node.x), node.get("weights", position=1)
    stride, dilation = tuple(node.get("strides", (1, 1))), tuple(node.get("dilations", (1, 1)))
    padding = _padding(node, tuple((size - 1) * gap + 1 for size, gap in zip(weights.shape[2:], dilation)), stride)
    return _nchw(build, build.conv(x, weights.transpose(TO_NHWC), node.get("bias", None, 2), stride, padding, dilation))


@_converts("ConvTranspose")
def _conv_transpose(build: Builder, node: Node) -> Tensor:
    x, weights = _nhwc(build, node.x), node.get("weights", position=1).transpose(1, 2, 3, 0)
    _require(node.get("group", 1) == 1 and max(node.get("dilations", [1])) == 1, "grouping or dilation")
    _require(node.get("auto_pad", "NOTSET") in ("NOTSET", "VALID") and not node.get("output_shape"), "auto_pad")
    stride = np.array(node.get("strides", (1, 1)))
    before, after = np.reshape(node.get("pads", [0] * 4), (2, 2))
    after = after - node.get("output_padding", (0, 0))
    # Zeros at the kernel's end make room for output padding that reaches past it.
    weights = np.pad(weights, [(0, 0), *((0, max(0, -side)) for side in after), (0, 0)])
    whole = (np.array(x.shape[1:3]) - 1) * stride + weights.shape[1:3]
    size = whole - before - np.maximum(after, 0)
    is_same = np.array_equal(size, stride * x.shape[1:3]) and np.array_equal(before, (whole - size) // 2)
    y = build.op(
        "TRANSPOSE_CONV",
        [1, *(size if is_same else whole), len(weights)],
        weights,
        x,
        node.get("bias", np.zeros(len(weights)), 2),
        padding=shapes.SAME if is_same else shapes.VALID,
        strideH=int(stride[0]),
        strideW=int(stride[1]),
    )
    return _nchw(
        build, y if is_same else build.slice(y, [slice(None), *map(slice, before, before + size), slice(None)])
    )


@_converts("MaxPool")
def _max_pool(build: Builder, node: Node) -> Tensor:
    x, size, stride = _nhwc(build, node.x), tuple(node.get("kernel_shape")), tuple(node.get("strides", (1, 1)))
    _require(max(node.get("dilations", [1])) == 1 and node.output_count == 1, "dilation, or an output of indices")
    padding = _padding(node, size, stride)
    if node.get("ceil_mode") and padding:  # room for a last, partial window, if it starts inside the input
        padding = [[start, min(end + step - 1, span - 1)] for (start, end), step, span in zip(padding, stride, size)]
    return _nchw(build, build.pool("MAX_POOL_2D", x, size, stride, padding))


@_converts("AveragePool")
def _average_pool(build: Builder, node: Node) -> Tensor:
    x, size, stride = _nhwc(build, node.x), tuple(node.get("kernel_shape")), tuple(node.get("strides", (1, 1)))
    padding = _padding(node, size, stride)
    if node.get("ceil_mode") and padding:
        spare = (np.sum(padding, axis=1) + x.shape[1:3] - size) % stride
        _require(not spare.any(), "ceil_mode with a partial window")
    if padding and np.any(padding) and not node.get("count_include_pad"):
        _require(padding == shapes.same_padding(x.shape[1:3], size, stride), "padding that the average leaves out")
        padding = None
    return _nchw(build, build.pool("AVERAGE_POOL_2D", x, size, stride, padding))


@_converts("BatchNormalization")
def _batch_normalization(build: Builder, node: Node) -> Tensor:
    gain, bias, mean, variance = (node.get("statistics", position=position) for position in range(1, 5))
    scale = gain / np.sqrt(variance + node.get("epsilon", 1e-5))
    shape = [-1] + [1] * (len(node.x.shape) - 2)
    return build.op("ADD", build.op("MUL", node.x, scale.reshape(shape)), (bias - mean * scale).reshape(shape))


@_converts("Resize", "Upsample")
def _resize(build: Builder, node: Node) -> Tensor:
    x, is_old = node.x, node.opset < 11
    _require(node.get("axes") is None and not node.get("antialias"), "axes or antialias")
    target = node.get("sizes", [], 3)
    if not len(target):
        target = np.multiply(node.get("scales", None, 1 if is_old else 2), x.shape)
    _require(tuple(target[:2]) == x.shape[:2], "resizing the channels")
    size = [int(side) for side in target[2:]]
    mode = node.get("mode", "nearest")
    grid = node.get("coordinate_transformation_mode", "asymmetric" if is_old else "half_pixel")
    rounding = node.get("nearest_mode", "floor" if is_old else "round_prefer_floor")
    _require(grid in ("asymmetric", "half_pixel", "pytorch_half_pixel", "align_corners"), f"the mode {grid}")
    _require(np.array_equal(size, target[2:]), "a scale that gives a fractional size")
    is_centred, image = grid.endswith("half_pixel"), _nhwc(build, x)
    if mode in ("linear", "bilinear"):
        resized = build.op(
            "RESIZE_BILINEAR", image, size, halfPixelCenters=is_centred, alignCorners=grid == "align_corners"
        )
        return _nchw(build, resized)
    factor = (size[0] // x.shape[2], size[1] // x.shape[3])
    is_floor = grid == "asymmetric" and rounding == "floor"
    if mode == "nearest" and size == [x.shape[2] * factor[0], x.shape[3] * factor[1]]:
        _require(is_floor or (is_centred and rounding.startswith("round")), f"{grid} with {rounding}")
        return _nchw(build, build.upsample(image, factor))
    _require(mode == "nearest" and is_floor, f"{mode} resizing with {grid}")
    return _nchw(build, build.op("RESIZE_NEAREST_NEIGHBOR", image, size))


@_converts("Pad")
def _pad(build: Builder, node: Node) -> Tensor:
    x, mode = node.x, node.get("mode", "constant")
    amounts = np.zeros((len(x.shape), 2), int)
    amounts[list(node.get("axes", range(len(x.shape)), 3))] = np.reshape(node.get("pads", position=1), (2, -1)).T
    _require(mode in ("constant", "reflect") and amounts.min() >= 0, f"negative or {mode} padding")
    if mode == "reflect":
        return build.op("MIRROR_PAD", x, amounts)
    return build.pad(x, amounts.tolist(), np.asarray(node.get("value", 0.0, 2)).item())


@_converts("Reshape")
def _reshape(build: Builder, node: Node) -> Tensor:
    return build.reshape(node.x, [size or node.x.shape[at] for at, size in enumerate(node.get("shape", position=1))])


@_converts("Squeeze")
def _squeeze(build: Builder, node: Node) -> Tensor:
    axes = node.get("axes", None, 1)
    return build.reshape(node.x, np.broadcast_to(0, node.x.shape).squeeze(None if axes is None else tuple(axes)).shape)


@_converts("Unsqueeze")
def _unsqueeze(build: Builder, node: Node) -> Tensor:
    return build.reshape(
        node.x, np.expand_dims(np.broadcast_to(0, node.x.shape), tuple(node.get("axes", None, 1))).shape
    )


@_converts("Expand")
def _expand(build: Builder, node: Node) -> Tensor:
    shape = np.broadcast_shapes(node.x.shape, tuple(node.get("shape", position=1)))
    return node.x if shape == node.x.shape else build.op("MUL", node.x, np.ones(shape, np.float32))


@_converts("Split")
def _split(build: Builder, node: Node) -> list[Tensor]:
    axis = node.get("axis", 0)
    equal_part = -(-node.x.shape[axis] // node.output_count)
    return build.split(node.x, axis, list(node.get("split", [equal_part] * node.output_count, 1)))


@_converts("Slice")
def _slice(build: Builder, node: Node) -> Tensor:
    starts, ends = node.get("starts", position=1), node.get("ends", position=2)
    parts = [slice(None)] * len(node.x.shape)
    for axis, *bounds in zip(
        node.get("axes", range(len(starts)), 3), starts, ends, node.get("steps", [1] * len(starts), 4)
    ):
        _require(bounds[2] > 0, "a negative step")
        parts[axis] = slice(*map(int, bounds))
    return build.slice(node.x, parts)


@_converts("Gather")
def _gather(build: Builder, node: Node) -> Tensor:
    x = node.x
    axis = node.get("axis", 0) % len(x.shape)
    indices = node.get("indices", position=1) % x.shape[axis]
    runs = np.split(indices.reshape(-1), np.flatnonzero(np.diff(indices.reshape(-1)) != 1) + 1)
    picked = build.concat([build.narrow(x, axis, int(run[0]), int(run[-1]) + 1) for run in runs], axis)
    return build.reshape(picked, [*x.shape[:axis], *np.shape(indices), *x.shape[axis + 1 :]])


@_converts("Gemm")
def _gemm(build: Builder, node: Node) -> Tensor:
    _require(not node.get("transA"), "transA")
    weights = node.get("weights", position=1) * node.get("alpha", 1.0)
    weights = weights if node.get("transB") else weights.T
    bias = np.broadcast_to(np.reshape(node.get("bias", 0.0, 2), -1) * node.get("beta", 1.0), len(weights))
    return build.op("FULLY_CONNECTED", node.x, weights, bias)


@_converts("MatMul")
def _matmul(build: Builder, node: Node) -> Tensor:
    left, right = _floats(node)
    if not isinstance(left, Tensor) or isinstance(right, Tensor) or right.ndim > 2:
        return build.op("BATCH_MATMUL", left, right)
    weights = right.reshape(len(right), -1).T
    if len(left.shape) == 2:
        product = build.op("FULLY_CONNECTED", left, weights, np.zeros(len(weights)))
    else:  # FULLY_CONNECTED maps only with a one-dimensional output
        image = left if len(left.shape) == 4 else build.reshape(left, [1, -1, *left.shape[-2:]])
        product = build.conv(image, weights[:, None, None, :])
    return build.reshape(product, [*left.shape[:-1], *right.shape[1:]])
