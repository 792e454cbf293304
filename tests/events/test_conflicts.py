"""The collision and swerve rules, on scripted rotation rates."""

from dataclasses import replace

import numpy as np
import pytest

from eventcone_stages.messages import Fix
from eventcone_stages.synthetic import Actor
from events.scripted_scenes import get_ground_truth
from events.test_driving import find_incidents, make_drive, make_low_ttc_scene, make_route

SWERVE = [(2, 0), (2.3, -18), (2.7, -18), (3.3, 18), (3.7, 18), (4, 0)]


def add_rotation(scene, yaw=((0, 0),), pitch=((0, 0),), **pose):
    """Return the frames of `scene` with the `yaw` and `pitch` rates, as keys of (time in s, degrees a second)."""
    return [
        replace(
            frame,
            pose=replace(frame.pose, **pose),
            yaw_rate_dps=np.interp(frame.stamp.time_s, *zip(*yaw, strict=True)),
            pitch_rate_dps=np.interp(frame.stamp.time_s, *zip(*pitch, strict=True)),
        )
        for frame in get_ground_truth(scene)
    ]


@pytest.mark.parametrize("fps", [5, 30])
def test_yaw_burst_at_speed_is_one_severe_swerve(fps):
    [event] = find_incidents(add_rotation(make_drive(make_route(18), seconds=6, fps=fps), SWERVE))
    assert (event.type, event.direction, event.severity >= 0.7) == ("swerve", "to the left", True)
    assert event.measurements == pytest.approx({"yaw_rate_dps": 18, "lateral_acceleration_mps2": 5.65}, rel=0.1)


@pytest.mark.parametrize(
    ("speed_mps", "yaw", "pose"),
    [
        (5, SWERVE, {}),
        (18, SWERVE, {"motion": "lost"}),
        (18, SWERVE, {"speed_sigma_mps": 12}),
        (18, [(1, 0), (2, 25), (5, 25), (6, 0)], {}),
        (18, [(1.9, 0), (2, 40), (2.1, 0)], {}),
    ],
    ids=["slow", "speed lost", "speed uncertain", "turn", "outlier"],
)
def test_other_yaw_is_no_swerve(speed_mps, yaw, pose):
    assert find_incidents(add_rotation(make_drive(make_route(speed_mps), seconds=7), yaw, **pose)) == []


def test_gps_gives_the_speed_of_a_swerve():
    frames = add_rotation(make_drive(make_route(0), seconds=6), SWERVE, motion="lost")
    [event] = find_incidents([replace(f, stamp=replace(f.stamp, fix=Fix(48, 11, 18, 0))) for f in frames])
    assert (event.type, event.speed_mps) == ("swerve", 18)


@pytest.mark.parametrize(
    ("vehicle_z_m", "axis", "rate_dps", "expected"),
    [(6, "pitch", 90, ["collision"]), (40, "pitch", 90, []), (6, "pitch", 25, []), (6, "yaw", 90, [])],
    ids=["impact", "no vehicle near", "pothole", "bus crosses the view"],
)
def test_jolt_without_looming_is_a_collision_only_if_violent_and_beside_a_vehicle(vehicle_z_m, axis, rate_dps, expected):
    scene = make_drive(make_route(0), Actor("car", make_route(0, 2.5, vehicle_z_m)), seconds=4)
    events = find_incidents(add_rotation(scene, **{axis: [(1.9, 0), (2, rate_dps), (2.1, 0)]}))
    assert [event.type for event in events] == expected


def test_low_ttc_from_ranges_is_dropped_if_the_images_show_no_looming():
    assert [event.type for event in find_incidents(get_ground_truth(make_low_ttc_scene()))] == ["low_ttc"]
    assert find_incidents(add_rotation(make_low_ttc_scene())) == []


@pytest.mark.parametrize(
    ("motion", "clearance_m", "last_ttc_s", "expected"),
    [("lost", -0.8, 0.5, ["low_ttc"]), ("still", -0.8, 0.5, []), ("lost", 0.7, 0.5, []), ("lost", -0.8, 1.0, [])],
    ids=["conflict", "ego standing", "close pass", "yields 15 m away"],
)
def test_looming_is_an_incident_only_if_it_overlaps_a_moving_vehicle_and_comes_near(motion, clearance_m, last_ttc_s, expected):
    frames = add_rotation(make_drive(make_route(0), Actor("car", make_route(0, 0, 30)), seconds=3), motion=motion)
    for index, ttc_s in enumerate(np.arange(2, last_ttc_s - 0.01, -0.1)):
        values = {"ttc_s": ttc_s, "ttc_sigma_s": 0.05, "closing_mps": 15, "clearance_m": clearance_m}
        frames[index] = replace(frames[index], **{name: np.array([value]) for name, value in values.items()})
    assert [event.type for event in find_incidents(frames)] == expected
