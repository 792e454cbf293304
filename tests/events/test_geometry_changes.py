"""Lines and zones that change during a stream, on scripted tracks."""

from collections import Counter

import pytest

from eventcone_stages.contract import Run
from eventcone_stages.events.options import SiteRules
from eventcone_stages.events.stage import SiteEvents
from events.scripted_scenes import MIDLINE, YARD, get_ground_truth, make_car, make_pedestrian, make_site_scene, to_tracks

CONFIGURED = {"lines": {"gate": MIDLINE}, "zones": {"yard": YARD}}
SIDELINE = {"points": [(0.7, 0.3), (0.7, 0.9)]}


@pytest.fixture(scope="module")
def stream():
    """A car crosses `MIDLINE` at 2 s and `SIDELINE` at about 3 s, while a pedestrian stands in `YARD`."""
    actors = make_car((0, -10, 18), (4, 10, 18)), make_pedestrian((0, -2, 15), (5, -2, 15.1))
    return to_tracks(get_ground_truth(make_site_scene(*actors, seconds=5)))


def run_with_changes(stream, changes, rules=CONFIGURED):
    """Return the messages for `stream`. `changes` has the rules that are requested before each frame index."""
    stage, messages = SiteEvents(**rules), []
    stage.open(Run())
    for index, tracks in enumerate(stream):
        if index in changes:
            stage.request_geometry(SiteRules(**changes[index]))
        messages.append(stage.process(tracks))
    return [*messages, stage.finish()]


def list_events(messages, *zones):
    return [event for message in messages for event in message.events if event.zone in zones or not zones]


def test_unchanged_geometry_gives_identical_events_whenever_another_changes(stream):
    expected = list_events(run_with_changes(stream, {}))
    assert Counter(event.type for event in expected if event.zone) == {"crossed": 1, "entered": 2, "exited": 2}
    changed = {"lines": {"side": SIDELINE, "gate": MIDLINE}, "zones": {"yard": YARD}}
    for index in range(len(stream)):
        assert list_events(run_with_changes(stream, {index: changed, index + 7: CONFIGURED}), "", "gate", "yard") == expected


def test_line_with_edited_options_counts_a_crossing_once_whenever_it_changes(stream):
    changed = CONFIGURED | {"lines": {"gate": MIDLINE | {"directions": ("in", "out")}}}
    directions = [[e.direction for e in list_events(run_with_changes(stream, {k: changed}), "gate")] for k in range(10, 30)]
    assert {len(crossings) for crossings in directions} == {1}
    assert (directions[0], directions[-1]) in ((["in"], ["right"]), (["out"], ["right"]))


@pytest.mark.parametrize(("index", "expected_zones"), [(10, ["side"]), (22, ["gate", "side"]), (38, ["gate"])])
def test_line_counts_only_crossings_while_it_is_observed(stream, index, expected_zones):
    messages = run_with_changes(stream, {index: CONFIGURED | {"lines": {"side": SIDELINE}}})
    assert [event.zone for event in list_events(messages, "gate", "side")] == expected_zones
    observed = [watch.zones for message in messages for watch in message.watches]
    assert observed == [("", "gate", "yard")] * (index + 1) + [("", "side", "yard")] * (len(stream) - index - 1)


def test_editing_an_arm_ends_its_dwells_and_reports_no_movement(stream):
    arms = [{"zones": {"yard": YARD | {"arm": True} | options}} for options in ({}, {"loiter_s": 60})]
    events = list_events(run_with_changes(stream, {40: arms[1]}, arms[0]), "yard")
    assert [(event.type, event.direction) for event in events if event.label == "pedestrian"] == [
        *(("entered", ""), ("exited", "rules changed")),
        *(("entered", ""), ("exited", "recording ended")),
    ]
