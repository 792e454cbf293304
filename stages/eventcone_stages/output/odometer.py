"""Distance, driving time and top speed from the ego speed. Time with an unknown speed adds to none of them."""

import math
from collections.abc import Iterable
from statistics import median_low
from typing import TypedDict

from eventcone_stages.events.samples import is_continuous
from eventcone_stages.messages import Stamp

MAX_SIGMA_MPS, MAX_RELATIVE_SIGMA = 2.0, 0.5
"""A speed whose sigma exceeds both limits, such as the prior on the first frame, counts as unknown."""
MIN_DRIVING_MPS = 0.5
"""A lower speed is standing, so that noise at a traffic light adds no distance."""
TOP_SPEED_WINDOW_S = 1.0
"""The top speed is a median over this time, so that one bad frame does not set it."""


class Drive(TypedDict):
    """The `drive` entry of summary.json. None means unknown."""

    recorded_s: float
    speed_known_s: float
    driving_s: float | None
    distance_m: float | None
    top_speed_mps: float | None
    top_speed_sigma_mps: float | None


def is_informative(speed_mps: float, sigma_mps: float) -> bool:
    """Whether `speed_mps` is finite, and `sigma_mps` is small enough for it to be reported."""
    return math.isfinite(speed_mps) and sigma_mps <= max(MAX_SIGMA_MPS, MAX_RELATIVE_SIGMA * abs(speed_mps))


class Odometer:
    """Integrates the ego speed of one recording."""

    def __init__(self) -> None:
        self._previous: Stamp | None = None
        self._recorded_s = self._known_s = self._driving_s = self._distance_m = self._window_s = 0.0
        self._window: list[tuple[float, float]] = []
        self._top: tuple[float, float] | None = None

    def update(self, stamp: Stamp, speed_mps: float, sigma_mps: float) -> None:
        """Add the time from the previous frame to `stamp`, at `speed_mps`, which is NaN if unknown."""
        previous, self._previous = self._previous or stamp, stamp
        step_s, speed_mps = stamp.time_s - previous.time_s, abs(speed_mps)
        self._recorded_s += step_s
        if not (is_continuous(previous, stamp) and is_informative(speed_mps, sigma_mps)):
            self._window, self._window_s = [], 0.0
            return
        self._known_s += step_s
        if speed_mps >= MIN_DRIVING_MPS:
            self._driving_s += step_s
            self._distance_m += step_s * speed_mps
        self._window.append((speed_mps, sigma_mps))
        self._window_s += step_s
        if self._window_s >= TOP_SPEED_WINDOW_S - 1e-6:
            self._top = _select_top_speed([median_low(self._window), *([self._top] if self._top else [])])
            self._window, self._window_s = [], 0.0

    def get_drive(self) -> Drive:
        """Return the totals so far."""
        return _make_drive(self._recorded_s, self._known_s, self._driving_s, self._distance_m, self._top)


def sum_drives(drives: Iterable[Drive]) -> Drive:
    """Return the totals of `drives`, which must not overlap."""
    recorded_s = known_s = driving_s = distance_m = 0.0
    speeds = []
    for drive in drives:
        recorded_s, known_s = recorded_s + drive["recorded_s"], known_s + drive["speed_known_s"]
        driving_s, distance_m = driving_s + (drive["driving_s"] or 0), distance_m + (drive["distance_m"] or 0)
        if drive["top_speed_mps"] is not None:
            speeds.append((drive["top_speed_mps"], drive["top_speed_sigma_mps"] or 0.0))
    return _make_drive(recorded_s, known_s, driving_s, distance_m, _select_top_speed(speeds))


def _select_top_speed(speeds: list[tuple[float, float]]) -> tuple[float, float] | None:
    """Compare (speed, sigma) pairs by their lower bounds: the plain maximum would select the largest error."""
    return max(speeds, key=lambda pair: pair[0] - pair[1], default=None)


def _make_drive(
    recorded_s: float, known_s: float, driving_s: float, distance_m: float, top: tuple[float, float] | None
) -> Drive:
    return {
        "recorded_s": round(float(recorded_s), 3),
        "speed_known_s": round(float(known_s), 3),
        "driving_s": round(float(driving_s), 3) if known_s else None,
        "distance_m": round(float(distance_m), 2) if known_s else None,
        "top_speed_mps": round(float(top[0]), 2) if top else None,
        "top_speed_sigma_mps": round(float(top[1]), 2) if top else None,
    }
