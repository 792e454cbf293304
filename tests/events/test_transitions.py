import pytest
from hypothesis import given
from hypothesis import strategies as st

from eventcone.web import drawing, snippets
from eventcone_stages.errors import UsageError
from eventcone_stages.events.options import SiteRules
from eventcone_stages.events.shapes import is_overlapping
from eventcone_stages.parsing import parse_yaml
from events.scripted_scenes import find_events, get_ground_truth, make_car, make_site_scene


def make_square(x, z, **options):
    return {"points": [(x - 2, z - 2), (x + 2, z - 2), (x + 2, z + 2), (x - 2, z + 2)], "units": "metres", **options}


def make_arms(**options):
    return {
        "west": make_square(-6, 20, **options),
        "east": make_square(6, 20, **options),
        "north": make_square(0, 27, **options),
    }


def find_movements(zones, *waypoints):
    frames = get_ground_truth(make_site_scene(make_car(*waypoints), seconds=waypoints[-1][0] + 1))
    return [(event.zone, event.direction) for event in find_events(frames, "moved", zones=zones)]


def test_a_zone_on_the_way_does_not_hide_the_movement_from_the_first_zone():
    movements = find_movements(make_arms() | {"box": make_square(0, 20)}, (0, -9, 20), (3, 9, 20))
    assert movements == [("west", "box"), ("box", "east"), ("west", "east")]


def test_arms_are_independent_of_ordinary_zones():
    zones = make_arms(arm=True) | {"box": make_square(0, 20), "approach": make_square(-7, 20)}
    assert find_movements(zones, (0, -9, 20), (3, 9, 20)) == [("approach", "box"), ("west", "east")]


def test_a_path_through_a_third_arm_is_one_movement():
    assert find_movements(make_arms(arm=True), (0, -9, 19), (2, 0, 26), (4, 8, 19)) == [("west", "east")]


def test_a_u_turn_is_a_movement_of_an_arm_to_itself():
    waypoints = (0, -9, 19), (2, 0, 19), (3, 0, 21), (5, -9, 21)
    assert find_movements(make_arms(arm=True), *waypoints) == [("west", "west")]
    assert find_movements(make_arms(), *waypoints) == []


def test_leaving_and_entering_an_arm_in_one_direction_is_no_u_turn():
    waypoints = (0, -8, 21.5), (1, -6.8, 21.5), (2, -6.5, 23.5), (3, -6, 23.5), (4, -5.5, 21.5), (5, -2, 21.5)
    frames = get_ground_truth(make_site_scene(make_car(*waypoints), seconds=6))
    assert [event.type for event in find_events(frames, "entered", "moved", zones=make_arms(arm=True))] == ["entered"] * 2


@pytest.mark.parametrize(
    ("other_zone", "message"),
    [
        (make_square(3, 0, arm=True), 'the arms "a" and "b" overlap'),
        (make_square(0, 0, arm=True), 'the arms "a" and "b" overlap'),
        ({"points": [(0, 0), (1, 0), (1, 1)], "arm": True}, '"a" has metres, "b" has fractions'),
    ],
)
def test_invalid_arms_are_rejected_by_name(other_zone, message):
    with pytest.raises(UsageError, match=message):
        parse_yaml(snippets.to_yaml({"zones": {"a": make_square(0, 0, arm=True), "b": other_zone}}), SiteRules)
    assert SiteRules(zones={"a": make_square(0, 0, arm=True), "b": other_zone | {"arm": False}}).zones["a"].arm


@given(st.integers(-10, 10), st.integers(-10, 10), st.sampled_from([1, 1j, 0.6 + 0.8j, 1000 + 300j]))
def test_squares_overlap_unless_they_are_a_side_apart(x, y, transform):
    square = [0, 8, 8 + 8j, 8j]
    first, second = ([(corner + shift) * transform for corner in square] for shift in (0, complex(x, y)))
    assert is_overlapping(first, second) == (max(abs(x), abs(y)) < 8)


def test_the_drawing_page_keeps_arms():
    request = drawing.RulesRequest(zones={"a": {"points": [[0, 0], [1, 0], [1, 1]], "arm": True}})
    assert snippets.parse_rules(request.model_dump(), {}).zones["a"].arm
