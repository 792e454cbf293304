"""Redacts frames after a run. The log has only confirmed tracks, so the built-in detector runs on the frames again."""

import math
from collections.abc import Iterator

import numpy as np

from eventcone_stages.clips.stored_tracks import StoredTracks
from eventcone_stages.contract import Run
from eventcone_stages.detection.ism.stage import IsmDetector
from eventcone_stages.geometry.camera_file import CameraFile
from eventcone_stages.messages import Frame, GroundPlane, Pose, Regions, TrackFrame, Tracks
from eventcone_stages.redaction.history import BLUR_WINDOW_S
from eventcone_stages.redaction.redactor import Redactor


class FrameRedactor:
    """Analyses `frames`, a second decoder's, just ahead of the images to redact, so that no frames are buffered."""

    def __init__(self, frames: Iterator[Frame], tracks: StoredTracks) -> None:
        self._frames, self._tracks, self._analysed_s = frames, tracks, -math.inf
        self._is_fixed = any(sample.ego.motion == "fixed" for sample in tracks.samples)
        self._redactor, self._detector = Redactor(), IsmDetector(subclasses=False)
        self._detector.open(Run(blur_people=True))

    def redact_image(self, bgr: np.ndarray, time_s: float) -> np.ndarray:
        """Return a redacted copy of `bgr`, the frame at `time_s` at any scale. Times must not decrease."""
        while self._analysed_s < time_s + BLUR_WINDOW_S and (frame := next(self._frames, None)):
            current = self._make_track_frame(frame)
            regions = Regions(None, (0.0, 1.0), current.boxes, current.labels, moving=not self._is_fixed)
            tracks = Tracks(current, (), np.zeros((0, 4)), np.zeros((0, 4)), np.zeros(0, str))
            self._redactor.update(frame, self._detector.process(frame, regions), tracks)
            self._analysed_s = frame.stamp.time_s
        return self._redactor.redact_image(bgr, time_s)

    def _make_track_frame(self, frame: Frame) -> TrackFrame:
        """Return the stored tracks in the pixels of `frame`. Redaction needs none of their metric values."""
        states, camera = self._tracks.interpolate_states(frame.stamp.time_s), CameraFile().to_camera(frame.size, "fixed")
        boxes = np.array([state.box for state in states]).reshape(-1, 4)
        boxes = boxes * np.tile(np.divide(frame.size, self._tracks.samples[0].image_size), 2) if states else boxes
        scalars, vectors, flags = np.full(len(states), np.nan), np.full((len(states), 3), np.nan), np.ones(len(states), bool)
        return TrackFrame(
            stamp=frame.stamp,
            pose=Pose(frame.stamp, np.eye(4), "fixed" if self._is_fixed else "moving", camera),
            ground=GroundPlane(frame.stamp, camera, known=False),
            ids=np.array([state.id for state in states], int),
            labels=np.array([state.label for state in states], str),
            boxes=boxes,
            scores=np.array([state.score for state in states]),
            parked=~flags,
            observed=flags,
            position_m=vectors,
            velocity_mps=vectors,
            size_m=vectors,
            range_m=scalars,
            range_sigma_m=scalars,
            speed_mps=scalars,
            speed_sigma_mps=scalars,
            heading_rad=scalars,
        )
