"""Ego speed on rendered drives in which features fail: at night, and through a wet or reflecting windscreen."""

from dataclasses import replace

import numpy as np
import pytest

from eventcone_stages.calibration.moving.mount import SelfCalibration
from eventcone_stages.geometry.camera import Camera
from eventcone_stages.geometry.camera_file import CameraFile
from eventcone_stages.messages import Fix
from eventcone_stages.synthetic import Actor, Conditions, Route, Scene, pinhole
from sfm.drive_helpers import CAMERA, SIZE, run_drive

CONDITIONS = {
    "night": Conditions(night=True),
    "rain": Conditions(raindrop_count=700),
    "reflection": Conditions(reflection=0.5, dashboard=0.2),
    "wet night": Conditions(night=True, raindrop_count=300, wiper_period_s=1.3),
}
LEAD_CAR = Actor("car", Route.straight((0, 25), 0, 24))


def make_drive(conditions, route=None, camera=CAMERA, frames=36, actors=(LEAD_CAR,)):
    route = route or Route.straight((0, 0), 0, 24)
    return Scene(camera, route, list(actors), frames=frames, fps=12, shake_deg=0.1, buildings=False, conditions=conditions)


def get_errors(drive, first_index=0):
    """Return the relative speed errors and the errors in sigmas, on the frames with a known speed."""
    is_known = drive.get_column("has_speed") & (np.arange(len(drive.poses)) >= first_index)
    errors_mps = np.abs(drive.get_column("speed_mps") - drive.true_speeds)[is_known]
    return errors_mps / np.abs(drive.true_speeds[is_known]).clip(1), errors_mps / drive.get_column("speed_sigma_mps")[is_known]


def get_horizon_px(camera):
    return camera.lens.fy * np.tan(np.radians(camera.pitch_deg))


@pytest.mark.parametrize("name", CONDITIONS)
def test_speed_is_right_from_the_first_second(name):
    drive = run_drive(make_drive(CONDITIONS[name]))
    relative_errors, sigma_errors = get_errors(drive)
    assert drive.get_column("has_speed")[12:].all() and "still" not in drive.get_column("motion")
    assert relative_errors.mean() < 0.1 and sigma_errors.max() < 3
    assert drive.get_error_m(12) < 0.1 * 24 * 23 / 12


def test_flow_alone_follows_hard_braking():
    route = Route.driven([(0, 25, 0), (1.5, 25, 0), (3.5, 11, 0), (4, 11, 0)])
    drive = run_drive(make_drive(CONDITIONS["night"], route, frames=48, actors=()), cues=["road_flow"])
    relative_errors, _ = get_errors(drive, 12)
    assert len(relative_errors) == 36 and relative_errors.mean() < 0.1
    accelerations = drive.get_column("acceleration_mps2")
    assert -9 < accelerations[24:].min() < -5 and np.abs(accelerations[12:18]).max() < 2


@pytest.mark.parametrize("name", CONDITIONS)
def test_stop_behind_crossing_traffic_is_not_motion(name):
    actors = [Actor("car", Route.straight((-12, 9), 90, 8)), Actor("car", Route.straight((-3.5, 40), 180, 12))]
    scene = make_drive(CONDITIONS[name], Route.standing((0, 0)), actors=actors)
    drive = run_drive(replace(scene, shake_deg=0.0, buildings=True), detect=False)
    assert np.abs(drive.get_column("speed_mps")[drive.get_column("has_speed")]).max(initial=0) < 0.5
    assert "night" in name or (drive.get_column("motion")[6:] == "still").all()


def test_undetected_pedestrians_are_not_a_flow_of_the_road():
    actors = [Actor("pedestrian", Route.straight((x, z), 180, 1.6)) for x in (-1.2, -0.4, 0.5, 1.3) for z in (7 + x, 11 - x)]
    scene = Scene(CAMERA, Route.standing((0, 0)), actors, frames=25)
    drive = run_drive(scene, CameraFile(mount="vehicle"), detect=False, cues=["road_flow"])
    assert "moving" not in drive.get_column("motion")


def test_lane_gives_the_height_of_a_truck_at_night():
    camera = Camera(pinhole(SIZE, 80), 2.7, pitch_deg=5.0, yaw_deg=3.0)
    drive = run_drive(make_drive(CONDITIONS["night"], camera=camera, frames=84, actors=()), CameraFile(mount="vehicle"))
    estimate = drive.poses[-1].camera
    assert estimate.height_m == pytest.approx(2.7, rel=0.1)
    assert get_horizon_px(estimate) == pytest.approx(get_horizon_px(camera), abs=2)
    assert drive.poses[-1].speed_mps == pytest.approx(24, rel=0.15)


def test_sigma_covers_a_wide_lens_on_a_road_with_the_shortest_dashes():
    camera = Camera(pinhole(SIZE, 105), 1.3, pitch_deg=-3.0)
    pose = run_drive(make_drive(CONDITIONS["night"], camera=camera, actors=()), CameraFile(mount="vehicle")).poses[-1]
    assert pose.camera.focal_sigma < 0.2 and abs(pose.speed_mps - 24) < 2 * pose.speed_sigma_mps


@pytest.mark.parametrize(("period_m", "speed_mps", "expected_zoom"), [(13, 25, 0.77), (4, 25, 1), (13, 9, 1)])
def test_only_the_dashes_of_a_fast_road_correct_the_focal_length(period_m, speed_mps, expected_zoom):
    """The true focal length is 2/3 of the assumed one; the cue has about two thirds of the weight."""
    start = CameraFile(height_m=1.3).to_camera(SIZE, "vehicle")
    calibration = SelfCalibration(start)
    calibration.add_markings(None, period_m * 1.5 / 1.3, speed_mps * 1.5 / 1.3)
    assert calibration.update(0).lens.fx / start.lens.fx == pytest.approx(expected_zoom, abs=0.02)


@pytest.mark.parametrize(("width_m", "period", "expected_m"), [(3.5, None, 1.2), (7.0, 9.0, 1.5), (1.435, None, 1.5)])
def test_lane_gives_the_height_unless_it_is_two_lanes_or_rails(width_m, period, expected_m):
    calibration = SelfCalibration(CameraFile().to_camera(SIZE, "vehicle"))
    calibration.add_markings(width_m / 1.2, period, 8.0)
    assert calibration.update(0).height_m == pytest.approx(expected_m, abs=0.06)


def test_gps_calibrates_the_flow_for_a_tunnel():
    def add_fix(stamp):
        return replace(stamp, fix=Fix(50.0, 10.0, 24.0, 0.0)) if stamp.time_s < 3.5 else stamp

    camera = Camera(pinhole(SIZE, 105), 1.3, pitch_deg=-3.0)
    scene = make_drive(CONDITIONS["night"], camera=camera, frames=60, actors=())
    drive = run_drive(scene, CameraFile(mount="vehicle"), edit_stamp=add_fix)
    assert drive.get_column("has_speed").all() and get_errors(drive, 48)[0].mean() < 0.08


def test_fast_receding_road_means_a_rear_camera():
    scene = make_drive(CONDITIONS["night"], camera=replace(CAMERA, yaw_deg=180.0), frames=60, actors=())
    pose = run_drive(scene).poses[-1]
    assert abs(pose.camera.yaw_deg) > 170 and pose.speed_mps == pytest.approx(24, rel=0.1)


def test_reflection_is_not_masked_as_a_hood():
    mask = run_drive(make_drive(CONDITIONS["reflection"], frames=48)).poses[-1].scene_mask
    row_count = len(mask)
    assert mask[: int(0.7 * row_count)].mean() > 0.97 and mask[int(0.85 * row_count) :].mean() < 0.1
