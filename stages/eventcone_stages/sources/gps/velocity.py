"""Speed and course from positions. A table is (N, 5): time, latitude, longitude, speed and course, in order of time."""

from math import nan

import numpy as np

EARTH_RADIUS_M = 6_371_000.0
MPS_PER_UNIT = {"m/s": 1.0, "km/h": 1 / 3.6, "mph": 0.44704, "knots": 1852 / 3600}
STANDING_MPS = 0.5
"""Below this, a receiver's course is noise."""
MAX_GAP_RANGE_S = (3.0, 15.0)
"""Bounds on the longest gap that is always interpolated, which is 2.5 median steps."""
SPEED_WINDOW_S = 1.0
"""Positions this far to each side give the speed where the file has none; nearer ones give mostly noise."""


def wrap_degrees(degrees: np.ndarray | float) -> np.ndarray | float:
    """Return `degrees` in the range -180 to 180."""
    return (degrees + 180) % 360 - 180


def compute_max_gap_s(times_s: np.ndarray) -> float:
    """Return the longest step in the (N,) `times_s` that is not a loss of signal."""
    return float(np.clip(2.5 * np.median(np.diff(times_s)), *MAX_GAP_RANGE_S)) if len(times_s) > 1 else MAX_GAP_RANGE_S[0]


def compute_velocities(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the speed and course from each row of `first` to that of `second`; the speed is NaN if no time passes."""
    north = second[:, 1] - first[:, 1]
    east = wrap_degrees(second[:, 2] - first[:, 2]) * np.cos(np.radians(first[:, 1]))
    steps_s = np.where(second[:, 0] > first[:, 0], second[:, 0] - first[:, 0], nan)
    return np.radians(np.hypot(east, north)) * EARTH_RADIUS_M / steps_s, np.degrees(np.arctan2(east, north)) % 360


def estimate_velocities(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the speed and course at each row of `table`, from the positions around it, never across a gap."""
    times_s, rows = table[:, 0], np.arange(len(table))
    segments = np.cumsum(np.diff(times_s, prepend=-np.inf) > compute_max_gap_s(times_s))
    first = np.minimum(times_s.searchsorted(times_s - SPEED_WINDOW_S), rows - 1)
    last = np.maximum(times_s.searchsorted(times_s + SPEED_WINDOW_S, "right") - 1, rows + 1)
    first, last = (
        np.maximum(first, segments.searchsorted(segments)),
        np.minimum(last, segments.searchsorted(segments, "right") - 1),
    )
    return compute_velocities(table[first], table[last])


def infer_speed_unit(table: np.ndarray) -> float | None:
    """Return the m/s in one unit of the speeds in `table`, or None if no unit matches the positions."""
    reported, measured_mps = table[:, 3], estimate_velocities(table)[0]
    moving = (measured_mps > 2 * STANDING_MPS) & (reported > 0)
    if not moving.any():
        return None
    ratio = float(np.median(measured_mps[moving] / reported[moving]))
    return next((unit for unit in MPS_PER_UNIT.values() if abs(ratio / unit - 1) < 0.06), None)  # mph and knots: 15%
