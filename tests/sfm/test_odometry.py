"""Ego-motion on rendered drives with exact poses."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from eventcone_stages.contract import Run
from eventcone_stages.geometry.camera import Lens
from eventcone_stages.geometry.camera_file import CameraFile
from eventcone_stages.media.image import ArrayImage
from eventcone_stages.messages import Fix, Frame, Stamp
from eventcone_stages.sfm.stage import StructureFromMotion
from eventcone_stages.synthetic import Actor, Route, Scene
from sfm.drive_helpers import CAMERA, PARKED_CARS, SIZE, make_cruise, render_image, run_drive

STATIONARY = Route.standing((0, 0))


def draw_hood_and_clock(index, bgr):
    cv2.ellipse(bgr, (240, 300), (400, 85), 0, 0, 360, (40, 30, 120), -1)
    cv2.ellipse(bgr, (240, 330), (400, 85), 0, 0, 360, (30, 30, 30), -1)
    return cv2.putText(bgr, f"2027-01-02 10:15:{index // 10:02d} 36km/h", (8, 22), 0, 0.6, (0, 0, 0), 2)


def draw_bars(index, bgr):
    bgr[:, :50] = bgr[:, -50:] = 0
    return bgr


def draw_wiper(index, bgr):
    return cv2.line(bgr, (240, 300), (170 * (index % 8) - 450, 0), (15, 15, 15), 60) if 2 < index % 8 < 6 else bgr


def repeat_frame(index, bgr):
    return render_image(make_cruise(), index - 1) if index % 7 == 6 else bgr


def get_occlusion_mask(result):
    return cv2.resize(result.poses[-1].scene_mask.view(np.uint8), SIZE, interpolation=cv2.INTER_NEAREST) == 0


@pytest.mark.parametrize("options", [{}, {"cues": ("homography",)}, {"cues": ("points",)}])
def test_each_road_cue_gives_metric_scale_from_second_frame(options):
    result = run_drive(make_cruise(), **options)
    assert (result.get_column("motion")[1:] == "moving").all()
    assert result.get_column("speed_mps")[1:] == pytest.approx(10, rel=0.04)
    assert result.get_error_m() < 0.02 * 29
    assert result.poses[-1].scene_mask is None


def test_speed_sigma_covers_error_and_is_tight():
    result = run_drive(make_cruise())
    errors, sigmas = np.abs(result.get_column("speed_mps") - 10)[1:], result.get_column("speed_sigma_mps")[1:]
    assert (errors < 2 * sigmas).all()
    assert np.median(sigmas) < 0.4


@pytest.mark.parametrize("edit_image", [draw_hood_and_clock, draw_bars, draw_wiper, repeat_frame])
def test_occluders_and_repeated_frames_do_not_affect_motion(edit_image):
    result = run_drive(make_cruise(), edit_image=edit_image)
    assert result.get_error_m() < 0.03 * 29
    assert result.get_column("acceleration_mps2").min() > -1.5
    assert not result.get_column("cut").any()


def test_scene_mask_excludes_hood_text_and_bars_but_not_road():
    mask = get_occlusion_mask(run_drive(make_cruise(), edit_image=draw_hood_and_clock))
    assert mask[225:, 150:330].all()
    assert mask[10:22, 10:240].mean() > 0.8
    assert not mask[50:205].any()
    mask = get_occlusion_mask(run_drive(make_cruise(), edit_image=draw_bars))
    assert mask[:, :48].all() and mask[:, -48:].all()
    assert not mask[50:220, 54:-54].any()


def test_blackout_is_extrapolated_and_reported_as_lost():
    result = run_drive(make_cruise(), edit_image=lambda index, bgr: bgr * 0 if 12 <= index < 17 else bgr)
    motions, sigmas = result.get_column("motion"), result.get_column("speed_sigma_mps")
    assert (motions[12:17] == "lost").all() and (motions[19:] == "moving").all()
    assert sigmas[16] > 3 * sigmas[11]
    assert result.get_error_m() < 1.0
    assert not result.get_column("cut").any()


def test_scene_cut_resets_motion():
    other_scene = Scene(CAMERA, STATIONARY, seed=4)
    result = run_drive(make_cruise(), edit_image=lambda index, bgr: render_image(other_scene, 0) if index > 15 else bgr)
    assert np.flatnonzero(result.get_column("cut")).tolist() == [16]
    assert (result.get_column("motion")[17:] == "still").all()
    assert np.allclose(result.poses[16].world_from_cam, result.poses[-1].world_from_cam, atol=1e-3)


def test_timestamp_discontinuity_is_cut_without_translation():
    result = run_drive(make_cruise(), edit_stamp=lambda s: replace(s, time_s=s.time_s + 60, segment=1) if s.index > 15 else s)
    assert np.flatnonzero(result.get_column("cut")).tolist() == [16]
    assert result.get_error_m() < 1.5


def test_speed_is_tracked_through_braking_stopping_and_reversing():
    keys = [(0, 6, 0), (1.5, 0, 0), (2.5, 0, 0), (3.5, -2, 0), (4.5, 0, 0), (5, 0, 0), (6, 2.5, 0)]
    result = run_drive(Scene(CAMERA, Route.driven(keys), frames=60))
    assert result.get_column("speed_mps")[1:] == pytest.approx(result.true_speeds[1:], abs=0.7)
    assert result.get_column("acceleration_mps2")[8:14] == pytest.approx(-4, abs=0.6)
    assert (result.get_column("motion")[18:26] == "still").all()
    assert result.get_error_m() < 0.2


def test_pitch_is_updated_on_every_frame_at_30_fps_and_30_mps():
    scene = Scene(CAMERA, Route.straight((0, 0), 0, 30), frames=40, fps=30, shake_deg=0.5)
    result = run_drive(scene)
    assert result.get_column("speed_mps")[3:] == pytest.approx(30, rel=0.03)
    actual = [-np.degrees(pose.world_from_cam[1, 2] - result.poses[3].world_from_cam[1, 2]) for pose in result.poses[4:]]
    expected = [scene.ground(3).camera.pitch_deg - scene.ground(index).camera.pitch_deg for index in range(4, 40)]
    assert actual[6:] == pytest.approx(expected[6:], abs=0.15)


def test_fisheye_trajectory_is_accurate_in_curve():
    camera = replace(CAMERA, lens=Lens(SIZE, 190, 190, 240, 135, (0.02,), fisheye=True))
    assert run_drive(Scene(camera, Route.driven([(0, 10, 0), (2, 10, 12)]), frames=20)).get_error_m() < 0.025 * 19


def test_pure_rotation_yields_no_translation():
    result = run_drive(Scene(CAMERA, Route.driven([(0, 0, 20), (3, 0, 20)]), frames=16))
    pose = result.poses[-1].world_from_cam
    assert (result.get_column("motion")[1:] == "still").all()
    assert np.degrees(np.arctan2(pose[0, 2], pose[2, 2])) == pytest.approx(30, abs=1)
    assert result.get_error_m() < 1e-6


@pytest.mark.parametrize(
    ("truck_routes", "detect"),
    [
        ([Route.straight((-14, 4.5), 90, 8)], False),
        ([Route.driven([(0, 0, 0), (0.5, 0, 0), (3, 5, 0)], start=(x, 9)) for x in (-3, 0, 3)], True),
        ([Route.driven([(0, 0, 0), (0.5, 0, 0), (3, 5, 0)], start=(x, 12)) for x in (-3, 0, 3)], False),
    ],
)
def test_occluding_trucks_do_not_move_stationary_camera(truck_routes, detect):
    actors = [Actor("truck", route, size_m=(12, 2.5, 4)) for route in truck_routes]
    result = run_drive(Scene(CAMERA, STATIONARY, actors, frames=28), detect=detect)
    assert "moving" not in result.get_column("motion")
    assert result.get_error_m() < 0.01
    assert np.allclose(result.poses[0].world_from_cam[[0, 2], 2], result.poses[-1].world_from_cam[[0, 2], 2], atol=0.01)


def test_gps_overrides_wrong_camera_height():
    result = run_drive(make_cruise(), CameraFile(fov_deg=80, height_m=2), edit_stamp=lambda s: replace(s, fix=Fix(0, 0, 10, 0)))
    assert result.get_column("speed_mps") == pytest.approx(10, rel=0.03)


def test_homography_recovers_from_wrong_initial_scale():
    result = run_drive(
        make_cruise(), edit_stamp=lambda s: replace(s, fix=Fix(0, 0, 3, 0)) if s.index < 4 else s, cues=("homography", "gps")
    )
    assert result.get_column("speed_mps")[3] == pytest.approx(3, rel=0.1)
    assert result.get_column("speed_mps")[15:] == pytest.approx(10, rel=0.05)
    assert np.abs(result.get_column("acceleration_mps2")).max() < 1.5


def test_gps_determines_camera_height():
    scene = Scene(replace(CAMERA, height_m=2.0), Route.straight((0, 0), 0, 10), frames=20)
    camera = (
        run_drive(scene, CameraFile(fx=CAMERA.lens.fx), edit_stamp=lambda s: replace(s, fix=Fix(0, 0, 10, 0))).poses[-1].camera
    )
    assert camera.height_m == pytest.approx(2.0, rel=0.08)
    assert camera.origins["height"] == "estimated"


def test_tilted_truck_mount_is_estimated_and_world_stays_level():
    expected = replace(CAMERA, pitch_deg=11, roll_deg=3, yaw_deg=8, height_m=2.4)
    result = run_drive(Scene(expected, Route.straight((0, 0), 0, 10), PARKED_CARS, frames=30), CameraFile(fov_deg=80))
    pose = result.poses[-1]
    assert (pose.camera.pitch_deg, pose.camera.yaw_deg) == pytest.approx((11, 8), abs=0.6)
    assert pose.camera.roll_deg == pytest.approx(3, abs=1.2)
    assert pose.camera.height_m == pytest.approx(2.4, rel=0.17)
    assert (pose.world_from_cam[:3, :3] @ expected.ground_normal)[1] > np.cos(np.radians(3.5))


@pytest.mark.parametrize("lens", [Lens(SIZE, 420, 420, 240, 135), Lens(SIZE, 230, 230, 240, 135, fisheye=True)])
def test_focal_length_and_distortion_are_estimated_in_curve(lens):
    scene = Scene(replace(CAMERA, lens=lens), Route.driven([(0, 9, 0), (3, 9, 18)]), frames=35, shake_deg=0.3)
    result = run_drive(scene, CameraFile(height_m=1.4))
    camera, edge = result.poses[-1].camera, np.array([[440.0, 135.0]])
    assert abs(np.log(camera.lens.fx / lens.fx)) < min(0.1, 2 * camera.focal_sigma)
    assert camera.lens.unproject(edge)[0, 0] == pytest.approx(lens.unproject(edge)[0, 0], rel=0.12)
    assert camera.origins == {"focal": "estimated", "height": "given", "pitch": "estimated", "roll": "estimated"}
    assert result.get_column("acceleration_mps2").min() > -2.5


@settings(max_examples=25)
@given(
    size=st.sampled_from([(2, 2), (17, 9), (8, 300), (160, 120), (321, 97)]),
    frame_specs=st.lists(st.tuples(st.sampled_from("nfszd"), st.sampled_from([1e-4, 0.03, 0.1, 5.0])), min_size=2, max_size=14),
    fisheye=st.booleans(),
)
def test_arbitrary_images_and_timestamps_yield_finite_rigid_pose(size, frame_specs, fisheye):
    stage, random, time_s = StructureFromMotion(), np.random.default_rng(0), 0.0
    stage.open(Run(camera=CameraFile(fisheye=fisheye)))
    texture = cv2.resize(random.integers(0, 255, (40, 60), np.uint8), size)
    for index, (image_type, duration_s) in enumerate(frame_specs):
        zoom = cv2.getRotationMatrix2D((size[0] / 2, size[1] / 2), 0, 1 + 0.03 * index)
        images = {
            "n": random.integers(0, 255, size[::-1], np.uint8),
            "f": np.full(size[::-1], 9 * index, np.uint8),
            "s": np.roll(texture, 2 * index, axis=1),
            "z": cv2.warpAffine(texture, zoom, size),
            "d": cv2.resize(render_image(make_cruise(), index), size),
        }
        time_s += duration_s
        pose = stage.process(Frame(Stamp(index, time_s), size, ArrayImage(images[image_type])))
        rotation = pose.world_from_cam[:3, :3]
        assert np.isfinite([*pose.world_from_cam.ravel(), pose.speed_mps, pose.speed_sigma_mps]).all()
        assert np.allclose(rotation @ rotation.T, np.eye(3), atol=1e-6)
