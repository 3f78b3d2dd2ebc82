"""From a TensorFlow function to a float TFLite flatbuffer. For use inside `call_in_tensorflow_process`."""

from __future__ import annotations

import re
from typing import Any

from od_edgetpu.errors import InputError


def to_flatbuffer(concrete_function: Any) -> bytes:
    """Builtin ops only. The outputs are in the order of `concrete_function.outputs`."""
    import tensorflow as tf
    from tensorflow.lite.python.convert_phase import ConverterError

    # Given the object that owns the function, the converter would take a slow detour through a SavedModel.
    converter = tf.lite.TFLiteConverter.from_concrete_functions([concrete_function])
    try:
        return converter.convert()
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
