"""The hook for Keras' `fit`."""

from __future__ import annotations

import math
import os
from pathlib import Path
from typing import Any, Callable

from od_edgetpu.errors import InputError
from od_edgetpu.options import ConvertOptions, ExportOptions
from od_edgetpu.training.curves import KERAS_TAGS, Curves
from od_edgetpu.training.exporter import Exporter, Snapshot, is_chief, shielded
from od_edgetpu.training.settings import resolve


class KerasCallback:
    """Exports the model that is being trained, under Keras 2 or Keras 3.

        model.fit(..., callbacks=[KerasCallback(output_dir="edgetpu", calibration="images/", when="best")])

    `when` is "each" epoch (the default), "best" or "end". The best epoch has the highest int8 mAP or, if `monitor`
    names one of the logs, its lowest value (highest with `mode="max"`). The other keywords are those of
    `export_detector`, or of `convert_model` with `detector=False`. mAP is written below `log_dir` for TensorBoard.
    """

    async_safe = True  # lets Keras 3 go on training while it calls the batch hooks

    def __init__(
        self,
        *,
        detector: bool = True,
        monitor: str | None = None,
        mode: str = "min",
        log_dir: str | os.PathLike[str] | None = None,
        **options: Any,
    ) -> None:
        kind = ExportOptions if detector else ConvertOptions
        # Any code in the model is the training script's own.
        self._when, self._options = resolve(kind, {"allow_model_code": True, **options}, "best" if monitor else "each")
        if self._options.output_dir is None or self._options.calibration is None:
            raise InputError("KerasCallback needs output_dir and calibration, as keywords or as --edgetpu_* flags.")
        if mode not in ("min", "max"):
            raise InputError(f"mode={mode!r} is not valid: give min or max.")
        if self._when == "best" and not (monitor or detector):
            raise InputError("A model that is no detector has no mAP to find the best by. Give monitor='val_loss'.")
        self._monitor, self._sign, self._lowest = monitor, 1 if mode == "min" else -1, math.inf
        curves = Curves(Path(log_dir).absolute(), KERAS_TAGS) if log_dir else None
        self._exporter = Exporter(self._options, self._when, curves, unit="epoch")
        self._epoch = 0

    def __getattr__(self, name: str) -> Callable[..., None]:
        """The other hooks do nothing. Inheriting them would tie this class to one Keras, and import it."""
        if name.startswith(("on_", "_implements_", "set_params")):
            return lambda *args, **keywords: None
        raise AttributeError(name)

    def set_model(self, model: Any) -> None:
        self.model = model

    def on_epoch_end(self, epoch: int, logs: dict[str, Any] | None = None) -> None:
        self._epoch = epoch
        with shielded(f"export epoch {epoch}"):
            if self._when == "each" or (self._when == "best" and self._may_be_best(logs or {})):
                self._submit()

    def on_train_end(self, logs: dict[str, Any] | None = None) -> None:
        if self._when == "end":
            with shielded("export the model"):
                self._submit()
        self._exporter.wait()

    def _may_be_best(self, logs: dict[str, Any]) -> bool:
        if self._monitor is None:
            return True
        if self._monitor not in logs:
            raise InputError(f"monitor is {self._monitor}, but the logs have only {', '.join(logs)}.")
        previous, self._lowest = self._lowest, min(self._lowest, self._sign * float(logs[self._monitor]))
        return self._lowest < previous

    def _submit(self) -> None:
        snapshot = Snapshot(self._epoch)
        # Every worker saves, because reading a distributed variable waits for all of them.
        snapshot.source = {"model": self._save(Path(snapshot.folder.name))}
        if is_chief():
            self._exporter.submit(snapshot, is_best=self._monitor is not None)
        else:
            snapshot.folder.cleanup()

    def _save(self, folder: Path) -> Path:
        """As a traced function, which needs none of the custom layers' code; or as layers, to drop mixed precision."""
        import tensorflow as tf

        if any(layer.compute_dtype in ("float16", "bfloat16") for layer in self.model._flatten_layers()):
            self.model.save(folder / "model.keras")
            return folder / "model.keras"
        inputs, size = getattr(self.model, "inputs", None), self._options.image_size
        if inputs:
            spec = tf.TensorSpec([1, *inputs[0].shape[1:]], inputs[0].dtype)
        elif size:
            spec = tf.TensorSpec([1, size.height, size.width, 3])
        else:
            raise InputError("the model does not state its input. Give image_size.")
        function = tf.function(lambda image: tf.nest.flatten(self.model(image, training=False)), input_signature=[spec])
        holder = tf.Module()
        holder.weights = list(function.get_concrete_function().variables)
        tf.saved_model.save(holder, str(folder), signatures=function)
        return folder
