"""mAP in TensorBoard."""

from __future__ import annotations

import dataclasses
from pathlib import Path
from typing import Any

# A trainer's tags for mAP and mAP50. Runs that share a tag share a chart.
OD_API_TAGS = ("DetectionBoxes_Precision/mAP", "DetectionBoxes_Precision/mAP@.50IOU")
GARDEN_TAGS = ("AP", "AP50")
KERAS_TAGS = ("epoch_mAP", "epoch_mAP50")


@dataclasses.dataclass(frozen=True)
class Curves:
    """Two runs: the int8 model, and the float model on the same images with the same settings."""

    log_dir: Path
    tags: tuple[str, str]

    def add(self, step: int, accuracy: dict[str, Any]) -> None:
        from tensorboard.summary import Writer  # runs no TensorFlow op, so it touches no device

        for model in ("int8", "float"):
            writer = Writer(str(self.log_dir / f"edgetpu_{model}"))
            for tag, measure in zip(self.tags, ("map", "map50")):
                writer.add_scalar(tag, accuracy[f"{model}_{measure}"] / 100, step)
            writer.close()
