import os
import subprocess
import sys

BUILD = """
import numpy as np
import tensorflow_datasets as tfds

tfds.core.utils.gcs_utils._is_gcs_disabled = True

class Squares(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        objects = {"bbox": tfds.features.BBoxFeature(), "label": tfds.features.ClassLabel(names=["a", "b"])}
        features = {"picture": tfds.features.Image(), "objects": tfds.features.Sequence(objects)}
        return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

    def _split_generators(self, manager):
        return {"train": self._generate_examples()}

    def _generate_examples(self):
        for n in range(6):
            objects = [{"bbox": tfds.features.BBox(0.0, 0.25, 0.5, 1.0), "label": "b"}] * 2
            yield n, {"picture": np.full((4, 4, 3), n, np.uint8), "objects": objects}

Squares().download_and_prepare()
"""
READ = """
from od_edgetpu import InputError
from od_edgetpu.data.source import open_source

for spec in ("squares:train", "squares:1.0.0:train[2:4]", "squares:test", "mnist:train", "squares"):
    try:
        found = list(open_source(["tfds:" + spec]).sample(10, 0))
        print(len({int(e.pixels[0, 0, 0]) for e in found}), found[0].boxes.tolist(), found[0].classes.tolist())
    except InputError as error:
        print(error)
"""


def test_a_locally_built_data_set_is_read_quietly(tmp_path):
    def run(code):
        (tmp_path / "script.py").write_text(code)
        environment = {**os.environ, "TFDS_DATA_DIR": str(tmp_path / "data")}
        done = subprocess.run([sys.executable, tmp_path / "script.py"], env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done

    run(BUILD)
    done = run(READ)
    whole, part, no_split, unprepared, malformed = done.stdout.splitlines()
    objects = f"{[[0.0, 0.25, 0.5, 1.0]] * 2} [1, 1]"
    assert (whole, part) == (f"6 {objects}", f"2 {objects}")
    assert "Give one of train" in no_split
    assert "tfds build mnist" in unprepared
    assert "a data set and a split" in malformed
    assert done.stderr == ""
