import pytest

from tests.device.colours import LABELS
from tests.pipeline.tiny import write_squares, write_yolo


@pytest.fixture
def flags(tmp_path, monkeypatch):
    """Those of an export that works, in a working directory of its own."""
    monkeypatch.chdir(tmp_path)
    write_yolo(tmp_path)
    write_squares(tmp_path / "train.record", 24, seed=0)
    write_squares(tmp_path / "val.record", 8, seed=1)
    (tmp_path / "names.txt").write_text("\n".join(LABELS))
    return {
        "model": "tiny.cfg",
        "calibration": "train.record",
        "eval": "val.record",
        "label_map": "names.txt",
        "output_dir": "out",
        "compile": False,
    }
