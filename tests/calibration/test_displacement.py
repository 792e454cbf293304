from dataclasses import replace
from functools import cache
from itertools import product

import cv2
import numpy as np
import pytest

from eventcone_stages.calibration.camera_motion import SAME_VIEW, match_views
from eventcone_stages.calibration.stage import FixedGround, FixedPose
from eventcone_stages.contract import Run
from eventcone_stages.geometry.adjustment import scale_focal_length
from eventcone_stages.geometry.camera import Camera
from eventcone_stages.geometry.camera_file import CameraFile
from eventcone_stages.media.image import ArrayImage
from eventcone_stages.messages import Frame, Stamp
from eventcone_stages.synthetic import Actor, Route, Scene, pinhole

SIZE = (640, 360)
CAMERA = Camera(pinhole(SIZE, 70), 4, 10, 1)
CAMERA_FILE = CameraFile(fov_deg=70, height_m=4, pitch_deg=10, roll_deg=1, position_m=(100, 50), heading_deg=90)


@cache
def render_view(zoom=1.0, seed=0, **angles):
    return Scene(replace(scale_focal_length(CAMERA, zoom), **angles), frames=1, seed=seed).render(0).bgr


def make_frame(index, image):
    return Frame(Stamp(index, index / 10), SIZE, ArrayImage(image))


def estimate_poses(images, run=None, first_index=0):
    stage = FixedPose()
    stage.open(run or Run(camera=CAMERA_FILE))
    return [stage.process(make_frame(index, image)) for index, image in enumerate(images, first_index)]


def get_turning_indices(poses):
    return [pose.stamp.index for pose in poses if pose.turning or pose.cut]


def get_cut_indices(poses):
    return [pose.stamp.index for pose in poses if pose.cut]


@pytest.mark.parametrize(
    "change", [{"pitch_deg": 11.0}, {"pitch_deg": 6.0, "roll_deg": 5.0, "yaw_deg": 9.0}, {"zoom": 1.15, "yaw_deg": -2.0}]
)
def test_displacement_is_followed_at_once_and_measured(change):
    poses = estimate_poses([render_view()] * 10 + [render_view(**change)] * 20)
    assert not get_cut_indices(poses) and get_turning_indices(poses) == list(range(10, 21))
    camera, expected = poses[-1].camera, {"pitch_deg": 10, "roll_deg": 1, "yaw_deg": 0} | change
    assert camera.lens.fx / CAMERA.lens.fx == pytest.approx(expected.pop("zoom", 1), abs=0.01)
    assert {name: getattr(camera, name) for name in expected} == pytest.approx(expected, abs=0.2)
    assert camera.origins["pitch"] == "estimated" and camera.height_m == 4
    assert poses[-1].world_from_cam[:3, 3].tolist() == [100, -4, 50]


def test_slow_drift_accumulates_to_displacement():
    poses = estimate_poses([render_view(pitch_deg=10 + step / 5) for step in range(8) for _ in range(12)])
    assert get_turning_indices(poses) and poses[-1].camera.pitch_deg == pytest.approx(10 + 7 / 5, abs=0.7)


def test_lighting_traffic_and_sway_are_not_displacements():
    truck_scene = Scene(
        replace(CAMERA), actors=[Actor("truck", Route.through([(0, -9, 6), (1, 0, 6)]), (12, 2.5, 4))], frames=12
    )
    passing = [truck_scene.render(index).bgr for index in range(0, 11, 2)]
    dusk, black = (
        (render_view() / 255) ** 2 * 120 + np.random.default_rng(0).normal(8, 2, render_view().shape),
        0 * render_view(),
    )
    swaying = [render_view(pitch_deg=10.25), render_view(), render_view(pitch_deg=9.75), render_view()] * 5
    images = [render_view()] * 5 + passing + passing[-1:] * 30 + swaying + [dusk.clip(0).astype(np.uint8)] * 20
    poses = estimate_poses(images + [black] * 120 + [render_view()] * 10)
    assert not get_turning_indices(poses) and poses[-1].camera == poses[0].camera
    assert [pose.motion for pose in poses] == ["fixed"] * len(images) + ["lost"] * 120 + ["fixed"] * 10


def test_slow_large_occluder_is_not_displacement():
    before, after, side = render_view().copy(), render_view().copy(), render_view(seed=4, yaw_deg=70.0)
    before[90:, :460], after[90:, :480] = side[:270, 20:480], side[:270, :480]
    assert not get_turning_indices(estimate_poses([before] * 5 + [after] * 20))


def test_displacement_is_measured_despite_overlay_text():
    images = [render_view().copy(), render_view(pitch_deg=12.0).copy()]
    for image, (row, column) in product(images, product((20, 352), (5, 430))):
        cv2.putText(image, "2030-01-31 14:25 CAM 1", (column, row), cv2.FONT_HERSHEY_SIMPLEX, 0.55, (255,) * 3, 2)
    assert estimate_poses(images[:1] * 5 + images[1:] * 10)[-1].camera.pitch_deg == pytest.approx(12, abs=0.2)


def test_unmatched_view_has_no_plane_until_reference_returns():
    poses = estimate_poses(
        [render_view()] * 5 + [render_view(seed=4, pitch_deg=25.0, yaw_deg=70.0)] * 125 + [render_view(pitch_deg=12.0)] * 20
    )
    known = [FixedGround().process(pose).known for pose in poses]
    assert len(get_cut_indices(poses)) == 2 and known[4] and not known[129] and known[-1]
    assert poses[-1].camera.pitch_deg == pytest.approx(12, abs=0.2)
    assert [pose.is_localized for pose in poses] == [True] * 8 + [False] * 122 + [True] * 20


def test_pan_beyond_the_first_view_is_followed_and_its_return_is_recognised():
    yaws_deg = [0, 0, *range(9, 73, 9), *[72] * 12, *[0] * 15]
    poses = estimate_poses([render_view(yaw_deg=float(yaw_deg)) for yaw_deg in yaws_deg])
    assert [pose.camera.yaw_deg for pose in poses] == pytest.approx(yaws_deg, abs=0.5)
    assert all(pose.is_localized for pose in poses) and not get_cut_indices(poses)
    assert poses[-1].reference_from_image is None and poses[-1].camera == poses[0].camera


def test_inverted_contrast_is_the_same_view():
    """As when a camera switches to infrared."""
    poses = estimate_poses([render_view()] * 5 + [255 - render_view()] * 120)
    assert not get_turning_indices(poses) and all(pose.is_localized for pose in poses)


def test_displacement_during_a_live_outage_is_measured():
    run = Run(camera=CAMERA_FILE)
    estimate_poses([render_view()] * 3, run)
    [pose] = estimate_poses([render_view(pitch_deg=12.0)], run, first_index=600)
    assert pose.camera.pitch_deg == pytest.approx(12, abs=0.2) and pose.reference_from_image is not None


def test_moving_camera_is_distinguished_from_static_camera():
    def match_images(*images):
        return match_views(*(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY) for image in images))

    drive = Scene(replace(CAMERA, height_m=1.3, pitch_deg=2), Route.straight((0, 0), 0, 4), frames=6)
    first, second = drive.render(0).bgr.copy(), drive.render(5).bgr.copy()
    second[290:] = first[290:]  # An ego hood.
    assert match_images(first, second).fraction < SAME_VIEW
    assert match_images(render_view(), render_view(pitch_deg=10.2)).fraction > SAME_VIEW
    assert match_images(0 * render_view(), 0 * render_view()) == (0, 0)
