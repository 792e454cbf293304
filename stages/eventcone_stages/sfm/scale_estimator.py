"""Collects the scale cues of one frame pair, and applies them."""

import math
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from eventcone_stages.calibration.moving.gaussian import GaussianEstimate
from eventcone_stages.calibration.moving.mount import SelfCalibration
from eventcone_stages.calibration.moving.reference_objects import ReferenceObjects
from eventcone_stages.messages import Objects, Picture, Stamp
from eventcone_stages.sfm import scale
from eventcone_stages.sfm.feature_masks import FeatureMasks, is_in_boxes, sample_image
from eventcone_stages.sfm.road_homography import MIN_CORRELATION, MIN_SAMPLES, RoadFit, RoadPatch
from eventcone_stages.sfm.window import Window

STEP_HEIGHTS = (0.04, 6.0)
"""The minimum and maximum step that the road homography can measure, in camera heights."""
MAX_SPEED_MPS = 70.0
WIDE_CORRELATION = 0.3
WIDE_MARGIN = 0.2
"""The best of about 100 candidate speeds needs this correlation, and this margin over zero speed, to be significant."""
SUPPORTING_CORRELATION = 0.5
"""A lower one can occur by chance in a search over speeds, as on a blurred image after a crash."""
MIN_DEPTH_SNR = 12.0
"""A feature is a road cue if its inverse depth exceeds this many sigmas."""
PATCH_SCALES = (1.3, 3.0)
"""Features come from slightly more than the road patch; if textureless asphalt gives no cue, from the whole road."""
UNCONFIRMED_S = 0.3
CANDIDATE_TOLERANCE = 0.2
LONG_STEP_HEIGHTS = 0.3
"""Over a longer step the whole road patch moves by pixels, so static samples are an unmasked ego hood."""
CONVERGED_SIGMA = 0.025
CUE_INTERVAL_M_S = (1.5, 0.35)
"""Below `CONVERGED_SIGMA`, cues are collected only after this distance or time; closer ones are correlated."""
FLOW_CUE_INTERVAL_S = 0.45
"""While the road's flow gives the scale, they are collected only to detect that they have become reliable."""
MAX_BOX_AGE_S = 0.05
"""Between boxes and the keyframe whose features are looked up in them."""


@dataclass(frozen=True)
class FramePair:
    """An image, and the keyframe that it is compared with."""

    stamp: Stamp
    image: Picture
    grey: np.ndarray
    keyframe: np.ndarray
    """Both in the view's pixels."""


class ScaleEstimator:
    """Measures the last step of a window in metres."""

    def __init__(self, masks: FeatureMasks, calibration: SelfCalibration, cues: Collection[str]) -> None:
        self._masks, self._calibration, self._cues = masks, calibration, cues
        self._filter = scale.ScaleFilter(1.0)
        self._unmeasured = np.zeros(2)
        """Metres and seconds since the cues were last collected."""
        self._unconfirmed_s = 0.0
        self._candidate: float | None = None
        self.objects: Objects | None = None
        """The latest detections, until they have been used."""
        self.correlation = 0.0
        """The running mean correlation of the road homography, which is 0 on a step without a fit."""
        self.support = 0.0
        """From 0 to 1: the running mean of how well the road's pixels or its features confirm the scale."""
        self.road_normal: np.ndarray | None = None
        """(3,) the road normal in the last image in which it was measured."""

    @property
    def sigma(self) -> float:
        """The relative sigma of the window's lengths, conditional on the camera."""
        return self._filter.sigma

    def get_gps_mps(self, stamp: Stamp) -> float | None:
        """Return the GPS speed of `stamp`, if it has one and the cue is enabled."""
        return stamp.fix.speed_mps if stamp.fix and "gps" in self._cues and stamp.fix.speed_mps >= 0 else None

    def get_moving_patch(self, window: Window, pair: FramePair) -> tuple[RoadPatch, float]:
        """Return the road patch of `pair` without its static samples, and their fraction of the contrast."""
        patch = self._make_patch(window, pair, self._masks.get_static_mask())
        return patch, patch.drop_static()

    def initialize(
        self, window: Window, pair: FramePair, patch: RoadPatch, prior_speed: GaussianEstimate | None
    ) -> float | None:
        """Return the factor that scales a new `window` to metres, or None. `prior_speed` is from before tracking
        loss."""
        length, self._unmeasured[:] = math.hypot(*window.motion), (0.0, window.durations_s[-1])
        self.support = math.nan
        fit, self._unconfirmed_s, self._candidate = self._search_all_speeds(window, patch), 0.0, None
        self.correlation = fit.correlation if fit else 0.0
        estimates = [estimate for estimate, _ in self._get_road_cues(window, pair, fit, self._masks.get_static_mask())]
        if not estimates and prior_speed:
            estimates = [(math.log(prior_speed[0] * window.durations_s[-1] / length), prior_speed[1] / prior_speed[0])]
        if not estimates:
            return None
        value, sigma = min(estimates, key=lambda estimate: estimate[1])
        self._filter = scale.ScaleFilter(sigma)
        return math.exp(value)

    def correct_scale(self, window: Window, pair: FramePair, step_sigma: float, flow_mps: float | None) -> float:
        """Return the factor that keeps `window` metric, after a step with the relative length sigma `step_sigma`.

        `flow_mps` is the speed from the road's flow, if that is more reliable than the other visual cues.
        """
        camera, distance_m = self._calibration.camera, math.hypot(*window.motion)
        self._filter.predict(step_sigma, distance_m)
        self._unmeasured += (distance_m, window.durations_s[-1])
        has_gps, flow_cues = bool(self.get_gps_mps(pair.stamp)), []
        if flow_mps and not has_gps:
            flow_cues = [((math.log(abs(flow_mps) * window.durations_s[-1] / distance_m), scale.HOMOGRAPHY_SIGMA), 1.0)]
        is_converged = self.sigma < CONVERGED_SIGMA and (self._unmeasured < CUE_INTERVAL_M_S).all()
        if is_converged or (flow_mps and self._unmeasured[1] < FLOW_CUE_INTERVAL_S):
            return self._filter.correct(flow_cues)
        if "road_mask" in self._cues:
            road = self._masks.get_road_mask(pair.image, pair.stamp.time_s, camera, self._calibration.forward)
        else:
            road = self._masks.get_static_mask()
        radius = min(3 * self.sigma + (0.6 if has_gps else 0.1), 1.0)
        heights = camera.height_m * np.exp(np.arange(-radius, radius, scale.SEARCH_STEP))
        patch = self._make_patch(window, pair, road)
        if not self._masks.scene.converged and distance_m > LONG_STEP_HEIGHTS * camera.height_m:
            patch.drop_static()
        fit = self._search_plane(window, patch, heights)
        self._unconfirmed_s = 0.0 if fit or has_gps else self._unconfirmed_s + self._unmeasured[1]
        if self._unconfirmed_s > UNCONFIRMED_S:
            fit = self._recover_scale(window, patch)
        self.correlation += 0.25 * ((fit.correlation if fit else 0.0) - self.correlation)
        cues = self._get_road_cues(window, pair, fit, road) + ([] if has_gps else self._get_size_cues(window))
        self._unmeasured[:] = 0.0
        return self._filter.correct(flow_cues or cues)

    def _make_patch(self, window: Window, pair: FramePair, road: np.ndarray) -> RoadPatch:
        normal = scale.get_road_normal(self._calibration.camera, window.motion)
        return RoadPatch(
            self._masks.view, (pair.keyframe, pair.grey), road, (window.rotations[-1], window.translations[-1]), normal
        )

    def _search_plane(self, window: Window, patch: RoadPatch, heights: np.ndarray, wide: bool = False) -> RoadFit | None:
        if "homography" not in self._cues or len(patch) < MIN_SAMPLES or len(heights) < 3:
            return None
        camera = self._calibration.camera
        *correlations, static_correlation = patch.correlate_heights(
            scale.get_road_normal(camera, window.motion), np.append(heights, np.inf)
        )
        best = int(np.argmax(correlations))
        threshold = max(WIDE_CORRELATION, static_correlation + WIDE_MARGIN) if wide else MIN_CORRELATION
        if correlations[best] < threshold or best in (0, len(heights) - 1):  # the maximum is out of range
            return None
        return scale.fit_road(patch, camera, window.motion, heights[best])

    def _search_all_speeds(self, window: Window, patch: RoadPatch) -> RoadFit | None:
        """Search `patch` over all plausible speeds."""
        max_step = min(MAX_SPEED_MPS * window.durations_s[-1] / self._calibration.camera.height_m, STEP_HEIGHTS[1])
        steps = np.exp(np.arange(math.log(STEP_HEIGHTS[0]), math.log(max_step), scale.SEARCH_STEP))
        return self._search_plane(window, patch, math.hypot(*window.motion) / steps, wide=True)

    def _recover_scale(self, window: Window, patch: RoadPatch) -> RoadFit | None:
        """After `UNCONFIRMED_S` without a road fit, accept a different scale if two searches agree on it."""
        patch.drop_static()
        if (fit := self._search_all_speeds(window, patch)) is None:
            return None
        value, previous = scale.from_homography(fit, self._calibration.camera)[0], self._candidate
        self._candidate = value
        if previous is None or abs(value - previous) > CANDIDATE_TOLERANCE:
            return None
        self._filter, self._candidate = scale.ScaleFilter(max(self.sigma, abs(value))), None
        return fit

    def _get_road_cues(self, window: Window, pair: FramePair, fit: RoadFit | None, road: np.ndarray) -> list[scale.Cue]:
        """Return the cues from the homography, the road features and GPS."""
        camera, distance_m = self._calibration.camera, float(np.linalg.norm(window.motion))
        (since_m, since_s), estimates = self._unmeasured, []
        if fit is not None:
            estimates.append(scale.from_homography(fit, camera))
            self.road_normal = fit.plane / np.linalg.norm(fit.plane)
            self._calibration.add_road_normal(self.road_normal, since_m)
        if "points" in self._cues:
            precise = window.inverse_depths > MIN_DEPTH_SNR * window.inverse_depth_sigmas
            rows = np.flatnonzero(window.is_inlier() & window.active & precise)
            rows = rows[sample_image(road, window.pixels[rows, -1]) > 0]
            points = (self._masks.view.unproject(window.pixels[rows, -1]), window.inverse_depths[rows], camera, window.motion)
            estimate = scale.from_points(*points, PATCH_SCALES[0])
            if estimate := estimate or (None if fit else scale.from_points(*points, PATCH_SCALES[1])):
                estimates.append(estimate)
        support = (
            min(fit.correlation / SUPPORTING_CORRELATION, 1.0) ** 2 if fit and len(estimates) == 1 else float(bool(estimates))
        )
        self.support = support if math.isnan(self.support) else self.support + 0.25 * (support - self.support)
        weight = min(1.0, since_m / scale.ROAD_CORRELATION_M)
        gps = scale.from_gps(distance_m / window.durations_s[-1], self.get_gps_mps(pair.stamp) or 0.0)
        if gps is None:
            return [(estimate, weight) for estimate in estimates]
        if estimates:
            self._calibration.add_speed_ratio(math.exp(gps[0] - estimates[0][0]), since_s)
        return [(gps, min(1.0, since_s))]  # the road cues depend on the camera height, which may be wrong

    def _get_size_cues(self, window: Window) -> list[scale.Cue]:
        objects, self.objects = self.objects, None
        if objects is None or "sizes" not in self._cues:
            return []
        ages_s = np.abs(window.times_s - objects.stamp.time_s)
        column, references = int(ages_s.argmin()), ReferenceObjects.from_objects(objects)
        if ages_s[column] > MAX_BOX_AGE_S or not references.driving.any():
            return []
        references, inverse_depths = references.take(references.driving), window.get_inverse_depths(column)
        boxes = self._masks.view.map_boxes(references.boxes)
        boxes += 0.1 * np.tile(boxes[:, 2:] - boxes[:, :2], 2) * (1, 1, -1, -1)  # the corners show background
        inside = is_in_boxes(window.pixels[:, column], boxes) & window.is_inlier()
        estimates = scale.from_sizes(references, [inverse_depths[rows] for rows in inside], self._calibration.camera)
        return [(estimate, min(1.0, self._unmeasured[1] / scale.OBJECT_CORRELATION_S)) for estimate in estimates]
