"""Unit tests of the ego-motion components whose errors a short drive would not expose."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from eventcone_stages.calibration.moving.intrinsics import make_distorted_lens
from eventcone_stages.calibration.moving.reference_objects import ReferenceObjects
from eventcone_stages.calibration.moving.travel_direction import TravelDirection
from eventcone_stages.sfm import scale
from eventcone_stages.sfm.road_mask import RoadSegmenter, get_grid_size
from eventcone_stages.sfm.trajectory import Trajectory
from eventcone_stages.sfm.view import View
from eventcone_stages.sfm.window import Window
from sfm.drive_helpers import CAMERA

NORMAL = np.array([0.0, 1.0, 0.0])


@given(seed=st.integers(0, 1000), yaw_rad=st.floats(-0.05, 0.05), second_m=st.floats(0.8, 1.1))
def test_window_recovers_two_steps_and_their_ratio_despite_outliers(seed, yaw_rad, second_m):
    random, view = np.random.default_rng(seed), View(CAMERA.lens)
    points = view.unproject(random.uniform((0, 0), view.size, (120, 2))) * random.uniform(8, 50, (120, 1))
    window, rotation = Window(view, view.project(points), 0.0), cv2.Rodrigues(yaw_rad * NORMAL)[0]
    window.translations[0] = (0, 0, -1)
    for step, length_m in enumerate((1.0, second_m), 1):
        points = points @ rotation.T - (0, 0, length_m)
        observed = view.project(points) + random.normal(0, 0.05, (len(points), 2))
        observed[:15] += random.normal(0, 8, (15, 2))
        window.pixels[:, -1], window.times_s[-1] = observed, 0.1 * step
        window.refine((30.0, 10.0, 5.0, 3.0, 2.0, 2.0))
        if step == 1:
            points = points[window.is_inlier()]
            window.add_keyframe(np.zeros((0, 2)))
    assert window.translations[1] == pytest.approx((0, 0, -second_m), abs=0.025)
    assert window.rotations[1] == pytest.approx(rotation, abs=1e-3)


def test_world_y_stays_vertical_over_twenty_kilometres_of_biased_steps():
    trajectory, bias = Trajectory(np.eye(3), 1.4), cv2.Rodrigues(np.radians([0.05, 0.0, 0.0]))[0]  # 10 degrees/km
    for _ in range(4000):
        trajectory.initialize(bias, np.array([0.0, 0.0, -5.0]), 0.2)
        trajectory.add_keyframe(NORMAL)
    assert np.degrees(np.arccos(trajectory.world_from_cam[1, 1])) < 7.5


def test_levelling_preserves_hill_geometry():
    trajectory = Trajectory(np.eye(3), 1.4)
    for step in range(100):
        trajectory.initialize(cv2.Rodrigues(np.radians([-0.5 * (step < 10), 0.0, 0.0]))[0], np.array([0.0, 0.0, -1.0]), 0.1)
        trajectory.add_keyframe(NORMAL)
    assert trajectory.world_from_cam[:3, 3] == pytest.approx((0, -1.4 - 8.3, 99.6), abs=0.5)


def test_scale_filter_converges_under_persistent_innovation():
    scale_filter, error = scale.ScaleFilter(0.01), 0.5
    for _ in range(8):
        error -= np.log(scale_filter.correct([((error, 0.03), 1.0)]))
    assert abs(error) < 0.02


def test_scale_filter_ignores_single_outlier():
    assert scale.ScaleFilter(0.01).correct([((0.5, 0.03), 1.0)]) == pytest.approx(1, abs=0.01)


def test_size_cue_accepts_parked_car_and_rejects_moving_car():
    box = CAMERA.lens.project(np.array([[2, 1.4 - 1.5, 15], [4, 1.4, 15]]) @ CAMERA.level_from_cam).reshape(1, 4)
    car = ReferenceObjects(box, np.array([[4.0, 1.7, 1.5]]), np.array([0.09]), np.ones(1), np.ones(1, bool))
    ((value, _),) = scale.from_sizes(car, [np.full(5, 1 / (0.9 * 15.8))], CAMERA)
    assert value == pytest.approx(0.11, abs=0.02)
    assert scale.from_sizes(car, [np.full(5, 1 / 60)], CAMERA) == []


def test_travel_direction_ignores_initial_jitter():
    direction = TravelDirection()
    for translation in [(0.1, 0.2, 0.35)] * 2 + [(0.0, -0.02, 1.0)] * 10:
        direction.add(np.array(translation), 0.0)
    assert direction.estimate_direction()[0] == pytest.approx((0, -0.02, 1))


def test_sustained_backward_motion_implies_rear_facing_camera():
    direction, results = TravelDirection(), []
    for _ in range(100):
        direction.add(np.array([0.0, 0.0, -1.0]), 0.0)
        results.append(direction.is_rear_facing(default=False))
    assert not results[20] and results[-1]


@given(zoom=st.floats(0.7, 2.0), distortion=st.floats(0.1, 1.2))
def test_distorted_lens_matches_opencv_fisheye_model(zoom, distortion):
    lens, radii = make_distorted_lens(CAMERA.lens, zoom, distortion), np.array([0.2, 0.6, 0.95])
    rays = lens.unproject(np.c_[240 + 240 * radii, np.full(3, 135)])
    assert rays[:, 0] * lens.fx / 240 == pytest.approx(np.tan(radii * distortion**0.5) / distortion**0.5, rel=0.01)


def test_road_segmenter_includes_paint_and_excludes_grass():
    bgr = np.random.default_rng(0).normal(90, 4, (120, 240, 3)).astype(np.uint8)
    bgr[:, :60], bgr[:, 180:186] = (40, 140, 60), 240
    seeds = np.zeros(get_grid_size((240, 120))[::-1], bool)
    seeds[12:, 16:24] = True
    road = RoadSegmenter().update(bgr, seeds)
    assert road[:, 12:].all() and not road[:, :9].any()
