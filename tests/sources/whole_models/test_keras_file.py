import json
import zipfile

import h5py
import pytest

from od_edgetpu.errors import InputError
from od_edgetpu.options import ConvertOptions, Size
from od_edgetpu.sources.keras_file import read_network
from tests.sources.whole_models.samples import assert_computes, two_headed

pytestmark = pytest.mark.usefixtures("one_process")


def saved_and_read(model, path, **options):
    model.save(path)
    return read_network(ConvertOptions(model=path, **options))


@pytest.mark.parametrize("suffix", [".h5", ".keras"])
def test_both_formats_of_both_versions_keep_values_and_order(keras, suffix, tmp_path):
    model = two_headed(keras)
    network = saved_and_read(model, tmp_path / f"m{suffix}", image_size=Size(32, 32))
    assert_computes(network, model)
    assert network.size == Size(12, 8)
    assert [tensor.name for tensor in network.graph.outputs] == ["zebra", "ant"]
    assert (network.preprocessing.std, network.preprocessing.assumed) == ((255, 255, 255), True)


def test_the_format_goes_by_content(keras2, tmp_path):
    model = two_headed(keras2)
    model.save(tmp_path / "m.h5")
    assert_computes(read_network(ConvertOptions(model=(tmp_path / "m.h5").rename(tmp_path / "m.KERAS"))), model)


def test_open_axes_take_the_flag(keras3, tmp_path):
    model = two_headed(keras3, (None, 12, 1))
    with pytest.raises(InputError, match="--image_size"):
        saved_and_read(model, tmp_path / "m.keras")
    network = saved_and_read(model, tmp_path / "m.keras", image_size=Size(20, 6))
    assert (network.size, network.preprocessing.channel_order) == (Size(12, 6), "gray")
    assert_computes(network, model)


@pytest.mark.parametrize(
    "first, dtype, is_raw",
    [
        (lambda layers: [layers.Rescaling(1 / 255)], "float32", True),  # the converter merges this into the filter
        (lambda layers: [layers.Normalization(mean=[120, 115, 100], variance=[3400] * 3)], "float32", True),
        (lambda layers: [layers.Rescaling(1, -120)], "float32", True),
        (lambda layers: [layers.Rescaling(0.5)], "uint8", True),
        (lambda layers: [layers.Rescaling(2, -1)], "float32", False),
    ],
)
def test_a_model_that_normalises_takes_raw_pixels(keras2, first, dtype, is_raw, tmp_path):
    model = two_headed(keras2, first=first(keras2.layers), dtype=dtype)
    network = saved_and_read(model, tmp_path / "m.h5")
    assert (network.preprocessing.std[0], network.preprocessing.assumed) == ((1, False) if is_raw else (255, True))
    assert_computes(network, model, atol=1e-3)


def test_mixed_precision_becomes_float32(keras, tmp_path):
    reference = two_headed(keras)
    keras.mixed_precision.set_global_policy("mixed_float16")
    try:
        model = two_headed(keras)
    finally:
        keras.mixed_precision.set_global_policy("float32")
    model.set_weights(reference.get_weights())
    assert_computes(saved_and_read(model, tmp_path / "m.keras"), reference)


@pytest.mark.parametrize("suffix", [".h5", ".keras"])
def test_a_lambda_needs_permission(keras, suffix, tmp_path):
    model = two_headed(keras, first=[keras.layers.Lambda(lambda x: x * 2, output_shape=(8, 12, 3))])
    with pytest.raises(InputError, match=r"\(Lambda\).*--allow_model_code"):
        saved_and_read(model, tmp_path / f"m{suffix}")
    assert_computes(saved_and_read(model, tmp_path / f"m{suffix}", allow_model_code=True), model)


def test_only_tensorflow_functions_that_compute_need_no_permission(tf, keras2, tmp_path):
    path, model = tmp_path / "m.h5", two_headed(keras2, first=[lambda x: tf.math.sigmoid(x[..., :2]) + 1])
    assert_computes(saved_and_read(model, path), model)
    with h5py.File(path, "r+") as file:
        file.attrs["model_config"] = file.attrs["model_config"].replace('"math.sigmoid"', '"io.read_file"')
    with pytest.raises(InputError, match=r"tf\.io\.read_file.*--allow_model_code"):
        read_network(ConvertOptions(model=path))


def test_a_class_of_another_package_is_not_imported(tmp_path):
    with zipfile.ZipFile(tmp_path / "m.keras", "w") as archive:
        archive.writestr("metadata.json", json.dumps({"keras_version": "2.15.0"}))
        archive.writestr("config.json", json.dumps({"module": "keras_cv.models", "class_name": "YOLOV8Detector"}))
    with pytest.raises(InputError, match=r"keras_cv\.models\.YOLOV8Detector"):
        read_network(ConvertOptions(model=tmp_path / "m.keras"))


@pytest.mark.parametrize("suffix", [".h5", ".keras"])
def test_a_custom_layer_is_named(keras, suffix, tmp_path):
    class Doubler(keras.layers.Layer):
        __module__ = "__main__"

        def call(self, x):
            return x * 2

    with pytest.raises(InputError, match="needs Doubler, which is no part of Keras"):
        saved_and_read(two_headed(keras, first=[Doubler()]), tmp_path / f"m{suffix}")


def test_weights_alone_are_refused(keras, tmp_path):
    two_headed(keras).save_weights(str(tmp_path / "m.weights.h5"))
    with pytest.raises(InputError, match="weights but no model"):
        read_network(ConvertOptions(model=tmp_path / "m.weights.h5"))


@pytest.mark.parametrize("suffix", [".h5", ".keras"])
def test_a_truncated_file_is_refused(keras3, suffix, tmp_path):
    path = tmp_path / f"m{suffix}"
    two_headed(keras3).save(path)
    path.write_bytes(path.read_bytes()[:-2000])
    with pytest.raises(InputError, match="truncated"):
        read_network(ConvertOptions(model=path))


def test_keras_3_files_are_explained_under_keras_2(keras3, monkeypatch, tmp_path):
    two_headed(keras3).save(tmp_path / "m.keras")
    monkeypatch.setattr("importlib.metadata.version", lambda name: "2.15.0")
    with pytest.raises(InputError, match=r"Keras 3 saved this model, and Keras 2\.15\.0 is installed"):
        read_network(ConvertOptions(model=tmp_path / "m.keras"))


def test_a_quantized_model_is_refused(keras3, tmp_path):
    model = keras3.Sequential([keras3.Input((4, 4, 3)), keras3.layers.Dense(2)])
    model.quantize("int8")
    with pytest.raises(InputError, match="already quantized"):
        saved_and_read(model, tmp_path / "m.keras")
