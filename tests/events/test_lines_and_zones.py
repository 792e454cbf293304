from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from eventcone_stages.errors import UsageError
from eventcone_stages.events.stage import SiteEvents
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

GROUND_LINE = {"points": [(0, 25), (0, 10)], "units": "metres"}
BOTH_UNITS = pytest.mark.parametrize("line", [MIDLINE, GROUND_LINE])


def find_crossings(frames, line=MIDLINE, **rules):
    return find_events(frames, "crossed", lines={"gate": line}, **rules)


@BOTH_UNITS
@pytest.mark.parametrize("fps", [5, 10, 30])
def test_crossing_has_direction_time_and_speed(line, fps):
    frames = get_ground_truth(
        make_site_scene(make_pedestrian((0, -3, 15), (4, 3, 15)), make_car((3, 10, 20), (5, -10, 20)), seconds=6, fps=fps)
    )
    events = find_crossings(frames, line)
    assert [(e.track, e.label, e.zone, e.direction) for e in events] == [
        (1, "pedestrian", "gate", "right"),
        (2, "car", "gate", "left"),
    ]
    assert [e.stamp.time_s for e in events] == pytest.approx([2, 4], abs=0.21)
    assert [e.speed_mps for e in events] == pytest.approx([1.5, 10], abs=0.02)


@pytest.mark.parametrize(
    "line",
    [
        {"points": [(0.2, 0.5), (0.8, 0.5)]},
        {"points": [(0.8, 0.5), (0.2, 0.5)]},
        {"points": [(-5, 18), (5, 18)], "units": "metres"},
        {"points": [(5, 18), (-5, 18)], "units": "metres"},
    ],
)
def test_default_direction_is_independent_of_point_order(line):
    assert [
        e.direction
        for e in find_crossings(get_ground_truth(make_site_scene(make_pedestrian((0, 0, 14), (6, 0, 24)), seconds=6)), line)
    ] == ["up"]


def test_first_direction_name_is_left_crossing():
    line = {"points": [(0.2, 0.5), (0.8, 0.5)], "directions": ("in", "out"), "one_way": "In"}
    frames = get_ground_truth(make_site_scene(make_pedestrian((0, 0, 14), (6, 0, 24), (12, 0, 14)), seconds=12))
    events = find_events(frames, "crossed", "wrong_way", lines={"gate": line})
    assert [(e.type, e.direction) for e in events] == [("crossed", "in"), ("crossed", "out"), ("wrong_way", "out")]


@BOTH_UNITS
def test_oscillation_on_line_counts_at_most_once(line):
    oscillation = [(2 + k / 2, 0.15 * (-1) ** k, 15) for k in range(20)]
    through, back = (
        get_ground_truth(make_site_scene(make_pedestrian((0, -3, 15), *oscillation, (14, x, 15)), seconds=14)) for x in (3, -3)
    )
    assert [e.direction for e in find_crossings(add_jitter(through, 0.04), line)] == ["right"]
    assert find_crossings(add_jitter(back, 0.04), line) == []
    assert (
        find_crossings(add_jitter(get_ground_truth(make_site_scene(make_pedestrian(*oscillation), seconds=12)), 0.04), line)
        == []
    )


def test_crossing_counts_only_between_endpoints():
    frames = get_ground_truth(make_site_scene(make_pedestrian((0, -3, 27), (4, 3, 27), (8, 3, 20), (12, -3, 20)), seconds=12))
    assert [e.direction for e in find_crossings(frames, GROUND_LINE)] == ["left"]


def test_crossing_uses_bottom_centre_of_box():
    frames = get_ground_truth(make_site_scene(make_pedestrian((0, 0, 12), (4, 0, 17)), seconds=4))
    assert frames[-1].boxes[0, 1] < 180 < frames[-1].boxes[0, 3]
    assert find_crossings(frames, {"points": [(0.2, 0.5), (0.8, 0.5)]}) == []


def test_line_at_image_border_counts_exits_and_entries():
    frames = get_ground_truth(make_site_scene(make_car((0, -2, 20), (3, -2, 2)), make_car((4, 2, 2), (7, 2, 20)), seconds=8))
    assert [e.direction for e in find_crossings(frames, {"points": [(0, 0.98), (1, 0.98)]})] == ["down", "up"]


def test_outlier_box_is_not_a_crossing():
    frames = get_ground_truth(make_site_scene(make_pedestrian((0, -2, 15), (3, -2, 18)), seconds=3))
    frames[15] = replace(frames[15], boxes=frames[15].boxes + np.array([200, 0, 200, 0]))
    assert find_crossings(frames) == []


@settings(max_examples=15)
@given(st.lists(st.floats(-4, 4), min_size=1, max_size=6), st.sampled_from([-4, 4]))
def test_crossings_alternate_and_sum_to_final_side(stops, end):
    waypoints = [(k, x, 15 + k / 10) for k, x in enumerate([-4, *stops, end])]
    directions = [
        e.direction
        for e in find_crossings(
            get_ground_truth(make_site_scene(make_pedestrian(*waypoints), seconds=len(waypoints))), GROUND_LINE
        )
    ]
    assert all(first != second for first, second in pairwise(directions))
    assert directions.count("right") - directions.count("left") == (end > 0)


def test_id_switch_on_line_counts_once():
    halves = make_pedestrian((0, -3, 15), (1.8, -0.3, 15)), make_pedestrian((2.3, 0.45, 15), (4, 3, 15))
    other_actor = make_pedestrian((2.2, 0.3, 19), (4, 3, 19))
    frames = [replace(frame, ended=()) for frame in get_ground_truth(make_site_scene(*halves, other_actor, seconds=4))]
    events = find_events(frames, "appeared", "crossed", lines={"gate": MIDLINE})
    assert [(e.type, e.track) for e in events] == [("appeared", 1), ("appeared", 3), ("crossed", 2)]
    assert events[-1].measurements == {"first_track": 1, "speed_sigma_mps": pytest.approx(0.015, abs=0.005)}


def test_class_filter_excludes_other_classes():
    frames = get_ground_truth(
        make_site_scene(make_pedestrian((0, -3, 15), (4, 3, 15)), make_car((0, 10, 20), (2, -10, 20)), seconds=4)
    )
    assert [e.label for e in find_crossings(frames, MIDLINE | {"classes": ["Car"]})] == ["car"]
    assert {e.label for e in find_events(frames, lines={"gate": MIDLINE}, classes=["pedestrian"])} == {"pedestrian"}


def test_alternating_label_gives_one_track_of_majority_class():
    scene = make_site_scene(make_car((0, -11, 20), (6, 11, 20)), seconds=7)

    def flip_label(index):
        detections = scene.detections(index, noise=0.01)
        return replace(detections, labels=np.array(["truck" if index % 4 == 3 else "car"] * len(detections), str))

    events = find_events(run_tracker(scene, flip_label), lines={"gate": MIDLINE})
    assert [(e.type, e.label) for e in events] == [("appeared", "car"), ("crossed", "car"), ("left", "car")]
    assert len({e.track for e in events}) == 1


def test_zone_reports_entry_loitering_and_exit():
    frames = add_jitter(
        get_ground_truth(make_site_scene(make_pedestrian((0, -6, 18), (4, 0, 18), (14, 0, 18), (18, 6, 18)), seconds=19)), 0.04
    )
    events = find_events(frames, "entered", "loitered", "exited", zones={"yard": YARD | {"loiter_s": 8}})
    assert [(e.type, e.zone) for e in events] == [("entered", "yard"), ("loitered", "yard"), ("exited", "yard")]
    assert [e.stamp.time_s for e in events] == pytest.approx([2, 10, 16], abs=0.3)
    assert events[2].duration_s == pytest.approx(14, abs=0.4)


def test_motion_along_zone_boundary_enters_once():
    frames = add_jitter(
        get_ground_truth(make_site_scene(make_pedestrian((0, 0, 15), (2, 3, 15), (10, 3, 21)), seconds=10)), 0.06
    )
    events = find_events(frames, "entered", "exited", zones={"yard": YARD})
    assert [e.type for e in events] == ["entered", "exited"]


def test_zone_thinner_than_dead_band_is_entered():
    strip = {"points": [(0.1, 0.5), (0.9, 0.5), (0.9, 0.52), (0.1, 0.52)]}
    frames = get_ground_truth(make_site_scene(make_pedestrian((0, 0, 14), (8, 0, 24)), seconds=8))
    assert [e.type for e in find_events(frames, "entered", "exited", zones={"strip": strip})] == ["entered", "exited"]


def test_transitions_are_reported_for_adjacent_and_nested_zones():
    def make_square(x, z):
        return {"points": [(x - 3, z - 3), (x + 3, z - 3), (x + 3, z + 3), (x - 3, z + 3)], "units": "metres"}

    zones = {"west": make_square(-3, 18), "east": make_square(3, 18), "north": make_square(0, 30)}
    zones["all"] = {"points": [(-20, 5), (20, 5), (20, 50), (-20, 50)], "units": "metres"}
    frames = get_ground_truth(
        make_site_scene(make_car((0, -9, 18), (4, 5, 18)), make_car((5, -4, 18), (9, -1, 36)), seconds=10)
    )
    events = find_events(frames, "moved", zones=zones)
    assert [(e.track, e.zone, e.direction) for e in events] == [(1, "west", "east"), (2, "west", "north")]


@pytest.mark.parametrize(
    "zone",
    [
        {"points": [(-8, 10), (8, 10), (8, 30), (-8, 30)], "units": "metres", "flow": [(0, 10), (0, 30)]},
        {"points": [(0, 0.3), (1, 0.3), (1, 1), (0, 1)], "flow": [(0.5, 0.9), (0.5, 0.3)]},
    ],
)
def test_wrong_way_requires_motion_against_flow(zone):
    forward, reverse = make_car((0, 2, 10), (3, 2, 30)), make_car((0, -2, 30), (3, -2, 10))
    lateral, short_reverse = make_pedestrian((0, -5, 16), (6, 5, 15)), make_car((0, 5, 20), (2, 5, 22), (4, 5, 21))
    frames = add_jitter(get_ground_truth(make_site_scene(forward, reverse, lateral, short_reverse, seconds=6)), 0.03)
    assert [e.track for e in find_events(frames, "wrong_way", zones={"lane": zone})] == [2]


def test_only_image_rules_are_active_without_ground_plane():
    frames = remove_metric_values(get_ground_truth(make_site_scene(make_car((0, -9, 18), (3, 9, 18)), seconds=4)))
    rules = {"lines": {"picture": MIDLINE, "ground": GROUND_LINE}, "zones": {"yard": YARD}, "speed_limit_kmh": 5}
    events = find_events(frames, **rules)
    assert [(e.type, e.zone) for e in events] == [("appeared", ""), ("crossed", "picture"), ("left", "")]
    assert all(e.speed_mps is None and e.position_m is None for e in events)
    assert {w.zones for m in run_stage(SiteEvents(**rules), to_tracks(frames)) for w in m.watches} == {("", "picture")}


@pytest.mark.parametrize(
    ("start", "count"),
    [
        ("2026-07-03T20:30Z", 1),  # Friday 22:30 in Berlin's summer
        ("2026-01-02T20:30Z", 0),  # Friday 21:30 in its winter
        ("2026-07-04T03:30Z", 1),  # Saturday morning belongs to Friday's night
        ("2026-07-04T20:30Z", 0),
        ("2026-07-06T03:30Z", 0),  # and Monday morning to Sunday's
    ],
)
def test_schedule_uses_local_time_across_midnight(start, count):
    frames = add_utc_times(get_ground_truth(make_site_scene(make_pedestrian((0, -2, 15), (2, 2, 15)), seconds=2)), start)
    assert len(find_crossings(frames, MIDLINE | {"schedule": ["Mon-Fri 22:00-06:00"]}, time_zone="Europe/Berlin")) == count


def test_track_inside_zone_enters_at_schedule_start():
    frames = add_utc_times(
        get_ground_truth(make_site_scene(make_pedestrian((0, 0, 18), (6, 1, 18)), seconds=6)), "2026-07-03T21:59:57Z"
    )
    [entered] = find_events(frames, "entered", zones={"yard": YARD | {"schedule": ["22:00-06:00"]}}, time_zone="UTC")
    assert entered.stamp.time_s == pytest.approx(3)


def test_schedule_without_utc_raises_usage_error():
    with pytest.raises(UsageError, match="start_time"):
        find_crossings(get_ground_truth(make_site_scene(seconds=1)), MIDLINE | {"schedule": ["22:00-06:00"]}, time_zone="UTC")
