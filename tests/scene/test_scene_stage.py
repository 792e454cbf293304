"""The `scene_labels` stage with the built-in network, on rendered streets that are not among its training seeds."""

from dataclasses import replace
from functools import cache

import cv2
import numpy as np
import pytest
import yaml

import eventcone
from eventcone_stages.contract import Run
from eventcone_stages.events.options import Zone
from eventcone_stages.geometry.camera import Camera
from eventcone_stages.messages import Frame, Stamp
from eventcone_stages.messages.scene import OWN_VEHICLE
from eventcone_stages.scene.network import BUILT_IN_MODEL
from eventcone_stages.scene.stage import SceneLabeler
from eventcone_stages.synthetic import Route, Scene, pinhole
from eventcone_stages.synthetic.conditions import Conditions

LENS = pinhole((384, 216))
DRIVE = Scene(Camera(LENS, 1.4, pitch_deg=2), Route.straight((0, 0), 0, 10), frames=2, seed=1001)
JUNCTION = Scene(Camera(LENS, 7, pitch_deg=25), frames=2, seed=1002)


@cache
def get_frame(scene):
    return scene.frame(0)


def open_labeler(**options):
    stage = SceneLabeler(**options)
    stage.open(Run())
    return stage


def get_point_mask(scene, labels, label, ground_points_m):
    """Return whether each of the world x, z `ground_points_m` has `label`."""
    world_from_cam = scene.pose(0).world_from_cam
    points = (np.insert(ground_points_m, 1, 0, axis=1) - world_from_cam[:3, 3]) @ world_from_cam[:3, :3]
    columns, rows = LENS.project(points).astype(int).T
    return cv2.resize(labels.get_mask(label).astype(np.uint8), LENS.image_size)[rows, columns] > 0


@pytest.mark.parametrize("scene", [DRIVE, JUNCTION], ids=["dashcam", "elevated"])
def test_road_and_pavement_are_labelled(scene):
    labels = open_labeler().process(get_frame(scene), scene.pose(0))
    assert get_point_mask(scene, labels, "road", [(0, 10), (-3, 12), (2, 14)]).all()
    assert get_point_mask(scene, labels, "pavement", [(5.8, 11)]).all()
    assert labels.probabilities.sum(axis=2) == pytest.approx(1, abs=1e-4)


def test_sky_and_object_priors_follow_the_horizon():
    labels = open_labeler().process(get_frame(DRIVE))
    sky = labels.get_mask("sky")
    assert sky[:6, 28:36].all() and not sky[22:].any()
    assert labels.occurrence[18:30, :, 0].mean() > 10 * labels.occurrence[:8, :, 0].mean()
    assert labels.object_heights[30, 32, 0] == pytest.approx(0.3, rel=0.4)  # a car's roof is near the horizon


def test_own_vehicle_is_labelled_only_for_a_moving_camera_with_a_dashboard():
    frame = get_frame(replace(DRIVE, conditions=Conditions(dashboard=0.2)))
    own_vehicle = open_labeler().process(frame).get_mask("own_vehicle")
    assert own_vehicle[34:].mean() > 0.9 and not own_vehicle[:28].any()
    assert not open_labeler().process(get_frame(DRIVE)).get_mask("own_vehicle").any()
    assert not open_labeler().process(frame, JUNCTION.pose(0)).probabilities[..., OWN_VEHICLE].any()


def test_network_runs_once_an_interval_and_after_a_discontinuity():
    stage, frame = open_labeler(interval_s=2), get_frame(DRIVE)
    stamps = [Stamp(0, 0.0), Stamp(1, 1.9), Stamp(2, 2.0), Stamp(3, 2.1), Stamp(4, 2.2, segment=1)]
    assert [stage.process(replace(frame, stamp=stamp)).stamp.index for stamp in stamps] == [0, 0, 2, 2, 4]


def test_fixed_camera_averages_images_until_a_cut():
    stage, pose = open_labeler(), JUNCTION.pose(0)
    expected = open_labeler().process(get_frame(JUNCTION), pose).probabilities
    stage.process(get_frame(DRIVE), pose)
    averaged = stage.process(replace(get_frame(JUNCTION), stamp=Stamp(1, 5.0)), pose)
    after_cut = stage.process(replace(get_frame(JUNCTION), stamp=Stamp(2, 5.1)), replace(pose, cut=True))
    assert np.abs(averaged.probabilities - expected).max() > 0.3
    assert after_cut.probabilities == pytest.approx(expected)


def test_frames_without_images_give_no_labels():
    stage = open_labeler()
    assert stage.process(Frame(Stamp(0, 0.0), LENS.image_size, None)) is None
    assert stage.summary() == {}


def test_summary_of_a_graph_has_a_road_outline_that_is_a_valid_zone(tmp_path):
    stages = {"frame": {"use": "video"}, "pose": {"use": "fixed_pose", "in": "frame"}}
    stages["scene"] = {"use": "scene_labels", "in": ["frame", "pose"]}
    (tmp_path / "scene.yaml").write_text(yaml.safe_dump({"stages": stages}))
    images = [get_frame(JUNCTION).picture.bgr()] * 2
    summary = eventcone.run(images, fps=10, config=tmp_path / "scene.yaml", out=tmp_path / "out")
    zone = Zone(points=summary["scene_outlines"]["road"][0])
    assert cv2.pointPolygonTest(np.float32(zone.points), (0.45, 0.8), False) > 0
    assert cv2.pointPolygonTest(np.float32(zone.points), (0.95, 0.3), False) < 0


def test_model_file_is_under_2_mb():
    assert BUILT_IN_MODEL.stat().st_size < 2e6
