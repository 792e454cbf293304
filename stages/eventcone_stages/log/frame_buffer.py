"""Buffers the last seconds of frames, so that a clip can begin before its event."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import cv2
import numpy as np

from eventcone_stages.core.sample_rate import get_sample_index
from eventcone_stages.events.camera_view import CameraView
from eventcone_stages.events.samples import TrackSample
from eventcone_stages.media.image import scale_to_pixel_count
from eventcone_stages.messages import Frame, Picture
from eventcone_stages.messages.events import Box
from eventcone_stages.redaction.redactor import Redactor

Size = tuple[int, int]

MAX_PIXELS = 960 * 540
"""Larger frames are scaled down to this: 0.8 MB each as the decoder's YUV. Smaller ones are not copied."""
MAX_RECENT_FRAMES, MAX_JPEG_FRAMES = 400, 600
"""Caps on the recent frames, and on the older ones that are kept as JPEG for events that are still open."""
JPEG_PARAMS = (cv2.IMWRITE_JPEG_QUALITY, 85)


@dataclass
class BufferedFrame:
    """One stored image, with the boxes of its tracks once they are committed."""

    time_s: float
    content: Picture | np.ndarray
    """An array is the bytes of a JPEG."""
    size: Size
    boxes: dict[int, Box] = field(default_factory=dict)
    view: CameraView | None = None
    is_first_fixed_view: bool = False

    def to_bgr(self, size: Size) -> np.ndarray:
        """Return a BGR copy of `size` (width, height). A second handle converts, so the buffer caches nothing."""
        if isinstance(self.content, np.ndarray):
            return cv2.resize(cv2.imdecode(self.content, cv2.IMREAD_COLOR), size, interpolation=cv2.INTER_AREA)
        return self.content.make_compact_copy(MAX_PIXELS).bgr(size).copy()

    def to_redacted_bgr(self, size: Size, redactor: Redactor | None) -> np.ndarray:
        """Return `to_bgr`, blurred by `redactor` if there is one."""
        return redactor.redact_image(self.to_bgr(size), self.time_s) if redactor else self.to_bgr(size)

    def compress(self) -> None:
        """Replace the content with a JPEG, unless it is one."""
        if not isinstance(self.content, np.ndarray):
            self.content = cv2.imencode(".jpg", self.to_bgr(self.size), JPEG_PARAMS)[1]


class FrameBuffer:
    """Buffers the frames that coincide with track samples, at 10 Hz."""

    def __init__(self) -> None:
        self._frames: list[BufferedFrame] = []
        self._retained_count = 0
        """The number of leading frames that are kept only for open events."""
        self._compressed_s = -math.inf
        self._sample_index: int | None = None
        self.frame_width = 1
        """The image width that box coordinates refer to."""

    def add_frame(self, frame: Frame) -> None:
        if frame.picture is None or get_sample_index(frame.stamp.time_s) == self._sample_index:
            return
        self._sample_index, self.frame_width = get_sample_index(frame.stamp.time_s), frame.size[0]
        size = scale_to_pixel_count(frame.size, MAX_PIXELS)
        self._frames.append(BufferedFrame(frame.stamp.time_s, frame.picture.make_compact_copy(MAX_PIXELS), size))

    def attach_boxes(self, sample: TrackSample) -> None:
        for entry in self.get_frames(sample.stamp.time_s, sample.stamp.time_s):
            entry.boxes = {state.id: state.box for state in sample.states}
            entry.view, entry.is_first_fixed_view = sample.view, sample.ego.motion == "fixed" and sample.view is None

    def get_frames(self, start_s: float, end_s: float) -> list[BufferedFrame]:
        """Return the frames from `start_s` to `end_s`, inclusive."""
        return self._frames[
            bisect_left(self._frames, start_s, key=_get_time_s) : bisect_right(self._frames, end_s, key=_get_time_s)
        ]

    def find_nearest(self, time_s: float, tolerance_s: float = 0.5) -> BufferedFrame | None:
        candidates = self.get_frames(time_s - tolerance_s, time_s + tolerance_s)
        return min(candidates, key=lambda entry: abs(entry.time_s - time_s), default=None)

    def compress_frames(self, before_s: float) -> None:
        """Store the frames of a large video up to `before_s` as JPEG: only a late event or a lead-in needs them."""
        for entry in self.get_frames(self._compressed_s, before_s):
            self._compressed_s = math.nextafter(entry.time_s, math.inf)
            if entry.size[0] < self.frame_width:
                entry.compress()

    def evict_frames(self, before_s: float, pending: Sequence[tuple[float, float]]) -> None:
        """Remove the frames before `before_s`; those within a `pending` interval are compressed instead."""
        expired_count = max(
            bisect_left(self._frames, before_s, key=_get_time_s), len(self._frames) - MAX_RECENT_FRAMES, self._retained_count
        )
        if expired_count == self._retained_count:
            return
        retained = list(_filter_frames(self._frames[:expired_count], pending))[-MAX_JPEG_FRAMES:]
        for entry in retained:
            entry.compress()
        self._frames[:expired_count], self._retained_count = retained, len(retained)


def _filter_frames(frames: Iterable[BufferedFrame], intervals: Sequence[tuple[float, float]]) -> Iterable[BufferedFrame]:
    return (entry for entry in frames if any(start_s <= entry.time_s <= end_s for start_s, end_s in intervals))


def _get_time_s(entry: BufferedFrame) -> float:
    return entry.time_s
