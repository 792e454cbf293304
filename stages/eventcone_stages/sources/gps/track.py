"""A series of fixes, and the fix at any moment between them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import nan

import numpy as np

from eventcone_stages.messages import Fix
from eventcone_stages.sources.gps import filters
from eventcone_stages.sources.gps.acceleration import AccelerationSeries
from eventcone_stages.sources.gps.velocity import (
    STANDING_MPS,
    compute_max_gap_s,
    compute_velocities,
    estimate_velocities,
    infer_speed_unit,
    wrap_degrees,
)

DAY_S = 86_400
MAX_FIX_AGE_S = 1.0
"""How long a fix is valid with none after it, or before it."""
MAX_STEADY_GAP_S = 6.0
"""The longest gap that is interpolated because the speeds at its ends match the mean speed across it."""
STEADY_SPEED_TOLERANCE = 0.03
MAX_NO_FIX_STEP_S = 60.0
"""Rows with no fix extend a log only in steps up to this. Before the first fix, the receiver's clock may be anything."""


@dataclass(frozen=True, eq=False)
class GpsTrack:
    """(N,) columns, in order of time."""

    times_s: np.ndarray
    """From the start of the log, which may be before the first fix."""
    latitude_deg: np.ndarray
    longitude_deg: np.ndarray
    speed_mps: np.ndarray
    course_deg: np.ndarray
    start_s: float | None = None
    """The log's start in seconds since 1970, if it tells the date."""
    is_utc: bool = True
    """False when its times name no zone, and may be local."""
    aligned: bool = False
    """It starts at the video's first frame."""
    duration_s: float = 0.0
    """From the start to the last row, which may be after the last fix."""
    acceleration: AccelerationSeries | None = None
    time_scale: float | None = None
    """Real seconds for each second of the video, if the format states it."""
    no_fix_shift_s: float = 0.0
    """The clock of the records with a fix minus that of those before them, if it is a time zone's offset."""

    @cached_property
    def _is_interpolated(self) -> np.ndarray:
        """(N - 1,) for each step."""
        table, steps_s = np.c_[self.times_s, self.latitude_deg, self.longitude_deg], np.diff(self.times_s)
        mean_mps = compute_velocities(table[:-1], table[1:])[0]
        change_mps = np.maximum(abs(self.speed_mps[:-1] - mean_mps), abs(self.speed_mps[1:] - mean_mps))
        is_steady = (steps_s <= MAX_STEADY_GAP_S) & (change_mps < STEADY_SPEED_TOLERANCE * mean_mps)
        return is_steady | (steps_s <= compute_max_gap_s(self.times_s))

    def move_start(self, start_s: float) -> GpsTrack:
        """Return this dated track aligned to a video whose first frame is at `start_s`, since 1970."""
        shift_s = (self.start_s or start_s) - start_s
        acceleration = self.acceleration and replace(self.acceleration, times_s=self.acceleration.times_s + shift_s)
        times_s, duration_s = self.times_s + shift_s, self.duration_s + shift_s
        return replace(self, times_s=times_s, start_s=start_s, aligned=True, duration_s=duration_s, acceleration=acceleration)

    def interpolate_fix(self, time_s: float) -> Fix | None:
        """Return the fix at `time_s` from the start of the log, or None where the receiver had none."""
        after = int(self.times_s.searchsorted(time_s))
        i, j = max(after - 1, 0), min(after, len(self.times_s) - 1)
        if j < 0:
            return None
        if i < j and self._is_interpolated[i]:
            fraction = (time_s - self.times_s[i]) / (self.times_s[j] - self.times_s[i])
        else:
            i = j = min(i, j, key=lambda k: abs(self.times_s[k] - time_s))
            if abs(self.times_s[i] - time_s) > MAX_FIX_AGE_S:
                return None
            fraction = 0.0
        latitude, speed = (float(c[i] + fraction * (c[j] - c[i])) for c in (self.latitude_deg, self.speed_mps))
        longitude, course = (float(c[i] + fraction * wrap_degrees(c[j] - c[i])) for c in (self.longitude_deg, self.course_deg))
        return Fix(latitude, float(wrap_degrees(longitude)), speed, course % 360 if speed >= STANDING_MPS else nan)


def make_track(
    rows: np.ndarray | Sequence[Sequence[float]],
    dated: bool = True,
    is_utc: bool = True,
    mps_per_unit: float = 1.0,
    infer_unit: bool = False,
) -> GpsTrack:
    """A track from (N, 5) rows of time, latitude, longitude, speed and course, with NaN for what is missing.

    Times are since 1970 if `dated`, and else since the video's start. Corrupt and stale rows are discarded. Positions
    supply a missing speed or course. With `infer_unit` they also give the speed's unit, and `mps_per_unit` is the
    fallback, which is NaN to ignore the speeds.
    """
    table = np.array(rows, float).reshape(-1, 5)
    table = table[~filters.find_corrupt_times(table[:, 0])]
    has_fix = has_position(table[:, 1:3])
    first_s, last_s = _find_time_range_s(table[:, 0], table[has_fix, 0])
    table = table[has_fix]
    table = table[np.unique(table[:, 0], return_index=True)[1]]
    table = table[~filters.find_position_outliers(table)]
    table = table[~filters.find_stale_fixes(table, mps_per_unit)]
    table = table[~filters.find_position_outliers(table)]  # the first of a run of repeats may now be isolated
    speeds, courses = estimate_velocities(table)
    reported = table[:, 3] * ((infer_unit and infer_speed_unit(table)) or mps_per_unit)
    table[:, 3] = np.where(filters.find_speed_outliers(table[:, 0], reported), speeds, reported)
    table[:, 4] = np.where((table[:, 4] >= 0) & (table[:, 4] <= 360), table[:, 4], courses)
    times_s, latitudes, longitudes, speeds, courses = table[table[:, 3] < filters.MAX_SPEED_MPS].T.copy()
    start_s = first_s if dated and has_fix.any() else None
    origin_s = start_s or 0.0
    return GpsTrack(times_s - origin_s, latitudes, longitudes, speeds, courses, start_s, is_utc, not dated, last_s - origin_s)


def has_position(coordinates_deg: np.ndarray) -> np.ndarray:
    """Return whether each of the (N, 2) `coordinates_deg` is valid. 0, 0 is a receiver with no fix."""
    return (abs(coordinates_deg) <= (90, 180)).all(axis=1) & (coordinates_deg != 0).any(axis=1)


def unwrap_days(seconds_of_day: np.ndarray, near_s: float | None) -> tuple[np.ndarray, bool]:
    """Return the (N,) `seconds_of_day` unwrapped over midnight, and whether `near_s` gave them their date."""
    times_s = np.unwrap(seconds_of_day, period=DAY_S)
    if near_s is None:
        return times_s - times_s[0], False
    return times_s + round((near_s - times_s[0]) / DAY_S) * DAY_S, True


def _find_time_range_s(times_s: np.ndarray, fix_times_s: np.ndarray) -> tuple[float, float]:
    """Return the range of `fix_times_s`, extended over the `times_s` that are contiguous with it."""
    if not len(fix_times_s):
        return 0.0, 0.0
    times_s = np.sort(times_s)
    segments = np.cumsum(np.diff(times_s, prepend=-np.inf) > MAX_NO_FIX_STEP_S)
    first, last = segments[times_s.searchsorted([fix_times_s.min(), fix_times_s.max()])]
    return float(times_s[segments == first][0]), float(times_s[segments == last][-1])
