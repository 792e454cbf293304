"""The choice of a preset, and the survey of a drive that starts parked."""

from functools import cache

import cv2
import numpy as np
import pytest

from eventcone.runs.job import Job
from eventcone.runs.planning import make_plan
from eventcone.runs.preset_choice import choose_preset
from eventcone_stages.geometry.camera import Camera
from eventcone_stages.geometry.camera_file import CameraFile
from eventcone_stages.media.writer import VideoWriter
from eventcone_stages.synthetic import Actor, Conditions, Route, Scene, pinhole

SIZE, FPS = (480, 270), 10
CAMERA = Camera(pinhole(SIZE, 80), 1.4, pitch_deg=3.0)


def write_images(path, images):
    with VideoWriter(path, SIZE, FPS, crf=23, preset="veryfast") as writer:
        for index, image in enumerate(images):
            writer.write(image, index / FPS)
    return path


@cache
def render_drive(conditions=None):
    options = {"conditions": conditions} if conditions else {}
    scene = Scene(CAMERA, Route.straight((0, 0), 0, 20), frames=30, fps=FPS, shake_deg=0.1, **options)
    return [scene.render(index).bgr for index in range(scene.frames)]


@pytest.mark.parametrize(
    "conditions", [Conditions(night=True), Conditions(raindrop_count=700), Conditions(reflection=0.5, dashboard=0.2)]
)
def test_drive_is_recognised_through_static_clutter(tmp_path, conditions):
    assert choose_preset(write_images(tmp_path / "drive.mp4", render_drive(conditions)), CameraFile()) == "dashcam"


def test_drive_between_two_stops_is_recognised_and_surveyed(tmp_path):
    images = render_drive()
    path = write_images(tmp_path / "drive.mp4", [images[0]] * 50 + images + [images[-1]] * 30)
    plan = make_plan(Job((path,)))
    assert plan.config == "dashcam" and plan.camera.get_origin("pitch") == "estimated"
    assert plan.camera.pitch_deg == pytest.approx(3, abs=0.7)


def test_truck_that_fills_the_view_is_not_a_drive(tmp_path):
    truck = Actor("truck", Route.straight((-14, 3), 90, 4), size_m=(14.0, 2.5, 3.8))
    scene = Scene(CAMERA, actors=[truck], frames=40, fps=FPS)
    images = [scene.render(index).bgr for index in range(scene.frames)]
    assert np.mean(np.abs(images[-1].astype(int) - images[0]).max(axis=2) > 10) > 0.6
    assert choose_preset(write_images(tmp_path / "gate.mp4", images), CameraFile()) == "surveillance"


def test_panning_camera_is_fixed(tmp_path):
    view, matrix = Scene(Camera(pinhole((1200, 500), 130), 4.0, pitch_deg=10)).render(0).bgr, CAMERA.lens.matrix
    rotations = (cv2.Rodrigues(np.array([0, np.radians(0.8 * index - 16), 0]))[0] for index in range(40))
    warps = (matrix @ rotation @ np.linalg.inv(pinhole((1200, 500), 130).matrix) for rotation in rotations)
    images = [cv2.warpPerspective(view, warp, SIZE) for warp in warps]
    assert choose_preset(write_images(tmp_path / "pan.mp4", images), CameraFile()) == "surveillance"


def test_headlights_before_a_dark_fixed_camera_are_not_a_drive(tmp_path):
    actors = [Actor("car", Route.straight((-3.5, 30 + 25 * index), 180, 14)) for index in range(3)]
    scene = Scene(Camera(CAMERA.lens, 5.0, pitch_deg=12), actors=actors, frames=40, fps=FPS, conditions=Conditions(night=True))
    images = [scene.render(index).bgr for index in range(scene.frames)]
    assert choose_preset(write_images(tmp_path / "street.mp4", images), CameraFile()) == "surveillance"
