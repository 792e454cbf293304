"""Rates of change estimated over a sample window."""

import math
from collections.abc import Sequence
from statistics import fmean, linear_regression, median

import numpy as np

from eventcone_stages.events.driving_path import AFTER_S, BEFORE_S, SampleWindow
from eventcone_stages.events.samples import TrackSample, is_truncated

HALF_WINDOW_S = 0.5
MAX_BRAKING_MPS2 = 11.0
"""The limit of tyre friction; a higher deceleration is a measurement error."""
MAX_PATH_DEVIATION_M = 0.25
"""A larger deviation of the ego path from a quadratic curve is a lane change or a turn."""


def fit_slope(times_s: Sequence[float], values: Sequence[float]) -> tuple[float, float]:
    """Return the least-squares slope of three or more `values` over `times_s`, and its standard error.

    >>> fit_slope([0, 1, 2], [1, 3, 5])
    (2.0, 0.0)
    """
    rate, offset = linear_regression(times_s, values)
    squared_error = sum((value - offset - rate * time_s) ** 2 for time_s, value in zip(times_s, values, strict=True))
    mean_time_s = fmean(times_s)
    return rate, math.sqrt(squared_error / (len(values) - 2) / sum((time_s - mean_time_s) ** 2 for time_s in times_s))


def estimate_closing_speed(window: SampleWindow, track_id: int) -> tuple[float, float] | None:
    """Return the closing speed of `track_id` and its sigma in m/s, or None if `window` has too few observations.

    The range must decrease and the box must grow. Box growth is independent of the ground plane, so a bump or a plane
    error that shortens the range increases the sigma instead of raising an incident.
    """
    trajectory = [
        (sample, state) for sample, state in window.get_states(track_id, -HALF_WINDOW_S, HALF_WINDOW_S) if state.observed
    ]
    if len(trajectory) < max(3, len(window.get_samples(-HALF_WINDOW_S, HALF_WINDOW_S)) // 2):
        return None
    times_s = [sample.stamp.time_s - window.time_s for sample, _ in trajectory]
    rate, error = fit_slope(times_s, [state.range_m for _, state in trajectory])
    if all(state.y1 < state.y2 and not is_truncated(state, sample) for sample, state in trajectory):
        inverse_heights = [1 / (state.y2 - state.y1) for _, state in trajectory]
        near_end_m = fmean(state.range_m - state.length_m / 2 for _, state in trajectory)
        scale_rate = fit_slope(times_s, inverse_heights)[0] / fmean(inverse_heights) * near_end_m
        error = math.hypot(error, max(scale_rate - rate, 0.0) * 0.75)
    return -rate, math.hypot(error, 0.05 * rate)


def estimate_braking(window: SampleWindow) -> tuple[float, float, float] | None:
    """Return the ego deceleration over one second in m/s2, its sigma, and the initial speed in m/s.

    Return None if the speeds in `window` are invalid or show no braking.
    """
    samples = window.get_samples(-2 * HALF_WINDOW_S, 3 * HALF_WINDOW_S)
    use_gps = all(sample.stamp.fix and sample.stamp.fix.speed_mps >= 0 for sample in samples)
    if not use_gps and any(sample.ego.motion == "lost" for sample in samples):
        return None
    speeds = [(sample.stamp.time_s - window.time_s, _get_ego_speed_mps(sample, use_gps)) for sample in samples]
    before, during = [v for t, v in speeds if t < -0.45], [(t, v) for t, v in speeds if abs(t) <= 0.55]
    after = [v for t, v in speeds if t > 0.45]
    if not before or not after or len(during) < 3 or during[0][1] - during[-1][1] < 1:
        return None
    rate, error = fit_slope(*zip(*during, strict=True))
    decelerations = [(v - w) / (u - t) for (t, v), (u, w) in zip(speeds, speeds[2:], strict=False)]
    if max(map(abs, decelerations)) > 1.5 * MAX_BRAKING_MPS2 or -rate > MAX_BRAKING_MPS2:
        return None
    sustained = min(-rate, median(before) - median(after))
    pose_decelerations = [-sample.ego.acceleration_mps2 for sample in window.get_samples(-HALF_WINDOW_S, HALF_WINDOW_S)]
    if not use_gps and not math.isnan(sum(pose_decelerations)):  # Unlike the speed, it has no step at a scale update.
        sustained = min(sustained, fmean(pose_decelerations))
    ego = window.sample.ego
    relative_sigma = 0.0 if use_gps else ego.speed_sigma_mps / max(median(before), 1.0)
    return sustained, math.hypot(error, relative_sigma * sustained), during[0][1]


def is_manoeuvring(window: SampleWindow) -> bool:
    """Return whether the ego vehicle changed lane or turned within `window`."""
    path = np.array([sample.ego.position for sample in window.get_samples(-BEFORE_S, AFTER_S)])
    if len(path) < 5 or abs(path[-1] - path[0]) < 5:
        return True
    path = (path - path[0]) / (path[-1] - path[0]) * abs(path[-1] - path[0])
    design = np.vander(path.real / path.real[-1], 3)
    return bool(np.abs(design @ np.linalg.lstsq(design, path.imag)[0] - path.imag).max() > MAX_PATH_DEVIATION_M)


def _get_ego_speed_mps(sample: TrackSample, use_gps: bool) -> float:
    return sample.stamp.fix.speed_mps if use_gps and sample.stamp.fix else sample.ego.speed_mps
