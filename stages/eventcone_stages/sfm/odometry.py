"""Monocular visual odometry: one pose per frame.

Without a map (at the start, after a stop, after tracking loss) each image is compared with one reference until there is
parallax and the road gives a scale. With a map, each image is refined jointly with the last few keyframes.
Where features give no map, or one that the road's pixels do not confirm, the speed comes from the road's flow.
"""

import math
from collections.abc import Collection

import numpy as np

from eventcone_stages.calibration.moving.gaussian import GaussianEstimate
from eventcone_stages.calibration.moving.mount import SelfCalibration
from eventcone_stages.geometry.camera import Camera
from eventcone_stages.messages import Frame, Objects, Picture, Pose, SceneLabels, Stamp
from eventcone_stages.messages.pose import Motion
from eventcone_stages.sfm.feature_masks import FeatureMasks, is_in_boxes, sample_image
from eventcone_stages.sfm.features import correlate_images, detect_corners, track_features
from eventcone_stages.sfm.flow_fallback import UNCONFIRMED_CORRELATION, FlowFallback
from eventcone_stages.sfm.road_flow import MIN_INTERVAL_S
from eventcone_stages.sfm.road_speed import RoadSpeed
from eventcone_stages.sfm.scale_estimator import FramePair, ScaleEstimator
from eventcone_stages.sfm.trajectory import MAX_COAST_S, Trajectory
from eventcone_stages.sfm.two_views import (
    PARALLAX_PX,
    STATIC_PX,
    RotationFit,
    fit_pure_rotation,
    fit_rotation,
    fit_translation,
    is_longitudinal,
)
from eventcone_stages.sfm.view import View
from eventcone_stages.sfm.window import MIN_FEATURES, Window

KEYFRAME_HEIGHTS = 0.1
"""The minimum baseline between keyframes, in camera heights."""
STATIONARY_MPS = 0.15
MAX_STATIONARY_S = 0.5
"""After a stop of this duration the map is discarded, before it becomes stale."""
FAST_MPS = 3.0
"""Above this speed, features that are static in the image do not belong to the scene."""
MAX_BRAKING_MPS2 = 10.0
FROZEN_PX = 0.1
FROZEN_S = 0.5
"""An overloaded recorder duplicates a frame for up to this duration."""
CUT_CORRELATION = 0.75
"""A lower thumbnail correlation indicates a scene cut."""
SIGMA_GROWTH_MPS2 = 3.0
UNKNOWN_SIGMA_MPS = 15.0
"""While tracking is lost the speed sigma grows at `SIGMA_GROWTH_MPS2`, up to this value."""
MIN_NEAR_POINTS = 6
"""With fewer features at a finite depth, the speed is unconstrained."""
MIN_COSINE = 0.5
"""The minimum cosine of a step to the vehicle's axis: lower than for initialisation, since the map is established."""
MOSTLY_STATIC = 0.85
PARTLY_STATIC = 0.25
"""Static fractions of the road's contrast. An ego hood in front of smooth asphalt can exceed both."""
DEPARTURE_S = 6.0
"""Traffic that departs from a stationary camera, with its shadows, resembles reversing for about this duration."""
UNCONFIRMED_SIGMA, MIN_SUPPORT = 1.0, 0.7
"""The relative speed sigma of a map that nothing on the road confirms, and the support from which it is 0."""


class Odometry:
    """Estimates the camera pose; call `update` with each frame in order."""

    def __init__(self, camera: Camera, cues: Collection[str]) -> None:
        self._calibration = SelfCalibration(camera)
        self._view = View(camera.lens)
        self._masks = FeatureMasks(self._view)
        self._scale = ScaleEstimator(self._masks, self._calibration, cues)
        self._flow = FlowFallback(RoadSpeed(self._masks, self._calibration), "road_flow" in cues)
        self._path = Trajectory(camera.level_from_cam, camera.height_m)
        self._window = Window(self._view, np.zeros((0, 2)), 0.0)
        self._keyframe = self._raw_keyframe = np.zeros(self._view.size[::-1], np.uint8)
        self._previous: Stamp | None = None
        self._motion: Motion = "lost"
        self._mapped = self._cut = False
        self._tracked_s = self._moved_s = self._stationary_s = -math.inf

    def update(self, frame: Frame, objects: Objects | None = None, scene: SceneLabels | None = None) -> Pose:
        """Return the pose on `frame`. `objects` may be a few frames old; `scene` limits the road mask."""
        stamp, previous, self._previous = frame.stamp, self._previous, frame.stamp
        self._scale.road_normal, self._cut = None, previous is not None and stamp.segment != previous.segment
        self._masks.update_boxes(objects, stamp.time_s)
        self._masks.labels = scene
        if objects is not None and objects.looked:
            self._scale.objects = objects
            self._calibration.add_objects(objects)
        if self._cut:
            self._discard_motion()
        elif previous is not None:
            self._extrapolate_pose(stamp, stamp.time_s - previous.time_s)
        if frame.picture is None:
            self._motion, self._flow.is_active = "lost", False
        elif previous is None or self._cut:
            self._reset_map(pair := self._make_pair(frame.picture, stamp), "lost")
            self._update_flow(pair)
        elif stamp.time_s - self._tracked_s >= MIN_INTERVAL_S:
            self._track_frame(self._make_pair(frame.picture, stamp))
        elif self._motion == "moving" and not self._flow.is_active:
            self._refine_rotation(self._make_pair(frame.picture, stamp).grey)
        self._recalibrate(stamp.time_s)
        acceleration_mps2 = float(self._path.acceleration @ self._calibration.forward) * (self._motion != "lost")
        return Pose(
            stamp,
            self._path.world_from_cam,
            "moving" if self._flow.is_active else self._motion,
            self._calibration.camera,
            *self._estimate_speed(stamp),
            cut=self._cut,
            scene_mask=self._masks.scene.mask,
            acceleration_mps2=self._flow.road.acceleration_mps2 if self._flow.is_active else acceleration_mps2,
            road_down=self._scale.road_normal,
            calibrating=True,
        )

    def _make_pair(self, image: Picture, stamp: Stamp) -> FramePair:
        return FramePair(stamp, image, self._view.undistort_image(image.grey(self._view.size)), self._keyframe)

    def _discard_motion(self) -> None:
        self._path.invalidate_motion()
        self._flow.reset()

    def _update_flow(self, pair: FramePair) -> None:
        was_standing = pair.stamp.time_s - self._stationary_s < DEPARTURE_S
        self._flow.update(pair, self._scale.correlation * self._mapped, was_standing, self._scale.get_gps_mps(pair.stamp))

    def _may_be_standing(self, stamp: Stamp, is_rotating: bool = False) -> bool:
        """Return whether a lack of parallax shows a stop. Features that a rotation moves are not on the windscreen."""
        min_speed_mps = math.hypot(*self._path.velocity) - MAX_BRAKING_MPS2 * self._path.unmeasured_s
        if self._flow.is_active or max(self._scale.get_gps_mps(stamp) or 0.0, min_speed_mps) > FAST_MPS:
            return False
        return is_rotating or self._flow.confirms_stop(self._motion == "still")

    def _contradicts_flow(self, stamp: Stamp) -> bool:
        speed_mps = self._window.motion @ self._calibration.forward / self._window.durations_s[-1]
        return self._flow.contradicts_map(speed_mps, self._scale.correlation, self._scale.get_gps_mps(stamp))

    def _extrapolate_pose(self, stamp: Stamp, duration_s: float) -> None:
        gps_mps = self._scale.get_gps_mps(stamp)
        if self._motion == "lost" and gps_mps is not None:
            self._path.extrapolate(duration_s, self._calibration.forward * gps_mps)
        else:
            self._path.extrapolate(duration_s)

    def _estimate_speed(self, stamp: Stamp) -> GaussianEstimate:
        camera, velocity, gps_mps = self._calibration.camera, self._path.velocity, self._scale.get_gps_mps(stamp)
        if self._motion == "still":
            return 0.0, STATIONARY_MPS
        if self._motion == "lost" and gps_mps is not None:
            return gps_mps, 0.5
        camera_sigma = 0.0 if gps_mps else math.hypot(camera.height_sigma_m / camera.height_m, camera.focal_sigma)
        if not gps_mps and (flow_mps := self._flow.speed_mps):
            return flow_mps, math.hypot(flow_mps * camera_sigma, self._flow.road.sigma_mps)
        if self._motion == "lost" and self._path.unmeasured_s > MAX_COAST_S:
            return 0.0, UNKNOWN_SIGMA_MPS
        speed_mps = math.copysign(math.hypot(*velocity), velocity @ self._calibration.forward)
        map_sigma = 0.0 if gps_mps else UNCONFIRMED_SIGMA * max(1 - self._scale.support / MIN_SUPPORT, 0.0)
        sigma_mps = math.hypot(speed_mps * math.hypot(self._scale.sigma, camera_sigma, map_sigma, 0.01), STATIONARY_MPS)
        return speed_mps, sigma_mps + (SIGMA_GROWTH_MPS2 * self._path.unmeasured_s if self._motion == "lost" else 0.0)

    def _recalibrate(self, time_s: float) -> None:
        """Update the calibration. Lengths scale with the camera height and, in depth, with the focal length."""
        old, new = self._calibration.camera, self._calibration.update(time_s)
        if new is old:
            return
        self._path.correct_tilt(new.ground_normal)
        if new.lens != old.lens:
            self._window.set_lens(new.lens)
            self._keyframe = self._view.undistort_image(self._raw_keyframe)
        if self._previous is None or not self._scale.get_gps_mps(self._previous):
            self._rescale_map(new.lens.fx / old.lens.fx * new.height_m / old.height_m)

    def _rescale_map(self, factor: float) -> None:
        if factor != 1:
            self._window.rescale(factor)
            self._path.rescale(factor)

    def _reset_map(self, pair: FramePair, motion: Motion) -> None:
        """Discard the map, and make the image of `pair` the reference."""
        corners = detect_corners(pair.grey, self._masks.valid_mask, np.zeros((0, 2)))
        self._window = Window(self._view, corners, pair.stamp.time_s)
        self._mapped, self._motion, self._tracked_s = False, motion, pair.stamp.time_s
        self._set_keyframe(pair)

    def _set_keyframe(self, pair: FramePair) -> None:
        self._path.add_keyframe(self._calibration.camera.ground_normal)
        self._keyframe, self._raw_keyframe = pair.grey, pair.image.grey(self._view.size)

    def _handle_loss(self, pair: FramePair) -> None:
        count = len(self._window.pixels)
        self._reset_map(pair, "lost")
        if (
            min(count, len(self._window.pixels)) >= 2 * MIN_FEATURES
            and correlate_images(pair.keyframe, pair.grey) < CUT_CORRELATION
        ):
            self._cut = True
            self._discard_motion()

    def _predict_pixels(self, rays: np.ndarray, inverse_depths: np.ndarray) -> np.ndarray:
        return self._view.project(rays @ self._path.rotation.T + inverse_depths[:, None] * self._path.translation)

    def _refine_rotation(self, grey: np.ndarray) -> None:
        """Correct the rotation from a few distant features."""
        window, path, inverse_depths = self._window, self._path, self._window.get_inverse_depths(-2)
        rows = np.flatnonzero(window.is_triangulated() & window.active)
        rows = rows[np.argsort(inverse_depths[rows])[:80:2]]
        pixels, rays = window.pixels[rows, -2], self._view.unproject(window.pixels[rows, -2])
        tracked = track_features(self._keyframe, grey, pixels, self._predict_pixels(rays, inverse_depths[rows]), 1)
        valid = ~np.isnan(tracked[:, 0])
        if valid.sum() >= 8:
            moved = rays + inverse_depths[rows, None] * (path.rotation.T @ path.translation)
            path.set_rotation(fit_rotation(moved[valid], self._view.unproject(tracked[valid]), self._view.focal[0]))

    def _track_frame(self, pair: FramePair) -> None:
        window, camera = self._window, self._calibration.camera
        self._tracked_s = window.times_s[-1] = pair.stamp.time_s
        self._masks.scene.detect_letterbox(pair.image.grey(self._view.size))
        self._update_flow(pair)
        pixels = window.pixels[:, -2]
        rays = self._view.unproject(pixels)
        prior = np.maximum(rays @ camera.ground_normal / camera.height_m, 0.03)  # at most 30 m away
        guesses = self._predict_pixels(rays, np.where(window.is_triangulated(), window.get_inverse_depths(-2), prior))
        tracked = track_features(self._keyframe, pair.grey, pixels, guesses, 2 if self._mapped else 3)
        tracked[sample_image(self._masks.valid_mask, np.nan_to_num(tracked)) == 0] = np.nan
        window.pixels[:, -1] = tracked
        window.active &= ~is_in_boxes(pixels, self._masks.dynamic_boxes).any(axis=0)
        if (window.tracked & window.active).sum() < MIN_FEATURES:
            self._handle_occlusion(pair)
        elif self._mapped:
            self._update_map(pair)
        else:
            self._bootstrap_map(pair)
        if not self._mapped and (flow_mps := self._flow.speed_mps):
            self._path.set_velocity(self._calibration.forward * flow_mps)
            self._masks.add_distance(pair.image, abs(flow_mps) * MIN_INTERVAL_S / camera.height_m, self._calibration.forward)

    def _handle_occlusion(self, pair: FramePair) -> None:
        """Handle a view that dynamic objects occlude. A stationary camera stays so while they are static."""
        static_count = (self._window.compute_flows() < PARALLAX_PX).sum()
        if (
            self._motion == "still"
            and static_count >= max(MIN_FEATURES, 0.6 * len(self._window.pixels))
            and not self._flow.is_active
        ):
            self._path.set_stationary(np.eye(3))
            self._stationary_s = pair.stamp.time_s
            self._reset_map(pair, "still")
        else:
            self._handle_loss(pair)

    def _bootstrap_map(self, pair: FramePair) -> None:
        """Without a map: classify the motion as stationary, pure rotation, or the start of a translation."""
        window, fit = self._window, fit_pure_rotation(self._window, self._view)
        motion: Motion | None = self._initialize_map(pair, fit) if fit.parallax else None
        if motion == "moving":
            return
        is_still = motion == "still" if motion else fit.fits
        self._motion = "still" if is_still and self._may_be_standing(pair.stamp, fit.large_flow) else "lost"
        if self._motion == "still":
            self._path.set_stationary(fit.rotation)
            self._stationary_s = pair.stamp.time_s if fit.exact else self._stationary_s
        if fit.large_flow and self._stationary_s < 0:  # after a stop, large flow may be traffic over a static road
            self._masks.learn_occluders(pair.image, np.array([0.0, 0.0, 1.0]))
        timed_out = self._motion == "lost" and pair.stamp.time_s - self._stationary_s > DEPARTURE_S
        if timed_out or self._flow.is_active or fit.large_flow or (window.tracked & window.active).mean() < 0.5:
            self._reset_map(pair, self._motion)
        elif fit.exact:
            window.times_s[0] = pair.stamp.time_s  # motion detected later started after this time

    def _initialize_map(self, pair: FramePair, fit: RotationFit) -> Motion | None:
        """Try to initialise a map. Return None if the parallax is not a vehicle's motion; "lost" if it has no scale."""
        window, active = self._window, self._window.active.copy()
        window.active &= window.is_central() | (window.compute_flows() > STATIC_PX)
        ok = fit_translation(window, fit.rotation, self._calibration.forward * 0.3 * self._calibration.camera.height_m)
        factor, motion = self._initialize_scale(pair, fit) if ok else (None, None)
        if factor is None:
            window.active = active
            return motion
        window.rescale(factor)
        if self._contradicts_flow(pair.stamp):
            window.active = active
            return "lost"
        self._path.initialize(window.rotations[0], window.translations[0], window.durations_s[0])
        self._mapped, self._motion, self._moved_s = True, "moving", pair.stamp.time_s
        self._insert_keyframe(pair)
        return "moving"

    def _initialize_scale(self, pair: FramePair, fit: RotationFit) -> tuple[float | None, Motion]:
        """Return the factor that scales the new step to metres; or None, and the motion state to report instead."""
        patch, static = self._scale.get_moving_patch(self._window, pair)
        if (static > MOSTLY_STATIC and fit.fits) or (static > PARTLY_STATIC and self._may_be_departure(pair)):
            return None, "still" if fit.fits else "lost"
        speed_mps, sigma_mps = self._estimate_speed(pair.stamp)
        prior_speed = (abs(speed_mps), sigma_mps) if abs(speed_mps) > FAST_MPS else None
        return self._scale.initialize(self._window, pair, patch, prior_speed), "lost"

    def _may_be_departure(self, pair: FramePair) -> bool:
        return self._window.motion[2] < 0 and pair.stamp.time_s - self._stationary_s < DEPARTURE_S

    def _update_map(self, pair: FramePair) -> None:
        """With a map: refine the window, and insert a keyframe if one is due."""
        window, path, time_s = self._window, self._path, pair.stamp.time_s
        if math.hypot(*path.velocity) > FAST_MPS or self._flow.is_active:
            frozen = window.compute_flows() < FROZEN_PX
            if frozen.sum() > 0.95 * window.tracked.sum() and path.unmeasured_s < FROZEN_S:
                return
            window.active &= window.is_central() | ~frozen
        window.rotations[-1], window.translations[-1] = path.rotation, path.translation
        window.refine((10.0, 3.0, 2.0), self._calibration.intrinsics)
        if window.get_inlier_ratio() < 0.7:
            window.refine((30.0, 10.0, 3.0, 2.0), self._calibration.intrinsics)
        if window.get_inlier_ratio() < 0.3 or (window.is_inlier() & window.active).sum() < MIN_FEATURES:
            self._handle_loss(pair)
            return
        if self._contradicts_flow(pair.stamp):
            self._reset_map(pair, "lost")
            return
        path.update_step(window.rotations[-1], window.translations[-1])
        self._motion = "moving" if math.hypot(*path.velocity) > STATIONARY_MPS else "still"
        if self._motion == "still" and not self._may_be_standing(pair.stamp):
            self._reset_map(pair, "lost")
            return
        self._moved_s = time_s if self._motion == "moving" else self._moved_s
        due = math.hypot(*window.motion) > KEYFRAME_HEIGHTS * self._calibration.camera.height_m
        due |= window.is_inlier().sum() < 0.5 * (~np.isnan(window.pixels[:, -2, 0])).sum()
        if self._motion == "still" and (due or time_s - self._moved_s > MAX_STATIONARY_S):
            self._reset_map(pair, "still")
        elif due and self._is_spurious_motion(pair):
            self._reset_map(pair, "lost")
            path.invalidate_motion()
        elif due:
            step_sigma, *lens_terms = window.marginalize_steps()
            if self._scale.correlation > UNCONFIRMED_CORRELATION or not self._flow.is_active:
                self._calibration.intrinsics.add(*lens_terms)
            self._rescale_map(self._scale.correct_scale(window, pair, step_sigma, self._flow.speed_mps))
            self._insert_keyframe(pair)

    def _is_spurious_motion(self, pair: FramePair) -> bool:
        """Return whether the last step is not the vehicle's motion, regardless of its inlier ratio."""
        window = self._window
        if window.count_near_points() < MIN_NEAR_POINTS or not is_longitudinal(
            window.motion, self._calibration.forward, MIN_COSINE
        ):
            return True
        return self._may_be_departure(pair) and self._scale.get_moving_patch(window, pair)[1] > 2 * PARTLY_STATIC

    def _insert_keyframe(self, pair: FramePair) -> None:
        window, camera, axis = self._window, self._calibration.camera, self._calibration.forward
        self._calibration.add_motion(window.motion, abs(window.rotations[-1][0, 2]))
        self._masks.add_distance(pair.image, math.hypot(*window.motion) / camera.height_m, axis)
        window.add_keyframe(detect_corners(pair.grey, self._masks.valid_mask, window.pixels[window.is_inlier(), -1]))
        self._set_keyframe(pair)
