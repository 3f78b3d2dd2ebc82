"""A training folder as a user of the OD API has one: config, label map and records."""

from __future__ import annotations

import io
import shutil
import struct
from collections.abc import Iterable
from pathlib import Path

from od_edgetpu.bundle.labels import label_map_text
from od_edgetpu.data.protos import SequenceExample
from od_edgetpu.data.records import checksum
from od_edgetpu.demo.shapes import LABELS, Picture, draw_pictures
from od_edgetpu.shipped import CONFIGS

CONFIG = "pipeline.config"
SAMPLES = "samples"


def write_workspace(folder: Path, train_images: int = 2000, val_images: int = 200) -> Path:
    """Returns the config's path. No picture is in more than one of the training set, validation set and samples."""
    (folder / SAMPLES).mkdir(parents=True)
    (folder / "label_map.pbtxt").write_text(label_map_text(LABELS), "utf-8")
    write_record(folder / "train.record", draw_pictures(train_images, seed=0))
    write_record(folder / "val.record", draw_pictures(val_images, seed=1))
    for number, picture in enumerate(draw_pictures(4, seed=2), start=1):
        picture.image.save(folder / SAMPLES / f"shapes_{number}.png")
    return shutil.copyfile(CONFIGS / "demo.config", folder / CONFIG)


def write_record(path: Path, pictures: Iterable[Picture]) -> None:
    with path.open("wb") as file:
        for number, picture in enumerate(pictures):
            content = _example(picture, number)
            length = struct.pack("<Q", len(content))
            file.write(length + checksum(length) + content + checksum(content))


def _example(picture: Picture, number: int) -> bytes:
    jpeg = io.BytesIO()
    picture.image.save(jpeg, "JPEG", quality=90)
    features = {
        "image/encoded": ("bytes_list", [jpeg.getvalue()]),
        "image/format": ("bytes_list", [b"jpeg"]),
        "image/source_id": ("bytes_list", [b"%d" % number]),
        "image/height": ("int64_list", [picture.image.height]),
        "image/width": ("int64_list", [picture.image.width]),
        "image/object/class/label": ("int64_list", [index + 1 for index in picture.classes]),
        "image/object/class/text": ("bytes_list", [LABELS[index].encode() for index in picture.classes]),
        **{
            f"image/object/bbox/{edge}": ("float_list", [box[column] for box in picture.boxes])
            for column, edge in enumerate(("ymin", "xmin", "ymax", "xmax"))
        },
    }
    example = SequenceExample()
    for name, (kind, values) in features.items():
        getattr(example.context.entry.add(key=name.encode()).value, kind).value.extend(values)
    return example.SerializeToString()
