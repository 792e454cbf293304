"""The ego speed from the road's flow, for when features fail; and the calibration that lane markings give."""

import math

import numpy as np

from eventcone_stages.calibration.moving.mount import LANE_WIDTH, SelfCalibration
from eventcone_stages.sfm.feature_masks import FeatureMasks
from eventcone_stages.sfm.lane_markings import LaneMarkings
from eventcone_stages.sfm.road_flow import RoadFlow

RELATIVE_SIGMA, SIGMA_MPS = 0.06, 0.5
"""The error of the flow, given the camera: from the horizon's row, and from the width of the correlation's peak."""
SIGMA_GROWTH_MPS2 = 2.0
"""While the correlation does not support the speed."""
MIN_CONFIDENCE, MIN_RATE, MIN_GPS_MPS = 0.6, 2.5, 7.0
"""Of the flow, for calibration. A low rate is biased, and may be a footpath's."""
MARKINGS_INTERVAL_S = 0.5


class RoadSpeed:
    """Scales a `RoadFlow` to metres with `calibration`, and adds its cues to that."""

    def __init__(self, masks: FeatureMasks, calibration: SelfCalibration) -> None:
        self._masks, self._calibration = masks, calibration
        self._markings, self._sampled_s = LaneMarkings(), -math.inf
        self.reset()

    def reset(self) -> None:
        """Discard the flow, after a scene cut or before skipping images."""
        self._flow = RoadFlow()
        self.filter = self._flow.filter
        self._time_s: float | None = None
        self._duration_s = self.observed_s = 0.0
        """The duration of the images since the reset."""

    @property
    def speed_mps(self) -> float | None:
        """Along the vehicle, negative when reversing; None without evidence of motion."""
        return None if self.filter.rate is None else self.filter.rate * self._get_metres()

    @property
    def acceleration_mps2(self) -> float:
        return self.filter.acceleration * self._get_metres()

    @property
    def sigma_mps(self) -> float:
        """Of `speed_mps`, given the camera."""
        return math.hypot(RELATIVE_SIGMA * (self.speed_mps or 0.0), SIGMA_MPS, SIGMA_GROWTH_MPS2 * self.filter.unsupported_s)

    def update(self, grey: np.ndarray, time_s: float) -> None:
        """Add `grey`, in the view's pixels."""
        calibration, flow = self._calibration, self._flow
        self._duration_s, self._time_s = 0.0 if self._time_s is None else time_s - self._time_s, time_s
        self.observed_s += self._duration_s
        normal, ahead = calibration.camera.ground_normal, calibration.forward * math.copysign(1, calibration.forward[2])
        # Distances are under the initial focal length, so that a new estimate of it changes no raster.
        axes = np.column_stack([np.cross(normal, ahead), normal, ahead * calibration.intrinsics.zoom])
        row_sigma_px = self._masks.view.focal[1] * math.radians(calibration.camera.pitch_sigma_deg)
        lane_width = math.exp(LANE_WIDTH[0]) / calibration.camera.height_m
        flow.update(grey, time_s, self._masks.get_static_mask(), self._masks.view.matrix @ axes, row_sigma_px, lane_width)
        if rate := self._get_reliable_rate():
            self._markings.update(flow.raster, flow.valid, rate * self._duration_s)
            if time_s - self._sampled_s > MARKINGS_INTERVAL_S:
                self._sampled_s = time_s
                calibration.add_markings(self._markings.estimate_width(), self._markings.estimate_period(), abs(rate))

    def calibrate_mount(self, gps_mps: float | None) -> None:
        """Add the last step's direction, and its ratio to `gps_mps`, to the calibration."""
        if (rate := self._get_reliable_rate()) and (pixel := self._flow.vanishing_point.pixel) is not None:
            speed_mps = rate * abs(self._get_metres())
            self._calibration.add_motion(self._masks.view.unproject(pixel[None])[0] * speed_mps * self._duration_s, 0.0)
            if gps_mps and gps_mps > MIN_GPS_MPS and not self.filter.unsupported_s:
                self._calibration.add_speed_ratio(gps_mps / abs(speed_mps), self._duration_s)

    def _get_reliable_rate(self) -> float | None:
        rate, has_point = self.filter.rate, self._flow.vanishing_point.pixel is not None
        return rate if rate and has_point and abs(rate) > MIN_RATE and self.filter.confidence > MIN_CONFIDENCE else None

    def _get_metres(self) -> float:
        """Return the vehicle's forward distance for one unit of the flow."""
        calibration = self._calibration
        return math.copysign(calibration.camera.height_m * calibration.intrinsics.zoom, calibration.forward[2])
