"""Finds the rows of a GPS log that are corrupt or stale. Tables are as in `velocity`; each result is an (N,) mask."""

import numpy as np

from eventcone_stages.sources.gps.velocity import STANDING_MPS, compute_velocities

MAX_SPEED_MPS = 120.0
"""Faster than any road vehicle, so the position is an outlier."""
MAX_ACCELERATION_MPS2 = 10.0
"""The limit of tyre friction."""
POSITION_NOISE_M = 3.0
"""Between consecutive fixes, including the rounding of their coordinates."""
MAX_END_STEP_RATIO = 30
"""A first or last row that is this many median steps from its neighbour has a corrupt time."""


def find_corrupt_times(times_s: np.ndarray) -> np.ndarray:
    """Find the `times_s`, in file order, that are not finite or are out of sequence. An unsorted log has no sequence."""
    is_corrupt = ~np.isfinite(times_s)
    indices = np.flatnonzero(~is_corrupt)
    times_s = times_s[indices]
    if len(indices) < 4 or np.mean(np.diff(times_s) >= 0) < 0.6:
        return is_corrupt
    before, middle, after = times_s[:-2], times_s[1:-1], times_s[2:]
    step_s = max(np.median(np.diff(times_s)), 1.0)
    is_early_copy = (middle == after) & (middle - before > 1.5 * step_s)  # it would displace `after`
    is_spike = np.r_[False, (before <= after) & ((middle < before) | (middle > after) | is_early_copy), False]
    if len(steps_s := np.diff(times_s[~is_spike])) > 1:
        is_spike[[0, -1]] = abs(steps_s[[0, -1]]) > MAX_END_STEP_RATIO * step_s
        is_spike[0] |= steps_s[0] <= 0 < np.median(steps_s)
    is_corrupt[indices[is_spike]] = True
    return is_corrupt


def find_position_outliers(table: np.ndarray) -> np.ndarray:
    """Find the rows of `table` that cannot be reached from either neighbour."""
    is_outlier = np.zeros(len(table), bool)
    if len(table) > 1:
        is_jump = compute_velocities(table[:-1], table[1:])[0] > MAX_SPEED_MPS
        is_outlier[1:-1] = is_jump[:-1] & is_jump[1:]
        inliers = table[~is_outlier]
        is_outlier[[0, -1]] = compute_velocities(inliers[[0, -2]], inliers[[1, -1]])[0] > MAX_SPEED_MPS
    return is_outlier


def find_speed_outliers(times_s: np.ndarray, speeds_mps: np.ndarray) -> np.ndarray:
    """Find the `speeds_mps` that are out of range, or impossibly far above or below both neighbours."""
    is_outlier = ~((speeds_mps >= 0) & (speeds_mps < MAX_SPEED_MPS))
    rates = np.diff(np.where(is_outlier, np.nan, speeds_mps)) / np.maximum(np.diff(times_s), 0.5)
    is_outlier[1:-1] |= (rates[:-1] * rates[1:] < 0) & (np.minimum(abs(rates[:-1]), abs(rates[1:])) > MAX_ACCELERATION_MPS2)
    return is_outlier


def find_stale_fixes(table: np.ndarray, mps_per_unit: float) -> np.ndarray:
    """Find the rows of `table` that repeat the previous position although the vehicle moved.

    Either the whole fix is repeated with a speed that is not zero, or the vehicle cannot have stopped for the repeats.
    `mps_per_unit` converts the speeds.
    """
    if len(table) < 2:
        return np.zeros(len(table), bool)
    is_equal = (table[1:, 1:] == table[:-1, 1:]) | (np.isnan(table[1:, 1:]) & np.isnan(table[:-1, 1:]))
    is_stale = np.r_[False, is_equal.all(axis=1) & (table[1:, 3] * mps_per_unit > POSITION_NOISE_M)]
    steps_s = np.diff(table[:, 0])
    distances_m = compute_velocities(table[:-1], table[1:])[0] * steps_s
    exceeds_standing_start = distances_m > POSITION_NOISE_M + MAX_ACCELERATION_MPS2 * steps_s**2 / 2
    is_repeat = np.r_[False, is_equal[:, :2].all(axis=1), False]
    for first, last in np.flatnonzero(np.diff(is_repeat)).reshape(-1, 2):  # rows first to last share a position
        if np.ptp(table[first + 1 : last + 1, 3]) > 0:  # speeds that change are measured; the position is only rounded
            continue
        has_jump_after = last < len(steps_s) and exceeds_standing_start[last]
        if has_jump_after and distances_m[last] > 2 * STANDING_MPS * (table[last + 1, 0] - table[first, 0]):
            is_stale[first + (first > 0) : last + 1] = True  # a log may start with the position from the last power-off
        elif first > 0 and exceeds_standing_start[first - 1] and last == len(steps_s) and table[first, 3] != 0:
            is_stale[first + 1 :] = True  # unless the first row already reports the stop, as after a collision
    return is_stale
