"""Training with the API's own loop. This runs in the TensorFlow process."""

from __future__ import annotations

import logging
import os
import re
from pathlib import Path

from od_edgetpu.sources.odapi.compatibility import prepare_object_detection
from od_edgetpu.sources.odapi.config import read_config
from od_edgetpu.sources.tensorflow_process import notify_parent


class _Progress(logging.Handler):
    """The loop tells of its steps only in its log."""

    def __init__(self, steps: int) -> None:
        super().__init__()
        self._steps = steps

    def emit(self, record: logging.LogRecord) -> None:
        step = re.match(r"Step (\d+) ", record.getMessage())
        if step:
            notify_parent(f"Trained {step[1]} of {self._steps} steps.")


def train(config: Path) -> None:
    """Leaves the checkpoint beside `config`."""
    prepare_object_detection()
    import tensorflow as tf
    from object_detection import model_lib_v2

    steps = read_config(config)[0].train_config.num_steps
    tf.get_logger().setLevel(logging.INFO)
    tf.get_logger().addHandler(_Progress(steps))
    tf.keras.utils.set_random_seed(0)
    os.chdir(config.parent)  # the config's paths are relative to it
    model_lib_v2.train_loop(
        config.name,
        ".",
        checkpoint_every_n=steps,
        checkpoint_max_to_keep=1,
        record_summaries=False,
        num_steps_per_iteration=1,  # any other number has the training step traced twice over
    )
