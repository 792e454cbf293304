"""The `looming` stage and its incidents on rendered images, with noisy ground-truth boxes and no metric values."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from eventcone_stages.contract import Run
from eventcone_stages.events.stage import DrivingIncidents
from eventcone_stages.geometry.camera import Camera
from eventcone_stages.looming.stage import Looming
from eventcone_stages.media.image import ArrayImage
from eventcone_stages.synthetic import Actor, Conditions, Route, Scene, pinhole
from eventcone_stages.synthetic.conflicts import CONFLICT_S, make_conflict_scene
from events.scripted_scenes import add_jitter, collect_events, get_ground_truth, remove_metric_values, to_tracks

CAMERA = Camera(pinhole((480, 270), 80), 1.4)


def run_looming(scene, frames=None, edit_image=lambda index, image: image):
    """Return the stage's outputs for the track `frames` of `scene`, with the pose lost and the focal length 15% wrong."""
    stage, outputs = Looming(), []
    stage.open(Run())
    lens = scene.camera.lens
    camera = Camera(replace(lens, fx=1.15 * lens.fx, fy=1.15 * lens.fy), 1.4)
    frames = remove_metric_values(add_jitter(frames or get_ground_truth(scene), 0.01))
    for index, tracks in enumerate(to_tracks([replace(f, pose=replace(f.pose, motion="lost", camera=camera)) for f in frames])):
        picture = ArrayImage(edit_image(index, scene.render(index).bgr))
        outputs.append(stage.process(replace(scene.frame(index, drawn=False), picture=picture), tracks))
    return outputs


def find_incidents(outputs):
    return collect_events(DrivingIncidents(), outputs)


def test_ttc_is_measured_through_raindrops_only_on_a_collision_course():
    actors = [Actor("car", Route.standing((x, 22))) for x in (0, 3.5)]
    scene = Scene(CAMERA, Route.straight((0, 0), 0, 10), actors, frames=21, fps=15, conditions=Conditions(raindrop_count=300))
    frames = [tracks.current for tracks in run_looming(scene)][8:]
    expected_s = [2 - frame.stamp.time_s for frame in frames]
    assert [frame.ttc_s[0] for frame in frames] == pytest.approx(expected_s, rel=0.2)
    assert np.isnan([frame.ttc_s[1] for frame in frames]).all()


@pytest.mark.parametrize("conditions", [Conditions(night=True), Conditions(raindrop_count=300, reflection=0.35, dashboard=0.2)])
def test_yaw_rate_ignores_what_is_static_in_the_image(conditions):
    scene = Scene(CAMERA, Route.driven([(0, 12, 15), (9, 12, 15)]), frames=6, conditions=conditions)
    rates_dps = [(tracks.current.yaw_rate_dps, tracks.current.pitch_rate_dps) for tracks in run_looming(scene)]
    assert np.median(rates_dps[1:], axis=0) == pytest.approx((15 / 1.15, 0), abs=1.5)


@pytest.mark.parametrize(
    ("kind", "outcome", "environment", "expected_type"),
    [
        ("rear-end", "swerve", "rain", "swerve"),
        ("cut-in", "crash", "night", "low_ttc"),
        ("crossing", "braking", "wipers", "low_ttc"),
        ("walking", "braking", "potholes", "pedestrian_in_path"),
    ],
)
def test_conflict_is_severe_at_5_fps_and_its_harmless_variant_is_no_incident(kind, outcome, environment, expected_type):
    dangerous, harmless = (
        find_incidents(run_looming(make_conflict_scene(kind, each, environment, fps=5))) for each in (outcome, "harmless")
    )
    assert expected_type in [event.type for event in dangerous if event.severity >= 0.7]
    assert all(CONFLICT_S - 2 < event.stamp.time_s < CONFLICT_S + 1 for event in dangerous)
    assert outcome == "crash" or "collision" not in [event.type for event in dangerous]
    assert harmless == []


@pytest.mark.parametrize("get_zoom", [lambda index: 1.1 ** min(index, 9), lambda index: 1 + (index > 5)], ids=["zoom", "cut"])
def test_magnifying_an_edited_video_is_no_incident(get_zoom):
    scene = Scene(CAMERA, Route.straight((0, 0), 0, 12), [Actor("car", Route.straight((0, 16), 0, 12))], frames=12)
    centre = np.array([240, 135])

    def magnify_image(index, image):
        return cv2.warpAffine(image, cv2.getRotationMatrix2D(centre.tolist(), 0, get_zoom(index)), (480, 270))

    frames = [
        replace(frame, boxes=np.tile(centre, 2) + get_zoom(index) * (frame.boxes - np.tile(centre, 2)))
        for index, frame in enumerate(get_ground_truth(scene))
    ]
    assert find_incidents(run_looming(scene, frames, magnify_image)) == []


@pytest.mark.parametrize("picture", [None, ArrayImage(np.zeros((2, 2), np.uint8))], ids=["no image", "black image"])
def test_rotation_is_unknown_without_image_content(picture):
    scene, stage = Scene(CAMERA, Route.straight((0, 0), 0, 10), frames=3), Looming()
    stage.open(Run())
    outputs = [stage.process(replace(scene.frame(k, drawn=False), picture=picture), scene.tracks(k)) for k in range(3)]
    assert np.isnan([tracks.current.yaw_rate_dps for tracks in outputs]).all()
