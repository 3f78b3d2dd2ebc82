import numpy as np
import pytest

from od_edgetpu.device.detections import Detections
from od_edgetpu.options import Size
from od_edgetpu.verify.bootstrap import loss_interval, weighted_map
from od_edgetpu.verify.coco import score
from od_edgetpu.verify.truth import Annotation, ground_truth


def labelled_images(count, jitter):
    random = np.random.default_rng(0)
    for _ in range(count):
        corners, classes = random.uniform(0.1, 0.6, (5, 2)), random.integers(3, size=5)
        boxes = np.hstack([corners, corners + 0.3])
        guesses = np.tile(boxes, (2, 1)) + random.normal(size=(10, 4)) * jitter
        annotation = Annotation(Size(64, 48), boxes, classes, random.random(5) < 0.2, None)
        yield annotation, Detections(guesses, np.tile(classes, 2), random.random(10))


def scored(images):
    annotations, detections = zip(*images)
    return score(ground_truth(annotations, None), detections)


@pytest.mark.parametrize("weights", [[1] * 8, [0, 3, 1, 0, 2, 1, 0, 1], [0] * 7 + [8]])
def test_weighting_equals_pycocotools_on_repeated_images(weights):
    images = list(labelled_images(8, 0.03))
    repeated = scored(image for image, weight in zip(images, weights) for _ in range(weight))
    assert 5 < repeated.map < 95
    assert weighted_map(scored(images).matches, np.array([weights], np.uint8)) == pytest.approx([repeated.map])


def test_the_interval_holds_the_loss_and_narrows_with_more_images():
    widths = []
    for count in (15, 150):
        good, poor = (scored(labelled_images(count, jitter)) for jitter in (0.02, 0.025))
        low, high = loss_interval(good.matches, poor.matches, count)
        assert 0 < low < good.map - poor.map < high
        assert (low, high) == loss_interval(good.matches, poor.matches, count)
        widths.append(high - low)
    assert widths[1] < widths[0] / 2
