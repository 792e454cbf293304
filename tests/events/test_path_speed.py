from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from eventcone_stages.events.stage import SiteEvents
from eventcone_stages.geometry.camera import Camera
from eventcone_stages.geometry.speed_area import MAX_METRES_PER_PIXEL, compute_max_speed_range_m, compute_speed_area
from eventcone_stages.synthetic import pinhole
from events.scripted_scenes import (
    MAST_CAMERA,
    add_jitter,
    find_events,
    get_ground_truth,
    make_car,
    make_site_scene,
    run_stage,
    to_tracks,
)

MAX_RANGE_M = compute_max_speed_range_m(MAST_CAMERA)
RULES = {
    "lines": {name: {"points": [(-5, z), (5, z)], "units": "metres"} for name, z in (("far", 70), ("edge", 34), ("near", 20))},
    "zones": {"road": {"points": [(-5, 14), (5, 14), (5, 30), (-5, 30)], "units": "metres"}},
}


def make_approach(speed_mps):
    return get_ground_truth(make_site_scene(make_car((0, 1, 80), (70 / speed_mps, 1, 10)), seconds=70 / speed_mps))


def test_all_events_of_a_vehicle_have_one_speed_or_none():
    events = find_events(
        add_jitter(make_approach(15), 0.03), "crossed", "exited", "left", "speeding", speed_limit_kmh=40, **RULES
    )
    assert (events[0].zone, events[0].speed_mps) == ("far", None)
    assert [event.type for event in events[1:]] == ["crossed", "crossed", "exited", "speeding", "left"]
    [(speed_mps, sigma_mps)] = {(event.speed_mps, event.measurements["speed_sigma_mps"]) for event in events[1:]}
    assert speed_mps == pytest.approx(15, rel=0.02) and abs(speed_mps - 15) < 3 * sigma_mps


def test_wrong_speed_beyond_the_area_raises_no_speeding():
    frames = get_ground_truth(make_site_scene(make_car((0, 1, 130), (3, 1, 40), (6, 1, 10)), seconds=6))
    [left] = find_events(frames, "left", "speeding", speed_limit_kmh=50)
    assert MAX_RANGE_M < 40 and left.speed_mps == pytest.approx(10, abs=0.05)


def test_vehicle_that_stays_beyond_the_area_has_no_speed():
    frames = get_ground_truth(make_site_scene(make_car((0, 1, 100), (2, 1, 45)), seconds=2))
    assert [(event.type, event.speed_mps) for event in find_events(frames, "left", "speeding", speed_limit_kmh=50)] == [
        ("left", None)
    ]


def test_position_jump_does_not_change_the_speed():
    frames = get_ground_truth(make_site_scene(make_car((0, 1, 30), (2, 1, 12)), seconds=2))
    frames[10:] = [replace(frame, position_m=frame.position_m * 0.8) for frame in frames[10:]]
    [left] = find_events(frames, "left")
    assert 0.8 * 9 - 0.1 < left.speed_mps < 9.1  # The distance between the ends of the path would give 10.3.


def test_crossing_waits_for_the_speed_for_at_most_a_second():
    frames = make_approach(10)
    messages = run_stage(SiteEvents(**RULES), to_tracks(frames))
    delays_s = {
        event.zone: frame.stamp.time_s - event.stamp.time_s
        for frame, message in zip(frames, messages, strict=False)
        for event in message.events
        if event.type == "crossed"
    }
    assert delays_s["near"] < 0.55 and delays_s["edge"] == pytest.approx(delays_s["near"] + 1, abs=0.15)
    assert any(message.pending_s for message in messages)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.floats(10, 110), st.floats(2, 40), st.floats(0, 80), st.floats(-10, 10))
def test_speed_area_outlines_the_ground_within_range(fov_deg, height_m, pitch_deg, roll_deg):
    camera = Camera(pinhole((960, 540), fov_deg), height_m, pitch_deg, roll_deg)
    pixels = np.random.default_rng(0).uniform(0, 1, (2000, 2)) * (960, 540)
    points_m = camera.project_to_ground(pixels) @ camera.level_from_cam.T
    expected_fraction = np.mean(np.hypot(points_m[:, 0], points_m[:, 2]) <= compute_max_speed_range_m(camera))
    area = compute_speed_area(camera)
    x, y = np.zeros((2, 1)) if area is None else area.T
    assert abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2 == pytest.approx(expected_fraction, abs=0.04)


def test_speed_area_ends_at_the_resolution_limit():
    camera = Camera(pinhole((960, 540), 30), 8, 8)
    far_row = compute_speed_area(camera)[:, 1].min() * 540
    ranges_m = (camera.project_to_ground([(480, far_row), (480, far_row + 1)]) @ camera.level_from_cam.T)[:, 2]
    assert ranges_m[0] - ranges_m[1] == pytest.approx(MAX_METRES_PER_PIXEL, rel=0.1)
    assert compute_speed_area(replace(camera, pitch_deg=-5)) is None
