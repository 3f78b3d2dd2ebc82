import numpy as np
import pytest

from od_edgetpu import InputError
from od_edgetpu.device import delegate
from od_edgetpu.device.model import DetectionModel, open_model
from od_edgetpu.graph import flatbuffer
from od_edgetpu.graph.model import Graph, Op, Tensor
from od_edgetpu.parallel import ordered_map
from tests.device.colours import LABELS, SIZE, colour_model, picture


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.float32])
@pytest.mark.parametrize("order", [(0, 1, 2, 3), (2, 0, 3, 1), (3, 2, 1, 0)])
def test_any_input_type_and_output_order_gives_the_same_detections(dtype, order):
    pixels, boxes = picture([(0, 3, 2, 204), (2, 1, 0, 102)])
    model = DetectionModel(colour_model(dtype, order), "model")
    found = model.detect(pixels)
    assert (model.size, model.labels, found.classes.tolist()) == (SIZE, None, [2, 0])
    np.testing.assert_allclose(found.boxes, boxes)
    np.testing.assert_allclose(found.scores, [0.8, 0.4], atol=1e-4)


def test_a_padding_model_gives_boxes_of_the_original_image():
    pixels, boxes = picture([(1, 2, 1, 255)], rows=2)
    model = DetectionModel(colour_model(resize="pad"), "model")
    np.testing.assert_allclose(model.detect(pixels).boxes, boxes)
    assert model.labels == LABELS


def test_threads_do_not_share_results():
    model, classes = DetectionModel(colour_model(), "model"), [0, 1, 2] * 40
    results = ordered_map(model.detect, [picture([(0, 0, index, 200)])[0] for index in classes])
    assert [found.classes.item() for found in results] == classes


def one_op_model(kind, custom_options=None):
    image, output = Tensor("image", (1, 8, 8, 3)), Tensor("output", (1, 8, 8, 3))
    return flatbuffer.write(Graph([image], [output], [Op(kind, [image], [output], custom_options=custom_options)]))


@pytest.mark.parametrize(
    "content, cause",
    [(b"text", "not a TFLite"), (colour_model()[:500], "cannot run"), (one_op_model("RELU"), "not a detector's")],
    ids=["foreign", "truncated", "headless"],
)
def test_other_files_are_refused(content, cause):
    with pytest.raises(InputError, match=f"a.tflite: .*{cause}"):
        DetectionModel(content, "a.tflite")


def test_without_the_edge_tpu_runtime_a_compiled_file_is_explained_and_a_folder_still_runs(tmp_path, monkeypatch):
    monkeypatch.setattr(delegate, "LIBRARY", str(tmp_path / "absent.so"))
    (tmp_path / "model_edgetpu.tflite").write_bytes(one_op_model("edgetpu-custom-op", b""))
    (tmp_path / "model.tflite").write_bytes(colour_model())
    with pytest.raises(InputError, match=r"compiled for the Edge TPU.*libedgetpu1-std"):
        open_model(tmp_path / "model_edgetpu.tflite")
    assert open_model(tmp_path).origin == str(tmp_path / "model.tflite")
