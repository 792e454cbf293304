"""Predicts when and where an object passes the camera, from its growth and its drift in the image.

At constant velocity the time to collision is s / (ds/dt) for the image scale s. The object passes at the lateral distance
(dx/dt) / (ds/dt) for its image position x, once the camera's yaw is removed. Neither depends on the focal length.
"""

import math
from statistics import median
from typing import NamedTuple

import numpy as np

WINDOW_S = 0.45
"""Steps that ended this recently are combined: five at 10 frames a second, and three at 5."""
MIN_STEP_COUNT = 2
MAX_TTC_S = 10.0
"""A slower growth is within the noise."""
MIN_GROWTH_SIGMA = 0.03
"""Per second: the error of the growth rate that is common to consecutive steps."""
HEIGHT_SIGMA_PX = 1.0
"""The error of the growth over the whole window, in pixels of the analysed image."""
MAX_EXTRAPOLATION = 3.0
"""The limit of the factor by which an earlier growth rate is raised to the present."""
YAW_SIGMA_RAD_S, RELATIVE_YAW_SIGMA = 0.02, 0.15
"""The error of the yaw rate: a constant part, and a proportional part from unknown lens distortion."""
MAX_DEPTH_DRIFT = 0.3
"""Per second: how fast a depth from the box may depart upwards from the measured growth. The hood and the image border
truncate the box of a near object, which would overestimate its depth."""
MIN_VISIBLE_FRACTION = 0.4
"""Of an object's height. With less, it is not detected."""
FRONT_DEPTH_M = 3.5
"""The clearance is the minimum from this depth, just ahead of a bumper, to the camera."""
CROSSING_SLOPES = (0.15, 0.4)
"""Lateral per forward motion: below the first an object shows its width to the ego vehicle, above the second its length."""
MAX_CLEARANCE_M = 1.3
"""An object that passes farther from the camera misses even a truck."""
MAD_TO_SIGMA = 1.48


class Step(NamedTuple):
    """The motion of one object between two consecutive samples."""

    end_s: float
    duration_s: float
    scale: float
    """The ratio of its image heights."""
    drift: float
    """The change of its normalized image x that the camera's yaw does not explain."""
    yaw_rad: float


class Appearance(NamedTuple):
    """What one box shows about an object of the typical size of its class."""

    depth_m: float
    bearing: float
    """The normalized image x of its centre, from the direction of travel."""
    height_px: float
    """In the analysed image."""
    box_width: float
    """In normalized image coordinates."""
    length_m: float
    width_m: float


class Approach(NamedTuple):
    """A collision course, as in the fields of `TrackFrame`."""

    contact_s: float
    """The `time_s` at which the object reaches the camera."""
    ttc_sigma_s: float
    closing_mps: float
    clearance_m: float


class ApproachFilter:
    """Combines the recent steps of one object."""

    def __init__(self) -> None:
        self._steps: list[Step] = []
        self._depth_m = math.inf

    def is_expired(self, time_s: float) -> bool:
        """Return whether no step is recent enough to be used at `time_s`."""
        return time_s - self._steps[-1].end_s >= WINDOW_S

    def update(self, step: Step, appearance: Appearance) -> Approach | None:
        """Add `step`, which ended at `appearance`, and return the prediction; None without a collision course."""
        self._steps = [*(earlier for earlier in self._steps if step.end_s - earlier.end_s < WINDOW_S), step]
        predicted_m = self._depth_m / step.scale * (1 + MAX_DEPTH_DRIFT * step.duration_s)
        self._depth_m = median((MIN_VISIBLE_FRACTION * appearance.depth_m, predicted_m, appearance.depth_m))
        if len(self._steps) < MIN_STEP_COUNT:
            return None
        rates = [((each.scale - 1) / each.duration_s, step.end_s - each.end_s) for each in self._steps]
        rate, rate_sigma = _combine_values([rate / max(1 - rate * age_s, 1 / MAX_EXTRAPOLATION) for rate, age_s in rates])
        if rate < max(1 / MAX_TTC_S, 2 * rate_sigma):
            return None
        clearance_m = self._estimate_clearance_m(1 / rate, appearance)
        ttc_sigma_s = math.hypot(rate_sigma, MIN_GROWTH_SIGMA, HEIGHT_SIGMA_PX / appearance.height_px / WINDOW_S) / rate**2
        approach = Approach(step.end_s + 1 / rate, ttc_sigma_s, self._depth_m * rate, clearance_m)
        return approach if clearance_m < MAX_CLEARANCE_M else None

    def _estimate_clearance_m(self, ttc_s: float, appearance: Appearance) -> float:
        """Return the lateral distance from the camera to the object's side when it passes, plus one sigma."""
        depth_m, contact_s = self._depth_m, self._steps[-1].end_s + ttc_s

        def compute_miss_m(step: Step) -> float:
            remaining_s = contact_s - step.end_s
            return step.drift * depth_m / ttc_s * remaining_s * (remaining_s + step.duration_s) / step.duration_s

        miss_m, sigma_m = _combine_values([compute_miss_m(step) for step in self._steps])
        yaw_rate = median(step.yaw_rad / step.duration_s for step in self._steps)
        slope = appearance.bearing - miss_m / depth_m
        front_shift_m = slope * min(FRONT_DEPTH_M, depth_m)
        # In a bend a moving object turns with the road, but a stationary one does not. Both must be on a collision course.
        offsets_m = (miss_m, miss_m - yaw_rate * ttc_s * depth_m / 2)
        distance_m = max(abs(median((offset_m, offset_m + front_shift_m, 0))) for offset_m in offsets_m)
        extent_m = float(np.interp(abs(slope), CROSSING_SLOPES, (appearance.width_m, appearance.length_m)))
        yaw_sigma_m = math.hypot(YAW_SIGMA_RAD_S, RELATIVE_YAW_SIGMA * yaw_rate) * ttc_s * depth_m
        return distance_m - min(extent_m, appearance.box_width * depth_m) / 2 + math.hypot(sigma_m, yaw_sigma_m)


def _combine_values(values: list[float]) -> tuple[float, float]:
    """Return the median of `values` and its sigma."""
    centre = median(values)
    return centre, MAD_TO_SIGMA * median(abs(value - centre) for value in values) / math.sqrt(len(values) - 1)
