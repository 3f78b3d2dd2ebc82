"""Graphs from and to TFLite flatbuffers."""

from __future__ import annotations

import struct
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from od_edgetpu.errors import InputError
from od_edgetpu.files import require_file
from od_edgetpu.graph.model import ABSENT, Graph, Op, Quantization, Tensor
from od_edgetpu.graph.versions import lowest_version

MAX_MODEL_BYTES = 2 << 30  # a flatbuffer cannot address more
_IDENTIFIER = b"TFL3"
BUILTIN_CODES = {name: code for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
_KINDS = {code: name for name, code in BUILTIN_CODES.items()}
_DTYPES = {
    getattr(schema.TensorType, name.upper()): np.dtype(name)
    for name in (
        "float32",
        "float16",
        "float64",
        "int8",
        "int16",
        "int32",
        "int64",
        "uint8",
        "uint16",
        "uint32",
        "bool",
    )
}
_TYPE_CODES = {dtype: code for code, dtype in _DTYPES.items()}
_OTHER_DTYPE = np.dtype("V1")  # strings, resources, packed integers: never computed with here
_DAMAGE = (struct.error, IndexError, KeyError, TypeError, ValueError, OverflowError, AssertionError, AttributeError)


def read_file(path: Path) -> Graph:
    require_file(path, "TFLite model", MAX_MODEL_BYTES)
    return read(path.read_bytes(), str(path))


def read(content: bytes, origin: str = "model") -> Graph:
    """The file's first subgraph."""
    if content[4:8] != _IDENTIFIER:
        raise InputError(f"{origin}: this is not a TFLite model. Give a .tflite file.")
    try:
        return _read_graph(schema.ModelT.InitFromPackedBuf(content, 0), content)
    except _DAMAGE:
        raise InputError(f"{origin}: the TFLite model is truncated or damaged. Copy or export it again.") from None


def _listed(vector: Any) -> list[Any]:
    return [] if vector is None else vector.tolist() if isinstance(vector, np.ndarray) else list(vector)


def _read_graph(model: Any, content: bytes) -> Graph:
    subgraph = model.subgraphs[0]
    tensors = [_read_tensor(tensor, model.buffers[tensor.buffer], content) for tensor in subgraph.tensors]

    def look_up(indices: Any) -> list[Tensor]:
        return [ABSENT if index == -1 else tensors[index] for index in _listed(indices)]

    ops = []
    for operator in _listed(subgraph.operators):
        code = model.operatorCodes[operator.opcodeIndex]
        number = max(code.builtinCode, code.deprecatedBuiltinCode)
        op = Op(_KINDS.get(number, f"BUILTIN_{number}"), look_up(operator.inputs), look_up(operator.outputs))
        op.options, op.version = operator.builtinOptions, code.version
        if op.kind == "CUSTOM":
            op.kind = code.customCode.decode(errors="replace")
            op.custom_options = b"" if operator.customOptions is None else bytes(operator.customOptions)
        ops.append(op)
    return Graph(look_up(subgraph.inputs), look_up(subgraph.outputs), ops, len(model.subgraphs))


def _read_tensor(source: Any, buffer: Any, content: bytes) -> Tensor:
    name = (source.name or b"").decode(errors="replace")
    tensor = Tensor(name, tuple(_listed(source.shape)), _DTYPES.get(source.type, _OTHER_DTYPE))
    tensor.dynamic_axes = tuple(axis for axis, size in enumerate(_listed(source.shapeSignature)) if size < 0)
    tensor.is_variable = bool(source.isVariable)
    stored = np.frombuffer(content, np.uint8, buffer.size, buffer.offset) if buffer.offset > 1 else buffer.data
    if stored is not None and len(stored):
        is_dense = tensor.dtype != _OTHER_DTYPE and source.sparsity is None
        tensor.data = stored.view(tensor.dtype).reshape(tensor.shape) if is_dense else stored
    elif tensor.size == 0:
        tensor.data = np.zeros(tensor.shape, tensor.dtype)
    parameters = source.quantization
    if parameters is not None and _listed(parameters.scale):
        zero_points = np.array(_listed(parameters.zeroPoint) or [0], np.int64)
        tensor.quantization = Quantization(parameters.scale, zero_points, parameters.quantizedDimension)
    return tensor


class _AlignedBuffer(schema.BufferT):
    def Pack(self, builder: flatbuffers.Builder) -> int:
        builder.Prep(16, 0 if self.data is None else len(self.data))  # the generated code ignores `force_align`
        return super().Pack(builder)


def pack(model: Any) -> bytes:
    """Serializes a schema ModelT."""
    model.buffers = [table(_AlignedBuffer, data=buffer.data) for buffer in model.buffers]
    builder = flatbuffers.Builder(sum(len(b.data) for b in model.buffers if b.data is not None) + (1 << 20))
    builder.Finish(model.Pack(builder), _IDENTIFIER)
    return bytes(memoryview(builder.Bytes)[builder.Head() :])


def table(kind: type, **fields: Any) -> Any:
    """A schema object. Those of older LiteRT releases take no keywords."""
    made = kind()
    vars(made).update(fields)
    return made


def write(graph: Graph) -> bytes:
    indices = {tensor: index for index, tensor in enumerate(graph.tensors())}
    buffers = [schema.BufferT()]
    tensors = [_write_tensor(tensor, buffers) for tensor in indices]
    codes: dict[tuple[str, bool, int], int] = {}
    operators = []
    for op in graph.ops:
        code = (op.kind, op.custom_options is not None, op.version or lowest_version(op))
        operator = table(
            schema.OperatorT,
            opcodeIndex=codes.setdefault(code, len(codes)),
            inputs=[indices.get(tensor, -1) for tensor in op.inputs],
            outputs=[indices[tensor] for tensor in op.outputs],
            builtinOptions=op.options,
        )
        if op.options is not None:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, type(op.options).__name__[:-1])
        if op.custom_options:
            operator.customOptions = np.frombuffer(op.custom_options, np.uint8)
        operators.append(operator)
    subgraph = table(
        schema.SubGraphT,
        name="main",
        tensors=tensors,
        operators=operators,
        inputs=[indices[tensor] for tensor in graph.inputs],
        outputs=[indices[tensor] for tensor in graph.outputs],
    )
    model = table(schema.ModelT, version=3, description="od-edgetpu", subgraphs=[subgraph], buffers=buffers)
    model.operatorCodes = [_write_code(*code) for code in codes]
    return pack(model)


def _write_code(kind: str, is_custom: bool, version: int) -> Any:
    number = BUILTIN_CODES["CUSTOM" if is_custom else kind]
    return table(
        schema.OperatorCodeT,
        builtinCode=number,
        deprecatedBuiltinCode=min(number, BUILTIN_CODES["PLACEHOLDER_FOR_GREATER_OP_CODES"]),
        customCode=kind if is_custom else None,
        version=version,
    )


def _write_tensor(tensor: Tensor, buffers: list[Any]) -> Any:
    written = table(schema.TensorT, name=tensor.name, shape=np.array(tensor.shape, np.int32))
    written.type, written.isVariable = _TYPE_CODES[tensor.dtype], tensor.is_variable
    if tensor.data is not None:
        written.buffer = len(buffers)
        stored = np.ascontiguousarray(tensor.data, tensor.dtype).reshape(-1).view(np.uint8)
        buffers.append(table(schema.BufferT, data=stored))
    if tensor.quantization is not None:
        written.quantization = table(
            schema.QuantizationParametersT,
            scale=tensor.quantization.scales.astype(np.float32),
            zeroPoint=tensor.quantization.zero_points.astype(np.int64),
            quantizedDimension=tensor.quantization.axis,
        )
    return written
