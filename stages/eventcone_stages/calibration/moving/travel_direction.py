"""The vehicle's direction of travel in camera axes. It lies in the road plane, so it gives pitch and yaw."""

import math
from collections import deque

import numpy as np

CORRELATION_LENGTH_M = 10.0
"""The distance over which the camera tilt from road and suspension is correlated."""
TILT_SIGMA_DEG = 0.4
"""The sigma of that tilt."""
MIN_SIGMA_DEG = 0.15
MAX_SEGMENT_COUNT = 300
MAX_SEGMENT_M = 4.0
"""The history covers about 1 km, so that the estimate adapts to a displaced or remounted camera."""
CURVATURE_PER_M = 0.01
"""Above this curvature (rad/m) the camera's path deviates from the vehicle's axis, and is down-weighted."""
REAR_FACING_M = 60.0
"""A longer net backward distance implies a rear-facing camera."""


class TravelDirection:
    """The median direction over short segments of the drive."""

    def __init__(self) -> None:
        self._segments: deque[np.ndarray] = deque(maxlen=MAX_SEGMENT_COUNT)
        self._pending = np.zeros(3)
        self._distance_m = self._net_m = 0.0

    def add(self, translation: np.ndarray, yaw_rad: float) -> None:
        """Add a `translation` (3,) in camera axes, during which the camera rotated by `yaw_rad`."""
        distance_m = math.hypot(*translation)
        if distance_m < 0.02 or abs(translation[2]) < 0.5 * distance_m:
            return
        self._net_m = min(max(self._net_m + translation[2], -3 * REAR_FACING_M), 3 * REAR_FACING_M)
        self._pending = self._pending + translation * math.copysign(
            1 / (1 + (yaw_rad / distance_m / CURVATURE_PER_M) ** 2), translation[2]
        )
        if self._pending[2] > min(0.3 + 0.05 * self._distance_m, MAX_SEGMENT_M):
            self._segments.append(self._pending)
            self._distance_m, self._pending = self._distance_m + self._pending[2], np.zeros(3)

    def estimate_direction(self) -> tuple[np.ndarray, float]:
        """Return the (3,) direction, with z = 1, and its sigma in degrees, which is infinite before any motion."""
        if not self._segments:
            return np.array([0.0, 0.0, 1.0]), math.inf
        segments = np.array(self._segments)
        lengths = segments[:, 2]
        slopes = segments / lengths[:, None]
        median = np.quantile(slopes, 0.5, axis=0, weights=lengths, method="inverted_cdf")
        scatter_deg = max(math.degrees(np.average(np.abs(slopes[:, 1] - median[1]), weights=lengths)), TILT_SIGMA_DEG)
        return median, math.hypot(MIN_SIGMA_DEG, scatter_deg / math.sqrt(lengths.sum() / CORRELATION_LENGTH_M))

    def is_rear_facing(self, default: bool) -> bool:
        """Return whether the camera faces the rear, or `default` until the net distance exceeds `REAR_FACING_M`."""
        return self._net_m < 0 if abs(self._net_m) > REAR_FACING_M else default
