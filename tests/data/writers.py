"""Small images and records."""

import io
import struct

import numpy as np
from PIL import Image

from od_edgetpu.data.protos import SequenceExample
from od_edgetpu.data.records import checksum


def encode(pixels, kind="PNG", **settings):
    stream = io.BytesIO()
    Image.fromarray(pixels).save(stream, kind, **settings)
    return stream.getvalue()


def flat(level, height=6, width=8):
    return np.full((height, width, 3), level, np.uint8)


def scene(seed, side=64):
    """Smooth, like a photograph, and from black to white."""
    coarse = np.random.default_rng(seed).choice(np.array([0, 90, 170, 255], np.uint8), (4, 4, 3))
    return np.asarray(Image.fromarray(coarse).resize((side, side), Image.Resampling.BICUBIC))


def _fill(feature, values):
    kind = {bytes: "bytes_list", int: "int64_list"}.get(type(next(iter(values), None)), "float_list")
    getattr(feature, kind).value.extend(values)


def message(features, lists=None):
    made = SequenceExample()
    for key, values in features.items():
        _fill(made.context.entry.add(key=key.encode()).value, values)
    for key, frames in (lists or {}).items():
        entry = made.feature_lists.entry.add(key=key.encode())
        for values in frames:
            _fill(entry.value.feature.add(), values)
    return made.SerializeToString()


def example(pixels, boxes=None, ids=(), names=(), crowd=()):
    features = {"image/encoded": [pixels if isinstance(pixels, bytes) else encode(pixels)]}
    if boxes is not None:
        for side, key in enumerate(("ymin", "xmin", "ymax", "xmax")):
            features[f"image/object/bbox/{key}"] = [float(box[side]) for box in boxes]
        features["image/object/class/label"] = [int(number) for number in ids]
        features["image/object/class/text"] = [name.encode() for name in names]
        features["image/object/is_crowd"] = list(crowd)
    return message(features)


def framed(contents):
    pieces = ((struct.pack("<Q", len(content)), content) for content in contents)
    return b"".join(length + checksum(length) + content + checksum(content) for length, content in pieces)


def write_records(path, contents):
    path.write_bytes(framed(contents))
    return str(path)
