import re
import shutil
from unittest import mock

import numpy as np
import pytest

from od_edgetpu.errors import InputError
from od_edgetpu.options import Size
from od_edgetpu.shipped import CONFIGS
from od_edgetpu.sources.odapi import compatibility, source
from od_edgetpu.sources.odapi.measure import measure_preprocessing
from od_edgetpu.sources.tensorflow_process import call_in_tensorflow_process
from tests.sources.odapi.reference import assert_matches, initialise, load

HYPERPARAMETERS = """conv_hyperparams { regularizer { l2_regularizer {} } batch_norm { scale: true }
    initializer { truncated_normal_initializer { stddev: 0.05 } } }"""
VARIANTS = {
    "pyramid": (
        Size(96, 64),
        """image_resizer { fixed_shape_resizer { height: 64 width: 96 } }
        box_coder { faster_rcnn_box_coder { y_scale: 3 x_scale: 4 height_scale: 6 width_scale: 7 } }
        box_predictor { weight_shared_convolutional_box_predictor { num_layers_before_predictor: 2 } }
        post_processing { logit_scale: 2.5 }""",
    ),
    "plain": (
        Size(80, 80),
        f"""feature_extractor {{ type: "ssd_mobilenet_v1_keras" num_layers: 3 }}
        anchor_generator {{ ssd_anchor_generator {{ num_layers: 3 aspect_ratios: [1, 2] }} }}
        box_predictor {{ convolutional_box_predictor {{ box_code_size: 3 {HYPERPARAMETERS} }} }}
        box_coder {{ square_box_coder {{ y_scale: 8 x_scale: 9 length_scale: 4 }} }}
        image_resizer {{ keep_aspect_ratio_resizer {{ min_dimension: 80 max_dimension: 80 }} }}
        post_processing {{ score_converter: SOFTMAX }}""",
    ),
    "keypoints": (
        Size(96, 96),
        """add_background_class: false
        box_predictor { weight_shared_convolutional_box_predictor { box_code_size: 6 score_converter: SIGMOID } }
        box_coder { keypoint_box_coder { num_keypoints: 1 } }
        post_processing { score_converter: IDENTITY }""",
    ),
}
TOWER = "box_predictor { weight_shared_convolutional_box_predictor { num_layers_before_predictor: %d } }"
# name: (flags, or an override of model.ssd; what the message says)
MISTAKES = {
    "classes": ("num_classes: 5", r"ckpt-1: the checkpoint does not fit .*num_classes \(5\)"),
    "wider": ("feature_extractor { depth_multiplier: 0.5 }", "the architecture differs"),
    "deeper": (TOWER % 3, "it lacks some of the model's weights"),
    "shallower": (TOWER % 1, "the model has no place for"),
    "extractor": ('feature_extractor { type: "ssd_mine_keras" }', "cannot build .*ssd_mine_keras is not supported"),
    "size": ({"image_size": "100x100"}, "multiples of 32"),
    "truncated": ({"checkpoint": "truncated"}, "truncated or damaged"),
    "tf1": ({"checkpoint": "tf1"}, "TensorFlow 1 checkpoint"),
    "diverged": ({"checkpoint": "diverged"}, "NaN or infinite"),
}


@pytest.fixture(scope="module")
def references(tmp_path_factory):
    sizes = {}
    for name, (size, settings) in VARIANTS.items():
        config = tmp_path_factory.mktemp(name) / "pipeline.config"
        demo = (CONFIGS / "demo.config").read_text()
        base = re.sub(r"fpn \{.*\}", "", demo) if name == "plain" else demo
        config.write_text(f"{base} model {{ ssd {{ {settings} }} }}")
        sizes[config] = size
    return dict(zip(VARIANTS, call_in_tensorflow_process(initialise, sizes)))


@pytest.mark.parametrize("name, resize", [("pyramid", "stretch"), ("plain", "pad"), ("keypoints", "stretch")])
def test_the_graph_decodes_to_what_the_api_computes(references, name, resize):
    detector = load(references[name].config)
    assert (detector.size, detector.preprocessing.resize) == (VARIANTS[name][0], resize)
    assert detector.graph.outputs[0].shape == (1, len(detector.head.anchors), 4)
    assert_matches(detector, detector.graph, references[name])


def write_bad_checkpoints(good, folder):
    import tensorflow as tf

    shutil.copy(f"{good}.index", folder / "truncated.index")
    weights = good.with_suffix(".data-00000-of-00001").read_bytes()
    (folder / "truncated.data-00000-of-00001").write_bytes(weights[: len(weights) // 2])
    tf.raw_ops.SaveV2(prefix=str(folder / "tf1"), tensor_names=["weights"], shape_and_slices=[""], tensors=[[1.0]])
    reader = tf.train.load_checkpoint(str(good))
    tensors = {name: reader.get_tensor(name) for name in reader.get_variable_to_shape_map()}
    tensors[min(name for name in tensors if "kernel" in name)] *= np.nan
    tf.raw_ops.SaveV2(
        prefix=str(folder / "diverged"),
        tensor_names=list(tensors),
        shape_and_slices=[""] * len(tensors),
        tensors=list(tensors.values()),
    )


def make_mistakes(config, folder):
    """All in one process, to start TensorFlow only once."""
    compatibility.prepare_object_detection(training=False)
    write_bad_checkpoints(config.with_name("ckpt-1"), folder)
    messages = {}
    for name, (mistake, _) in MISTAKES.items():
        flags = {"config_override": f"model {{ ssd {{ {mistake} }} }}"} if isinstance(mistake, str) else dict(mistake)
        if "checkpoint" in flags:
            flags["checkpoint"] = folder / flags["checkpoint"]
        with mock.patch.object(source, "call_in_tensorflow_process", lambda function, *args: function(*args)):
            try:
                load(config, **flags)
            except InputError as error:
                messages[name] = str(error)
    return messages


@pytest.fixture(scope="module")
def messages(references, tmp_path_factory):
    return call_in_tensorflow_process(make_mistakes, references["pyramid"].config, tmp_path_factory.mktemp("bad"))


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_gets_one_line_that_names_it(messages, name):
    assert re.search(MISTAKES[name][1], messages[name])
    assert "\n" not in messages[name]


@pytest.mark.parametrize(
    "function, mean, std, order",
    [
        (lambda x: x * (2 / 255) - 1, [127.5] * 3, [127.5] * 3, "rgb"),
        (lambda x: (x[..., ::-1] - [103, 116, 123]) / [57, 58, 59], [103, 116, 123], [57, 58, 59], "bgr"),
        (lambda x: (x / 127.5 - 1) @ [[0.2989], [0.587], [0.114]], [127.48725] * 3, [127.5] * 3, "gray"),
    ],
)
def test_preprocessing_is_measured(function, mean, std, order):
    measured = measure_preprocessing(function, "pipeline.config")
    assert measured.channel_order == order
    np.testing.assert_allclose([measured.mean, measured.std], [mean, std], rtol=1e-5)


@pytest.mark.parametrize("function", [np.sqrt, np.zeros_like, lambda x: x[..., [1, 0, 2]]])
def test_other_preprocessing_is_refused(function):
    with pytest.raises(InputError, match="not of the form"):
        measure_preprocessing(function, "pipeline.config")


def test_a_postponed_package_is_imported_by_its_first_call(tmp_path, monkeypatch):
    (tmp_path / "seldom_used.py").write_text("def double(x): return 2 * x")
    monkeypatch.syspath_prepend(tmp_path)
    with compatibility._postponed(["seldom_used", "never_installed"]):
        from never_installed.deep import helper
        from seldom_used import double
    assert double(21) == 42
    with pytest.raises(InputError, match="pip install never_installed"):
        helper()
