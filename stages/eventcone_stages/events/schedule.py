"""Parses weekly schedules such as "mon-fri 22:00-06:00"."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

_DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_DAY_GROUPS = {"daily": range(7), "weekdays": range(5), "weekend": range(5, 7), "weekends": range(5, 7)}
_TIME_PATTERN = r"(\d{1,2})(?:[:.h](\d\d))?(?::00)? ?([ap]m)?"
_PERIOD_PATTERN = re.compile(rf"([a-z ,/-]*?):? ?{_TIME_PATTERN}-{_TIME_PATTERN}")
_FORMAT_HINT = 'expected a format such as "22:00-06:00", "mon-fri 07:00-19:00" or "sat sun 00:00-24:00"'
_DAY_MINUTES = 24 * 60


@dataclass(frozen=True)
class Period:
    """A weekly interval of local time, which may extend past midnight."""

    days: frozenset[int]
    """The weekdays on which the interval starts; Monday is 0."""
    start_minute: int
    minutes: int

    def contains(self, local_time: datetime) -> bool:
        day_offset, since_start = divmod(local_time.hour * 60 + local_time.minute - self.start_minute, _DAY_MINUTES)
        return since_start < self.minutes and (local_time.weekday() + day_offset) % 7 in self.days


def parse_schedule(texts: Sequence[str]) -> list[Period]:
    """Return one period for each of `texts`. Raise ValueError for an invalid one.

    >>> parse_schedule(["Fri 10pm to 6am"])
    [Period(days=frozenset({4}), start_minute=1320, minutes=480)]
    """
    parts = [_parse_period(text) for text in texts]
    for text, (days, _, _) in zip(texts, parts, strict=True):
        if not days and any(part[0] for part in parts):
            raise ValueError(f'other periods specify days, so "{text}" must too; "daily" means all')
    return [Period(_parse_days(days or "daily"), start, minutes) for days, start, minutes in parts]


def _parse_period(text: str) -> tuple[str, int, int]:
    normalized = re.sub(" ?[-\u2013\u2014] ?| to ", "-", " ".join(text.lower().split()))
    match = _PERIOD_PATTERN.fullmatch(normalized) if len(normalized) < 100 else None
    if not match:
        raise ValueError(f'"{text}" is not a period; {_FORMAT_HINT}')
    if match[7] and not match[4]:
        raise ValueError(f'"{text}" must specify am or pm for both times or for neither')
    start, end = _parse_minute(text, *match.group(2, 3, 4)), _parse_minute(text, *match.group(5, 6, 7))
    if start in (end, _DAY_MINUTES):
        raise ValueError(f'"{text}" has zero duration; a full day is 00:00-24:00')
    return match[1].strip(), start, end - start if end > start else end - start + _DAY_MINUTES


def _parse_minute(text: str, hour: str, minute: str | None, meridiem: str | None) -> int:
    hours = int(hour) % 12 + 12 * (meridiem == "pm") if meridiem else int(hour)
    total = hours * 60 + int(minute or 0)
    if total > _DAY_MINUTES or int(minute or 0) > 59 or (meridiem and not 1 <= int(hour) <= 12):
        raise ValueError(f'"{text}" has an hour or minute out of range')
    return total


def _parse_days(text: str) -> frozenset[int]:
    days: set[int] = set()
    for word in re.findall(r"[a-z-]+", text):
        if word in _DAY_GROUPS:
            days.update(_DAY_GROUPS[word])
        else:
            first, last = _parse_weekday(word.split("-", 1)[0]), _parse_weekday(word.split("-", 1)[-1])
            days.update((first + step) % 7 for step in range((last - first) % 7 + 1))
    if not days:
        raise ValueError(f'"{text}" specifies no day; {_FORMAT_HINT}')
    return frozenset(days)


def _parse_weekday(word: str) -> int:
    for index, name in enumerate(_DAYS):
        if len(word) >= 2 and name.startswith(word):
            return index
    raise ValueError(f'"{word}" is not a day of the week; {_FORMAT_HINT}')
