"""When the subclass classifier runs, and what it says of rendered vehicles, which it was not trained on."""

import numpy as np
import pytest

from eventcone_stages.contract import Run
from eventcone_stages.core.object_classes import CLASSES
from eventcone_stages.detection import subclass_classifier
from eventcone_stages.detection.ism.stage import IsmDetector
from eventcone_stages.detection.subclass_classifier import SUBCLASSES, SubclassClassifier
from eventcone_stages.geometry.camera import Camera
from eventcone_stages.media.image import ArrayImage
from eventcone_stages.messages import Detections, Stamp
from eventcone_stages.synthetic import Actor, Route, Scene, pinhole

SIZE = (640, 360)


class RecordingClassifier(SubclassClassifier):
    def __init__(self):
        super().__init__()
        self.classified_boxes = []

    def classify_boxes(self, bgr, boxes):
        self.classified_boxes += boxes.tolist()
        return super().classify_boxes(bgr, boxes)


def classify_detections(classifier, time_s, boxes, label="car"):
    image = ArrayImage(np.random.default_rng(0).integers(0, 256, (*SIZE[::-1], 3), np.uint8))
    detections = Detections(Stamp(0, time_s), np.array(boxes, float), np.full(len(boxes), 0.9), np.full(len(boxes), label))
    return classifier.update(image, SIZE, detections, CLASSES).subclass_probabilities


def test_object_is_classified_again_only_after_it_has_moved():
    classifier = RecordingClassifier()
    rows = [classify_detections(classifier, index / 10, [(5 * index, 0, 5 * index + 100, 60)])[0] for index in range(15)]
    assert [box[0] for box in classifier.classified_boxes] == [0, 50]
    assert rows[0].sum() == pytest.approx(1) and np.array_equal(rows[0], rows[9])


@pytest.mark.parametrize(
    ("probabilities", "expected"), [((0.5, 0.4, 0.1), [20, 34, 56]), ((0.5, 0.1, 0.4), [20, 28, 38, 50, 66])]
)
def test_settled_object_is_classified_again_only_after_it_has_grown(probabilities, expected):
    classifier, sides = SubclassClassifier(), []
    row = np.pad(probabilities, (0, len(SUBCLASSES) - 3))
    classifier.classify_boxes = lambda _, boxes: sides.append(boxes[0, 3]) or np.array([row])
    for index in range(25):
        result = classify_detections(classifier, index / 10, [(2 * index, 0, 4 * index + 20, 2 * index + 20)])[0]
    assert sides == expected
    assert result.sum() == pytest.approx(1) and probabilities[1] < result[1] < result[0] < probabilities[0]


def test_dense_traffic_is_classified_at_a_bounded_rate():
    classifier, boxes = RecordingClassifier(), [(20 * index, 0, 20 * index + 18, 20 + index) for index in range(30)]
    first, *_, last = (classify_detections(classifier, index / 10, boxes).any(axis=1) for index in range(20))
    assert np.flatnonzero(first).tolist() == list(range(30 - int(subclass_classifier.MAX_BURST), 30))
    assert last.all() and len(classifier.classified_boxes) == 30


@pytest.mark.parametrize(("box", "label"), [((0, 0, 40, 100), "pedestrian"), ((0, 0, 12, 10), "car")])
def test_pedestrians_and_tiny_objects_are_not_classified(box, label):
    assert not classify_detections(SubclassClassifier(), 0.0, [box], label).any()


@pytest.mark.parametrize(
    ("options", "expected"), [({}, True), ({"model": "commercial"}, False), ({"subclasses": False}, False)]
)
def test_only_the_default_model_gives_subclasses(options, expected):
    actors = [Actor("car", Route.standing((-3, 11), heading_deg=60)), Actor("truck", Route.standing((5, 22), heading_deg=30))]
    stage = IsmDetector(min_score=0.5, **options)
    stage.open(Run())
    detections = stage.process(Scene(Camera(pinhole(SIZE, 70), height_m=1.5), actors=actors, frames=1, seed=1234).frame(0))
    detections = detections.take(np.argsort(detections.boxes[:, 0]))
    assert len(detections) == 2 and (detections.subclass_probabilities is not None) == expected
    if expected:
        assert [SUBCLASSES[index] for index in detections.subclass_probabilities.argmax(axis=1)] == ["car", "truck"]
