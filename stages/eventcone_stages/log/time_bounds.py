"""Parses `since` and `until`, as users type them, into clock values."""

import re
from bisect import bisect_left
from contextlib import suppress
from datetime import date, datetime, time, timedelta, tzinfo

from eventcone_stages.errors import UsageError
from eventcone_stages.log.bins import Interval
from eventcone_stages.log.reader import is_utc_timestamp

UNITS_S = {"s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "hour": 3600, "d": 86400, "day": 86400}
MAX_OUTSIDE_S = 3600
"""A time such as 1:30 that is further from the recording as a time of day may be meant as minutes and seconds."""

_DAY = timedelta(days=1)
_DATE_FORMATS = ("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")
"""None has the day and the month as leading numbers, whose order depends on the country."""
_SECONDS = r"[0-5]\d(?:\.\d+)?"
_TIME_OF_DAY = rf"(\d\d?)(?=:| ?[ap]m)(?::([0-5]\d)(?::({_SECONDS}))?)? ?([ap]m)? ?(z|utc|[-+]\d\d(?::?\d\d)?)?"


def parse_time_bounds(since: str | None, until: str | None, zone: tzinfo, span: Interval | None) -> list[float | None]:
    """Return the clock values of `since` and `until` in `zone`, for a log that covers `span`. Raises `UsageError`.

    A blank bound is None. A time of day takes its date from the other bound, or else from `span`.
    """
    texts = {option: text.strip() for option, text in (("--since", since), ("--until", until)) if text and text.strip()}
    values = {option: _parse_bound(option, text, zone, span) for option, text in texts.items()}
    dated = {option: value for option, value in values.items() if isinstance(value, float)}
    bounds = dict(dated)
    for option, value in values.items():
        if isinstance(value, time):
            bounds[option] = _select_day(option, texts[option], value, span, next(iter(dated.values()), None))
    if len(bounds) == 2 and bounds["--since"] >= bounds["--until"]:
        raise UsageError(f'--until "{until}" must be later than --since "{since}"')
    return [bounds.get("--since"), bounds.get("--until")]


def _parse_bound(option: str, text: str, zone: tzinfo, span: Interval | None) -> float | time:
    """Return the clock value of `text`, or a time of day with its zone."""
    normalized = " ".join(text.lower().replace(", ", " ").split())
    is_dated = span is None or is_utc_timestamp(span[1])
    if match := re.fullmatch(rf"(\d{{1,7}}(?:\.\d*)?) ?(?:({'|'.join(UNITS_S)})s?)?", normalized):
        return (span[0] if span and is_dated else 0.0) + float(match[1]) * UNITS_S[match[2] or "s"]
    if not is_dated:
        if (elapsed_s := _parse_elapsed_s(normalized)) is None:
            raise UsageError(
                f'{option}: this recording has no UTC timestamps, so "{text}" is not a time in it; '
                "give seconds from its start, or a time such as 1:30 or 5min"
            )
        return elapsed_s
    if re.fullmatch(r"[1-9]\d{8,9}(\.\d*)?", normalized):
        return float(normalized)
    try:
        parsed = _parse_datetime(normalized, zone, includes_day=option == "--until")
        return parsed if isinstance(parsed, time) else _to_clock_s(parsed, span)
    except ValueError, OverflowError:
        examples = '2026-05-01, "2026-05-01 08:30", 08:30, or seconds from the start'
        raise UsageError(f'{option}: cannot read "{text}" as a time; write it like {examples}') from None


def _parse_elapsed_s(text: str) -> float | None:
    """Parse M:SS or H:MM:SS.

    >>> _parse_elapsed_s("1:30"), _parse_elapsed_s("1:02:05.5"), _parse_elapsed_s("1:75")
    (90.0, 3725.5, None)
    """
    if not re.fullmatch(rf"\d{{1,5}}(:[0-5]\d)?:{_SECONDS}", text):
        return None
    return sum(float(part) * 60**power for power, part in enumerate(reversed(text.split(":"))))


def _parse_datetime(text: str, zone: tzinfo, includes_day: bool) -> datetime | time:
    """Parse a date, a time of day, or both. With `includes_day`, a date alone is the end of that day."""
    with suppress(ValueError):
        return datetime.combine(_parse_date(text, zone) + _DAY * includes_day, time(), zone)
    if not (match := re.fullmatch(rf"(?:(.+?)[ t])??{_TIME_OF_DAY}", text)):
        parsed = datetime.fromisoformat(text.upper())
        return parsed.replace(tzinfo=parsed.tzinfo or zone)
    day_text, hour_text, minute, second, half, offset = match.groups()
    hour = datetime.strptime(f"{hour_text} {half}", "%I %p").hour if half else int(hour_text)
    iso_text = f"{hour:02}:{minute or '00'}:{(second or '00')}{(offset or '').replace('utc', 'z').upper()}"
    parsed_time = time.fromisoformat(iso_text)
    parsed_time = parsed_time.replace(tzinfo=parsed_time.tzinfo or zone)
    return datetime.combine(_parse_date(day_text, zone) + _DAY * (hour == 24), parsed_time) if day_text else parsed_time


def _parse_date(text: str, zone: tzinfo) -> date:
    if text in ("today", "yesterday"):
        return datetime.now(zone).date() - _DAY * (text == "yesterday")
    for date_format in _DATE_FORMATS:
        with suppress(ValueError):
            return date.strptime(text, date_format)
    if len(text) > len("2026-05-01"):
        raise ValueError(text)
    return date.fromisoformat(text.upper())


def _to_clock_s(local: datetime, span: Interval | None) -> float:
    """Convert `local`. A time that a change of the clocks skips is the moment of that change.

    A repeated time is its first occurrence, unless only the second is in `span`.
    """
    first_s, second_s = local.timestamp(), local.replace(fold=1).timestamp()
    if first_s <= second_s:
        return second_s if span and first_s < span[0] <= second_s else first_s
    seconds, new_offset = range(int(second_s), int(first_s) + 1), local.replace(fold=1).utcoffset()
    return float(
        seconds[bisect_left(seconds, True, key=lambda s: datetime.fromtimestamp(s, local.tzinfo).utcoffset() == new_offset)]
    )


def _select_day(option: str, text: str, time_of_day: time, span: Interval | None, other_bound_s: float | None) -> float:
    """Return the occurrence of `time_of_day` on the proper side of `other_bound_s`, or else the one nearest to `span`."""

    def list_occurrences(clock_s: float) -> list[float]:
        day = datetime.fromtimestamp(clock_s, time_of_day.tzinfo).date()
        return [_to_clock_s(datetime.combine(day + _DAY * offset, time_of_day), span) for offset in (-1, 0, 1)]

    if other_bound_s is not None and is_utc_timestamp(other_bound_s):
        occurrences = list_occurrences(other_bound_s)
        if option == "--until":
            return min(clock_s for clock_s in occurrences if clock_s > other_bound_s)
        return max(clock_s for clock_s in occurrences if clock_s < other_bound_s)
    start_s, end_s = span or (datetime.now().timestamp(),) * 2
    first_day, last_day = (datetime.fromtimestamp(clock_s, time_of_day.tzinfo).date() for clock_s in (start_s, end_s))
    if first_day != last_day and end_s - start_s > _DAY.total_seconds():
        raise UsageError(f'{option}: the log covers several days, so "{text}" needs a date, like "{last_day} {text}"')
    if first_day == last_day:
        is_day_end = option == "--until" and time_of_day.replace(tzinfo=None) == time()
        clock_s = list_occurrences(end_s)[1 + is_day_end]
    else:
        clock_s = min(list_occurrences(end_s), key=lambda clock_s: max(start_s - clock_s, clock_s - end_s))
    elapsed_s = _parse_elapsed_s(text) if text[1] == ":" else None
    if elapsed_s is not None and elapsed_s <= end_s - start_s and max(start_s - clock_s, clock_s - end_s) > MAX_OUTSIDE_S:
        raise UsageError(
            f'{option}: "{text}" is ambiguous; write 0{text} for the time of day, or {elapsed_s:g} for seconds from the start'
        )
    return clock_s
