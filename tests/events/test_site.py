import math
import pickle
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from eventcone_stages.contract import Run
from eventcone_stages.events.samples import TrackSampler
from eventcone_stages.events.shapes import Footprint, compute_ttc_s
from eventcone_stages.events.stage import SiteEvents
from eventcone_stages.synthetic import Actor, Route
from events.scripted_scenes import (
    MIDLINE,
    YARD,
    add_jitter,
    add_utc_times,
    find_events,
    get_ground_truth,
    make_car,
    make_pedestrian,
    make_site_scene,
    remove_metric_values,
    run_stage,
    run_tracker,
    to_tracks,
)

PARKING_RULES = {"zones": {"bay": YARD}, "parked_after_s": 5}
PARKING_EVENTS = ["appeared", "entered", "parked", "departed", "exited", "left"]
PARKING_WAYPOINTS = ((0, -12, 18), (3, 0, 18), (30, 0, 18), (36, 14, 18))


def get_types(events):
    return [event.type for event in events]


@pytest.mark.parametrize("is_metric", [True, False])
def test_parked_car_with_jitter_parks_and_departs_once(is_metric):
    frames = add_jitter(get_ground_truth(make_site_scene(make_car(*PARKING_WAYPOINTS), seconds=37)), 0.08)
    events = find_events(frames if is_metric else remove_metric_values(frames), "parked", "departed", parked_after_s=5)
    assert get_types(events) == ["parked", "departed"]
    assert [e.stamp.time_s for e in events] == pytest.approx([3, 30], abs=1.5)
    assert events[1].duration_s == pytest.approx(27, abs=2)


@pytest.mark.parametrize("occluded_s", [6, 14])
def test_occluded_parked_car_with_new_id_is_stitched(occluded_s):
    route = Route.through(PARKING_WAYPOINTS)
    before, after = (Actor("car", route, present_s=span) for span in ((0, occluded_s), (occluded_s + 10, 36)))
    events = find_events(add_jitter(get_ground_truth(make_site_scene(before, after, seconds=37)), 0.05), **PARKING_RULES)
    assert sorted(get_types(events)) == sorted(PARKING_EVENTS)
    assert {e.measurements.get("first_track", e.track) for e in events} == {1}
    assert [e.track for e in events] == [1 if e.stamp.time_s <= occluded_s else 2 for e in events]


def test_parked_car_with_detection_gap_parks_once():
    scene = make_site_scene(make_car(*PARKING_WAYPOINTS), seconds=37, fps=5)

    def drop_detections(index):
        detections = scene.detections(index, noise=0.03)
        return detections.take(np.full(len(detections), not 60 <= index < 110))

    assert sorted(get_types(find_events(run_tracker(scene, drop_detections), **PARKING_RULES))) == sorted(PARKING_EVENTS)


def test_passing_car_is_not_stitched_to_occluded_car():
    occluded, reappeared = make_car((0, 0, 18), (8, 0, 18)), make_car((14, 0, 18), (20, 0, 18))
    frames = get_ground_truth(make_site_scene(occluded, make_car((10, 0, 18), (12, 0, 40)), reappeared, seconds=20))
    events = find_events(frames, "parked", "departed", "appeared", **PARKING_RULES)
    assert [(e.type, e.track, e.direction) for e in events] == [
        ("appeared", 1, ""),
        ("parked", 1, "already there"),
        ("appeared", 2, ""),
    ]


def test_lost_parked_car_departs_at_last_observation():
    [departed] = find_events(
        get_ground_truth(make_site_scene(make_car((0, 0, 18), (8, 0, 18)), seconds=20)), "departed", hidden_s=9, **PARKING_RULES
    )
    assert (departed.direction, departed.stamp.time_s, departed.zone) == ("unseen", 8, "bay")


def test_stop_at_red_light_is_not_parking():
    frames = get_ground_truth(make_site_scene(make_car((0, -9, 18), (2, 0, 18), (62, 0, 18), (65, 12, 18)), seconds=66, fps=2))
    assert get_types(find_events(frames)) == ["appeared", "left"]


def test_median_speed_excludes_stationary_time():
    [left] = find_events(
        get_ground_truth(make_site_scene(make_car((0, -10, 18), (1, 0, 18), (9, 0, 18), (10, 10, 18)), seconds=11)), "left"
    )
    assert left.speed_mps == pytest.approx(10, abs=0.05)


def test_speeding_is_reported_once_with_the_fitted_speed_if_confident():
    fast, slow = make_car((0, 2, 9), (1, 2, 25), (2, 2, 45)), make_car((0, -2, 45), (3, -2, 9))
    frames = get_ground_truth(make_site_scene(fast, slow, seconds=4))
    [speeding] = find_events(frames, "speeding", speed_limit_kmh=50)
    assert (speeding.track, speeding.measurements["speed_kmh"]) == (1, pytest.approx(57.6, abs=0.2))
    assert speeding.stamp.time_s >= 1  # It is dated to its fastest part, which is the shorter one in the speed area.
    uncertain = [replace(frame, speed_sigma_mps=frame.speed_mps * 0.3) for frame in frames]
    assert find_events(uncertain, "speeding", speed_limit_kmh=50) == []
    zone = {"points": [(-5, 10), (5, 10), (5, 24), (-5, 24)], "units": "metres", "speed_limit_kmh": 30}
    assert sorted((e.track, e.zone) for e in find_events(frames, "speeding", zones={"s": zone})) == [(1, "s"), (2, "s")]


@pytest.mark.parametrize(("kmh", "outlier_count"), [(1000, 2), (1000, 40), (150, 2)])
def test_outlier_speed_is_omitted_and_raises_no_incident(kmh, outlier_count):
    frames = get_ground_truth(
        make_site_scene(make_car((0, -8, 18), (4, 8, 18)), make_pedestrian((0, 9.5, 18), (4, 9.5, 18)), seconds=4)
    )
    for index in range(20 - outlier_count // 2, 20 + outlier_count // 2):
        factor = np.array([kmh / 3.6 / 4, 1])
        frame = frames[index]
        frames[index] = replace(frame, speed_mps=frame.speed_mps * factor, velocity_mps=frame.velocity_mps * factor[:, None])
    events = [e for e in find_events(frames, lines={"gate": MIDLINE}, speed_limit_kmh=50) if e.track == 1]
    assert not any(e.severity for e in events if e.stamp.time_s < 2.5)
    assert {e.speed_mps for e in events if e.type in ("crossed", "left")} == ({None} if outlier_count == 40 else {4})


def make_ttc_scene():
    driver = Actor("car", Route.driven([(0, 12, 0), (2.2, 12, 0), (3.9, 0, 0)], (0, 55), 180))
    return make_site_scene(driver, make_pedestrian((0, -1, 14.5), (2, 0, 14.5), (5, 0.2, 14.5)), seconds=5)


def make_pet_scene():
    return make_site_scene(make_car((0, 0, 50), (4, 0, 10)), make_car((0, -17, 20), (4, 15, 20)), seconds=5)


def make_normal_scene():
    queue = Actor("car", Route.driven([(0, 10, 0), (0.5, 10, 0), (5.5, 0, 0)], (2, 4), 0))
    oncoming, overtaking = make_car((0, -1.5, 60), (5, -1.5, 5)), make_car((0, 5.2, 5), (4, 5.2, 60))
    crossing_behind = make_pedestrian((0, -4, 25), (3.4, -3.4, 25), (6, 0, 25))
    return make_site_scene(queue, make_car((0, 2, 40), (7, 2, 40)), oncoming, overtaking, crossing_behind, seconds=7)


@pytest.mark.parametrize("source", [get_ground_truth, lambda scene: run_tracker(scene, noise=0.01)], ids=["true", "tracked"])
def test_near_miss_is_raised_once_and_not_in_normal_traffic(source):
    [by_ttc] = find_events(source(make_ttc_scene()), "near_miss")
    assert by_ttc.measurements["ttc_s"] == pytest.approx(0.75, abs=0.25)
    assert (by_ttc.label, by_ttc.direction, by_ttc.severity >= 0.7) == ("car", "with pedestrian", True)
    [by_pet] = find_events(source(make_pet_scene()), "near_miss")
    assert by_pet.measurements["pet_s"] == pytest.approx(0.3, abs=0.2)
    assert find_events(source(make_normal_scene()), "near_miss") == []


def test_following_merged_vehicle_is_not_near_miss():
    turning = make_car((0, -9, 20), (1.5, 0, 20), (4, 0, 6))
    assert (
        find_events(get_ground_truth(make_site_scene(make_car((0, 0, 36), (4, 0, 12)), turning, seconds=4)), "near_miss") == []
    )


def test_near_miss_within_range_uncertainty_is_not_reported():
    for scene in (make_ttc_scene(), make_pet_scene()):
        assert find_events([replace(f, range_sigma_m=f.range_m * 0.7) for f in get_ground_truth(scene)], "near_miss") == []


@pytest.mark.parametrize(("range_sigma_m", "event_count"), [(1, 1), (9, 0)])
def test_near_miss_needs_gap_known_to_within_car_length(range_sigma_m, event_count):
    scene = make_site_scene(make_car((0, 0, 60), (1.5, 0, 22.5)), make_car((0, 0, 15), (2, 0, 15.1)), seconds=2)
    frames = [replace(frame, range_sigma_m=np.full(len(frame), float(range_sigma_m))) for frame in get_ground_truth(scene)]
    assert len(find_events(frames, "near_miss")) == event_count


@given(*[st.floats(-3, 3)] * 4, st.floats(-20, 20), st.floats(-20, 20))
def test_ttc_equals_time_of_first_overlap(first_rad, second_rad, vx, vz, x, z):
    import cv2

    def intersects(time_s, margin):
        moved = complex(x, z) + complex(vx, vz) * time_s
        first = ((0, 0), (4 + margin, 2 + margin), math.degrees(first_rad))
        return cv2.rotatedRectangleIntersection(first, ((moved.real, moved.imag), (8, 2.5), math.degrees(second_rad)))[0]

    ttc_s = compute_ttc_s(Footprint(0j, first_rad, 4, 2), Footprint(complex(x, z), second_rad, 8, 2.5), complex(vx, vz))
    assert ttc_s > 30 or intersects(ttc_s, 0.1)
    assert ttc_s == 0 or not any(intersects(time_s, -0.1) for time_s in np.linspace(0, min(ttc_s, 30), 30))


def test_camera_displacement_gives_one_event_and_no_crossing():
    frames = get_ground_truth(make_site_scene(make_car((0, -1, 18), (12, -1, 18)), seconds=12, fps=30))
    frames[241:] = [replace(frame, boxes=frame.boxes + np.array([90, 0, 90, 0])) for frame in frames[241:]]
    for index in (241, 250):  # between two samples, and again from vibration
        frames[index] = replace(frames[index], pose=replace(frames[index].pose, cut=True))
    events = find_events(frames, "camera_moved", "crossed", "departed", lines={"gate": MIDLINE}, parked_after_s=5)
    assert [(e.type, e.stamp.time_s) for e in events] == [("camera_moved", pytest.approx(8.1))]


def test_recording_gap_ends_all_tracks():
    frames = get_ground_truth(make_site_scene(make_pedestrian((0, -3, 15), (8, 3, 15)), seconds=8))
    events = find_events(frames[:20] + frames[60:], lines={"gate": MIDLINE})
    assert [(e.type, e.direction) for e in events] == [("appeared", ""), ("left", "recording ended")] * 2


def test_time_outside_schedule_or_with_lost_pose_is_unobserved():
    frames = add_utc_times(get_ground_truth(make_site_scene(seconds=3)), "2026-07-03T21:59:59Z")
    frames[20:] = [replace(frame, pose=replace(frame.pose, motion="lost")) for frame in frames[20:]]
    stage = SiteEvents(lines={"gate": MIDLINE | {"schedule": ["22:00-06:00"]}}, time_zone="UTC")
    active_zones = [watch.zones for message in run_stage(stage, to_tracks(frames)) for watch in message.watches]
    assert active_zones == [("",)] * 10 + [("", "gate")] * 10 + [()] * 10


def test_uncommitted_frames_raise_no_events():
    stage, stream = (
        SiteEvents(),
        to_tracks(get_ground_truth(make_site_scene(make_pedestrian((0, -3, 15), (2, 3, 15)), seconds=2))),
    )
    stage.open(Run())
    assert not any(stage.process(replace(tracks, committed=())).events for tracks in stream)


def test_rule_state_size_is_bounded():
    samples = list(
        TrackSampler().update(
            get_ground_truth(make_site_scene(make_car((0, -9, 18), (1, 0, 18), (4, 0, 18), (5, 9, 18)), seconds=6))
        )
    )
    stage = SiteEvents(lines={"gate": MIDLINE}, zones={"yard": YARD | {"speed_limit_kmh": 5}}, parked_after_s=2)
    stage.open(Run())
    sizes = []
    for k in range(40):
        for sample in samples:
            stamp = replace(sample.stamp, time_s=sample.stamp.time_s + 6 * k)
            renamed = tuple(state._replace(id=k) for state in sample.states)
            stage.evaluate_samples([replace(sample, stamp=stamp, states=renamed, ended=(k,) * len(sample.ended))])
        sizes.append(len(pickle.dumps(stage._engine)))
    assert stage.summary()["events"]["parked"] == 40
    assert sizes[-1] == sizes[4]
