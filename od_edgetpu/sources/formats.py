"""Which source reads what the user gave."""

from __future__ import annotations

import dataclasses
import importlib
import shlex
from pathlib import Path
from types import ModuleType

from od_edgetpu.errors import InputError
from od_edgetpu.options import ConvertOptions, ExportOptions

_MODULES = {".cfg": "darknet.reader", ".onnx": "onnx.reader", ".tflite": "tflite_file"}
_MODULES.update(dict.fromkeys((".h5", ".hdf5", ".keras"), "keras_file"))
_CONFIG_SUFFIXES = (".config", ".pbtxt", ".yaml", ".yml")


def _module(name: str) -> ModuleType:
    return importlib.import_module(f"od_edgetpu.sources.{name}")


def normalised(options: ExportOptions) -> ExportOptions:
    """Puts each file under the flag that it belongs to, where that is plain from its name."""
    model, config = options.model, options.pipeline_config
    if (model is None) == (config is None):
        raise InputError(
            "Give either --pipeline_config (OD API or Model Garden) or --model (ONNX, Darknet, Keras, SavedModel "
            "or float TFLite). To try the export without a model, run `od-edgetpu demo --output_dir=DIR`."
        )
    if config and config.is_dir():
        return dataclasses.replace(options, pipeline_config=config / "pipeline.config")
    if model and model.suffix.lower() in _CONFIG_SUFFIXES:
        return dataclasses.replace(options, model=None, pipeline_config=model)
    if config and config.suffix.lower() == ".cfg":
        return dataclasses.replace(options, model=config, pipeline_config=None)
    if model and model.suffix.lower() == ".weights" and model.with_suffix(".cfg").is_file():
        return dataclasses.replace(options, model=model.with_suffix(".cfg"), checkpoint=model)
    return options


def config_source(path: Path) -> ModuleType:
    return _module("garden" if path.suffix.lower() in (".yaml", ".yml") else "odapi")


def model_source(options: ConvertOptions) -> ModuleType:
    path = options.model
    if path is None:
        raise InputError("Give --model: an ONNX, Keras or float TFLite file, or a SavedModel folder.")
    suffix = path.suffix.lower()
    if suffix in (".pt", ".pth"):
        raise InputError(
            f"{path}: a PyTorch file is a pickle, which can run any code, so it is not opened. Make an ONNX file of "
            f"it and give that: `yolo export model={shlex.quote(str(path))} format=onnx` (in the YOLOv5 repository: "
            f"`python export.py --weights {shlex.quote(str(path))} --include onnx`)."
        )
    if path.is_dir() or path.name == "saved_model.pb":
        return _module("saved_model")
    if not path.exists():
        raise InputError(f"{path}: there is no such file or folder. Check --model.")
    if suffix == ".weights":
        raise InputError(f"{path}: Darknet weights need their cfg. Give --model=THE.cfg --checkpoint={path}.")
    if suffix not in _MODULES:
        raise InputError(f"{path}: unknown kind of model. Give a SavedModel folder, or one of {', '.join(_MODULES)}.")
    return _module(_MODULES[suffix])
