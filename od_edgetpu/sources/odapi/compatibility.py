"""All that it takes to run the Object Detection API on the TensorFlow, Keras and protobuf of today."""

from __future__ import annotations

import contextlib
import functools
import importlib
import importlib.abc
import importlib.machinery
import importlib.util
import os
import pkgutil
import sys
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from PIL import ImageFont

from od_edgetpu.errors import InputError
from od_edgetpu.sources.odapi import protos
from od_edgetpu.sources.private_packages import OBJECT_DETECTION
from od_edgetpu.sources.tensorflow_process import select_legacy_keras

# The API imports these whatever the model, and seldom uses them.
_RARELY_USED = ("official", "tensorflow_io")
_OPTIONAL = ("lvis", "matplotlib", "pandas", "scipy")
# TensorFlow and tf_slim import these if they are installed, which takes seconds.
_SLOW_EXTRAS = ("googleapiclient", "h5py", "jax", "oauth2client", "requests", "sklearn")
_INSTALL_NAMES = {"official": "'od-edgetpu[garden]'", "tensorflow_io": "tensorflow-io"}


@functools.cache
def prepare_object_detection(training: bool = True) -> None:
    """Imports the API, and with it TensorFlow, into this process. Call it before anything else imports either.

    Without `training`, it imports no more than building a model takes.
    """
    sys.path += [*select_legacy_keras(os.environ), *OBJECT_DETECTION.search_path()]
    sys.meta_path.insert(0, _ProtoFinder(OBJECT_DETECTION.require()))
    unneeded = [name for name in _OPTIONAL if not (training and importlib.util.find_spec(name))]
    with _postponed([*_RARELY_USED, *unneeded, *(() if training else _SLOW_EXTRAS)]):
        _restore_tensorflow_names()
        _restore_evaluation_names()
        importlib.import_module("object_detection." + ("model_lib_v2" if training else "builders.model_builder"))


def _restore_tensorflow_names() -> None:
    import tensorflow as tf
    from tensorflow.python.ops import control_flow_ops

    for name in ("cond", "case", "Assert", "while_loop"):  # tf_slim and the API's augmentations look for them here
        vars(control_flow_ops).setdefault(name, getattr(tf.compat.v1, name))
    if not hasattr(tf.compat.v1, "estimator"):  # gone since 2.16; only the API's TensorFlow 1 code uses it
        v1: Any = importlib.import_module("tensorflow.compat.v1")
        v1.estimator = _Placeholder("tensorflow_estimator.estimator")


def _restore_evaluation_names() -> None:
    """Those that NumPy 1.24 and Pillow 10 removed."""
    for name, value in {"float": float, "bool": bool, "NAN": np.nan}.items():
        vars(np).setdefault(name, value)
    for font in (ImageFont.ImageFont, ImageFont.FreeTypeFont):
        if not hasattr(font, "getsize"):
            setattr(font, "getsize", lambda self, text: self.getbbox(text)[2:])  # noqa: B010


class _ProtoFinder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Rebuilds each `_pb2` module from its descriptor, which works whichever protoc generated it."""

    def __init__(self, package: Path) -> None:
        self._root = package.parent

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> Any:
        file = self._root / f"{name.replace('.', '/')}.py"
        if name.startswith("object_detection.protos.") and name.endswith("_pb2") and file.is_file():
            return importlib.util.spec_from_file_location(name, file, loader=self)
        return None

    def exec_module(self, module: ModuleType) -> None:
        from google.protobuf import descriptor_pool
        from google.protobuf.internal import builder

        source = protos.read_descriptor(Path(str(module.__file__)))
        for dependency in source.dependency:
            importlib.import_module(protos.generated_name(dependency).replace("/", "."))
        names = vars(module)
        names["DESCRIPTOR"] = descriptor = descriptor_pool.Default().AddSerializedFile(source.SerializeToString())
        builder.BuildMessageAndEnumDescriptors(descriptor, names)
        builder.BuildTopDescriptorsAndMessages(descriptor, module.__name__, names)


@contextlib.contextmanager
def _postponed(packages: Collection[str]) -> Iterator[None]:
    """Within this block, importing any of `packages` gives a placeholder. Later imports are real again."""
    finder = _PlaceholderFinder({name for name in packages if name not in sys.modules})
    sys.meta_path.insert(0, finder)
    try:
        yield
    finally:
        sys.meta_path.remove(finder)
        for name in [name for name, module in sys.modules.items() if type(module) is _Placeholder]:
            del sys.modules[name]


class _PlaceholderFinder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def __init__(self, packages: Collection[str]) -> None:
        self._packages = packages

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> Any:
        if name.partition(".")[0] in self._packages:
            return importlib.machinery.ModuleSpec(name, self, is_package=True)
        return None

    def create_module(self, spec: importlib.machinery.ModuleSpec) -> ModuleType:
        return _Placeholder(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        pass


class _Placeholder(ModuleType):
    """Stands for a module, or anything in it, and imports the real one when it is called."""

    def __getattr__(self, name: str) -> _Placeholder:
        if name.startswith("__"):
            raise AttributeError(name)
        return _Placeholder(f"{self.__name__}.{name}")

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        package = self.__name__.partition(".")[0]
        if isinstance(sys.modules.get(package), _Placeholder):
            return self  # a call at import time, such as matplotlib.use()
        if importlib.util.find_spec(package) is None:
            raise InputError(
                f"The Object Detection API needs `{package}` for this config, and it is not installed. "
                f"Run `pip install {_INSTALL_NAMES.get(package, package)}`."
            )
        return pkgutil.resolve_name(self.__name__)(*args, **keywords)

    def __instancecheck__(self, instance: object) -> bool:
        return False

    def __mro_entries__(self, bases: tuple[Any, ...]) -> tuple[type, ...]:
        return ()
