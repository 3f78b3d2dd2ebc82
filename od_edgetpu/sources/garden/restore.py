"""Restoring the weights that the trainer evaluates, completely or not at all. This runs in the TensorFlow process."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import numpy as np

from od_edgetpu.errors import InputError
from od_edgetpu.sources.garden.config import TRAINED_CONFIG
from od_edgetpu.sources.tensorflow_process import notify_parent
from od_edgetpu.sources.traced_model import reason

_MODEL_WEIGHT = re.compile(r"(model/_?)?(backbone|decoder|head)/(?!.*OPTIMIZER_SLOT).*VARIABLE_VALUE")
# The trainer writes these during evaluation, when the averages have changed places with the weights.
_ALREADY_AVERAGED = ("best_ckpt", "average_weights")


def restore(model: Any, checkpoint: Path, config: Path) -> None:
    import tensorflow as tf

    def misfit(cause: str) -> InputError:
        return InputError(
            f"{checkpoint}: the checkpoint does not fit {config}: {cause}. Give the {TRAINED_CONFIG} of its run."
        )

    try:
        status = tf.train.Checkpoint(model=model, **model.checkpoint_items).read(str(checkpoint)).expect_partial()
        status.assert_existing_objects_matched()
    except (tf.errors.OpError, IndexError, RuntimeError):
        raise InputError(f"{checkpoint}: the checkpoint's files are truncated or damaged. Copy them again.") from None
    except ValueError as error:
        shapes = re.search(r"shape (\(.*?\)) when .* shape (\(.*?\))", str(error))
        cause = f"a weight is {shapes[1]} there and {shapes[2]} here" if shapes else reason(error)
        raise misfit(f"{cause}, so num_classes, the anchors or the layers differ") from None
    except AssertionError:
        raise misfit("it lacks some of the model's weights") from None

    nodes, restored = status._checkpoint.object_graph_proto.nodes, status._checkpoint.object_by_proto_id
    keys = {number: attribute.checkpoint_key for number, node in enumerate(nodes) for attribute in node.attributes}
    unused = [key for number, key in keys.items() if number not in restored and _MODEL_WEIGHT.fullmatch(key)]
    if unused:
        raise misfit(f"the model has no place for {len(unused)} weights, such as {unused[0].partition('/.')[0]}")
    if not checkpoint.name.startswith(_ALREADY_AVERAGED):
        reader = tf.train.load_checkpoint(str(checkpoint))
        averages = [
            (restored[slot.original_variable_node_id], reader.get_tensor(keys[slot.slot_variable_node_id]))
            for node in nodes
            for slot in node.slot_variables
            if slot.slot_name == "average" and slot.original_variable_node_id in restored
        ]
        if any(average.any() for _, average in averages):  # they are zero until the first step
            notify_parent("Using the moving averages of the weights, as the trainer's evaluation does.")
            for weight, average in averages:
                weight.assign(average)
    if not all(np.isfinite(weight.numpy()).all() for weight in model.weights):
        raise InputError(f"{checkpoint}: some weights are NaN or infinite, so training diverged. Give an earlier one.")
