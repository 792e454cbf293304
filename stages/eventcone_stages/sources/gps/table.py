"""GPS logs as CSV, from loggers, phone apps and dashcam viewers."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from math import nan
from pathlib import Path

import numpy as np
from dateutil.parser import parse

from eventcone_stages.parsing.degrees import LOCATION_COLUMNS, parse_degrees
from eventcone_stages.parsing.tables import Table, read_table
from eventcone_stages.sources.gps.track import DAY_S, GpsTrack, make_track, unwrap_days
from eventcone_stages.sources.gps.velocity import MPS_PER_UNIT

_SPEEDS = {
    "m/s": ("speed m/s", "speed mps"),
    "km/h": ("speed km/h", "speed kph", "speed kmph", "kph"),
    "mph": ("speed mph",),
    "knots": ("speed knots", "speed kn", "speed kt", "speed kts"),
}
_UTC_TIMES = ("utc", "time utc", "utc time", "timestamp utc", "date time utc", "gps time")
_COLUMNS = {
    **LOCATION_COLUMNS,
    "time": ("timestamp", "date time", *_UTC_TIMES, "time s", "utc s", "seconds", "offset s", "elapsed s", "t", "date"),
    "utc": _UTC_TIMES,
    "date": ("utc date", "date utc"),
    "speed": ("velocity", "gps speed"),
    "course": ("course deg", "heading", "heading deg", "bearing", "direction"),
} | _SPEEDS
_TIME_OF_DAY = re.compile(
    r"T?(\d\d?):(\d\d):(\d\d(?:[.,]\d+)?)\s*(?:([AP])\.?M\.?)?\s*(Z|UTC|GMT)?\s*(?:([-+])(\d\d):?(\d\d)?)?$", re.IGNORECASE
)
_SPREADSHEET_DAYS = 25_569  # from a spreadsheet's day 0 to 1970


def read_gps_table(path: Path, near_s: float | None = None) -> GpsTrack:
    """A table of time, latitude and longitude, and perhaps speed and course.

    `near_s`, about when the video was recorded, dates bare times of day and tells 1 February from 2 January.
    """
    table = read_table(path, _COLUMNS, optional=list(_COLUMNS)[3:])
    if not len(table):
        return make_track([])
    times_s, dated, has_zone = _parse_times(table, near_s)
    unit = next((unit for unit in _SPEEDS if unit in table), None)
    speed_and_course = [
        table.parse_numbers(c, nan) if c in table else np.full(len(table), nan) for c in (unit or "speed", "course")
    ]
    rows = np.column_stack(
        [times_s, parse_degrees(table, "latitude", nan), parse_degrees(table, "longitude", nan), *speed_and_course]
    )
    return make_track(rows, dated, has_zone or "utc" in table, MPS_PER_UNIT[unit] if unit else nan, infer_unit=not unit)


def _parse_times(table: Table, near_s: float | None) -> tuple[np.ndarray, bool, bool]:
    """Seconds; whether they are since 1970 rather than since the video's start; whether they are surely UTC."""
    column = "utc" if "utc" in table else "time"
    texts = table.get_strings(column)
    if not any(":" in text for text in texts):
        return _parse_numeric_times(table, table.parse_numbers(column))
    days = table.get_strings("date") if "date" in table else [""] * len(table)
    seconds, has_zone = np.empty(len(table)), False
    for row, text in enumerate(texts):
        if not (match := _TIME_OF_DAY.search(text)):
            raise table.make_error(row, f'the time "{text[:40]}" is not like 2030-12-31 14:05:09, with its seconds')
        hour, minute, second, meridiem, utc, sign, zone_hours, zone_minutes = match.groups("")
        hours = int(hour) % 12 + 12 * (meridiem.upper() == "P") if meridiem else int(hour)
        zone_s = int(sign + "1") * (int(zone_hours or 0) * 3600 + int(zone_minutes or 0) * 60)
        seconds[row] = hours * 3600 + int(minute) * 60 + float(second.replace(",", ".")) - zone_s
        days[row], has_zone = (text[: match.start()].strip(" ,") or (days[row] if days[row] != text else ""), bool(utc or sign))
    if any(days):
        return _parse_dates_s(table, days, near_s) + seconds, True, has_zone
    is_relative = seconds[0] < 60 and not has_zone  # 00:00:01 counts from the video's start
    return (seconds, False, False) if is_relative else (*unwrap_days(seconds, near_s), has_zone)


def _parse_numeric_times(table: Table, numbers: np.ndarray) -> tuple[np.ndarray, bool, bool]:
    """Seconds or milliseconds since 1970, a spreadsheet's days, or seconds into the video."""
    first = numbers[0]
    if first > 1e8:
        seconds = numbers / 1000 if first > 1e11 else numbers
        table.check_rows((seconds > 9e8) & (seconds < 4e9), "the time is neither seconds nor milliseconds since 1970")
        table.check_rows(np.array([len(numbers) < 3 or np.ptp(numbers) > 0]), "every row has this time; was it rounded?")
        return seconds, True, True
    if 36_526 < first < 73_000 and np.ptp(numbers) < len(numbers) / 1000:
        return ((numbers - _SPREADSHEET_DAYS) * DAY_S).round(2), True, False
    return numbers, False, False


def _parse_dates_s(table: Table, days: list[str], near_s: float | None) -> np.ndarray:
    """Each row's date in seconds since 1970, with one order of day and month for the whole file."""
    candidates = [{day: _parse_date_s(day, day_first) for day in set(days)} for day_first in (True, False)]
    valid = [candidate for candidate in candidates if not np.isnan(list(candidate.values())).any()]
    if not valid:
        row = next(row for row, day in enumerate(days) if any(np.isnan(candidate[day]) for candidate in candidates))
        raise table.make_error(row, f'"{days[row][:40]}" is not a date like the others')
    if valid[0] != valid[-1]:
        valid = [candidate for candidate in valid if near_s and abs(candidate[days[0]] + DAY_S / 2 - near_s) < 2 * DAY_S]
        if len(valid) != 1:
            raise table.make_error(0, f'"{days[0]}" may have the day or the month first; write dates as 2030-12-31')
    return np.array([valid[0][day] for day in days])


def _parse_date_s(day: str, day_first: bool) -> float:
    """Dates with the year first go on with the month, and dates with dots start with the day."""
    day_first = not re.match(r"\d{4}", day) and (day_first or "." in day)
    with suppress(ValueError, OverflowError):
        date = parse(day.replace(":", "-"), default=datetime(1, 1, 1), dayfirst=day_first, ignoretz=True)
        written = [int(number) for number in re.findall(r"\d+", day)]
        swapped = len(written) == 3 and written[0] < 100 and written[0] != (date.day if day_first else date.month)
        if date.year >= 2000 and not swapped:  # the parser swaps day and month rather than fail
            return date.replace(tzinfo=UTC).timestamp()
    return nan
