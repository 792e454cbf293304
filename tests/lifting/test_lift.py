"""Lifting recovers the 3D positions of synthetic objects from their boxes."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from eventcone_stages.contract import Run
from eventcone_stages.geometry.camera import Camera, Lens
from eventcone_stages.lifting.colour import compute_histograms
from eventcone_stages.lifting.stage import Lift3d
from eventcone_stages.messages import Detections
from eventcone_stages.synthetic.routes import Route
from eventcone_stages.synthetic.scene import Actor, Scene, pinhole

PINHOLE, FISHEYE = pinhole((1280, 720), 80), Lens((1280, 720), 560, 560, 640, 360, (-0.02,), fisheye=True)


def run_lifting(scene, provided=None, pose=None, **options):
    stage = Lift3d(**options)
    stage.open(Run())
    provided = scene.detections(0) if provided is None else provided
    return stage.process(scene.frame(0, drawn=False), provided, pose or scene.pose(0), scene.ground(0))


def make_detections(scene, boxes, scores, labels):
    return Detections(scene.stamp(0), np.array(boxes, float), np.array(scores), np.array(labels))


@given(
    st.sampled_from(["car", "pedestrian"]),
    st.sampled_from([Camera(PINHOLE, 1.4), Camera(FISHEYE, 1.4), Camera(PINHOLE, 7, pitch_deg=20, roll_deg=3)]),
    st.floats(-0.5, 0.5),
    st.floats(12, 40),
    st.floats(-180, 180),
)
def test_footprint_centre_is_accurate_at_any_heading(label, camera, bearing, z, heading_deg):
    scene = Scene(camera, actors=[Actor(label, Route.standing((bearing * z, z), heading_deg))])
    objects = run_lifting(scene)
    error_m = objects.position_m[0, ::2] - (bearing * z, z)
    assert np.linalg.norm(error_m) < 0.06 * z
    assert error_m @ np.linalg.solve(objects.covariance_m2[0] + 0.01 * np.eye(2), error_m) < 9
    assert label == "pedestrian" or np.cos(objects.heading_rad[0] - np.radians(heading_deg)) > 0.9


def test_car_and_truck_on_one_box_are_deduplicated():
    scene = Scene(Camera(PINHOLE, 1.4), actors=[Actor("car", Route.standing((0, 20)))])
    box = scene.detections(0).boxes[0]
    objects = run_lifting(scene, make_detections(scene, [box, box + 1, box + 150], [0.6, 0.8, 0.5], ["truck", "car", "car"]))
    assert objects.scores.tolist() == [0.8, 0.5]


def test_vehicle_box_with_three_edges_of_stronger_one_is_dropped():
    scene = Scene(Camera(PINHOLE, 1.4))
    whole, half, with_reflection, behind = (
        [500, 350, 700, 500],
        [600, 352, 700, 499],
        [501, 350, 700, 600],
        [620, 350, 700, 430],
    )
    objects = run_lifting(
        scene, make_detections(scene, [whole, half, with_reflection, behind], [0.9, 0.8, 0.7, 0.6], ["car"] * 4)
    )
    assert objects.boxes.tolist() == [whole, behind]


def test_truncated_and_occluded_edges_are_flagged():
    scene, mask = Scene(Camera(PINHOLE, 1.4)), np.arange(72)[:, None].repeat(128, axis=1) < 60
    boxes = [[0, 300, 100, 450], [500, 300, 700, 500], [650, 320, 760, 440], [900, 300, 1200, 598]]
    objects = run_lifting(scene, make_detections(scene, boxes, [0.9] * 4, ["car"] * 4), replace(scene.pose(0), scene_mask=mask))
    assert np.argwhere(objects.clipped_edges).tolist() == [[0, 0], [3, 3]]
    assert np.argwhere(objects.cut_edges).tolist() == [[0, 0], [2, 0], [3, 3]]


def test_degenerate_boxes_are_dropped():
    scene = Scene(Camera(PINHOLE, 1.4))
    boxes = [[10, 10, 10, 50], [50, 50, 20, 20], [np.nan, 0, 5, 5], [600, 330, 680, 420]]
    objects = run_lifting(scene, make_detections(scene, boxes, [0.9] * 4, ["car"] * 4))
    assert objects.boxes.tolist() == boxes[3:] and np.isfinite(objects.position_m).all()


def test_custom_class_is_positioned_by_configured_size():
    scene = Scene(Camera(PINHOLE, 1.4), actors=[Actor("dog", Route.standing((1, 8)), (0.5, 0.5, 0.6))])
    assert np.isnan(run_lifting(scene).position_m).all()
    objects = run_lifting(scene, classes={"Dog": {"size_m": (0.5, 0.5, 0.6)}})
    assert objects.position_m[0] == pytest.approx([1, 0, 8], abs=0.3)


def test_colour_histogram_uses_only_masked_pixels():
    images = np.zeros((3, 40, 40, 3), np.uint8)
    images[0], images[1:], images[:2, :, :20], images[2, :, :20] = (0, 200, 0), 230, (0, 0, 200), (200, 0, 0)
    left, box = np.array([[[1, 0]]], np.float32), np.array([[0.0, 0, 40, 40]])
    red_on_green, red_on_white, blue_on_white = (compute_histograms(image, box, left)[0] for image in images)
    assert red_on_green @ red_on_white == pytest.approx(1, abs=1e-4)
    assert red_on_white @ blue_on_white < 0.1
