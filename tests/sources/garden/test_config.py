from pathlib import Path

import pytest

from od_edgetpu.errors import InputError
from od_edgetpu.options import ExportOptions, Size
from od_edgetpu.sources import garden
from od_edgetpu.sources.garden.config import read_config

EXAMPLE = Path(__file__).parents[3] / "configs" / "garden_yolov4_tiny.yaml"
RETINANET = """
task:
  model: {num_classes: 4, input_size: [64, 96, 3], anchor: {anchor_size: 3}}
  train_data: {input_path: [a.record, 'b.record,c*']}
  validation_data: {tfds_name: coco/2017, tfds_split: validation}
"""


@pytest.fixture
def describe(tmp_path):
    def describe(text, **options):
        (tmp_path / "x.yaml").write_bytes(text.encode())
        return garden.describe(ExportOptions(pipeline_config=tmp_path / "x.yaml", **options))

    return describe


@pytest.mark.parametrize("saved", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
def test_the_example(describe, saved):
    found = describe(saved(EXAMPLE.read_text()))
    assert (found.architecture, found.size) == ("Model Garden YOLO (cspdarknettiny)", Size(320, 320))
    assert (found.num_classes, found.score_threshold, found.iou_threshold, found.max_detections) == (3, 0.01, 0.6, 100)
    assert (found.calibration, found.eval, found.warnings) == (("data/train.record",), ("data/val.record",), [])
    assert len(found.problems) == 1 and "no checkpoint" in found.problems[0]


def test_a_partial_retinanet_says_whose_defaults_it_takes(describe):
    found = describe(RETINANET)
    assert (found.num_classes, found.size, found.iou_threshold) == (3, Size(96, 64), None)
    assert (found.calibration, found.eval) == (("a.record", "b.record", "c*"), ("tfds:coco/2017:validation",))
    assert "experiment retinanet_resnetfpn_coco" in found.warnings[0]
    assert not describe(RETINANET, config_override="experiment=retinanet_mobile_coco").warnings


@pytest.mark.parametrize(
    "override",
    [
        "task.model.input_size=[32,64,3], task.model.detection_generator.pre_nms_score_threshold=1e-3",
        "task: {model: {input_size: !!python/tuple [32, 64, 3], detection_generator: {pre_nms_score_threshold: 1e-3}}}",
    ],
)
def test_overrides(describe, override):
    found = describe(RETINANET, config_override=override)
    assert (found.size, found.score_threshold, found.num_classes) == (Size(64, 32), 0.001, 3)


def test_the_run_completes_a_partial_file(tmp_path):
    (tmp_path / "x.yaml").write_text(RETINANET)
    (tmp_path / "params.yaml").write_text(
        "task: {differential_privacy_config: null, model: {anchor: {anchor_size: 4, num_scales: 2}}}"
    )
    config = read_config(tmp_path / "x.yaml", None, tmp_path / "best" / "best_ckpt-1")
    assert config.is_complete
    assert config.model["anchor"] == {"anchor_size": 3, "num_scales": 2}


@pytest.mark.parametrize(
    "text, problem",
    [
        ("task: {model: {anchor: {}, rpn_head: {}}}", "not recognisably"),
        ("names: [cat, dog]", "not recognisably"),
        ("task: 5", "not recognisably"),
        (RETINANET.replace("num_classes: 4", "num_classes: four"), "num_classes is 'four'"),
        (RETINANET.replace("96, 3]", "96]"), "input_size is [64, 96]"),
    ],
)
def test_problems(describe, text, problem):
    assert any(problem in sentence for sentence in describe(text).problems)


@pytest.mark.parametrize(
    "text, message",
    [
        ("task:\n  model: [1\n  x: 2", "line 3"),
        ("task: !!python/object/new:int [1]", "not valid YAML"),
        ("just words", "no Model Garden config"),
        ("task: &loop {model: *loop}", "nested 32 deep"),
        ("a0: &a0 1\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 10}]\n" for n in range(9)), "100,000 values"),
    ],
)
def test_unreadable_files(describe, text, message):
    with pytest.raises(InputError, match=message):
        describe(text)
