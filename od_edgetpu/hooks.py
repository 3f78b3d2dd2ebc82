"""Hooks that export while a model trains. Importing this imports no TensorFlow.

Each export runs in a process of its own without a GPU, on the chief only. One that fails is reported, and training
goes on. If the script imports `od_edgetpu.flags`, its --edgetpu_* flags apply to these hooks.
"""

from od_edgetpu.training.checkpoint_hooks import CheckpointWatcher, OrbitAction
from od_edgetpu.training.keras_hook import KerasCallback

__all__ = ["CheckpointWatcher", "KerasCallback", "OrbitAction"]
