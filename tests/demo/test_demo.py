import functools

import numpy as np
import pytest

from od_edgetpu.commands import demo
from od_edgetpu.commands.dispatch import dispatch
from od_edgetpu.demo.shapes import LABELS, SIDE, draw_pictures


def test_each_box_fits_its_shape():
    shares = {"circle": np.pi / 4, "square": 1, "triangle": 0.5}
    for picture in draw_pictures(20, seed=0):
        is_bright = np.asarray(picture.image).max(axis=2) == 255
        assert picture.boxes
        for box, index in zip(picture.boxes, picture.classes):
            top, left, bottom, right = (round(edge * SIDE) for edge in box)
            assert is_bright[top:bottom, left:right].mean() == pytest.approx(shares[LABELS[index]], abs=0.03)
            is_bright[top:bottom, left:right] = False
        assert not is_bright.any()


def test_a_folder_that_cannot_be_written_is_refused_before_training(tmp_path, capsys):
    (tmp_path / "file").touch()
    assert dispatch(["demo", f"--output_dir={tmp_path / 'file'}"]) == 2
    assert "cannot write the output folder" in capsys.readouterr().err


def test_the_workspace_of_an_earlier_run_is_left_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(demo, "write_workspace", functools.partial(demo.write_workspace, train_images=1, val_images=1))
    monkeypatch.setattr(demo, "call_in_tensorflow_process", lambda *_: None)  # test_notebook.py really trains
    (tmp_path / "workspace").mkdir()
    (tmp_path / "workspace" / "pipeline.config").write_text("mine")
    assert (demo._trained_workspace(tmp_path) / "train.record").is_file()
    assert (tmp_path / "workspace" / "pipeline.config").read_text() == "mine"
