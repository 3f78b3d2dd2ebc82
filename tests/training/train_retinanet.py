"""A user's script for the Model Garden's trainer."""

import tensorflow as tf
from official.core import exp_factory, task_factory, train_lib, train_utils
from official.vision import registry_imports  # noqa: F401

from od_edgetpu.hooks import OrbitAction

DATA = {"global_batch_size": 4, "dtype": "float32", "shuffle_buffer_size": 8}
SETTINGS = {
    "runtime": {"mixed_precision_dtype": None},
    "task": {
        "init_checkpoint": None,
        "annotation_file": None,
        "model": {
            "num_classes": 3,
            "input_size": [64, 64, 3],
            "max_level": 5,
            "anchor": {"num_scales": 1, "aspect_ratios": [1.0]},
            "backbone": {"resnet": {"model_id": 10, "depth_multiplier": 0.125}},
            "decoder": {"fpn": {"num_filters": 16}},
            "head": {"num_convs": 1, "num_filters": 16},
            "norm_activation": {"norm_momentum": 0.8},
        },
        "train_data": {"input_path": "train.record", **DATA},
        "validation_data": {"input_path": "val.record", **DATA},
    },
    "trainer": {
        "train_steps": 100,
        "steps_per_loop": 50,
        "checkpoint_interval": 50,
        "summary_interval": 50,
        "max_to_keep": 1,
        "optimizer_config": {
            "ema": {"trainable_weights_only": False},
            "learning_rate": {"type": "constant", "constant": {"learning_rate": 0.02}},
            "warmup": {"type": None},
        },
    },
}

tf.keras.utils.set_random_seed(0)
params = exp_factory.get_exp_config("retinanet_resnetfpn_coco")
params.override(SETTINGS)
train_utils.serialize_config(params, "run")
task = task_factory.get_task(params.task)
action = OrbitAction("run", label_map="label_map.pbtxt", effort="fast")
strategy = tf.distribute.OneDeviceStrategy("cpu")
train_lib.run_experiment(strategy, task, "train", params, "run", train_actions=[action])
