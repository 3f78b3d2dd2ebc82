"""Each hook in a real, short training run, with real exports."""

import importlib
import shutil
from pathlib import Path

import numpy as np
import pytest

from od_edgetpu.hooks import KerasCallback
from tests.training.outcomes import assert_curves_match_reports, curve, report, run_python

HERE = Path(__file__).parent


@pytest.mark.real
def test_the_launcher_runs_the_od_apis_own_script(workspace):
    shutil.copy(HERE / "tiny_ssd.config", workspace)
    done = run_python(
        *("-m", "od_edgetpu", "launch", "model_main_tf2.py", "--pipeline_config_path=tiny_ssd.config"),
        *("--model_dir=run", "--num_train_steps=200", "--checkpoint_every_n=100", "--norecord_summaries"),
        *("--edgetpu_when=each", "--edgetpu_effort=fast", "--edgetpu_max_detections=7"),
    )
    folders = {step: workspace / f"run/edgetpu/step-{step}" for step in (100, 200)}
    assert sorted(workspace.glob("run/edgetpu/*")) == list(folders.values()), done.stderr[-3000:]
    assert (report(folders[200])["labels"], report(folders[200])["nms"]["max_detections"]) == (["red", "green"], 7)
    assert_curves_match_reports(workspace / "run", "DetectionBoxes_Precision/mAP", folders)


def test_the_orbit_action_exports_what_the_model_garden_learnt(workspace, monkeypatch):
    monkeypatch.setenv("TF_USE_LEGACY_KERAS", "1")
    done = run_python(HERE / "train_retinanet.py")
    folders = {step: workspace / f"run/edgetpu/step-{step}" for step in (50, 100)}
    assert all(folder.is_dir() for folder in folders.values()), done.stderr[-3000:]
    assert_curves_match_reports(workspace / "run", "AP", folders)
    assert curve(workspace / "run/edgetpu_int8", "AP")[100] > 0.4  # so the preprocessing and the class ids are right


def fit(library, callback, epochs):
    keras = importlib.import_module(library)

    class Doubler(keras.layers.Layer):
        def call(self, x):
            return x * 2

    keras.utils.set_random_seed(0)
    model = keras.Sequential(
        [keras.Input((16, 16, 3)), keras.layers.Conv2D(2, 3), keras.layers.Dropout(0.1), Doubler()]
    )
    model.compile("sgd", "mse")
    images = np.random.default_rng(0).random((8, 16, 16, 3), np.float32)
    return model.fit(images, np.zeros((8, 14, 14, 2)), epochs=epochs, callbacks=[callback], verbose=0).history["loss"]


@pytest.mark.parametrize("library, when, folder", [("tf_keras", "each", "out/epoch-0"), ("keras", "best", "out/best")])
def test_the_keras_callback_exports_a_model_with_a_custom_layer(workspace, library, when, folder):
    settings = {"output_dir": "out", "calibration": "train.record", "eval": "val.record", "effort": "fast"}
    fit(library, KerasCallback(detector=False, when=when, monitor="loss", **settings), epochs=1)
    assert list((workspace / "out").iterdir()) == [workspace / folder]
    assert report(workspace / folder)["verification"]["passed"]


def test_a_failing_export_leaves_the_training_as_it_was(workspace, capsys):
    import keras

    expected = fit("keras", keras.callbacks.Callback(), epochs=2)
    assert fit("keras", KerasCallback(detector=False, output_dir="out", calibration="absent"), epochs=2) == expected
    assert capsys.readouterr().err.count("absent: no such file") == 2
