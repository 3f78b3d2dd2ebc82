"""An ONNX file as a graph. Every convolution is wrapped in transposes, which `rewrites.layout` cancels."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from od_edgetpu.errors import InputError
from od_edgetpu.files import require_file
from od_edgetpu.graph.builder import Builder
from od_edgetpu.graph.flatbuffer import MAX_MODEL_BYTES
from od_edgetpu.graph.model import Graph, Tensor
from od_edgetpu.options import ConvertOptions, Size
from od_edgetpu.preprocessing import Preprocessing
from od_edgetpu.rewrites.layout import TO_NCHW
from od_edgetpu.sources.detector import Description, Network
from od_edgetpu.sources.onnx.ops import OPS, Node, Value
from od_edgetpu.sources.retarget import nearest_sizes

_OTHER_TASKS = {"segment": "segmentation", "pose": "pose", "obb": "oriented-box", "classify": "classification"}
_NMS_OPS = ("NonMaxSuppression", "TopK", "EfficientNMS_TRT")


def _onnx() -> Any:
    try:
        import onnx
    except ImportError:
        raise InputError('Reading ONNX needs the onnx package. Run `pip install ".[onnx]"` in the project.') from None
    return onnx


def _load(path: Path) -> Any:
    from google.protobuf.message import DecodeError

    onnx = _onnx()
    require_file(path, "ONNX model", MAX_MODEL_BYTES)
    try:
        model = onnx.load(str(path), format="protobuf")
    except DecodeError:
        model = None
    except (OSError, ValueError, onnx.checker.ValidationError) as error:
        raise InputError(f"{path}: cannot read its external weights ({error}). Keep them beside the model.") from None
    if model is None or not model.graph.output or not model.opset_import:
        raise InputError(f"{path}: this is not a whole ONNX model; it may be truncated. Copy or export it again.")
    return model


def _metadata(model: Any, key: str) -> Any:
    """Ultralytics stores Python literals, which are YAML too."""
    text = next((entry.value for entry in model.metadata_props if entry.key == key), "")
    try:
        return yaml.safe_load(text)
    except (yaml.YAMLError, RecursionError):
        return None


def _image_input(model: Any, path: Path) -> tuple[Any, list[int], bool]:
    """The input, its height, width and channels (0 where open), and whether it is NCHW."""
    constants = {initializer.name for initializer in model.graph.initializer}
    inputs = [value for value in model.graph.input if value.name not in constants]
    shape = [max(axis.dim_value, 0) for axis in inputs[0].type.tensor_type.shape.dim] if len(inputs) == 1 else []
    if len(shape) != 4 or not {shape[1], shape[3]} & {1, 3}:
        raise InputError(f"{path}: the model must take a single image, with 1 or 3 channels. Export it with one input.")
    if shape[0] > 1:
        raise InputError(f"{path}: the model is fixed to batches of {shape[0]}. Export it with a batch size of 1.")
    is_nchw = shape[1] in (1, 3)
    return inputs[0], [*shape[2:], shape[1]] if is_nchw else shape[1:], is_nchw


def _native_size(model: Any, path: Path) -> Size | None:
    height, width, _ = _image_input(model, path)[1]
    if height and width:
        return Size(width, height)
    stated = _metadata(model, "imgsz")
    is_pair = isinstance(stated, list) and [type(side) for side in stated] == [int, int]
    return Size(stated[1], stated[0]) if is_pair else None


def describe(options: ConvertOptions) -> Description:
    assert options.model
    model = _load(options.model)
    description = Description("YOLO (ONNX)", options.image_size or _native_size(model, options.model))
    names = _metadata(model, "names")
    if isinstance(names, dict) and list(names) == list(range(len(names))):
        names = list(names.values())
    if isinstance(names, list) and all(isinstance(name, (str, int)) for name in names):
        description.labels, description.num_classes = [str(name) for name in names], len(names)
    task = _OTHER_TASKS.get(str(_metadata(model, "task")))
    if task:
        description.problems.append(
            f"{options.model}: this is a {task} model, and only box detectors can end in the post-process op. "
            "Export a detection model, or use `od-edgetpu convert` to keep its raw outputs."
        )
    return description


def read_network(options: ConvertOptions) -> Network:
    path = options.model
    assert path
    model = _load(path)
    source, (height, width, channels), is_nchw = _image_input(model, path)
    size = _native_size(model, path) or options.image_size
    if size is None:
        raise InputError(f"{path}: the model leaves its input size open. Give one, such as --image_size=640x640.")
    image = Tensor(source.name, (1, height or size.height, width or size.width, channels))
    graph = Graph([image])
    build = Builder(graph, source.name)
    values: dict[str, Value] = {source.name: build.op("TRANSPOSE", image, TO_NCHW) if is_nchw else image}
    onnx = _onnx()
    for proto in model.graph.initializer:
        values[proto.name] = _widened(onnx.numpy_helper.to_array(proto))
    opset = max((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), default=1)
    for proto in model.graph.node:
        build.scope = (proto.name or proto.output[0]).lstrip("/")
        try:
            values.update(zip(proto.output, _convert(build, proto, values, opset)))
        except (NotImplementedError, ValueError, KeyError, IndexError) as error:
            raise InputError(_refusal(path, proto, error, None if height and width else size)) from None
    graph.outputs = [build.constant(values[output.name]) for output in model.graph.output]
    for tensor, output in zip(graph.outputs, model.graph.output):
        tensor.name = build.unique_name(output.name)
    graph.prune()
    takes_bytes = source.type.tensor_type.elem_type == onnx.TensorProto.UINT8
    preprocessing = Preprocessing(
        std=(1.0 if takes_bytes else 255.0,) * 3,
        channel_order="gray" if channels == 1 else "rgb",
        assumed=not takes_bytes,
    )
    return Network(graph, preprocessing, "ONNX")


def _refusal(path: Path, proto: Any, error: Exception, chosen_size: Size | None) -> str:
    if proto.op_type in _NMS_OPS:
        fix = "Export the model without NMS or end-to-end post-processing (Ultralytics: nms=False end2end=False)."
    elif proto.op_type.startswith(("Quantize", "Dequantize", "QLinear", "DynamicQuantize")):
        fix = "Give the float model, from before it was quantized."
    elif chosen_size and not isinstance(error, NotImplementedError) and any(side % 32 for side in chosen_size):
        fix = f"Its strides may not divide {chosen_size}: try {nearest_sizes(chosen_size, 32)}."
    else:
        fix = "Replace it in the model, or cut the graph before it with onnx.utils.extract_model."
    return f"{path}: cannot convert the {proto.op_type} op of node '{proto.name or proto.output[0]}' ({error}). {fix}"


def _widened(array: np.ndarray) -> np.ndarray:
    return array.astype(np.float32, copy=False) if array.dtype.kind == "f" else array


def _convert(build: Builder, proto: Any, values: dict[str, Value], opset: int) -> list[Value]:
    onnx = _onnx()
    inputs = [values[name] if name else None for name in proto.input]
    attributes = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in proto.attribute}
    if proto.op_type == "Constant" and "value" in attributes:
        return [_widened(onnx.numpy_helper.to_array(attributes["value"]))]
    is_standard = proto.domain in ("", "ai.onnx")
    if is_standard and not any(isinstance(value, Tensor) for value in inputs) and proto.op_type not in ("If", "Loop"):
        # Shape arithmetic and grids: known now, since the input size is.
        feeds = {name: values[name] for name in proto.input if name}
        return [_widened(np.asarray(result)) for result in _evaluator()(proto, opsets={"": opset}).run(None, feeds)]
    if not is_standard or proto.op_type not in OPS:
        raise NotImplementedError("it is not among the supported ops")
    result = OPS[proto.op_type](build, Node(inputs, attributes, len(proto.output), opset))
    return result if isinstance(result, list) else [result]


@functools.cache
def _evaluator() -> Any:
    from onnx.reference import ReferenceEvaluator  # slow to import, and simplified models never need it

    return ReferenceEvaluator
