"""The calibration of a fixed camera on each frame: its estimate in one view, rotated and zoomed to the current view."""

from collections import deque
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from eventcone_stages.calibration.displacement import CameraDisplacement
from eventcone_stages.calibration.first_view import FirstView, ViewLandmarks
from eventcone_stages.calibration.fixed_camera import FixedCamera
from eventcone_stages.calibration.landmarks import get_comparison_size
from eventcone_stages.calibration.relocalization import IDENTITY, Relocalizer
from eventcone_stages.geometry.camera import Camera
from eventcone_stages.geometry.camera_file import CameraFile, has_ground_plane
from eventcone_stages.geometry.homography import compute_overlap, is_inside, transform_boxes
from eventcone_stages.messages import Frame, TrackFrame

MIN_OVERLAP = 0.4
"""The estimator moves to the current view when the two have less than this in common."""
RELOCATION_S = 60.0
"""It also does after this time at rest, so that it uses the whole image again."""
MAX_PENDING_VIEWS = 256
"""More than the frames between this stage and the tracks that it receives."""
BORDER_PX = 2.0


class TurningCamera:
    """Call `update` with every frame, then read the attributes. Without `relocalize`, the view is assumed constant."""

    def __init__(self, estimator: FixedCamera, relocalize: bool = True, stored: FirstView | None = None) -> None:
        self._estimator, self._relocalize, self._stored = estimator, relocalize, stored
        self.relocalizer = Relocalizer(stored if relocalize else None)
        self.estimate = estimator.camera
        """The camera on this frame. It is a new object only when it changes."""
        self.reference_from_image: np.ndarray | None = None
        self.turning = False
        """Both as in `Pose`."""
        self._size = estimator.camera.lens.image_size
        self._view = self._estimator_view = self._last_known_view = IDENTITY
        """Values of `Relocalizer.map_from_image`: for `estimate`, for the estimator, and before the first map was left."""
        self._history: deque[tuple[float, np.ndarray]] = deque([(-np.inf, IDENTITY)], MAX_PENDING_VIEWS)
        """The recent values of `_view`, each with the time at which it began."""
        self._base_camera: Camera | None = estimator.camera
        """The estimator's camera from which `estimate` was derived."""
        self._first_camera, self._is_in_first_map = estimator.camera, True

    def update(self, frame: Frame, committed: Iterable[TrackFrame]) -> None:
        """Locate `frame`, and refine the estimate from the `committed` tracks."""
        estimator, relocalizer, time_s = self._estimator, self.relocalizer, frame.stamp.time_s
        if self._relocalize:
            relocalizer.update(frame)
        is_at_rest = not relocalizer.moving and not relocalizer.lost
        # The tracker must tell a new estimate from a rotation, so a refit delays the rotation by a frame. That is an
        # error, and is accepted only for a first ground plane.
        can_refit = not relocalizer.lost and (is_at_rest or not has_ground_plane(estimator.camera))
        for tracks in committed:
            if tracks.pose.motion != "lost":
                (estimator.update if can_refit else estimator.add_tracks)(self._to_estimator_view(tracks))
        view = relocalizer.map_from_image
        self.turning = view is not self._view and (relocalizer.cut or estimator.camera is self._base_camera)
        if self.turning:
            self._follow_view(view, time_s)
        elif is_at_rest and view is not self._estimator_view and (view is IDENTITY or self._is_relocation_due(time_s)):
            self._move_estimator(time_s)
        if self._estimator_view is IDENTITY and self._is_in_first_map:
            self._first_camera = estimator.camera
        is_displaced = self._view is not self._estimator_view
        if self.turning or estimator.camera is not self._base_camera:
            self._base_camera = estimator.camera
            self.estimate = self._get_displacement().apply_to(estimator.camera) if is_displaced else estimator.camera
        if is_at_rest and not is_displaced:
            estimator.sample_background(frame)

    def export_first_view(self, camera_file: CameraFile) -> FirstView | None:
        """Return the first view, with `camera_file` completed for it; None while the current view is not located in it."""
        if (keyframes := self.relocalizer.get_located_keyframes()) is None:
            return None
        camera = self._first_camera
        if not has_ground_plane(camera) and self._estimator_view is not IDENTITY:
            camera = CameraDisplacement(self._to_pixels(np.linalg.inv(self._estimator_view))).apply_to(self._estimator.camera)
        first, latest = (ViewLandmarks.from_image(*keyframe) for keyframe in keyframes)
        return FirstView(camera_file.with_camera(camera), self._stored.first if self._stored else first, latest)

    def _is_relocation_due(self, time_s: float) -> bool:
        return time_s - self._history[-1][0] >= RELOCATION_S

    def _to_estimator_view(self, tracks: TrackFrame) -> TrackFrame:
        view = next((view for since_s, view in reversed(self._history) if since_s <= tracks.stamp.time_s), self._history[0][1])
        if view is self._estimator_view:
            return tracks
        return transform_tracks(tracks, self._to_pixels(np.linalg.solve(self._estimator_view, view)))

    def _follow_view(self, view: np.ndarray, time_s: float) -> None:
        was_in_first_map, self._is_in_first_map = self._is_in_first_map, self.relocalizer.is_in_first_map
        self._view = view
        self._history.append((time_s, view))
        if self._is_in_first_map and not was_in_first_map:
            self._estimator_view = self._last_known_view
            self._move_estimator(time_s, returned=True)
        elif self.relocalizer.is_new_map:
            self._last_known_view = self._estimator_view if was_in_first_map else self._last_known_view
            self._estimator.apply_displacement(CameraDisplacement(None), time_s)
            self._estimator_view = view
        elif compute_overlap(self._to_pixels(np.linalg.solve(self._estimator_view, view)), self._size) < MIN_OVERLAP:
            self._move_estimator(time_s)
        if not self._is_in_first_map:
            self.reference_from_image = np.full((3, 3), np.nan)
        else:
            self.reference_from_image = None if view is IDENTITY else self._to_pixels(view)

    def _move_estimator(self, time_s: float, returned: bool = False) -> None:
        if self._view is IDENTITY and self._is_in_first_map and has_ground_plane(self._first_camera):
            self._estimator.restore_camera(self._first_camera, time_s)
        else:
            self._estimator.apply_displacement(self._get_displacement(returned), time_s)
        self._estimator_view, self._base_camera = self._view, None

    def _get_displacement(self, returned: bool = False) -> CameraDisplacement:
        return CameraDisplacement(self._to_pixels(np.linalg.solve(self._estimator_view, self._view)), returned)

    def _to_pixels(self, homography: np.ndarray) -> np.ndarray:
        """Convert `homography` from pixel indices of the comparison size to the frame's coordinates."""
        scale_x, scale_y = np.divide(self._size, get_comparison_size(self._size))
        scaling = np.array([[scale_x, 0, scale_x / 2], [0, scale_y, scale_y / 2], [0, 0, 1]])
        return scaling @ homography @ np.linalg.inv(scaling)


def transform_tracks(tracks: TrackFrame, homography: np.ndarray | None) -> TrackFrame:
    """Return the `tracks` whose boxes are whole, with those boxes mapped by `homography`; without one, all `tracks`."""
    if homography is None:
        return tracks
    size = tracks.pose.camera.lens.image_size
    boxes = transform_boxes(homography, tracks.boxes)
    is_whole = is_inside(tracks.boxes[:, :2], size, BORDER_PX) & is_inside(tracks.boxes[:, 2:], size, BORDER_PX)
    return replace(tracks, boxes=boxes).take(is_whole & np.isfinite(boxes).all(axis=1))
