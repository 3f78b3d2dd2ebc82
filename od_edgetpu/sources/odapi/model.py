"""Building and converting the API's own SSD. This runs in the TensorFlow process."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from od_edgetpu.errors import InputError
from od_edgetpu.options import Size
from od_edgetpu.preprocessing import Preprocessing
from od_edgetpu.sources.odapi.compatibility import prepare_object_detection
from od_edgetpu.sources.odapi.measure import measure_preprocessing
from od_edgetpu.sources.odapi.restore import restore
from od_edgetpu.sources.tensorflow_convert import flat_graph_to_flatbuffer


def convert_ssd(
    serialized_model: bytes, config: Path, checkpoint: Path, size: Size
) -> tuple[bytes, np.ndarray, Preprocessing]:
    """The flatbuffer, which ends at encodings and logits; the anchors, as centre and size; the preprocessing."""
    gc.disable()  # nearly all that is made here stays in use, so searching it for garbage only costs time
    prepare_object_detection(training=False)
    from object_detection.builders import model_builder
    from object_detection.protos import model_pb2

    model_config = model_pb2.DetectionModel.FromString(serialized_model)
    with _blaming_the_config(config, size):
        model = model_builder.build(model_config, is_training=False)
        preprocessing = measure_preprocessing(lambda image: _preprocess(model, image), config)
        image, heads, anchors = _trace(model, model_config.ssd, size, channels=len(preprocessing.affine()[1]))
    restore(model, checkpoint, config)
    return flat_graph_to_flatbuffer(image, heads), _centres_and_sizes(anchors, model_config.ssd), preprocessing


@contextlib.contextmanager
def _blaming_the_config(config: Path, size: Size) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (ValueError, TypeError, KeyError, IndexError, AssertionError) as error:  # how the API's builders refuse
        lines = [line.strip() for line in str(error).partition("Call arguments received")[0].splitlines()]
        reason = next((line for line in reversed(lines) if line), type(error).__name__)
        fix = "Use the config that the model was trained with."
        if "Dimensions must be equal" in reason:
            reason, fix = "its feature maps do not line up", "Give an --image_size whose sides are multiples of 32."
        raise InputError(
            f"{config}: the Object Detection API cannot build this model at {size}: {reason[:300].rstrip('.')}. {fix}"
        ) from None


def _preprocess(model: Any, image: np.ndarray) -> np.ndarray:
    import tensorflow as tf

    return model.preprocess(tf.constant(image[None]))[0][0].numpy()


def _trace(model: Any, ssd: Any, size: Size, channels: int) -> tuple[Any, list[Any], np.ndarray]:
    """The graph's input and outputs, and the anchors' corners. `tf.function` would trace the model twice."""
    import tensorflow as tf

    generate = model._anchor_generator.generate
    anchors: list[Any] = []

    def generate_eagerly(*args: Any, **keywords: Any) -> Any:
        with tf.init_scope():
            anchors[:] = generate(*args, **keywords)
        return anchors

    @tf.autograph.experimental.do_not_convert  # else Keras has the source of every layer rewritten
    def predict(image: Any) -> list[Any]:
        predictions = model.predict(image, None)
        logits = predictions["class_predictions_with_background"]
        if ssd.post_processing.logit_scale != 1:
            logits *= 1 / ssd.post_processing.logit_scale
        encodings = _as_four_columns(predictions["box_encodings"], model._box_coder.code_size)
        return [tf.identity(encodings, "box_encodings"), tf.identity(logits, "class_logits")]

    model._anchor_generator.generate = generate_eagerly
    tf.config.run_functions_eagerly(True)  # inlines any tf.function that the model calls
    with tf.__internal__.FuncGraph("ssd").as_default():
        image = tf.compat.v1.placeholder(tf.float32, [1, size.height, size.width, channels], "image")
        heads = predict(image)
    corners = np.concatenate([level.get().numpy() for level in anchors])
    if len(corners) != heads[0].shape[1]:
        raise ValueError(f"there are {len(corners)} anchors for {heads[0].shape[1]} predicted boxes")
    return image, heads, corners


def _as_four_columns(encodings: Any, code_size: int) -> Any:
    """A square's one length serves as height and width. Keypoints follow the box, and are dropped."""
    import tensorflow as tf

    if encodings.shape[-1] != code_size:
        raise ValueError(f"box_code_size is {encodings.shape[-1]}, but the box coder takes {code_size}")
    if code_size == 3:
        return tf.concat([encodings, encodings[:, :, 2:]], axis=2)
    return encodings if code_size == 4 else encodings[:, :, :4]


def _centres_and_sizes(corners: np.ndarray, ssd: Any) -> np.ndarray:
    sizes = corners[:, 2:] - corners[:, :2]
    centres = corners[:, :2] + sizes / 2
    if ssd.box_coder.HasField("square_box_coder"):
        sizes = np.sqrt(sizes * sizes[:, ::-1])
    return np.hstack([centres, sizes])
