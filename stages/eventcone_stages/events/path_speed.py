"""The one speed of a road user, from a fit of distance against time over its path in the speed area."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from eventcone_stages.events.grading import has_valid_speed
from eventcone_stages.events.samples import TrackSample, TrackState, is_truncated

MIN_MOVING_MPS = 0.5
"""Slower samples count as stationary, and their time is excluded from the fit."""
MIN_PATH_S, MIN_POINT_COUNT = 0.35, 3
"""A shorter path gives no speed."""
MAX_STEP_S = 1.05
"""The path is not continued over a longer gap, in which the object may have stopped or turned."""
MAX_POINT_COUNT = 64
"""Every second point of a longer path is dropped, which bounds memory and the fit's time."""
MAX_SPAN_FRACTION = 0.4
"""Slopes are taken between points that are at most this fraction of the path apart. One jump of the position, as when
the class and so the size prior changes, then affects under half of them."""
MAD_TO_SIGMA = 1.4826
MIN_BOX_HEIGHT_PX = 20.0
"""Replaces the speed area in logs of version 0.2 and earlier, which do not store it: about a car at the area's far end."""


class Speed(NamedTuple):
    """A speed with its standard deviation, which includes that of the calibration."""

    value_mps: float
    sigma_mps: float


def is_speed_measurable(state: TrackState, sample: TrackSample) -> bool:
    """Return whether `state` is a whole, detected and moving object with a valid speed in the speed area of `sample`."""
    max_range_m = sample.ego.max_speed_range_m
    is_in_area = state.y2 - state.y1 >= MIN_BOX_HEIGHT_PX if math.isnan(max_range_m) else state.range_m <= max_range_m
    is_moving = is_in_area and state.speed_mps >= MIN_MOVING_MPS and has_valid_speed(state)
    return is_moving and bool(state.observed) and abs(state.vx_mps) + abs(state.vz_mps) > 0 and not is_truncated(state, sample)


class PathSpeedEstimator:
    """Accumulates the distance that one object moves in the speed area, and fits its speed once."""

    def __init__(self) -> None:
        self.path_s = 0.0
        """The time in motion that the path covers."""
        self.speed: Speed | None = None
        """The result of `finalize_speed`. It never changes once it is set."""
        self._latest: tuple[TrackState, TrackSample] | None = None
        self._distance_m, self._step_count, self._stride = 0.0, 0, 1
        self._previous: tuple[float, complex] | None = None
        self._points: list[tuple[float, float, float]] = []
        """The time in motion, the distance, and the tracker's relative speed sigma."""

    @property
    def is_measuring(self) -> bool:
        """Whether the speed was measurable in the latest sample."""
        return self._latest is not None and is_speed_measurable(*self._latest)

    def add_state(self, state: TrackState, sample: TrackSample) -> None:
        """Extend the path to `state` of `sample`, if its speed is measurable."""
        self._latest = state, sample
        if state.speed_mps < MIN_MOVING_MPS:
            self._previous = None
        if self.speed or not is_speed_measurable(state, sample):
            return
        position, velocity = state.position, state.velocity
        previous, self._previous = self._previous, (sample.stamp.time_s, position)
        if previous and (step_s := sample.stamp.time_s - previous[0]) <= MAX_STEP_S:
            # Only the displacement along the heading counts, so that position noise does not lengthen the path.
            self._distance_m += ((position - previous[1]) / velocity).real * abs(velocity)
            self.path_s += step_s
        elif self._points:
            return
        if self._step_count % self._stride == 0:
            self._points.append((self.path_s, self._distance_m, state.speed_sigma_mps / state.speed_mps))
        self._step_count += 1
        if len(self._points) > MAX_POINT_COUNT:
            self._points, self._stride = self._points[::2], 2 * self._stride

    def finalize_speed(self) -> Speed | None:
        """Return the object's one speed, fitted on the first call at which the path is long enough; None until then."""
        if self.speed is None and self.path_s >= MIN_PATH_S and len(self._points) >= MIN_POINT_COUNT:
            self.speed = _fit_speed(*np.array(self._points).T)
        return self.speed


def _fit_speed(times_s: np.ndarray, distances_m: np.ndarray, relative_sigmas: np.ndarray) -> Speed | None:
    """A Theil-Sen fit, in which each slope is weighted by its time span."""
    first, second = _list_point_pairs(len(times_s))
    spans_s = times_s[second] - times_s[first]
    slopes_mps = (distances_m[second] - distances_m[first]) / spans_s
    order = slopes_mps.argsort()
    cumulative_s = spans_s[order].cumsum()
    speed_mps = float(slopes_mps[order[(cumulative_s / cumulative_s[-1]).searchsorted(0.5)]])
    scatter_mps = MAD_TO_SIGMA * _compute_median(abs(slopes_mps - speed_mps)) * math.sqrt(MAX_SPAN_FRACTION)
    # The tracker's sigma is mostly that of the calibration and of the object's size, which a longer path does not reduce.
    sigma_mps = math.hypot(speed_mps * _compute_median(relative_sigmas), scatter_mps)
    return Speed(speed_mps, sigma_mps) if speed_mps >= MIN_MOVING_MPS / 2 and math.isfinite(distances_m[-1]) else None


@cache
def _list_point_pairs(point_count: int) -> tuple[np.ndarray, np.ndarray]:
    first, second = np.triu_indices(point_count, 1)
    is_near = second - first <= MAX_SPAN_FRACTION * point_count
    return first[is_near], second[is_near]


def _compute_median(values: np.ndarray) -> float:
    """`np.median` and `np.quantile` take ten times as long on so few `values`."""
    ordered = np.sort(values)
    return float(ordered[(len(values) - 1) // 2] + ordered[len(values) // 2]) / 2
