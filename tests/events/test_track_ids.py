"""Every event joins to the tracks on (id, frame), however often the tracker changes an object's id."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from events.scripted_scenes import MIDLINE, YARD, find_events, get_ground_truth, make_car, make_site_scene
from events.test_driving import INCIDENTS, find_incidents
from events.test_site import make_pet_scene, make_ttc_scene

FRAMES = get_ground_truth(make_site_scene(make_car((0, -9, 18), (3, 0.5, 18), (9, 0.5, 18), (12, 9, 18)), seconds=13))
RULES = {"lines": {"gate": MIDLINE}, "zones": {"yard": YARD | {"loiter_s": 4}}, "parked_after_s": 3}


def change_ids(frames, change_indices):
    """Give the single object a new id on each frame of `change_indices`."""
    for index, frame in enumerate(frames):
        track_id = 1 + sum(index >= change_index for change_index in change_indices)
        ended = (track_id - 1,) if index in change_indices else (track_id,) * len(frame.ended)
        yield replace(frame, ids=np.full(len(frame), track_id), ended=ended)


@given(st.sets(st.sampled_from([10, 25, 45, 70, 110]), min_size=1), st.integers(-5, 5))
def test_event_track_id_matches_its_frame(change_indices, offset):
    """The id changes while the car arrives, crosses the line, is stationary and leaves."""
    frames = list(change_ids(FRAMES, {index + offset for index in change_indices}))
    events = find_events(frames, **RULES)
    assert [event.track for event in events] == [frames[event.stamp.index].ids[0] for event in events]
    assert sorted(event.type for event in events) == sorted(event.type for event in find_events(FRAMES, **RULES))
    assert {event.measurements.get("first_track", event.track) for event in events} == {1}
    assert events[-1].track == 1 + len(change_indices)


def offset_ids(frames, change_index):
    """Add 100 to every track id from the frame `change_index` on."""
    for index, frame in enumerate(frames):
        if index >= change_index:
            replaced_ids = tuple(frames[index - 1].ids.tolist()) if index == change_index else ()
            frame = replace(frame, ids=frame.ids + 100, ended=(*replaced_ids, *(i + 100 for i in frame.ended)))
        yield frame


@pytest.mark.parametrize(
    ("make_scene", "detect_events", "event_type"),
    [
        *[(make_scene, find_events, "near_miss") for make_scene in (make_ttc_scene, make_pet_scene)],
        *[(INCIDENTS[name][0], find_incidents, name) for name in INCIDENTS if name != "hard_braking"],
    ],
)
def test_incident_track_ids_match_their_frame(make_scene, detect_events, event_type):
    original_frames, checked_types = get_ground_truth(make_scene()), set()

    @settings(max_examples=12)
    @given(st.integers(1, len(original_frames) - 1))
    def check_track_ids(change_index):
        frames = list(offset_ids(original_frames, change_index))
        for event in detect_events(frames):
            assert {event.track, event.other_track} - {None} <= set(frames[event.stamp.index].ids.tolist())
            checked_types.add(event.type)

    check_track_ids()
    assert event_type in checked_types
