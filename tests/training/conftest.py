import numpy as np
import pytest

from tests.data.writers import encode, message, write_records


def square_on_black(seed):
    """A red or a green square, with all the features that both trainers ask of a record."""
    random = np.random.default_rng(seed)
    (top, left), label = random.integers(4, 28, 2).tolist(), seed % 2
    pixels = random.integers(0, 40, (64, 64, 3), np.uint8)
    pixels[top : top + 32, left : left + 32, label] = 255
    box = {"ymin": top, "xmin": left, "ymax": top + 32, "xmax": left + 32}
    return message(
        {
            "image/encoded": [encode(pixels, "JPEG")],
            "image/source_id": [b"%d" % (seed + 1)],
            "image/height": [64],
            "image/width": [64],
            "image/object/class/label": [label + 1],
            **{f"image/object/bbox/{side}": [value / 64] for side, value in box.items()},
        }
    )


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    write_records(tmp_path / "train.record", map(square_on_black, range(24)))
    write_records(tmp_path / "val.record", map(square_on_black, range(24, 32)))
    (tmp_path / "label_map.pbtxt").write_text("item { id: 1 name: 'red' } item { id: 2 name: 'green' }")
    monkeypatch.chdir(tmp_path)
    return tmp_path
