"""The refinement cues, the outlines and the prior, on constructed maps."""

import numpy as np
import pytest

from eventcone_stages.contract import Run
from eventcone_stages.core.object_classes import CLASSES
from eventcone_stages.geometry.camera import Camera
from eventcone_stages.media.image import ArrayImage
from eventcone_stages.messages import Detections, SceneLabels, Stamp
from eventcone_stages.messages.scene import OTHER, OWN_VEHICLE, PAVEMENT, ROAD, SKY
from eventcone_stages.scene.colour_model import ColourModel
from eventcone_stages.scene.outlines import find_outlines
from eventcone_stages.scene.stage import ScenePrior
from eventcone_stages.scene.travel import HALF_LIFE_S, TravelMap
from eventcone_stages.sfm.feature_masks import FeatureMasks
from eventcone_stages.sfm.view import View
from eventcone_stages.synthetic import Actor, Route, Scene, pinhole

SIZE, GRID_SIZE, STAMP = (640, 400), (64, 40), Stamp(0, 0.0)


def make_probabilities(label):
    return np.eye(5, dtype=np.float32)[np.full(GRID_SIZE[::-1], label)]


def make_scene_labels():
    """Sky above row 100, an own vehicle below row 350, objects 40 pixels tall, and no vehicles left of column 100."""
    probabilities, occurrence = make_probabilities(ROAD), np.ones((40, 64, 2))
    probabilities[:10], probabilities[35:], occurrence[:, :10, 0] = np.eye(5)[SKY], np.eye(5)[OWN_VEHICLE], 0.01
    return SceneLabels(STAMP, SIZE, probabilities, occurrence, np.full((40, 64, 2), 0.1), np.array([0.2, 0.2]))


def rescore_box(box, label="car", score=0.5, **options):
    stage = ScenePrior(**options)
    stage.open(Run())
    detections = Detections(STAMP, np.array([box], float), np.array([score]), np.array([label]))
    return stage.process(detections, make_scene_labels()).scores[0]


@pytest.mark.parametrize(
    ("cue", "box"),
    [
        ("labels", (300, 20, 360, 60)),
        ("labels", (300, 355, 360, 395)),
        ("position", (20, 200, 80, 240)),
        ("scale", (300, 120, 500, 320)),
    ],
)
def test_only_the_violated_cue_lowers_the_score(cue, box):
    assert rescore_box(box, cues=[cue]) == pytest.approx(1 / 6, abs=0.01)
    assert rescore_box(box, cues={"labels", "position", "scale"} - {cue}) == pytest.approx(0.5)


def test_prior_keeps_the_score_of_a_box_without_contrary_evidence():
    assert rescore_box((20, 200, 40, 240), "pedestrian") == pytest.approx(0.5)
    assert rescore_box((300, 20, 360, 60), "bird") == pytest.approx(0.5)
    assert rescore_box((300, 150, 700, 400), cues=["scale"]) == pytest.approx(0.5)
    assert [rescore_box((300, 20, 360, 60), score=score) for score in (0.0, 1.0)] == pytest.approx([0, 1])


def test_colour_moves_a_misplaced_boundary_to_the_edge_in_the_image():
    bgr = np.full((40, 64, 3), 110, np.uint8)
    bgr[:, :30] = (40, 140, 60)
    prior = np.zeros((40, 64, 5), np.float32)
    prior[..., ROAD] = np.interp(np.arange(64), (18, 34), (0.01, 0.99))
    prior[..., OTHER] = 1 - prior[..., ROAD]
    posterior = ColourModel().refine_labels(bgr, prior)
    assert np.argmax(prior[20, :, ROAD] > 0.51) == 27
    assert np.argmax(posterior[20, :, ROAD] > 0.5) in (29, 30)
    assert posterior.sum(axis=2) == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize(
    ("label", "speed_mps", "initial", "expected"),
    [("car", 2, OTHER, ROAD), ("car", 0, OTHER, OTHER), ("pedestrian", 2, OTHER, PAVEMENT), ("pedestrian", 2, ROAD, ROAD)],
)
def test_travel_relabels_the_ground_under_moving_tracks(label, speed_mps, initial, expected):
    actors = [Actor(label, Route.straight((-0.4 * k, 20), 90, speed_mps)) for k in range(40)]
    scene, travel = Scene(Camera(pinhole(SIZE), 6, pitch_deg=20), actors=actors), TravelMap(GRID_SIZE, CLASSES)
    for index in range(0, 90, 3):
        travel.add_tracks(scene.get_all_tracks(index))
    row = int(scene.get_all_tracks(0).boxes[0, 3] / 10)
    labels = travel.refine_labels(make_probabilities(initial)).argmax(axis=2)
    assert (labels[row, 32], labels[35, 32]) == (expected, initial)
    travel.decay_counts(20 * HALF_LIFE_S)
    assert (travel.refine_labels(make_probabilities(initial)).argmax(axis=2) == initial).all()


def test_outlines_are_fractions_of_the_image_without_small_regions():
    mask = np.zeros((40, 64), bool)
    mask[20:, 16:48] = mask[2:5, 2:5] = True
    [outline] = find_outlines(mask)
    assert np.array(sorted(outline)) == pytest.approx(np.array([[0.25, 0.5], [0.25, 1], [0.75, 0.5], [0.75, 1]]), abs=0.01)
    assert find_outlines(mask & False) == []


def test_scene_labels_limit_the_road_mask():
    camera, image = Camera(pinhole(SIZE), 1.4), ArrayImage(np.full((400, 640, 3), 100, np.uint8))
    masks = FeatureMasks(View(camera.lens))
    assert masks.get_road_mask(image, 0.0, camera, np.array([0, 0, 1.0])).all()
    masks.labels = make_scene_labels()
    road = masks.get_road_mask(image, 1.0, camera, np.array([0, 0, 1.0]))
    assert [bool(road[int(fraction * len(road))].any()) for fraction in (0.1, 0.6, 0.95)] == [False, True, False]
