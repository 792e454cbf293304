"""A camera's accelerometer. Its axes and mounting are unknown, so only the magnitude of a deviation is used."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

WINDOW_S = 0.5
"""To each side of a frame. Many cameras store one sample a second."""
MAX_ACCELERATION_G = 16.0
"""The widest range of consumer sensors; a larger value is corrupt."""
MIN_SAMPLE_COUNT = 3
"""For the median that gives the resting vector."""


@dataclass(frozen=True, eq=False)
class AccelerationSeries:
    """(N,) columns, in order of time."""

    times_s: np.ndarray
    deviations_g: np.ndarray
    """The distance of each sample from the resting vector."""
    is_clip_timed: bool = False
    """Its times count from the clip's first frame, and not from the start of the GPS log."""

    def find_peak_g(self, time_s: float) -> float | None:
        """Return the largest deviation within `WINDOW_S` of `time_s`, or None with no sample there."""
        first, stop = self.times_s.searchsorted([time_s - WINDOW_S, time_s + WINDOW_S])
        return float(self.deviations_g[first:stop].max()) if stop > first else None


def make_acceleration_series(samples: np.ndarray | Sequence[Sequence[float]]) -> AccelerationSeries | None:
    """Return the series for (N, 4) `samples` of seconds and x, y, z in g; None if they are too few or constant.

    A resting vector longer than 1 g shows that the unit is smaller than stated, and then it is the unit.
    """
    table = np.array(samples, float).reshape(-1, 4)
    table = table[np.isfinite(table[:, 0]) & (abs(table[:, 1:]) <= MAX_ACCELERATION_G).all(axis=1)]
    if len(table) < MIN_SAMPLE_COUNT or not np.ptp(table[:, 1:], axis=0).any():
        return None
    table = table[table[:, 0].argsort()]
    resting = np.median(table[:, 1:], axis=0)
    return AccelerationSeries(table[:, 0], np.linalg.norm(table[:, 1:] - resting, axis=1) / max(np.linalg.norm(resting), 1.0))
