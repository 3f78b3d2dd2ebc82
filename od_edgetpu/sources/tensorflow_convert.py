"""From a TensorFlow function to a float TFLite flatbuffer. For use inside `call_in_tensorflow_process`."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Sequence
from typing import Any

from od_edgetpu.errors import InputError


def to_flatbuffer(concrete_function: Any) -> bytes:
    """Builtin ops only. The outputs are in the order of `concrete_function.outputs`."""
    import tensorflow as tf

    # Given the object that owns the function, the converter would take a slow detour through a SavedModel.
    with _explaining_failure():
        return tf.lite.TFLiteConverter.from_concrete_functions([concrete_function]).convert()


def flat_graph_to_flatbuffer(image: Any, outputs: Sequence[Any]) -> bytes:
    """The same for tensors of a FuncGraph that calls no functions, which spares the converter's slow freezing."""
    from tensorflow.lite.python.convert import convert_graphdef

    with _explaining_failure():
        return convert_graphdef(_frozen(image.graph), [image], outputs)


def _frozen(graph: Any) -> Any:
    """The GraphDef, with a constant for each variable and for each eager tensor that it uses."""
    import tensorflow as tf

    captured = {placeholder.op.name: tensor for tensor, placeholder in graph.captures}
    definition = graph.as_graph_def()
    dtypes = {node.input[0]: node.attr["dtype"].type for node in definition.node if node.op == "ReadVariableOp"}
    for node in definition.node:
        if node.op == "ReadVariableOp":
            node.op = "Identity"
            node.ClearField("attr")
            node.attr["T"].type = dtypes[node.input[0]]
        elif node.name in captured:
            value = captured[node.name]
            if node.name in dtypes:
                value = tf.raw_ops.ReadVariableOp(resource=value, dtype=dtypes[node.name])
            node.op = "Const"
            node.ClearField("attr")
            node.attr["dtype"].type = value.dtype.as_datatype_enum
            node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(value.numpy()))
    return definition


@contextlib.contextmanager
def _explaining_failure() -> Iterator[None]:
    from tensorflow.lite.python.convert_phase import ConverterError

    try:
        yield
    except ConverterError as error:
        raise InputError(_explain(str(error))) from None


def _explain(failure: str) -> str:
    unsupported = sorted(set(re.findall(r"'tf\.(\w+)' op is neither a custom op nor a flex op", failure)))
    if unsupported:
        return (
            f"The model uses TensorFlow ops that TFLite lacks: {', '.join(unsupported)}. "
            "Save it without them; they often belong to image decoding or to post-processing."
        )
    reasons = re.findall(r"error: (?:loc\(.*\): )?(.+)", failure) or failure.strip().splitlines() or ["no reason given"]
    return f"TensorFlow cannot convert the model to TFLite: {reasons[0][:300]}. Save it without that part."
