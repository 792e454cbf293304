"""The records that dashcams write, and the track that a sequence of them gives."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from math import nan
from statistics import median_high
from typing import NamedTuple

import numpy as np

from eventcone_stages.errors import InputError
from eventcone_stages.sources.gps.acceleration import make_acceleration_series
from eventcone_stages.sources.gps.filters import find_corrupt_times
from eventcone_stages.sources.gps.time_alignment import find_zone_s
from eventcone_stages.sources.gps.track import GpsTrack, has_position, make_track

MIN_TIME_SCALE = 1.8
"""The slowest time-lapse is 2x. A smaller ratio of clock to playback time is jitter."""
MAX_CLOCK_ERROR_S = 10.0
"""Against the video's timestamps. A receiver that is not yet synchronized has a wrong position too."""


class UnsupportedFormatError(InputError):
    """A file has GPS data in a layout that no parser decodes."""


class Record(NamedTuple):
    """One record of any format, with NaN for what it lacks."""

    clock_s: float = nan
    """Seconds since 1970, in UTC or local time."""
    latitude_deg: float = nan
    longitude_deg: float = nan
    speed: float = nan
    """In the unit of its format."""
    course_deg: float = nan
    x_g: float = nan
    y_g: float = nan
    z_g: float = nan

    def with_acceleration(self, axes_g: Iterable[float]) -> Record:
        """Return a copy with the three `axes_g`."""
        x_g, y_g, z_g = axes_g
        return self._replace(x_g=x_g, y_g=y_g, z_g=z_g)


def to_clock_s(year: int, month: int, day: int, hour: int, minute: int, second: int) -> float:
    """Return seconds since 1970, or NaN for an invalid date. `year` may count from 2000."""
    try:
        date = datetime(year + 2000 * (year < 100), month, day, hour, minute, second, tzinfo=UTC)
    except ValueError, OverflowError:
        return nan
    return date.timestamp() if 2000 <= date.year < 2100 else nan


def convert_position(latitude: float, north_south: str, longitude: float, east_west: str) -> tuple[float, float]:
    """Return signed degrees from `latitude` and `longitude` as dddmm.mmmm and their hemispheres, or raise `ValueError`."""
    latitude, longitude = (value // 100 + value % 100 / 60 for value in (latitude, longitude))
    if not (0 <= latitude <= 90 and 0 <= longitude <= 180):
        raise ValueError(f"latitude {latitude} or longitude {longitude} is out of range")
    return latitude * (1, -1)[("N", "S").index(north_south)], longitude * (1, -1)[("E", "W").index(east_west)]


def make_dated_track(records: Sequence[Record], mps_per_unit: float) -> GpsTrack:
    """Return the track of a log whose `records` have only their clock, in UTC."""
    table = _make_table(records)
    track = make_track(table[:, :5], mps_per_unit=mps_per_unit)
    samples = np.c_[table[:, 0] - (track.start_s or nan), table[:, 5:]]
    return replace(track, acceleration=make_acceleration_series(samples))


def make_clip_track(
    records: Sequence[Record],
    offsets_s: Sequence[float] | None,
    duration_s: float,
    mps_per_unit: float,
    is_utc: bool,
    infer_unit: bool = False,
) -> GpsTrack:
    """Return the track of the `records` inside a clip of `duration_s`, including those that are empty or corrupt.

    `offsets_s` are their playback positions. Without them, the records are evenly spaced from the first frame on. The
    other parameters are those of `make_track`.
    """
    table = _make_table(records)
    ticks = np.arange(len(table), dtype=float) if offsets_s is None else np.array(offsets_s, float)
    has_fix = has_position(table[:, 1:3])
    is_timed = ~find_corrupt_times(np.where(has_fix, table[:, 0], nan))
    if is_timed.any():
        tick_s = _estimate_tick_s(ticks[is_timed], table[is_timed, 0])
        tick_s = tick_s if offsets_s is None or not 1 / MIN_TIME_SCALE < tick_s < MIN_TIME_SCALE else 1.0
        starts_s = table[:, 0] - ticks * tick_s
        start_s = float(median_high(starts_s[is_timed][: 5 if offsets_s is None else None]))  # skipped seconds accumulate
        if offsets_s is not None:
            is_timed &= abs(starts_s - start_s) <= MAX_CLOCK_ERROR_S + 0.02 * tick_s * ticks[-1]
        rows = np.c_[table[:, 0] - start_s, table[:, 1:5]][is_timed]
        no_fix_shift_s = _find_zone_shift_s(start_s - starts_s[: has_fix.argmax()])
    else:
        tick_s = 1.0 if offsets_s is not None or not duration_s else duration_s / len(table)
        start_s, no_fix_shift_s, rows = None, 0.0, _remove_held_rows(np.c_[ticks * tick_s, table[:, 1:5]])
    span_s = float(ticks[-1] * tick_s)
    return replace(
        make_track(rows, False, is_utc, mps_per_unit, infer_unit),
        start_s=start_s,
        aligned=offsets_s is not None or span_s + tick_s >= duration_s - 0.5,
        duration_s=span_s,
        acceleration=make_acceleration_series(np.c_[ticks * tick_s, table[:, 5:]]),
        time_scale=None if offsets_s is None else max(tick_s, 1.0),
        no_fix_shift_s=no_fix_shift_s,
    )


def _make_table(records: Sequence[Record]) -> np.ndarray:
    table = np.array(records, float).reshape(-1, len(Record._fields))
    return np.where(np.isfinite(table), table, nan)


def _estimate_tick_s(ticks: np.ndarray, clocks_s: np.ndarray) -> float:
    """Return the median slope of `clocks_s` over `ticks`, on baselines that are long enough to average out rounding."""
    is_new = np.diff(clocks_s, prepend=-np.inf) != 0
    ticks, clocks_s = ticks[is_new], clocks_s[is_new]
    lag = max(len(ticks) // 4, 1)
    tick_steps, steps_s = ticks[lag:] - ticks[:-lag], clocks_s[lag:] - clocks_s[:-lag]
    is_valid = (tick_steps > 0) & (steps_s > 0)
    return float(np.median(steps_s[is_valid] / tick_steps[is_valid])) if is_valid.any() else 1.0


def _find_zone_shift_s(shifts_s: np.ndarray) -> float:
    """Return the median of `shifts_s` between two clocks if it is the offset of a time zone, and else 0."""
    shifts_s = shifts_s[np.isfinite(shifts_s)]
    return find_zone_s(float(np.median(shifts_s)), MAX_CLOCK_ERROR_S) or 0.0 if len(shifts_s) else 0.0


def _remove_held_rows(table: np.ndarray) -> np.ndarray:
    """Remove the copies of a fix that are written with each frame. Copies that outlast a second are kept: it stands."""
    indices = np.arange(len(table))
    is_new = np.r_[True, (table[1:, 1:3] != table[:-1, 1:3]).any(axis=1)]
    ages_s = table[:, 0] - table[np.maximum.accumulate(indices * is_new), 0]
    return table[is_new | (ages_s >= 1.5)]
