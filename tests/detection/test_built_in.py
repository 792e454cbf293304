"""The built-in model on rendered scenes outside its training set, and its model file."""

import pickle
import subprocess
import sys
import zipfile
from dataclasses import replace
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from eventcone_stages.contract import Run
from eventcone_stages.core.object_classes import CLASSES
from eventcone_stages.detection import subclass_classifier
from eventcone_stages.detection.ism.model_file import BUILT_IN_PATH, load_model, read_model, write_model
from eventcone_stages.detection.ism.people import select_people
from eventcone_stages.detection.ism.scanning import compute_prior_log_odds
from eventcone_stages.detection.ism.stage import IsmDetector
from eventcone_stages.detection.regions.search_rows import compute_search_rows
from eventcone_stages.detection.regions.stage import SearchRegions
from eventcone_stages.detection.subclass_classifier import crop_object
from eventcone_stages.errors import InputError, UsageError
from eventcone_stages.geometry.boxes import compute_iou_matrix
from eventcone_stages.geometry.camera import Camera
from eventcone_stages.media.image import ArrayImage
from eventcone_stages.messages import Frame, Regions, Stamp
from eventcone_stages.synthetic import Actor, Route, Scene, pinhole

CAMERA = Camera(pinhole((640, 360), fov_deg=70), height_m=1.5)


@pytest.fixture(scope="module")
def scene():
    actors = [
        Actor("car", Route.standing((-4.5, 11), heading_deg=90)),
        Actor("car", Route.standing((0.3, 15), heading_deg=0)),
        Actor("truck", Route.standing((5, 24), heading_deg=0)),
        Actor("pedestrian", Route.standing((4.5, 9))),
    ]
    return Scene(CAMERA, actors=actors, frames=3, seed=1234)


def run_detector(frame, regions=None, run=None, **options):
    stage = IsmDetector(**options)
    stage.open(run or Run())
    return stage.process(frame, regions)


def test_detector_returns_class_mask_and_view_of_each_object(scene):
    expected, actual = scene.render(0).detections(), run_detector(scene.frame(0), min_score=0.5)
    ious = compute_iou_matrix(expected.boxes, actual.boxes)
    actual = actual.take(ious.argmax(axis=1))
    assert ious.shape == (4, 4)
    assert ious.max(axis=1).min() > 0.7
    assert actual.labels.tolist() == expected.labels.tolist()
    for mask, expected_mask in zip(actual.masks, expected.masks, strict=True):
        assert ((mask > 0.5) == (cv2.resize(expected_mask, mask.shape) > 0.5)).mean() > 0.75
    assert np.cos(actual.views_rad - expected.views_rad)[expected.labels == "car"].min() > np.cos(np.pi / 4)


def test_search_rows_exclude_sky_and_keep_all_detections(scene):
    regions = SearchRegions().process(scene.ground(1))
    stage = IsmDetector(min_score=0.5)
    stage.open(Run())
    full, cropped = (stage.process(scene.frame(index), regions) for index in (0, 1))
    assert regions.rows[0] >= 0.25
    assert len(cropped) == len(full) == 4
    assert compute_iou_matrix(full.boxes, cropped.boxes).max(axis=1).min() > 0.8


def test_search_rows_depend_on_pitch_sigma_and_ego_hood():
    hood_mask = np.arange(36)[:, None].repeat(64, axis=1) < 27
    assert compute_search_rows(CAMERA, hood_mask) == (0.3125, 0.8125)
    assert compute_search_rows(replace(CAMERA, pitch_sigma_deg=10), None) == (0, 1)
    assert compute_search_rows(replace(CAMERA, height_m=8, pitch_deg=30), None) == (0, 1)


def test_prior_penalises_off_ground_box_and_favours_tracked_box(scene):
    ground_truth = scene.render(0).detections()
    box = ground_truth.boxes[ground_truth.labels == "pedestrian"][0]
    boxes, labels = np.array([box, box - (200, 0, 200, 0), box - (0, 120, 0, 120)]), np.array(["pedestrian"] * 3)
    tracked, untracked, floating = compute_prior_log_odds(
        boxes, labels, (640, 360), Regions(scene.ground(0), (0, 1), boxes[:1], labels[:1]), CLASSES
    )
    assert tracked > untracked == 0 > floating


@pytest.mark.parametrize("size", [(16, 16), (641, 33), (40, 900), (640, 360)])
def test_blank_image_of_any_size_has_no_detections(size):
    assert len(run_detector(Frame(Stamp(0, 0.0), size, ArrayImage(np.zeros(size[::-1], np.uint8))), min_score=0.3)) == 0


def test_class_filter_keeps_people_for_blurring(scene):
    actual, expected = (run_detector(scene.frame(0), run=Run(blur_people=True), classes=["Car"]), scene.render(0).detections())
    assert set(actual.labels) == {"car"}
    assert compute_iou_matrix(expected.boxes[expected.labels == "pedestrian"], np.array(actual.people)).max() > 0.7


@pytest.mark.parametrize(("requested", "crop_count"), [("pedestrian", 0), ("truck", 1), ("rider", 3)])
def test_class_filter_classifies_only_what_may_be_reported(scene, monkeypatch, requested, crop_count):
    """Any vehicle may be relabelled as a rider."""
    crops = []
    monkeypatch.setattr(subclass_classifier, "crop_object", lambda *args: crops.append(crop_object(*args)) or crops[-1])
    assert set(run_detector(scene.frame(0), classes=[requested], min_score=0.5).labels) == {requested} - {"rider"}
    assert len(crops) == crop_count


def test_blurring_finds_people_outside_the_search_rows_without_reporting_them(scene):
    regions, results = Regions(None, (0.0, 0.3), np.zeros((0, 4)), np.zeros(0, str)), []
    for blur_people in (False, True):
        (stage := IsmDetector(pace="full")).open(Run(blur_people=blur_people))
        results.append([stage.process(scene.frame(index), regions) for index in range(2)][1])  # The first is a full scan.
    assert np.array_equal(results[0].boxes, results[1].boxes)
    expected = scene.render(1).detections()
    assert compute_iou_matrix(expected.boxes[expected.labels == "pedestrian"], np.array(results[1].people)).max() > 0.7


def test_vehicle_with_many_rider_votes_counts_as_a_person():
    weights, boxes = np.array([[0.5, 0.03], [0.5, 0.2], [0.5, 0.2], [0.01, 0.1]]), np.arange(16.0).reshape(4, 4)
    hypotheses = SimpleNamespace(boxes=boxes, class_weights=weights, classes=weights.argmax(axis=1), selected=np.ones(4, bool))
    scan = SimpleNamespace(hypotheses=hypotheses, log_odds=np.array([2.0, 2.0, -5.0, -5.0]))
    assert np.flatnonzero(select_people(scan, np.array([False, True]))).tolist() == [1, 3]


def test_unknown_class_raises_usage_error(scene):
    with pytest.raises(UsageError, match='no class "cow"; it has car'):
        run_detector(scene.frame(0), classes=["cow"])


def test_detect_command_prints_detections_and_writes_image(scene, tmp_path):
    cv2.imwrite(str(tmp_path / "street.png"), scene.render(0).bgr)
    command = [sys.executable, "-m", "eventcone", "detect", "street.png", "--min-score", "0.5"]
    first, second = (subprocess.run(command, cwd=tmp_path, capture_output=True, text=True) for _ in range(2))
    assert sorted(line.split()[0] for line in first.stdout.splitlines()[:-1]) == ["car", "car", "pedestrian", "truck"]
    assert cv2.imread(str(tmp_path / "street-detected.jpg")).shape == (1012, 1800, 3)
    assert (second.returncode, "exists" in second.stderr) == (2, True)


def test_model_file_is_under_15_mb():
    assert BUILT_IN_PATH.stat().st_size < 15e6


class PicklePayload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_load_model_does_not_unpickle(tmp_path):
    (tmp_path / "pickle.ism").write_bytes(pickle.dumps(PicklePayload(tmp_path / "ran")))
    with zipfile.ZipFile(tmp_path / "arrays.ism", "w") as archive, archive.open("about.npy", "w") as member:
        np.save(member, np.array([PicklePayload(tmp_path / "ran")]))
    for name in ("pickle.ism", "arrays.ism"):
        with pytest.raises(InputError, match="not a model"):
            load_model(tmp_path / name)
    assert not (tmp_path / "ran").exists()


def test_newer_format_raises_input_error(tmp_path):
    metadata, _ = read_model(BUILT_IN_PATH)
    write_model(tmp_path / "new.ism", metadata.model_copy(update={"format": 3}), {})
    with pytest.raises(InputError, match="format 3 needs a newer eventcone"):
        load_model(tmp_path / "new.ism")
