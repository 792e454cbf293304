from dataclasses import replace

import numpy as np
import pytest

from eventcone_stages.events.driving import compute_headways
from eventcone_stages.events.samples import TrackSampler
from eventcone_stages.events.stage import DrivingIncidents
from eventcone_stages.geometry.camera import Camera
from eventcone_stages.log.reader import get_severity_level
from eventcone_stages.messages import Fix
from eventcone_stages.synthetic import Actor, Route, Scene, pinhole
from events.scripted_scenes import collect_events, get_ground_truth, run_stage, run_tracker, to_tracks

DASHCAM = Camera(pinhole((640, 360), 70), height_m=1.4)
CENTRE_OFFSET_M = 1.7 + 4.1 / 2


def make_drive(route, *actors, seconds=9, fps=10, camera=DASHCAM):
    return Scene(camera, route, actors, frames=seconds * fps, fps=fps)


def make_route(speed_mps, x=0.0, z=0.0):
    return Route.straight((x, z), 0, speed_mps)


def make_lane_change(speed_mps, start, at_s, to_the_right=True):
    """Return a route that moves 3.5 m laterally in three seconds from `at_s`."""
    yaw_rate = np.degrees(3.5 / speed_mps / 1.5 / 0.75) * (1 if to_the_right else -1)
    keyframes = [(0, 0), (at_s, 0), (at_s + 0.75, yaw_rate), (at_s + 2.25, -yaw_rate), (at_s + 3, 0)]
    return Route.driven([(time_s, speed_mps, rate) for time_s, rate in keyframes], start)


def make_tailgating_scene(headway_s=0.4, **options):
    return make_drive(make_route(25), Actor("car", make_route(25, z=25 * headway_s + CENTRE_OFFSET_M)), **options)


def make_braking_scene(rate_mps2=7.0, *actors):
    return make_drive(Route.driven([(0, 14, 0), (3, 14, 0), (3 + 14 / rate_mps2, 0, 0)]), *actors)


def make_low_ttc_scene():
    """Return a drive that brakes at 3.5 m/s2, below the hard-braking threshold, and stops 1 m behind a car."""
    return make_braking_scene(3.5, Actor("car", Route.standing((0, 71 + CENTRE_OFFSET_M))))


def make_cut_in_scene():
    return make_drive(make_route(20), Actor("car", make_lane_change(22, (-3.5, 8), 1)))


def make_pedestrian_scene():
    return make_drive(make_route(10), Actor("pedestrian", Route.straight((6, 52), -90, 1.6)), seconds=7)


INCIDENTS = {
    "short_headway": (make_tailgating_scene, "headway_s", 0.4),
    "low_ttc": (make_low_ttc_scene, "least_ttc_s", 0.9),
    "cut_in": (make_cut_in_scene, "headway_s", 0.5),
    "pedestrian_in_path": (make_pedestrian_scene, "ttc_s", 0.7),
    "hard_braking": (make_braking_scene, "deceleration_mps2", 7.0),
}


def find_incidents(frames):
    return collect_events(DrivingIncidents(), to_tracks(frames))


@pytest.mark.parametrize(
    "source",
    [lambda s: to_tracks(get_ground_truth(s)), lambda s: run_tracker(s, noise=0.02, miss=0.1)],
    ids=["true", "tracked"],
)
@pytest.mark.parametrize("event_type", INCIDENTS)
def test_each_incident_is_raised_once(event_type, source):
    scene, measurement, value = INCIDENTS[event_type]
    events = collect_events(DrivingIncidents(), source(scene()))
    secondary = ["short_headway"] if event_type == "cut_in" else []
    assert sorted(event.type for event in events) == [event_type, *secondary]
    assert next(e for e in events if e.type == event_type).measurements[measurement] == pytest.approx(value, rel=0.3)


@pytest.mark.parametrize("fps", [5, 30])
def test_headway_is_independent_of_frame_rate(fps):
    [event] = find_incidents(get_ground_truth(make_tailgating_scene(fps=fps, seconds=5)))
    assert (event.measurements["headway_s"], event.duration_s) == pytest.approx((0.4, 4.3), rel=0.06)


def test_severity_decreases_with_headway_and_uncertainty():
    frames = {headway_s: get_ground_truth(make_tailgating_scene(headway_s, seconds=4)) for headway_s in (0.3, 0.7, 0.9, 1.2)}
    assert [[get_severity_level(e.severity) for e in find_incidents(f)] for f in frames.values()] == [
        ["severe"],
        ["moderate"],
        ["minor"],
        [],
    ]
    uncertain = {key: [replace(f, range_sigma_m=f.range_m * 0.2) for f in sequence] for key, sequence in frames.items()}
    [event] = find_incidents(uncertain[0.7])
    assert (get_severity_level(event.severity), event.measurements["headway_sigma_s"]) == (
        "minor",
        pytest.approx(0.17, abs=0.01),
    )
    assert find_incidents(uncertain[0.9]) == []


def make_curve_scene():
    route = Route.driven([(0, 12, 0), (2, 12, 0), (3, 12, -15), (9, 12, -15)])
    poses = [route.get_state(time_s) for time_s in np.arange(2, 10, 0.7)]
    roadside = [((p.x + 2.4 * np.cos(p.heading_rad), p.z - 2.4 * np.sin(p.heading_rad)), p.heading_rad) for p in poses]
    return make_drive(route, *(Actor("car", Route.standing(position, np.degrees(heading))) for position, heading in roadside))


NORMAL_SCENES = {
    "a bend with parked cars": make_curve_scene,
    "oncoming traffic": lambda: make_drive(make_route(20), Actor("truck", Route.straight((-3.2, 200), 180, 20))),
    "overtaking": lambda: make_drive(make_route(30), Actor("truck", make_route(22, x=3.5, z=40))),
    "a gentle stop": lambda: make_braking_scene(2.4, Actor("car", Route.standing((0, 86 + CENTRE_OFFSET_M)))),
    "people on the pavement": lambda: make_drive(make_route(10), Actor("pedestrian", Route.straight((2.2, 40), 0, 1.4))),
    "waiting at a crossing": lambda: make_drive(make_route(0), Actor("pedestrian", Route.straight((4, 5), -90, 1.4))),
    "a merge far ahead": lambda: make_drive(make_route(20), Actor("car", make_lane_change(20, (-3.5, 40), 1))),
    "changing lane behind someone": lambda: make_drive(make_lane_change(20, (0, 0), 3), Actor("car", make_route(20, 3.5, 26))),
    "a camera mounted askew": lambda: make_drive(
        make_route(14), Actor("car", Route.standing((2.6, 120))), seconds=8, camera=replace(DASHCAM, yaw_deg=8)
    ),
}


@pytest.mark.parametrize("name", NORMAL_SCENES)
def test_normal_driving_raises_no_incident(name):
    assert find_incidents(get_ground_truth(NORMAL_SCENES[name]())) == []


def test_dropout_and_id_switch_do_not_split_incident():
    frames = get_ground_truth(make_tailgating_scene())
    frames[40:46] = [replace(f, pose=replace(f.pose, motion="lost")).take(np.zeros(1, bool)) for f in frames[40:46]]
    frames[46:] = [replace(frame, ids=frame.ids + 1) for frame in frames[46:]]
    assert [event.type for event in find_incidents(frames)] == ["short_headway"]
    unobserved = [w.stamp.index for m in run_stage(DrivingIncidents(), to_tracks(frames)) for w in m.watches if not w.zones]
    assert unobserved == list(range(40, 46))


@pytest.mark.parametrize("pose", [{"cut": True}, {"motion": "lost"}, {}], ids=["cut", "lost", "glitch"])
def test_speed_step_to_zero_is_not_braking(pose):
    frames = get_ground_truth(make_drive(make_route(9), seconds=6))
    frames[30:] = [replace(frame, pose=replace(frame.pose, speed_mps=0.0)) for frame in frames[30:]]
    frames[30] = replace(frames[30], pose=replace(frames[30].pose, **pose))
    assert find_incidents(frames) == []


def test_outlier_box_raises_no_incident():
    frames = get_ground_truth(make_tailgating_scene(1.6, seconds=6))
    for index in (30, 31):
        f = frames[index]
        near = {"position_m": f.position_m - (0, 0, 28), "range_m": f.range_m - 28, "speed_mps": f.speed_mps + 250}
        frames[index] = replace(f, boxes=f.boxes + np.array([-20, -5, 20, 30]), **near)
    assert find_incidents(frames) == []


def test_gps_provides_braking_and_position_when_pose_is_lost():
    def replace_pose_with_gps(frame):
        fix = Fix(48 + frame.stamp.time_s / 1e4, 11.5, frame.pose.speed_mps, 0)
        return replace(frame, stamp=replace(frame.stamp, fix=fix), pose=replace(frame.pose, motion="lost", speed_mps=14))

    [event] = find_incidents([replace_pose_with_gps(frame) for frame in get_ground_truth(make_braking_scene())])
    assert event.measurements["deceleration_mps2"] == pytest.approx(7, abs=0.2)
    assert 48.0003 < event.stamp.fix.latitude_deg < 48.0005


def test_rear_camera_reports_no_braking():
    assert find_incidents(get_ground_truth(make_drive(Route.driven([(0, -14, 0), (3, -14, 0), (5, 0, 0)])))) == []
    assert collect_events(DrivingIncidents(facing="rear"), to_tracks(get_ground_truth(make_braking_scene()))) == []


def test_headway_series_matches_ground_truth():
    rows = np.array(list(compute_headways(TrackSampler().update(get_ground_truth(make_tailgating_scene(1.5, seconds=5))))))[:30]
    assert rows == pytest.approx(np.c_[np.arange(30) / 10, np.full(30, 25), np.full(30, 1.5)], abs=0.01)
