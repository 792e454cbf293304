from datetime import datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from eventcone.runs.configuration import load_config
from eventcone.runtime import build_graph
from eventcone_stages.errors import UsageError
from eventcone_stages.events.options import SiteRules
from eventcone_stages.events.schedule import parse_schedule
from eventcone_stages.parsing import parse_yaml

MONDAY = datetime(2026, 5, 4)
LINE = "points: [[0.1, 0.5], [0.9, 0.5]]"


@pytest.mark.parametrize(
    "text",
    ["Mon-Fri 22:00-6:00", "weekdays 10pm to 6am", "monday - friday: 22.00 \u2013 06.00", "mo,tu,we-fr 22:00:00-06:00:00"],
)
def test_period_formats_parse_identically(text):
    assert parse_schedule([text]) == parse_schedule(["mon-fri 22:00-06:00"])


@given(st.integers(0, 6), st.integers(0, 6), st.integers(0, 23), st.integers(1, 23))
def test_period_contains_its_duration_on_each_day(first, last, hour, hours):
    days = [(MONDAY + timedelta(days=day)).strftime("%a") for day in (first, last)]
    [period] = parse_schedule([f"{days[0]}-{days[1]} {hour}:00-{(hour + hours) % 24}:00"])
    week = [period.contains(MONDAY + timedelta(hours=k + 0.5)) for k in range(7 * 24)]
    assert sum(week) == hours * ((last - first) % 7 + 1)
    assert week[first * 24 + hour]
    assert not week[first * 24 + hour - 1]


def test_rules_accept_variant_case_and_syntax():
    text = f"Time-Zone: europe/berlin\r\nlines:\r\n  0123: {{{LINE}, Classes: [Car], schedule: 22:00-06:00}}\r\n"
    line = parse_yaml(text, SiteRules).lines["0123"]
    assert (line.classes, line.schedule) == (("car",), ("22:00-06:00",))


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("lines: {a: {points: [[100, 200], [500, 200]]}}", "fractions of the image"),
        ("lines: {a: {points: [[0, 0], [0.5, 0], [1, 1]]}}", "two different points"),
        (f"lines: {{a: {{{LINE}, one_way: north}}}}", "choose from up, down"),
        (f"lines: {{a: {{{LINE}, schedule: 22:00-06:00}}}}", "needs time_zone"),
        (f"lines: {{a: {{{LINE}}}}}\nzones: {{a: {{points: [[0, 0], [1, 0], [1, 1]]}}}}", "both a line and a zone"),
        ("zones: {a: {points: [[0, 0], [1, 1], [1, 0], [0, 1]]}}", "edges cross"),
        ("zones: {a: {points: [[0, 0], [0.5, 0.5], [1, 1]]}}", "not collinear"),
        ("zones: {a: {points: []}}", "three corners"),
        ("time_zone: UTC\nschedule: sat, sun 10:00-12:00", '"sat" is not a period'),
        ("time_zone: UTC\nschedule: [sat 10:00-12:00, 14:00-16:00]", "must too"),
        ("time_zone: UTC\nschedule: 9-5pm", "am or pm"),
        ("time_zone: UTC\nschedule: mon 8:00-25:00", "out of range"),
        ("time_zone: UTC\nschedule: mun 8:00-9:00", "not a day"),
        ("time_zone: Europe/Berln", "Europe/Berlin"),
    ],
)
def test_invalid_rules_raise_usage_error(text, expected_message):
    with pytest.raises(UsageError, match=expected_message):
        parse_yaml(text, SiteRules)


def test_unknown_class_is_rejected_when_graph_is_built():
    with pytest.raises(UsageError, match='did you mean "car"'):
        build_graph(load_config("surveillance", {"events.lines": f"{{a: {{{LINE}, classes: [cars]}}}}"}))


def test_closed_polygon_and_custom_class_are_accepted():
    text = "own_classes: forklift\nzones: {a: {points: [[0, 0], [1, 0], [1, 1], [0, 1], [0, 0]], classes: Forklift}}"
    assert parse_yaml(text, SiteRules).zones["a"].classes == ("forklift",)
