from dataclasses import replace

import cv2
import numpy as np
import pytest

from calibration.test_track_calibration import PRIOR, SIZE, add_noise, collect_pairs
from eventcone_stages.calibration.background import BackgroundSampler, is_same_view
from eventcone_stages.calibration.track_calibration import estimate_camera
from eventcone_stages.calibration.vertical_segments import VerticalSegments
from eventcone_stages.geometry.adjustment import compute_separation, get_horizon_sigma_deg, scale_at_horizon
from eventcone_stages.geometry.camera import Camera
from eventcone_stages.geometry.resection import fit_to_lengths, measure_lengths
from eventcone_stages.media.image import ArrayImage
from eventcone_stages.messages import Frame, Stamp
from eventcone_stages.synthetic import Actor, Route, Scene, pinhole

ZOOMED_CAMERA = Camera(pinhole(SIZE, 14), 6, 5)
"""Views the road from 40 m; the assumed focal length is a quarter of its own."""


def project_ground(points_m):
    level = np.insert(np.array(points_m, float), 1, ZOOMED_CAMERA.height_m, axis=1)
    return ZOOMED_CAMERA.lens.project(level @ ZOOMED_CAMERA.level_from_cam)


def render_road(dash_m, cycle_m, x_m=0.0, seed=0):
    image = np.full((2 * SIZE[1], 2 * SIZE[0]), 100, np.uint8)
    for z_m in np.arange(44, 160, cycle_m):
        corners = project_ground([(x_m + dx, z_m + dz) for dx, dz in ((-0.06, 0), (0.06, 0), (0.06, dash_m), (-0.06, dash_m))])
        cv2.fillConvexPoly(image, np.rint(32 * corners).astype(np.int32), 190, shift=4)
    noise = np.random.default_rng(seed).normal(0, 3, SIZE[::-1])
    return (cv2.resize(image, SIZE, interpolation=cv2.INTER_AREA) + noise).astype(np.uint8)


def detect_lines(*images):
    sampler = BackgroundSampler()
    for index, image in enumerate(images):
        sampler.add_frame(Frame(Stamp(index, 2.0 * index), SIZE, ArrayImage(image)))
    return sampler.detect_cues().dashed_lines


@pytest.fixture(scope="module")
def pairs():
    routes = [Route.straight((1.8, 30), 0, 11 + k) if k % 2 else Route.straight((-1.8, 130), 180, 11 + k) for k in range(6)]
    scenes = (Scene(ZOOMED_CAMERA, actors=[Actor("car", route)], frames=80) for route in routes)
    return collect_pairs(replace(tracks, ids=tracks.ids + k) for k, scene in enumerate(scenes) for tracks in add_noise(scene))


def compute_road_scale(camera):
    return measure_lengths(camera, project_ground([(0, 50), (0, 80)])[None])[0] / 30


def test_standard_dashes_give_the_scale_along_the_road(pairs):
    baseline, camera = estimate_camera(pairs, PRIOR), estimate_camera(pairs, PRIOR, None, detect_lines(render_road(3, 12)))
    assert compute_road_scale(baseline) < 0.8 and compute_road_scale(camera) == pytest.approx(1, abs=0.08)
    assert compute_separation(camera, ZOOMED_CAMERA) < 2


@pytest.mark.parametrize(("dash_m", "cycle_m"), [(3, 9), (6, 15), (4, 8), (3.66, 14.63)])
def test_other_standards_stay_within_the_sigmas(pairs, dash_m, cycle_m):
    lines = detect_lines(render_road(dash_m, cycle_m))
    camera = estimate_camera(pairs, PRIOR, None, lines)
    assert lines and abs(np.log(compute_road_scale(camera))) < 3 * camera.focal_sigma


def test_marks_that_no_vehicle_follows_are_ignored(pairs):
    across = np.array([project_ground([(x_m, 60), (x_m + 0.3, 60)]) for x_m in np.arange(-3, 3, 1.2)])
    assert estimate_camera(pairs, PRIOR, None, [across]) == estimate_camera(pairs, PRIOR)


def test_median_background_removes_vehicles():
    images = [render_road(3, 12, seed=seed) for seed in range(5)]
    for index, image in enumerate(images):
        image[108 * index : 108 * (index + 1), 400:560] = 30
    [line] = detect_lines(*images)
    expected = project_ground([(0, 44 + 12 * k + dz) for k in range(5) for dz in (0, 3)])
    assert line[:5].reshape(-1, 2) == pytest.approx(expected, abs=2)


def test_random_marks_are_no_lines():
    image, random = np.full(SIZE[::-1], 100, np.uint8), np.random.default_rng(0)
    for start in random.uniform((0, 0), SIZE, (150, 2)):
        cv2.line(image, start.astype(int), (start + random.uniform(-20, 20, 2)).astype(int), 200, 3)
    assert detect_lines(image) == []


def test_moved_camera_is_another_view():
    first, turned = (Scene(Camera(pinhole((480, 270), 70), 6, pitch_deg), frames=1).frame(0) for pitch_deg in (18, 19))
    darker = replace(first, picture=ArrayImage(first.picture.bgr() // 2))
    assert is_same_view(first, darker) and not is_same_view(first, turned)


def test_known_length_corrects_the_focal_length_at_a_fixed_horizon():
    estimate = scale_at_horizon(ZOOMED_CAMERA, 0.5)
    origins = dict.fromkeys(("focal", "height", "pitch", "roll"), "estimated")
    estimate = replace(estimate, focal_sigma=0.4, height_sigma_m=0.2, pitch_sigma_deg=3.92, roll_sigma_deg=1, origins=origins)
    assert get_horizon_sigma_deg(estimate) < 0.5
    camera = fit_to_lengths(estimate, project_ground([(0, 50), (0, 80)])[None], np.array([30.0]))
    assert camera.lens.fx == pytest.approx(ZOOMED_CAMERA.lens.fx, rel=0.12) and camera.pitch_deg == pytest.approx(5, rel=0.1)


def test_lines_along_the_road_are_not_vertical_segments(pairs):
    image = np.full(SIZE[::-1], 100, np.uint8)
    cv2.line(image, *project_ground([(0.5, 42), (0.5, 150)]).astype(int), 200, 5, cv2.LINE_AA)
    cv2.line(image, (100, 200), (100, 400), 200, 5)
    segments = VerticalSegments(Frame(Stamp(0, 0.0), SIZE, ArrayImage(image)))
    remaining = segments.drop_road_lines(pairs.get_vehicle_paths(), ZOOMED_CAMERA).endpoints
    assert segments.endpoints[..., 0].max() > 480 and remaining[..., 0] == pytest.approx(np.full((2, 2), 100), abs=5)
