"""The `live_video` stage."""

import math
from collections.abc import Iterator

from eventcone_stages.contract import Run, Source
from eventcone_stages.errors import UsageError
from eventcone_stages.messages import Frame, GatedFrame
from eventcone_stages.sources.live.options import StreamOptions

IDLE_TICK_INTERVAL_S = 0.45
"""An idle scene still gives the other stages a frame at this interval, for timers and for the lead-in of clips."""


class LiveVideo(Source, StreamOptions):
    """The newest frames of an RTSP or MJPEG stream, a device, or a file played at real speed."""

    _run: Run
    _gated_frame: GatedFrame | None = None
    _last_tick_s: float = -math.inf

    def open(self, run: Run) -> None:
        if run.live_stream is None:
            raise UsageError("live_video works under `eventcone run`, `eventcone serve` and `track()` only")
        self._run = run

    def receive_feedback(self, changed: Frame | None = None) -> None:
        """Store the idle test of the last frame that a `change_gate` passed."""
        if isinstance(changed, GatedFrame):
            self._gated_frame = changed

    def should_skip_frame(self, frame: Frame) -> bool:
        """Return whether no stage needs `frame`, so that it does not become a tick."""
        if (
            self._gated_frame
            and frame.stamp.time_s - self._last_tick_s < IDLE_TICK_INTERVAL_S
            and self._gated_frame.is_idle(frame)
        ):
            return True
        self._last_tick_s = frame.stamp.time_s
        return False

    def read(self) -> Iterator[Frame]:
        assert self._run.live_stream is not None
        if size := self._run.live_stream.wait_for_size(0):
            yield from self._run.live_stream.iter_frames(size, self.should_skip_frame)
