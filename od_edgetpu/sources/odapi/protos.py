"""The API's protobuf messages, taken from the descriptors inside its generated `_pb2` files.

Those files often cannot be run: protobuf 4 and later refuse the code that protoc wrote before 3.19.
"""

from __future__ import annotations

import ast
import functools
import re
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, message_factory

from od_edgetpu.errors import InputError

_DESCRIPTOR = re.compile(r"(?:serialized_pb=(?:_b\()?|AddSerializedFile\(\s*)b?('(?:[^'\\]|\\.)*')")


def read_descriptor(generated_file: Path) -> Any:
    """The FileDescriptorProto."""
    match = _DESCRIPTOR.search(generated_file.read_text("utf-8")) if generated_file.is_file() else None
    if match is None:
        raise InputError(
            f"{generated_file}: this part of the Object Detection API is not compiled. In {generated_file.parents[2]}, "
            "run `protoc object_detection/protos/*.proto --python_out=.`."
        )
    return descriptor_pb2.FileDescriptorProto.FromString(ast.literal_eval(f"b{match[1]}"))


def generated_name(proto_file: str) -> str:
    """`object_detection/protos/ssd_pb2` for `object_detection/protos/ssd.proto`."""
    return f"{proto_file.removesuffix('.proto')}_pb2"


@functools.cache
def pipeline_config_class(package: Path) -> Any:
    """TrainEvalPipelineConfig, in a descriptor pool of its own. Nothing of the API is imported."""
    descriptors: dict[str, Any] = {}

    def add(proto_file: str) -> None:
        if proto_file not in descriptors:
            descriptor = read_descriptor(package.parent / f"{generated_name(proto_file)}.py")
            for dependency in descriptor.dependency:
                add(dependency)
            descriptors[proto_file] = descriptor

    add("object_detection/protos/pipeline.proto")
    return message_factory.GetMessages(list(descriptors.values()))["object_detection.protos.TrainEvalPipelineConfig"]
