"""Stages that read their results from a file."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field

from eventcone_stages.contract import Run, Source, Stage
from eventcone_stages.errors import InputError, UsageError
from eventcone_stages.geometry.camera import Camera
from eventcone_stages.geometry.camera_file import CameraFile
from eventcone_stages.messages import Detections, Frame, Pose, Stamp
from eventcone_stages.sources.recorded.detections import MAX_FRAME_COUNT, DetectionFile
from eventcone_stages.sources.recorded.poses import make_pose, read_poses


class BlankFrames(Source):
    """Ticks with no images, for a run from recorded detections. The camera file gives their size."""

    fps: float = Field(ge=0.001, le=1000)
    """Frames a second."""
    frames: int | None = Field(None, ge=1, le=MAX_FRAME_COUNT)
    """How many. By default, as many as `detections` and `poses` cover."""
    detections: Path | None = None
    """A detections file, which has frames up to its last."""
    poses: Path | None = None
    """A poses file, which has a frame for each row."""

    _size: tuple[int, int]
    _frame_count: int

    def open(self, run: Run) -> None:
        if run.camera is None or run.camera.image_size is None:
            raise UsageError("a run with no video needs a camera file (--camera) that has image_size: [width, height]")
        self._size = run.camera.image_size
        self._frame_count = self.frames or max(
            DetectionFile(self.detections).frame_count if self.detections else 0,
            len(read_poses(self.poses)) if self.poses else 0,
        )
        if not self._frame_count and self.detections:
            raise InputError(f"{self.detections}: it has no detections, and there is no video, so there are no frames")
        if not self._frame_count:
            raise UsageError("blank_frames needs one of the options frames, detections and poses")

    def read(self) -> Iterator[Frame]:
        source = str(self.detections or "")
        for index in range(self._frame_count):
            yield Frame(Stamp(index, index / self.fps, source=source, offset_s=index / self.fps), self._size, None)

    def length(self) -> int:
        return self._frame_count


class RecordedDetections(Stage):
    """Detections from a file, in place of a detector."""

    path: Path
    """A CSV file of frame,class,x1,y1,x2,y2,score with frames from 0, or a MOTChallenge det.txt."""

    _file: DetectionFile
    _frame_count: int = 0

    def open(self, run: Run) -> None:
        self._file = DetectionFile(self.path, run.classes)

    def process(self, frame: Frame) -> Detections:
        self._frame_count = frame.stamp.index + 1
        return self._file.get_detections(frame.stamp)

    def summary(self) -> dict[str, Any]:
        unused_count = self._file.frame_count - self._frame_count
        return {"detection_frames_unused": unused_count} if unused_count > 0 else {}


class RecordedPoses(Stage):
    """Camera poses from a file, in place of structure from motion."""

    path: Path
    """KITTI odometry format: a row a frame, world-from-camera, in metres."""

    _run: Run
    _poses: np.ndarray
    _camera: Camera | None = None
    _previous_stamp: Stamp | None = None

    def open(self, run: Run) -> None:
        self._run, self._poses = run, read_poses(self.path)
        if not len(self._poses):
            raise InputError(f"{self.path}: it has no poses")

    def process(self, frame: Frame) -> Pose:
        self._camera = self._camera or (self._run.camera or CameraFile()).to_camera(frame.size, "vehicle")
        if frame.stamp.index == len(self._poses):
            self._run.damage.append(f"{self.path}: the poses end after {len(self._poses)} frames, before the input does")
        previous_stamp, self._previous_stamp = self._previous_stamp, frame.stamp
        return make_pose(self._poses, frame.stamp, previous_stamp, self._camera)
