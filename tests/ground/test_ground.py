"""Ground plane estimation from poses and boxes alone, as with recorded poses."""

from dataclasses import replace

import numpy as np
import pytest

from eventcone_stages.contract import Run
from eventcone_stages.geometry.camera_file import CameraFile
from eventcone_stages.ground.stage import RoadPlane
from eventcone_stages.lifting.stage import Lift3d
from eventcone_stages.synthetic import Actor, Route, Scene
from sfm.drive_helpers import CAMERA, PARKED_CARS, make_camera_file

PEDESTRIANS = [Actor("pedestrian", Route.straight((x, z), 180 * (x > 0), 1.2)) for x, z in ((-2, 5), (1, 14), (-1, 9), (3, 20))]
STATIONARY = Route.standing((0, 0))


def estimate_planes(scene, camera_file=None, corrupt=None):
    prior = (camera_file or make_camera_file(scene.camera)).to_camera(scene.camera.lens.image_size, "vehicle")
    ground, lift, objects, planes = RoadPlane(), Lift3d(colours=False), [None, None], []
    ground.open(Run())
    lift.open(Run())
    for index in range(scene.frames):
        pose = replace(scene.pose(index), camera=prior)
        planes.append(ground.process(pose, objects[-2]))
        lifted = lift.process(scene.frame(index, drawn=False), scene.detections(index, 0.02), pose, planes[-1])
        objects.append(corrupt(lifted) if corrupt else lifted)
    return planes


def test_pitch_tracks_suspension_within_sigma():
    scene = Scene(CAMERA, Route.straight((0, 0), 0, 10), PARKED_CARS, frames=60, shake_deg=1.0)
    planes = estimate_planes(scene)[20:]
    errors = np.array([p.camera.pitch_deg - scene.ground(p.stamp.index).camera.pitch_deg for p in planes])
    assert np.abs(errors).mean() < 0.25
    assert (np.abs(errors) < 2 * np.array([p.camera.pitch_sigma_deg for p in planes])).mean() > 0.9


def test_stationary_camera_estimates_plane_from_pedestrians():
    planes = estimate_planes(Scene(replace(CAMERA, pitch_deg=5), STATIONARY, PEDESTRIANS, frames=30))
    assert not planes[0].known and planes[2].known
    assert planes[-1].camera.pitch_deg == pytest.approx(5, abs=0.4)


def test_low_camera_height_is_estimated():
    scene = Scene(replace(CAMERA, height_m=0.9), STATIONARY, PEDESTRIANS, frames=60)
    camera = estimate_planes(scene, CameraFile(fov_deg=80))[-1].camera
    assert camera.height_m == pytest.approx(0.9, abs=min(0.1, 2 * camera.height_sigma_m))


def test_plane_is_unknown_without_motion_or_objects():
    assert not any(plane.known for plane in estimate_planes(Scene(CAMERA, STATIONARY, frames=10)))


def test_repeated_size_outlier_keeps_pitch_error_within_sigma():
    tall_person = Actor("pedestrian", Route.standing((0, 8)), size_m=(0.6, 0.6, 2.0))
    camera = estimate_planes(Scene(CAMERA, STATIONARY, [tall_person], frames=300, fps=5))[-1].camera
    assert abs(camera.pitch_deg - CAMERA.pitch_deg) < 2.5 * camera.pitch_sigma_deg


def test_plane_ignores_lifted_positions():
    scene = Scene(CAMERA, STATIONARY, PEDESTRIANS, frames=10)
    corrupted = estimate_planes(scene, corrupt=lambda objects: replace(objects, position_m=objects.position_m * np.nan))
    assert [plane.camera for plane in corrupted] == [plane.camera for plane in estimate_planes(scene)]
