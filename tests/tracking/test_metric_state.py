"""Ranges, speeds and their sigmas, compared with synthetic ground truth."""

from dataclasses import replace

import numpy as np
import pytest

from eventcone_stages.core.object_classes import CLASSES, ObjectClass
from eventcone_stages.synthetic.routes import Route
from eventcone_stages.synthetic.scene import Actor, Scene
from tracking.tracking_helpers import DASHCAM, POLE, get_field, lift_scene, match_actors, run_tracker


def track_actors(scene, lag_s=1.0, **perturbations):
    return match_actors(scene, run_tracker(lift_scene(scene, **perturbations), lag_s=lag_s))


def test_moving_camera_measures_range_speed_and_heading():
    ahead, oncoming = Actor("car", Route.straight((0, 15), 0, 14)), Actor("car", Route.straight((-3.5, 80), 180, 10))
    parked = Actor("car", Route.standing((3.5, 45)))
    matches = track_actors(Scene(DASHCAM, Route.straight((0, 0), 0, 12), [ahead, oncoming, parked], frames=32, shake_deg=0.3))
    for actor in (1, 2, 3):
        near = [match for match in matches[actor] if 8 < match[2].range_m[match[3]] < 30]
        range_m, true_m = get_field(near, "range_m")
        speed_mps, true_mps = get_field(near, "speed_mps")
        assert range_m == pytest.approx(true_m, rel=0.05)
        assert speed_mps == pytest.approx(true_mps, abs=5 / 3.6)
        assert get_field(near, "parked")[0].tolist() == [actor == 3] * len(near)
    assert np.cos(get_field(matches[2][-8:], "heading_rad")[0]) == pytest.approx(-1, abs=0.05)


def test_parked_car_is_triangulated_with_uncertain_ground():
    large = Actor("car", Route.standing((5, 35)), size_m=(4.6, 1.9, 1.7))
    scene = Scene(DASHCAM, Route.straight((0, 0), 0, 8), [large], frames=30)
    uncertain_camera = replace(DASHCAM, pitch_sigma_deg=4)
    matches = track_actors(scene, ground=lambda index, original: replace(original, camera=uncertain_camera))[1][10:]
    range_m, true_m = get_field(matches, "range_m")
    assert range_m == pytest.approx(true_m, rel=0.045)
    assert get_field(matches, "size_m")[0][:, 2] == pytest.approx(1.7, abs=0.135)  # The prior alone gives 1.52 m.


@pytest.mark.parametrize("speed_mps", [12, 30])
def test_traffic_is_not_parked_with_an_uncertain_focal_length(speed_mps):
    actors = [Actor("car", Route.straight((x, 30), 0, ratio * speed_mps)) for x, ratio in ((0, 1.0), (3.5, 0.8))]
    scene = Scene(replace(DASHCAM, focal_sigma=0.3), Route.straight((0, 0), 0, speed_mps), actors, frames=32)
    objects = [replace(each, pose=replace(each.pose, speed_sigma_mps=0.32 * speed_mps)) for each in lift_scene(scene)]
    frames = run_tracker(objects, lag_s=1.0)
    assert sum(map(len, frames)) > 50 and not any(frame.parked.any() for frame in frames)


@pytest.mark.parametrize("ego_mps", [0, 1.5])
@pytest.mark.parametrize("distance_m", [45, 70])
def test_slow_distant_traffic_is_not_parked(ego_mps, distance_m):
    car = Actor("car", Route.straight((3.5, distance_m), 0, 5))
    scene = Scene(replace(DASHCAM, focal_sigma=0.3), Route.straight((0, 0), 0, ego_mps), [car], frames=25)
    frames = run_tracker(lift_scene(scene), lag_s=1.0)
    assert sum(map(len, frames)) > 20 and not any(frame.parked.any() for frame in frames)


def test_car_is_parked_only_while_stationary():
    route = Route.driven([(0, 6, 0), (3, 0, 0), (9, 0, 0), (12, 6, 0)], start=(-10, 20), heading_deg=90)
    matches = track_actors(Scene(POLE, actors=[Actor("car", route)], frames=120))[1]
    parked = get_field(matches, "parked")[0]
    assert len({int(frame.ids[row]) for frame, row, _, _ in matches}) == 1
    assert parked[55:80].all() and not parked[:20].any() and not parked[100:].any()


def test_high_camera_positions_child_by_ground_contact():
    child = Actor("pedestrian", Route.straight((-3, 14), 60, 1.2), size_m=(0.4, 0.4, 1.2))
    matches = track_actors(Scene(POLE, actors=[child], frames=50))[1]
    position_m, true_m = get_field(matches, "position_m")
    assert position_m == pytest.approx(true_m, abs=0.4)
    assert get_field(matches, "speed_mps")[0] == pytest.approx(1.2, abs=0.25)


def test_undersized_vehicle_has_no_metric_values():
    sign = Actor("car", Route.standing((0, 14)), size_m=(1.5, 0.7, 0.6))
    matches = track_actors(Scene(POLE, actors=[sign], frames=20))[1]
    assert len(matches) == 20
    assert np.isnan([get_field(matches, name)[0] for name in ("range_m", "speed_mps")]).all()


def test_sigmas_cover_ground_truth_with_uncertain_camera():
    rng, coverage = np.random.default_rng(0), []
    for seed in range(40):
        car = Actor("car", Route.straight((2, 18), 0, 6), tuple(np.multiply(CLASSES["car"].size_m, rng.normal(1, 0.09))))
        scene = Scene(POLE, actors=[car], frames=20, seed=seed)
        estimated = replace(POLE, height_m=rng.normal(5, 0.4), pitch_deg=rng.normal(18, 1))
        estimated = replace(estimated, height_sigma_m=0.4, pitch_sigma_deg=1)
        matches = track_actors(scene, ground=lambda index, original, camera=estimated: replace(original, camera=camera))[1]
        for name, sigma in (("range_m", "range_sigma_m"), ("speed_mps", "speed_sigma_mps")):
            coverage.append(np.mean(abs(np.subtract(*get_field(matches, name))) <= 2 * get_field(matches, sigma)[0]))
        assert get_field(matches, "range_sigma_m")[0].max() < 4
    assert min(np.mean(coverage[::2]), np.mean(coverage[1::2])) > 0.88


def test_outlier_box_gives_no_outlier_speed():
    scene = Scene(DASHCAM, Route.straight((0, 0), 0, 10), [Actor("car", Route.straight((0, 25), 0, 10))], frames=60, fps=30)

    def add_outlier(index, detections):
        return replace(detections, boxes=detections.boxes + np.array([12, 14, -12, -8])) if index in (1, 30) else detections

    speeds_mps = np.concatenate([frame.speed_mps for frame in run_tracker(lift_scene(scene, detections=add_outlier), lag_s=0)])
    assert np.nanmax(abs(speeds_mps - 10)) < 10
    assert np.isfinite(speeds_mps).mean() > 0.6


def test_custom_class_needs_size_for_metric_values():
    scene = Scene(POLE, actors=[Actor("forklift", Route.straight((-4, 15), 90, 2), (2.5, 1.2, 2.1))], frames=30)
    unknown = track_actors(scene)[1]
    assert len(unknown) == 30
    assert all(np.isnan(get_field(unknown, name)[0]).all() for name in ("range_m", "speed_mps", "position_m", "size_m"))
    classes = CLASSES.add_classes({"forklift": ObjectClass(size_m=(2.5, 1.2, 2.1), motion="driving")})
    known = track_actors(scene, classes=classes)[1]
    assert np.divide(*get_field(known, "range_m")) == pytest.approx(1, abs=0.05)
    assert get_field(known, "speed_mps")[0] == pytest.approx(2, abs=0.4)
