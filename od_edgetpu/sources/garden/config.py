"""An experiment's YAML, read without TensorFlow."""

from __future__ import annotations

import dataclasses
import re
from pathlib import Path
from typing import Any

import yaml

from od_edgetpu.errors import InputError
from od_edgetpu.files import read_text

MAX_VALUES = 100_000  # with aliases written out
MAX_DEPTH = 32
TRAINED_CONFIG = "params.yaml"  # every setting of a run, which the trainer writes into its model_dir
_EXPERIMENT_COMMENT = re.compile(r"^#.*--experiment(?:_type)?[= ](\w+)", re.MULTILINE)
_ASSIGNMENT = re.compile(r"(?:^|,)\s*([A-Za-z][\w.]*)\s*=")


class _Loader(yaml.SafeLoader):
    """Also reads the tuples that the trainer writes, and 1e-3 as a number, as the trainer does."""


_Loader.add_constructor("tag:yaml.org,2002:python/tuple", _Loader.yaml_constructors["tag:yaml.org,2002:seq"])
_Loader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"[-+]?\d+\.?\d*[eE][-+]?\d+$"), "-+0123456789")


@dataclasses.dataclass
class Config:
    path: Path
    settings: dict[str, Any]
    named_experiment: str | None

    def get(self, dotted: str) -> Any:
        value: Any = self.settings
        for key in dotted.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        return value

    @property
    def model(self) -> dict[str, Any]:
        model = self.get("task.model")
        return model if isinstance(model, dict) else {}

    @property
    def is_complete(self) -> bool:
        """Whether the trainer wrote it: nobody else spells out this setting."""
        task = self.get("task")
        return isinstance(task, dict) and "differential_privacy_config" in task

    @property
    def experiment(self) -> str | None:
        """The registered experiment that supplies the defaults. None for a model of another kind."""
        backbone, model = self.get("task.model.backbone.type"), set(self.model)
        if self.named_experiment:
            return self.named_experiment if re.search("yolo|retinanet", self.named_experiment) else None
        if "yolov7" in (backbone, self.get("task.model.decoder.type")):
            is_tiny = self.get("task.model.backbone.yolov7.model_id") == "yolov7-tiny"
            return "coco_yolov7tiny" if is_tiny else "coco_yolov7"
        if backbone == "darknet" or model & {"anchor_boxes", "darknet_based_model"}:
            return "scaled_yolo" if self.get("task.model.loss.use_scaled_loss") else "yolo_darknet"
        has_pyramid = self.get("task.model.decoder.type") in ("fpn", "nasfpn") or "spinenet" in str(backbone)
        if model & {"rpn_head", "include_mask"} or not (has_pyramid or model & {"anchor", "detection_generator"}):
            return None
        if backbone in ("mobilenet", "spinenet_mobile", "mobiledet"):
            return "retinanet_mobile_coco"
        return "retinanet_spinenet_coco" if backbone == "spinenet" else "retinanet_resnetfpn_coco"


def read_config(path: Path, override: str | None, checkpoint: Path | None) -> Config:
    """A partial file is completed by the params.yaml of the checkpoint's run, if that is there."""
    text = read_text(path, "experiment config")
    comment = _EXPERIMENT_COMMENT.search(text)
    config = Config(path, _parse(text, str(path)), comment[1] if comment else None)
    if checkpoint and not config.is_complete:
        for trained in (folder / TRAINED_CONFIG for folder in list(checkpoint.absolute().parents)[:2]):
            if trained.is_file():
                config.settings = _merged(
                    _parse(read_text(trained, "experiment config"), str(trained)), config.settings
                )
                break
    if override:
        config.settings = _merged(config.settings, _parse_override(override))
    config.named_experiment = str(config.settings.pop("experiment", "")) or config.named_experiment
    return config


def _load(text: str, origin: str) -> Any:
    try:
        document = yaml.load(text, _Loader)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{origin}, line {mark.line + 1}" if mark else origin
        raise InputError(
            f"{place}: this is not valid YAML ({getattr(error, 'problem', None) or 'unreadable'}). Correct it."
        ) from None
    level, count = [document], 0
    for _ in range(MAX_DEPTH):
        containers = [value for value in level if isinstance(value, (dict, list))]
        count += sum(map(len, containers))
        if count > MAX_VALUES:
            break
        level = [item for value in containers for item in (value.values() if isinstance(value, dict) else value)]
        if not level:
            return document
    raise InputError(f"{origin}: a config may have at most {MAX_VALUES:,} values, nested {MAX_DEPTH} deep.")


def _parse(text: str, origin: str) -> dict[str, Any]:
    document = _load(text, origin)
    if not isinstance(document, dict):
        raise InputError(f"{origin}: this is no Model Garden config, which has lines such as `task:`.")
    return document


def _parse_override(text: str) -> dict[str, Any]:
    """YAML, JSON or `a.b=1,c.d=[2,3]`, like the trainer's --params_override."""
    if not _ASSIGNMENT.match(text):
        return _parse(text, "--config_override")
    settings: dict[str, Any] = {}
    pieces = _ASSIGNMENT.split(text)
    for name, written in zip(pieces[1::2], pieces[2::2]):
        value = _load(written, "--config_override")
        for key in reversed(name.split(".")[:MAX_DEPTH]):
            value = {key: value}
        settings = _merged(settings, value)
    return settings


def _merged(base: Any, changes: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(changes, dict)):
        return changes
    return {**base, **{key: _merged(base.get(key), value) for key, value in changes.items()}}
