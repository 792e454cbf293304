"""Online calibration of a fixed camera."""

from dataclasses import replace

import numpy as np

from eventcone_stages.calibration.background import BackgroundSampler
from eventcone_stages.calibration.box_pairs import MAX_PAIR_COUNT, BoxPairCollector
from eventcone_stages.calibration.displacement import CameraDisplacement
from eventcone_stages.calibration.track_calibration import estimate_camera
from eventcone_stages.core.object_classes import CLASSES, ClassRegistry
from eventcone_stages.geometry import adjustment
from eventcone_stages.geometry.camera import Camera
from eventcone_stages.geometry.camera_file import CameraFile, has_ground_plane
from eventcone_stages.messages import Frame, TrackFrame

REFIT_GROWTH = 1.3
"""The camera is refitted when the pair count has grown by this factor, or half of the pairs are new."""
MIN_NEW_PAIRS = (3, 20)
"""Additional new pairs per refit: few without a ground plane, more with one, since a fit takes 50 to 100 ms."""
CONVERGED_SIGMA, CONVERGED_FACTOR = 0.12, 3.0
"""Below this relative height sigma there is little to gain, so a refit requires this many times as many new pairs."""
CONTRADICTION_SIGMAS = 3.0
"""A fit this far from an earlier estimate replaces it even with larger sigmas, because the camera has changed."""
CONTINUITY_SIGMAS = 1.0
"""A fit this close to the previous one replaces it even with larger sigmas. A farther one may be a rival minimum."""


class FixedCamera:
    """Refines a completed camera file from tracks, and applies displacements. Given values are held fixed."""

    def __init__(self, camera: Camera, classes: ClassRegistry = CLASSES) -> None:
        self.camera, self._classes = camera, classes
        self._last_known = camera
        """The estimate from before the orientation became unknown."""
        self._reset_state(-np.inf)

    def _reset_state(self, time_s: float, lost: bool = False) -> None:
        self._collector, self._fitted_count, self._since_s, self._lost = BoxPairCollector(self._classes), 0, time_s, lost
        self._last_fit: Camera | None = None
        self.background = BackgroundSampler()
        self._has_free_values = any(self.camera.origins.get(name) != "given" for name in adjustment.QUANTITIES)

    def sample_background(self, frame: Frame) -> None:
        """Sample `frame` for the background, in which the next fit searches for vertical segments and lane dashes."""
        if self._has_free_values:
            self.background.add_frame(frame)

    @property
    def track_count(self) -> int:
        """The number of tracks that have stored box pairs."""
        return self._collector.track_count

    def update(self, tracks: TrackFrame) -> None:
        """Add `tracks`, and refit if enough new pairs have accumulated."""
        self.add_tracks(tracks)
        camera, known = self.camera, has_ground_plane(self.camera)
        required_count = (REFIT_GROWTH - 1) * self._fitted_count + MIN_NEW_PAIRS[known]
        if known and camera.height_sigma_m < CONVERGED_SIGMA * camera.height_m:
            required_count *= CONVERGED_FACTOR
        if self._collector.count >= self._fitted_count + min(required_count, MAX_PAIR_COUNT / 2):
            self.refit_camera()

    def add_tracks(self, tracks: TrackFrame) -> None:
        """Add `tracks` without refitting."""
        if self._has_free_values and len(tracks) and tracks.stamp.time_s > self._since_s:
            self._collector.add(tracks)

    def refit_camera(self) -> None:
        """Fit the camera to all stored box pairs."""
        if self._collector.count == self._fitted_count:
            return
        self._fitted_count, cues = self._collector.count, self.background.detect_cues()
        static_cues = (cues.segments, cues.dashed_lines) if cues else ()
        fit = estimate_camera(self._collector.get_pairs(), self._make_prior(), *static_cues)
        if fit is not None and self._is_better_fit(fit):
            self.camera = fit
        self._last_fit = fit or self._last_fit

    def apply_displacement(self, displacement: CameraDisplacement, time_s: float) -> None:
        """Apply the rotation of `displacement` at `time_s`; if it is unknown, reset the orientation to the prior."""
        if displacement.old_from_new is None:
            self._last_known = self._last_known if self._lost else self.camera
            origins = {**self.camera.origins, "pitch": "assumed", "roll": "assumed"}
            self.camera = replace(self.camera, origins=origins)
            self.camera = self._make_prior()
        else:
            self.camera = displacement.apply_to(self._last_known if displacement.returned else self.camera)
        self._reset_state(time_s, lost=displacement.old_from_new is None or (self._lost and not displacement.returned))

    def restore_camera(self, camera: Camera, time_s: float) -> None:
        """Continue from the earlier estimate `camera`, whose view has returned at `time_s`."""
        self.camera = camera
        self._reset_state(time_s)

    def _make_prior(self) -> Camera:
        """Use only given values: an earlier estimate may come from the same tracks, which must not count twice."""
        return CameraFile().with_camera(self.camera).drop_estimates().to_camera(self.camera.lens.image_size, "fixed")

    def _is_better_fit(self, fit: Camera) -> bool:
        more_precise = np.prod(adjustment.get_sigmas(fit) + 1e-6) <= np.prod(adjustment.get_sigmas(self.camera) + 1e-6)
        return (
            more_precise
            or (self.camera is self._last_fit and adjustment.compute_separation(fit, self.camera) < CONTINUITY_SIGMAS)
            or not has_ground_plane(self.camera)
            or adjustment.compute_separation(fit, self.camera) > CONTRADICTION_SIGMAS
        )
