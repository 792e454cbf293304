"""Saves one frame of a fixed camera with no overlay, to draw lines and zones on once the video has gone."""

import math
from contextlib import suppress
from pathlib import Path

import cv2

from eventcone_stages.core.files import write_atomically
from eventcone_stages.log.frame_buffer import JPEG_PARAMS, FrameBuffer
from eventcone_stages.redaction.redactor import Redactor

CANDIDATE_INTERVAL_S = 2.0
MIN_IMPROVEMENT = 0.7
"""A frame replaces the saved one if its tracks cover less than this fraction of the area, so few are written."""


class StillWriter:
    """Keeps at `path` the least occluded frame of the camera's first view, which lines and zones refer to."""

    def __init__(self, path: Path, buffer: FrameBuffer, redactor: Redactor | None) -> None:
        self._path, self._buffer, self._redactor = path, buffer, redactor
        self._next_s, self._occluded_px = -math.inf, math.inf

    def update(self, ready_s: float) -> None:
        """Consider the buffered frames up to the time `ready_s`."""
        for frame in self._buffer.get_frames(self._next_s, ready_s):
            if frame.time_s < self._next_s or not frame.is_first_fixed_view:
                continue
            self._next_s = frame.time_s + CANDIDATE_INTERVAL_S
            occluded_px = sum((x2 - x1) * (y2 - y1) for x1, y1, x2, y2 in frame.boxes.values())
            if occluded_px < MIN_IMPROVEMENT * self._occluded_px:
                self._occluded_px = occluded_px
                with suppress(OSError):  # On a full disk, the events have priority.
                    self._path.parent.mkdir(exist_ok=True)
                    with write_atomically(self._path, sync=False) as temporary_path:
                        bgr = frame.to_redacted_bgr(frame.size, self._redactor)
                        temporary_path.write_bytes(cv2.imencode(".jpg", bgr, JPEG_PARAMS)[1].tobytes())
