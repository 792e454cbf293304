"""The stage that writes `preview.mp4`."""

import math
from collections import deque
from pathlib import Path
from typing import ClassVar, Literal

import numpy as np
from pydantic import Field

from eventcone_stages.contract import Run, Stage
from eventcone_stages.core.units import Units
from eventcone_stages.media.writer import VideoWriter
from eventcone_stages.messages import Detections, Frame, Picture, TrackFrame, Tracks
from eventcone_stages.preview.composer import PreviewComposer
from eventcone_stages.redaction.history import BLUR_WINDOW_S
from eventcone_stages.redaction.redactor import Redactor

PREVIEW_FILE = "preview.mp4"
MAX_PENDING_IMAGES = 300
"""Images buffered until their tracks are committed: 10 s at 30 fps. An older frame is drawn blank."""


class PreviewVideo(Stage):
    """Writes the video with 3D boxes, ids, ranges, speeds and trails, beside a bird's-eye map."""

    writes_files: ClassVar[bool] = True

    max_pixels: int = Field(default=960 * 540, ge=160 * 120, le=3840 * 2160)
    """A larger image is scaled down to this many pixels."""
    trail_s: float = Field(default=4.0, ge=0, le=60)
    """Length of the drawn trajectories, in seconds."""
    encoding: Literal["fast", "small"] = "fast"
    """With "small" the file shrinks to about a third, and encoding takes about three times as long."""

    _path: Path
    _units: Units
    _pending: deque[tuple[int, Picture]]
    _committed: deque[TrackFrame]
    _times_s: list[float]
    _redactor: Redactor | None = None
    _composer: PreviewComposer | None = None
    _writer: VideoWriter | None = None

    def get_exclusive_output(self) -> str:
        return PREVIEW_FILE

    def open(self, run: Run) -> None:
        self._path, self._units = (run.out or Path()) / PREVIEW_FILE, run.units
        self._pending, self._committed, self._times_s = deque(maxlen=MAX_PENDING_IMAGES), deque(), []
        self._redactor = Redactor(run.classes) if run.blur_people else None

    def process(self, frame: Frame | None, tracks: Tracks | None, detections: Detections | None = None) -> None:
        if self._redactor:
            self._redactor.update(frame, detections, tracks)
        if frame is not None:
            self._buffer_frame(frame)
        self._committed.extend(tracks.committed if tracks else ())
        if not self._redactor:
            self._write_frames()
        elif frame is not None:  # A person whom the detector finds late is blurred from earlier, whatever the lag.
            self._write_frames(frame.stamp.time_s - BLUR_WINDOW_S)

    def finish(self) -> None:
        self._write_frames()

    def close(self) -> None:
        if self._writer:
            self._writer.close()

    def _buffer_frame(self, frame: Frame) -> None:
        self._composer = self._composer or PreviewComposer(frame.size, self.max_pixels, self.trail_s, self._units)
        if self._writer is None:
            self._times_s.append(frame.stamp.time_s)
        if frame.picture is not None:
            self._pending.append((frame.stamp.index, frame.picture.make_compact_copy(self.max_pixels)))

    def _write_frames(self, ready_s: float = math.inf) -> None:
        while self._committed and self._committed[0].stamp.time_s <= ready_s:
            self._write_frame(self._committed.popleft())

    def _write_frame(self, tracks: TrackFrame) -> None:
        assert self._composer is not None
        bgr = None
        while self._pending and self._pending[0][0] <= tracks.stamp.index:
            bgr = self._pending.popleft()[1].bgr(self._composer.image_size)
        if bgr is not None and self._redactor:
            bgr = self._redactor.redact_image(bgr, tracks.stamp.time_s)
        if self._writer is None:
            # Each frame has its own timestamp; the frame rate is only a hint to the encoder.
            step_s = np.median(np.diff(self._times_s)) if len(self._times_s) > 1 else 1 / 25
            preset = "ultrafast" if self.encoding == "fast" else "veryfast"
            self._writer = VideoWriter(self._path, self._composer.size, float(np.clip(1 / step_s, 1, 240)), 25, preset)
        self._writer.write(self._composer.draw_frame(bgr, tracks), tracks.stamp.time_s)
