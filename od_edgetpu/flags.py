"""Importing this gives a training script the --edgetpu_* absl flags, and imports no TensorFlow."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from od_edgetpu.training.checkpoint_hooks import CheckpointHook
from od_edgetpu.training.exporter import shielded
from od_edgetpu.training.settings import define_flags

__all__ = ["export_last_checkpoint"]

define_flags()


def export_last_checkpoint(model_dir: str | os.PathLike[str] | None = None, **options: Any) -> Path | None:
    """Call this after training. It gives the exported folder, or reports why there is none and gives None.

    `model_dir` and the config default to the script's own flags. The keywords are those of `export_detector`.
    """
    with shielded("export the last checkpoint"):
        return CheckpointHook(model_dir, **{"when": "end", **options}).finish()
    return None
