from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from eventcone_stages.errors import UsageError
from eventcone_stages.log.time_bounds import parse_time_bounds

BERLIN = ZoneInfo("Europe/Berlin")


def to_clock_s(value):
    """Read an ISO time in UTC; a number or None is returned as it is."""
    return datetime.fromisoformat(f"2026-{value}Z").timestamp() if isinstance(value, str) else value


UNDATED, MORNING, NIGHT = (0.1, 7200), ("05-01T05:30", "05-01T08:00"), ("05-01T20:00", "05-02T04:00")
YEAR, AFTER_CHANGE = ("01-01T00:00", "12-01T00:00"), ("10-25T01:10", "10-25T05:00")


@pytest.mark.parametrize(
    ("span", "since", "until", "expected"),
    [
        (UNDATED, "1:30", "1:02:05.5", (90, 3725.5)),
        (UNDATED, " 20 ", "75:00.0", (20, 4500)),
        (UNDATED, "", "5 min", (None, 300)),
        (MORNING, "60", "1h", ("05-01T05:31", "05-01T06:30")),
        (MORNING, "7:00", "8:15:30", ("05-01T05:00", "05-01T06:15:30")),
        (MORNING, "12am", "1:30 PM", ("04-30T22:00", "05-01T11:30")),
        (MORNING, "06:00Z", "24:00", ("05-01T06:00", "05-01T22:00")),
        (NIGHT, "23:00", "02:00", ("05-01T21:00", "05-02T00:00")),
        (NIGHT, "21:00", "07:00", ("05-01T19:00", "05-02T05:00")),
        (YEAR, "2026-05-01 22:00", "6:00", ("05-01T20:00", "05-02T04:00")),
        (YEAR, "18:00", "2026-05-01", ("05-01T16:00", "05-01T22:00")),
        (YEAR, "2026-5-1", "2026/05/01", ("04-30T22:00", "05-01T22:00")),
        (YEAR, "1 May 2026 8am", "May 1, 2026, 9:30 pm", ("05-01T06:00", "05-01T19:30")),
        (YEAR, "20260501T0830", "2026-05-01t08:30:00.5 UTC", ("05-01T06:30", "05-01T08:30:00.5")),
        (YEAR, "2026-05-01 08", "2026-05-01T24:00-05:00", ("05-01T06:00", "05-02T05:00")),
        (YEAR, "1777593600", None, ("05-01T00:00", None)),
        (YEAR, "2026-03-29", "2026-03-29", ("03-28T23:00", "03-29T22:00")),
        (YEAR, "2026-03-29 02:30", "2026-03-29 03:15", ("03-29T01:00", "03-29T01:15")),
        (YEAR, "2026-10-25 02:30", "2026-10-25 03:00", ("10-25T00:30", "10-25T02:00")),
        (AFTER_CHANGE, "02:30", None, ("10-25T01:30", None)),
    ],
)
def test_bounds_are_read_as_typed(span, since, until, expected):
    assert parse_time_bounds(since, until, BERLIN, tuple(map(to_clock_s, span))) == list(map(to_clock_s, expected))


def test_yesterday_ends_when_today_begins():
    assert parse_time_bounds(None, "Yesterday", BERLIN, None)[1] == parse_time_bounds("today", None, BERLIN, None)[0]


@pytest.mark.parametrize(
    ("span", "since", "until", "expected_message"),
    [
        (UNDATED, "2026-05-01", None, "no UTC timestamps.*1:30"),
        (UNDATED, "2:00", "1:30", '--until "1:30" must be later than --since "2:00"'),
        (MORNING, "09:00", "08:00", "must be later"),
        (MORNING, "1:30", None, "write 01:30 for the time of day, or 90 for seconds"),
        (YEAR, None, "08:00", 'needs a date, like "2026-12-01 08:00"'),
        *((MORNING, text, None, "cannot read") for text in ("01/05/2026", "25:00", "13pm", "2026-02-30", "-5", "nan")),
        (MORNING, None, "9999-12-31", "cannot read"),
    ],
)
def test_invalid_bounds_name_the_cause(span, since, until, expected_message):
    with pytest.raises(UsageError, match=expected_message):
        parse_time_bounds(since, until, BERLIN, tuple(map(to_clock_s, span)))
