"""Self-calibration of the camera's mount and focal length while driving.

| Value | Cues |
|---|---|
| Pitch, yaw | The direction of travel, or of the lane, lies in the road plane; reference objects are on it |
| Roll | The road's normal; reference objects |
| Height | Reference objects; the lane's width; GPS speed against the road's flow |
| Focal length, distortion | Feature flow (see `intrinsics`); GPS speed against the road's flow; the period of lane dashes |
"""

import math
from dataclasses import replace

import numpy as np

from eventcone_stages.calibration.moving.gaussian import GaussianEstimate, InformationFilter, fuse_estimates
from eventcone_stages.calibration.moving.intrinsics import IntrinsicsEstimator
from eventcone_stages.calibration.moving.reference_objects import ReferenceObjects, fit_plane
from eventcone_stages.calibration.moving.travel_direction import CORRELATION_LENGTH_M, TravelDirection
from eventcone_stages.geometry.boxes import compute_iou_matrix
from eventcone_stages.geometry.camera import Camera, Lens, Origin
from eventcone_stages.messages import Objects

SAMPLE_INTERVAL_S = 0.25
MAX_OBJECT_COUNT = 800
VISIBLE_S = 4.0
"""The typical time for which an object is visible: its detections over this time count as one observation."""
DUPLICATE_IOU = 0.7
"""A box with this IoU with a previous one adds no information, however long it persists."""
MAX_TOTAL_WEIGHT = 16.0
"""Local cars and a detector's boxes deviate systematically from the class sizes, so more objects add nothing."""
MAX_SIGMA_RATIO = 0.7
"""An assumed value counts as estimated once its sigma is below this fraction of the initial sigma."""
LANE_WIDTH: GaussianEstimate = (math.log(3.5), 0.08)
"""The log of metres. Marked lanes are 2.7 to 3.75 m wide."""
MAX_LANE_SIGMA = 1.1 * LANE_WIDTH[1]
"""A height with a smaller relative sigma has nothing to gain from the lane, and may have come from it."""
DASH_PERIOD: GaussianEstimate = (math.log(13.0), 0.22)
"""The log of metres. On fast roads, national standards range from 9 m (Britain) through 12 (USA) to 18 m (Germany)."""
MIN_DASH_PERIOD_M, MIN_DASH_SPEED_MPS = 8.5, 16.0
"""Towns and slip roads have shorter patterns, which vary too much to be a cue."""
MIN_HEIGHT_M, MAX_HEIGHT_M = 0.6, 4.0
"""Of a mount. Objects that suggest a lower one are false detections, such as tail lights."""
TWO_LANE_RATIO = 1.8
"""Objects overrule the lane only if they give this multiple of its height, as when two lanes were measured as one."""
UNKNOWN: GaussianEstimate = (0.0, math.inf)


class SelfCalibration:
    """Accumulates cues, and maintains the best estimate in `camera`. Given values are held fixed."""

    def __init__(self, start: Camera) -> None:
        self.camera = self._start = start
        self._free = {name: start.origins.get(name, "given") != "given" for name in ("pitch", "roll", "height")}
        self.intrinsics = IntrinsicsEstimator(start)
        self._direction = TravelDirection()
        self._roll = InformationFilter(floor=0.8)  # degrees; roads are cambered
        self._log_scale = InformationFilter(floor=0.025)
        self._visual_height = _get_log_height(start)
        """The estimate of the log height without GPS."""
        self._lane_height = self._dash_scale = UNKNOWN
        """The logs of the height, and of the height times the zoom, that the lane markings give."""
        self._samples: list[ReferenceObjects] = []
        self._boxes = np.zeros((0, 4))
        self._sampled_s = self._solved_s = -math.inf
        self._first_s: float | None = None

    @property
    def forward(self) -> np.ndarray:
        """(3,) the vehicle's forward direction, in camera axes."""
        yaw = math.radians(self.camera.yaw_deg)
        return np.array([-math.sin(yaw), 0.0, math.cos(yaw)]) @ self.camera.level_from_cam

    def add_motion(self, translation: np.ndarray, yaw_rad: float) -> None:
        """Add a `translation` (3,) in camera axes, during which the camera rotated by `yaw_rad`."""
        self._direction.add(translation * (self.intrinsics.zoom, self.intrinsics.zoom, 1), yaw_rad)

    def add_road_normal(self, normal: np.ndarray, distance_m: float) -> None:
        """Add the road's (3,) `normal` in camera axes, measured over `distance_m`."""
        self._roll.add(math.degrees(math.atan2(normal[0], normal[1])), distance_m / CORRELATION_LENGTH_M / 1.5**2)

    def add_speed_ratio(self, ratio: float, duration_s: float) -> None:
        """Add the `ratio` of GPS to visual speed over `duration_s`. Visual speed scales with height x focal length."""
        self._log_scale.add(math.log(ratio * self.camera.height_m * self.intrinsics.zoom), duration_s / 0.08**2)

    def add_markings(self, width: float | None, period: float | None, rate: float) -> None:
        """Set the lane's `width` and its dashes' `period`, in heights under the initial focal length, at `rate` a second.

        All of a road shares one error, so a cue is not added to an initial camera that is already as precise as it.
        """
        log_height, sigma = _get_log_height(self._start)
        if width and self._free["height"] and sigma > MAX_LANE_SIGMA:
            value = LANE_WIDTH[0] - math.log(width)
            # Two unmarked lanes look too wide. Rails look too narrow, but unlike a truck's lane they are never dashed.
            if -2.5 * sigma < value - log_height < (math.log(MAX_HEIGHT_M) - log_height if period else 2 * sigma):
                self._lane_height = value, LANE_WIDTH[1]
        if period and self._start.focal_sigma > DASH_PERIOD[1]:
            height_m = self.camera.height_m
            if period * height_m > MIN_DASH_PERIOD_M and rate * height_m > MIN_DASH_SPEED_MPS:
                self._dash_scale = DASH_PERIOD[0] - math.log(period), DASH_PERIOD[1]

    def add_objects(self, objects: Objects) -> None:
        """Add the reference objects among `objects` to a bounded sample."""
        if objects.stamp.time_s - self._sampled_s < SAMPLE_INTERVAL_S or not any(self._free.values()):
            return
        sample = ReferenceObjects.from_objects(objects)
        boxes = sample.boxes
        sample = sample.take(compute_iou_matrix(boxes, self._boxes).max(axis=1, initial=0.0) < DUPLICATE_IOU)
        if not len(sample):
            return
        self._boxes = boxes
        weight = 1.0 if not self._samples else min(objects.stamp.time_s - self._sampled_s, 0.5) / VISIBLE_S
        self._sampled_s = objects.stamp.time_s
        self._samples.append(replace(sample, weights=sample.weights * weight))
        if len(self._samples) == 1:
            self._solved_s = -math.inf
        if sum(map(len, self._samples)) > MAX_OBJECT_COUNT:
            self._samples = [replace(f, weights=2 * f.weights) for f in self._samples[1::2]] or self._samples

    def update(self, time_s: float) -> Camera:
        """Return the estimate at `time_s`. It is recomputed frequently at first, and later once per second."""
        self._first_s = time_s if self._first_s is None else self._first_s
        if time_s - self._solved_s >= min(1.0, 0.2 * (time_s - self._first_s)):
            self._solved_s, self.camera = time_s, self._solve_camera()
        return self.camera

    def _solve_camera(self) -> Camera:
        focal = fused = self.intrinsics.estimate_focal()
        (product, sigma), height = self._log_scale.estimate, self._visual_height
        if self._start.origins.get("focal", "given") != "given":
            products = (self._log_scale.estimate, self._dash_scale)
            fused = fuse_estimates(focal, *((mean - height[0], math.hypot(error, height[1])) for mean, error in products))
        camera = replace(self._estimate_angles(self.intrinsics.update_lens(fused[0])), focal_sigma=fused[1])
        if math.isfinite((lane := self._lane_height)[1]):
            mean, log_sigma = _get_log_height(camera)
            camera = _set_log_height(camera, fuse_estimates((mean, max(log_sigma, lane[0] - mean - lane[1])), lane))
        if self._samples:
            camera = self._fit_to_objects(camera, ReferenceObjects.concatenate(self._samples))
        self._visual_height = height = _get_log_height(camera)
        if self._free["height"] and not math.isinf(sigma):
            camera = _set_log_height(camera, fuse_estimates(height, (product - focal[0], math.hypot(sigma, focal[1]))))
        return self._update_origins(camera)

    def _estimate_angles(self, lens: Lens) -> Camera:
        """Estimate the mount angles from the motion alone."""
        start, zoom = self._start, self.intrinsics.zoom
        pitch: GaussianEstimate = (
            math.degrees(math.atan(math.tan(math.radians(start.pitch_deg)) / zoom)),
            start.pitch_sigma_deg,
        )
        roll: GaussianEstimate = (start.roll_deg, start.roll_sigma_deg)
        if self._free["roll"]:
            roll = fuse_estimates(roll, self._roll.estimate)
        direction, sigma_deg = self._direction.estimate_direction()
        direction = direction * (1, 1, zoom)
        if self._free["pitch"]:
            vertical = replace(start, pitch_deg=0.0, roll_deg=roll[0]).ground_normal @ direction
            pitch = fuse_estimates(pitch, (math.degrees(math.atan(-vertical / direction[2])), sigma_deg))
        camera = replace(start, pitch_deg=pitch[0], pitch_sigma_deg=pitch[1], roll_deg=roll[0], roll_sigma_deg=roll[1])
        if sigma_deg < 1.0:
            rear_facing = self._direction.is_rear_facing(abs(start.yaw_deg) > 90)
            right, _, forward = camera.level_from_cam @ (-direction if rear_facing else direction)
            camera = replace(camera, yaw_deg=math.degrees(math.atan2(-right, forward)))
        return replace(camera, lens=lens)

    def _fit_to_objects(self, camera: Camera, sample: ReferenceObjects) -> Camera:
        """Refit the free values of `camera` so that the objects in `sample` are on the ground."""
        weights = sample.weights * min(1.0, MAX_TOTAL_WEIGHT / sample.weights.sum())
        contacts = sample.locate_contacts(replace(self.camera, lens=camera.lens))
        sigmas_m, prior = sample.compute_height_sigmas(contacts, self.camera.height_m), camera
        if self._free["height"]:  # a heavy-tailed prior: most cameras are in cars, but some are in trucks
            relaxed = fit_plane(replace(camera, height_sigma_m=1.0), contacts, sigmas_m, weights, iterations=4)
            gap_m = abs(relaxed.height_m - camera.height_m) * (relaxed.height_m > MIN_HEIGHT_M) - relaxed.height_sigma_m
            if _get_log_height(camera)[1] > MAX_LANE_SIGMA or relaxed.height_m > TWO_LANE_RATIO * camera.height_m:
                prior = replace(camera, height_sigma_m=max(camera.height_sigma_m, gap_m))
        fitted = fit_plane(prior, contacts, sigmas_m, weights, iterations=6)
        fields = {
            "pitch": ("pitch_deg", "pitch_sigma_deg"),
            "roll": ("roll_deg", "roll_sigma_deg"),
            "height": ("height_m", "height_sigma_m"),
        }
        return replace(camera, **{f: getattr(fitted, f) for name in fields if self._free[name] for f in fields[name]})

    def _update_origins(self, camera: Camera) -> Camera:
        sigmas = {"focal": "focal_sigma", "height": "height_sigma_m", "pitch": "pitch_sigma_deg", "roll": "roll_sigma_deg"}
        origins: dict[str, Origin] = dict(self._start.origins)
        for name, field in sigmas.items():
            if origins.get(name) == "assumed" and getattr(camera, field) < MAX_SIGMA_RATIO * getattr(self._start, field):
                origins[name] = "estimated"
        return replace(camera, origins=origins)


def _get_log_height(camera: Camera) -> GaussianEstimate:
    return math.log(camera.height_m), camera.height_sigma_m / camera.height_m


def _set_log_height(camera: Camera, estimate: GaussianEstimate) -> Camera:
    return replace(camera, height_m=math.exp(estimate[0]), height_sigma_m=estimate[1] * math.exp(estimate[0]))
