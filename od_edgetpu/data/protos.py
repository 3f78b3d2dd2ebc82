"""The fields that are read of TensorFlow's and the OD API's messages, declared here so that neither is imported."""

from __future__ import annotations

from typing import Any

from google.protobuf import descriptor_pb2, message_factory

_Field = descriptor_pb2.FieldDescriptorProto
# Each field is (name, number, type); a type in a list is repeated. On the wire a map is a list of entries, and an
# Example is a SequenceExample that has only its context.
_MESSAGES: dict[str, list[tuple[str, int, Any]]] = {
    "BytesList": [("value", 1, ["bytes"])],
    "FloatList": [("value", 1, ["float"])],
    "Int64List": [("value", 1, ["int64"])],
    "Feature": [("bytes_list", 1, "BytesList"), ("float_list", 2, "FloatList"), ("int64_list", 3, "Int64List")],
    "FeatureEntry": [("key", 1, "bytes"), ("value", 2, "Feature")],
    "Features": [("entry", 1, ["FeatureEntry"])],
    "FeatureList": [("feature", 1, ["Feature"])],
    "FeatureListEntry": [("key", 1, "bytes"), ("value", 2, "FeatureList")],
    "FeatureLists": [("entry", 1, ["FeatureListEntry"])],
    "SequenceExample": [("context", 1, "Features"), ("feature_lists", 2, "FeatureLists")],
    "LabelMapItem": [("name", 1, "string"), ("id", 2, "int64"), ("display_name", 3, "string")],
    "LabelMap": [("item", 1, ["LabelMapItem"])],
}


def _declare() -> dict[str, Any]:
    file = descriptor_pb2.FileDescriptorProto(name="od_edgetpu.proto")
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for name, number, kind in fields:
            field = message.field.add(name=name, number=number, label=_Field.LABEL_OPTIONAL)
            if isinstance(kind, list):
                field.label, kind = _Field.LABEL_REPEATED, kind[0]
            if kind in _MESSAGES:
                field.type, field.type_name = _Field.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = getattr(_Field, f"TYPE_{kind.upper()}")
    return message_factory.GetMessages([file])


_CLASSES = _declare()
SequenceExample = _CLASSES["SequenceExample"]
LabelMap = _CLASSES["LabelMap"]
