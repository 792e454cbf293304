"""Pose and ground stages for a fixed camera, and the calibration image stage for any camera."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from eventcone_stages.calibration.grid_image import IMAGE_FILE, draw_calibration_image, get_render_size, save_image
from eventcone_stages.contract import Run, Stage
from eventcone_stages.geometry.adjustment import get_horizon_sigma_deg
from eventcone_stages.geometry.camera import Camera
from eventcone_stages.geometry.camera_file import CameraFile, has_ground_plane
from eventcone_stages.media.blur import blur_image
from eventcone_stages.messages import Frame, GroundPlane, Pose, TrackFrame, Tracks
from eventcone_stages.messages.pose import Motion

if TYPE_CHECKING:
    from eventcone_stages.calibration.turning_camera import TurningCamera

STATE_KEY, FIRST_VIEW_KEY = "fixed_pose", "first_view"
"""In `Run.retained_state`: the `TurningCamera`, and the `FirstView` that outlasts a live camera's process."""
EXPORT_INTERVAL_S = 60.0
CANDIDATE_INTERVAL_S = 2.0
"""The interval between candidate frames for the calibration image."""


class FixedPose(Stage):
    """The pose of a fixed camera, from the camera file, with missing values estimated from tracks."""

    watch_for_knocks: bool = True
    """Follow the camera when it is knocked, pans or zooms; also detect blank frames."""

    _run: Run
    _file: CameraFile
    _camera: TurningCamera | None = None
    _cached_pose: tuple[Camera, np.ndarray] | None = None
    _next_export_s: float = -math.inf

    def open(self, run: Run) -> None:
        self._run, self._file = run, run.camera or CameraFile()

    def process(self, frame: Frame, tracks: Tracks | None = None) -> Pose:
        is_first_frame = self._camera is None
        camera = self._camera = self._camera or self._open_camera(frame)
        camera.update(frame, tracks.committed if tracks else ())
        if self._cached_pose is None or self._cached_pose[0] is not camera.estimate:
            self._cached_pose = camera.estimate, self._file.make_pose(camera.estimate)
        if frame.stamp.time_s >= self._next_export_s and self._export_first_view():
            self._next_export_s = frame.stamp.time_s + EXPORT_INTERVAL_S
        is_blank = camera.relocalizer.blank and not (tracks and len(tracks.expected_boxes))
        motion: Motion = "lost" if is_blank or camera.relocalizer.lost else "fixed"
        return Pose(
            *(frame.stamp, self._cached_pose[1], motion, camera.estimate),
            cut=camera.relocalizer.cut,
            reference_from_image=camera.reference_from_image,
            turning=camera.turning and not is_first_frame,
            origin_deg=self._file.origin_deg,
        )

    def finish(self) -> None:
        self._export_first_view()

    def summary(self) -> dict[str, Any]:
        return {"camera_knocks": self._camera.relocalizer.displacement_count if self._camera else 0}

    def _export_first_view(self) -> bool:
        """Update a live camera's `FIRST_VIEW_KEY`, which is None in an unrelated view. Return False to retry."""
        if self._camera is None or self._run.camera_directory is None:
            return True
        first_view = self._camera.export_first_view(self._file)
        if is_decided := first_view is not None or not (self.watch_for_knocks and self._camera.relocalizer.is_in_first_map):
            self._run.retained_state[FIRST_VIEW_KEY] = first_view
        return is_decided

    def _open_camera(self, frame: Frame) -> TurningCamera:
        """Return a new camera, or after a live camera's outage the previous one, which has the first view's landmarks."""
        from eventcone_stages.calibration.fixed_camera import FixedCamera
        from eventcone_stages.calibration.turning_camera import TurningCamera

        self._file = self._file.resolve_ground_points(frame.size)
        camera = self._run.retained_state.get(STATE_KEY)
        if camera is None or camera.estimate.lens.image_size != frame.size:
            estimator = FixedCamera(self._file.to_camera(frame.size, "fixed"), self._run.classes)
            stored = self._run.retained_state.get(FIRST_VIEW_KEY)
            camera = self._run.retained_state[STATE_KEY] = TurningCamera(estimator, self.watch_for_knocks, stored)
        return camera


class FixedGround(Stage):
    """The ground plane of a fixed camera: unknown until the camera file or the tracks determine it."""

    _last: tuple[Camera, Camera] | None = None

    def process(self, pose: Pose) -> GroundPlane:
        if self._last is None or self._last[0] is not pose.camera:
            # Later stages add the focal length uncertainty themselves, so it is removed from the pitch sigma.
            self._last = pose.camera, replace(pose.camera, pitch_sigma_deg=get_horizon_sigma_deg(pose.camera))
        return GroundPlane(pose.stamp, self._last[1], has_ground_plane(pose.camera))


class CalibrationImage(Stage):
    """Saves calibration.jpg: a frame with the horizon and a metre grid, from the final camera estimate."""

    writes_files: ClassVar[bool] = True

    _run: Run
    _frame: Frame | None = None
    _best_cost: float = math.inf
    _last: TrackFrame | None = None

    def open(self, run: Run) -> None:
        self._run = run

    def process(self, frame: Frame, tracks: Tracks) -> None:
        if frame.picture is None or (current := tracks.current) is None:
            return
        lost = current.pose.motion == "lost"
        if lost and self._last is not None:
            return
        first, self._last = self._last is None or self._last.pose.motion == "lost", current
        if self._frame is None or first or current.pose.cut or current.pose.turning:
            self._frame, self._best_cost = frame, math.inf
        elif frame.stamp.time_s - self._frame.stamp.time_s >= CANDIDATE_INTERVAL_S:
            # Prefer the least occluded ground and the smallest pitch offset of the vehicle.
            occluded = np.prod((current.boxes[:, 2:] - current.boxes[:, :2]) / frame.size, axis=1).sum()
            cost = occluded + 0.1 * abs(current.ground.camera.pitch_deg - current.pose.camera.pitch_deg)
            if cost <= self._best_cost:
                self._frame, self._best_cost = frame, cost

    def finish(self) -> None:
        if self._frame is None or self._frame.picture is None or self._last is None or self._run.out is None:
            return
        bgr, pose = self._frame.picture.bgr(get_render_size(self._frame.size)[0]), self._last.pose
        world_from_cam = pose.world_from_cam if pose.motion == "fixed" else CameraFile().make_pose(pose.camera)
        bgr = blur_image(bgr) if self._run.blur_people else bgr
        image = draw_calibration_image(
            bgr, pose.camera, world_from_cam if self._last.ground.known else None, is_fixed=pose.motion == "fixed"
        )
        save_image(self._run.out / IMAGE_FILE, image)
