"""H.264 files that any browser plays."""

import math
from fractions import Fraction
from pathlib import Path
from typing import Self

import av
import cv2
import numpy as np
from av.video.reformatter import ColorRange

MAX_FRAME_DURATION_S = 2.0
"""A longer gap in the recording is shortened to this, so that playback does not freeze."""
_TICKS_PER_S = 90_000
_BT601 = 6  # AVCOL_SPC_SMPTE170M, which OpenCV converts to. Untagged, a browser would guess BT.709 for large images


class VideoWriter:
    """Writes BGR images of `size` (width, height) as an MP4 with its index first. An odd side loses one pixel.

    With `keep_gaps`, no gap is shortened, so that playback time differs from the images' times by a constant.
    """

    def __init__(
        self,
        path: Path | str,
        size: tuple[int, int],
        fps: float,
        crf: int = 23,
        preset: str = "veryfast",
        keep_gaps: bool = False,
    ) -> None:
        self._container = av.open(Path(path).absolute(), "w", format="mp4", options={"movflags": "+faststart"})
        rate = Fraction(fps).limit_denominator(1001)
        self._stream = self._container.add_stream("libx264", rate, {"crf": str(crf), "preset": preset})
        codec = self._stream.codec_context
        codec.width, codec.height, codec.pix_fmt = size[0] // 2 * 2, size[1] // 2 * 2, "yuv420p"
        codec.colorspace, codec.color_range = _BT601, ColorRange.MPEG
        codec.time_base = self._stream.time_base = Fraction(1, _TICKS_PER_S)
        codec.gop_size, codec.thread_count = max(round(2 * fps), 1), 1  # quick to seek; the pipeline has the cores
        self._step_s, self._presentation_s, self._ticks = 1 / fps, 0.0, -1
        self._max_step_s = math.inf if keep_gaps else max(MAX_FRAME_DURATION_S, self._step_s)
        self._last_s: float | None = None
        self._closed = False

    def write(self, bgr: np.ndarray, time_s: float | None = None) -> None:
        """Add the (height, width, 3) uint8 `bgr` at `time_s` from any origin, or else one frame after the last."""
        if self._ticks >= 0:
            step_s = self._step_s if time_s is None or self._last_s is None else time_s - self._last_s
            self._presentation_s += min(step_s, self._max_step_s) if step_s > 0 else self._step_s
        self._last_s, self._ticks = time_s, max(round(self._presentation_s * _TICKS_PER_S), self._ticks + 1)
        codec = self._stream.codec_context
        planes = cv2.cvtColor(bgr[: codec.height, : codec.width], cv2.COLOR_BGR2YUV_I420)
        frame = av.VideoFrame.from_numpy_buffer(planes, "yuv420p")
        frame.pts, frame.time_base = self._ticks, codec.time_base
        self._mux_frame(frame)

    def close(self) -> None:
        """Finish the file. Calling it again does nothing."""
        if self._closed:
            return
        self._closed = True
        try:
            if self._ticks >= 0:
                self._mux_frame(None)
        finally:
            self._container.close()

    def _mux_frame(self, frame: av.VideoFrame | None) -> None:
        for packet in self._stream.encode(frame):
            packet.duration = round(self._step_s * _TICKS_PER_S)  # or a player drops the last frame
            self._container.mux(packet)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
