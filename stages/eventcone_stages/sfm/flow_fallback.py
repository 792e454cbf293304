"""Decides when the road's flow gives the speed instead of the features, and when static features show a stop."""

import math
from collections import deque

import numpy as np

from eventcone_stages.calibration.camera_motion import match_views
from eventcone_stages.sfm.road_speed import RoadSpeed
from eventcone_stages.sfm.scale_estimator import FramePair

UNCONFIRMED_CORRELATION, CONFIRMED_CORRELATION, CERTAIN_CORRELATION = 0.3, 0.55, 0.7
"""Of the map's road homography. Below the first any flow takes precedence, and below the second a confident one.
Above the third the flow is not measured, and cannot contradict the map."""
MAX_SPEED_RATIO = 1.3
"""A map whose speed differs from the flow's by more than this factor follows something other than the scene."""
HANDOVER_S = 1.0
"""For this duration a map keeps the status that a confirmation, or a scale from the flow, gave it."""
MAX_ACCELERATION_MPS2 = 10.0
"""Within `HANDOVER_S` of a flow, the speed of an unconfirmed map must be reachable from that flow's."""
MIN_OBSERVED_S, QUIET_ACTIVITY, MAX_STANDING_CONFIDENCE = (1.0, 0.15), 0.18, 0.15
"""A stop begins only with a lower confidence in a flow, after one has had time to show: less if the lane is quiet."""
SLOW_FLOW_MPS, PASSING_S = 12.0, 2.5
"""A faster flow right after a stop is an undetected oncoming vehicle, unless it lasts longer than one takes to pass.
At the very start, the stop is the less certain of the two. A slower one is people walking by, unless the view changes."""
HISTORY_INTERVAL_S, HISTORY_S = 0.5, 4.0
"""A stop also needs the view to last. Over `HISTORY_S` the scene behind a raindrop changes its appearance."""
MIN_STATIC_FRACTIONS = (0.45, 0.3)
"""Of that view: for a stop to begin, and to continue."""
MAX_STATIC_FRACTIONS = (0.55, 0.3)
"""For a slow flow to begin: ordinarily, and after a stop."""


class FlowFallback:
    """Call `update` on each tracked image. Unless `is_enabled`, it never gives a speed, and confirms every stop."""

    def __init__(self, road: RoadSpeed, is_enabled: bool) -> None:
        self.road, self._is_enabled = road, is_enabled
        self._time_s = self._flow_s = self._confirmed_s = self._sampled_s = -math.inf
        self._images: deque[np.ndarray] = deque(maxlen=round(HISTORY_S / HISTORY_INTERVAL_S))
        self._static_fraction: float | None = None
        self._flow_mps = 0.0
        self.is_active = False
        """Whether `road` gives the speed."""

    @property
    def speed_mps(self) -> float | None:
        """That of `road` while it takes precedence."""
        return self.road.speed_mps if self.is_active else None

    def reset(self) -> None:
        """Discard the flow and the view, after a scene cut."""
        self.road.reset()
        self._images.clear()
        self.is_active, self._sampled_s = False, -math.inf

    def update(self, pair: FramePair, correlation: float, was_standing: bool, gps_mps: float | None) -> None:
        """Add the image of `pair`. `correlation` is that of the map's road homography, and 0 without a map."""
        road, previous_mps, self._time_s = self.road, self.speed_mps or 0.0, pair.stamp.time_s
        if not self._is_enabled or correlation > CERTAIN_CORRELATION:
            road.reset()
        else:
            road.update(pair.grey, self._time_s)
        self._latest = pair.image.grey(pair.grey.shape[::-1])  # Not undistorted, since the lens estimate changes.
        if self._time_s - self._sampled_s >= HISTORY_INTERVAL_S:
            self._images.append(self._latest)
            self._sampled_s, self._static_fraction = self._time_s, None
        self._confirmed_s = self._time_s if correlation > CONFIRMED_CORRELATION else self._confirmed_s
        speed_mps, is_confident = road.speed_mps or 0.0, road.filter.confidence == 1
        is_trusted = is_confident and self._time_s - self._confirmed_s > HANDOVER_S
        has_precedence = correlation < (CONFIRMED_CORRELATION if previous_mps or is_trusted else UNCONFIRMED_CORRELATION)
        # Passing shadows and departing traffic resemble a flow, so a new one may be unlikely in one way at most.
        is_plausible = speed_mps * previous_mps > 0 or was_standing + (speed_mps < 0) + (not is_confident) < 2
        if speed_mps and not previous_mps and is_plausible:
            if abs(speed_mps) <= SLOW_FLOW_MPS:
                is_plausible = self._get_static_fraction() < MAX_STATIC_FRACTIONS[was_standing]
            elif was_standing:
                is_plausible = road.filter.confident_s > PASSING_S or road.observed_s < PASSING_S
        self.is_active = bool(speed_mps and has_precedence and is_plausible)
        if self.is_active:
            road.calibrate_mount(gps_mps)
            self._flow_s, self._flow_mps = self._time_s, speed_mps

    def contradicts_map(self, speed_mps: float, correlation: float, gps_mps: float | None) -> bool:
        """Return whether to discard a map with `speed_mps` and the road homography's `correlation`."""
        if flow_mps := self.speed_mps:
            ratio = speed_mps / math.copysign(gps_mps or flow_mps, flow_mps)
            return correlation < CERTAIN_CORRELATION and not 1 / MAX_SPEED_RATIO < ratio < MAX_SPEED_RATIO
        elapsed_s, flow_mps = self._time_s - self._flow_s, self._flow_mps
        is_reachable = abs(speed_mps - flow_mps) < (MAX_SPEED_RATIO - 1) * abs(flow_mps) + MAX_ACCELERATION_MPS2 * elapsed_s
        return elapsed_s < HANDOVER_S and correlation < (UNCONFIRMED_CORRELATION if is_reachable else CONFIRMED_CORRELATION)

    def confirms_stop(self, is_standing: bool) -> bool:
        """Return whether static features show the start of a stop, or if the vehicle `is_standing`, its continuation."""
        if self.is_active or not self._is_enabled or self._time_s - self._confirmed_s < HISTORY_S:
            return not self.is_active
        is_early = self.road.observed_s < MIN_OBSERVED_S[self.road.flow.compute_activity() < QUIET_ACTIVITY]
        if not is_standing and (is_early or self.road.filter.confidence > MAX_STANDING_CONFIDENCE):
            return False
        return self._get_static_fraction() > MIN_STATIC_FRACTIONS[is_standing]

    def _get_static_fraction(self) -> float:
        if self._static_fraction is None:
            self._static_fraction = match_views(self._images[0], self._latest).fraction
        return self._static_fraction
