"""A camera stream that reconnects automatically. Every frame is decoded, and only the newest is buffered."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from threading import Condition, Thread

from eventcone_stages.core.backoff import Backoff
from eventcone_stages.core.sample_rate import RATE_HZ
from eventcone_stages.messages import Frame, Stamp
from eventcone_stages.sources.live.connection import NO_FRAMES_REASON, DecodedFrame, StreamError, decode_stream
from eventcone_stages.sources.live.login import LoginState
from eventcone_stages.sources.live.options import StreamOptions

MAX_BACKOFF_S = 1.0
"""Between connection attempts. The cap leaves time for a keyframe within five seconds of a camera's recovery."""
PERMANENT_ERROR_BACKOFF_S = 30.0
"""The cap after an error that a retry is unlikely to clear. A refused login has its own, longer back-off."""
MIN_STABLE_S = 10.0
"""A connection that lasted this long resets the back-off."""
JITTER_TOLERANCE = 0.3
"""A frame may arrive early by this fraction of `1 / max_fps`, so that jitter causes no skipped frames."""


@dataclass(frozen=True, eq=False)
class LiveFrame(Frame):
    """A frame of a live camera."""

    arrival_s: float
    """The `time.monotonic()` at which it was received."""
    idle_count: int = 0
    """The number of frames just before it that were skipped as idle."""


class LiveStream:
    """Call `wait_for_size()`, read `iter_frames()` until the next outage, and repeat until `close()`.

    Stamps count from `origin_s`, a value of `time.monotonic()`, and from the frame index `first_index`. See
    `LoginState` for `login_path`.
    """

    def __init__(self, options: StreamOptions, origin_s: float, first_index: int = 0, login_path: Path | None = None) -> None:
        self._options, self._origin_s, self._index = options, origin_s, first_index
        self.login_state = LoginState(login_path)
        self.error: StreamError | None = None
        """Why no frames arrive; None while they do, and before the first attempt has ended."""
        self.received_count = self.dropped_count = self.idle_count = 0
        self.ended = False
        """The file has ended, or the stream is closed."""
        self._condition = Condition()
        self._newest: DecodedFrame | None = None
        self._connection_id = self._segment = 0
        self._has_reader = False
        self._last_s = -math.inf

    def start(self) -> None:
        """Connect in a daemon thread, which is never joined because network calls may block it for seconds."""
        Thread(target=self._run_reconnect_loop, name="eventcone-feed", daemon=True).start()

    def close(self) -> None:
        """End `wait_for_size()` and `iter_frames()` immediately, and the connection asynchronously."""
        with self._condition:
            self.ended, self._newest = True, None
            self._condition.notify_all()

    def end_interval(self) -> None:
        """End the current `iter_frames()` as an outage would, but keep the connection."""
        with self._condition:
            self._connection_id += 1
            self._condition.notify_all()

    def wait_for_size(self, timeout_s: float) -> tuple[int, int] | None:
        """Return the (width, height) of the frames, or None if no frame arrives within `timeout_s`."""
        with self._condition:
            self._condition.wait_for(lambda: self._newest or self.ended, timeout_s)
            return self._newest.size if self._newest else None

    def iter_frames(
        self, size: tuple[int, int], should_skip_frame: Callable[[Frame], bool] = lambda frame: False
    ) -> Iterator[Frame]:
        """Yield the newest frame on each request, until a stall, a connection failure or a frame of another `size`.

        Frames for which `should_skip_frame` is true are counted in `idle_count` instead.
        """
        connection_id, playback_segment, offset_s, idle_count = self._connection_id, None, 0.0, 0
        try:
            while (decoded := self._wait_for_frame(connection_id)) and decoded.size == size:
                if decoded.playback_segment != playback_segment:  # Align frames with the rules' 10 Hz samples.
                    start_s = max(decoded.time_s - self._origin_s, self._last_s + 1 / RATE_HZ)
                    offset_s, playback_segment = (
                        math.ceil(start_s * RATE_HZ) / RATE_HZ - decoded.time_s,
                        decoded.playback_segment,
                    )
                    self._segment += 1
                self._last_s = time_s = decoded.time_s + offset_s
                stamp = Stamp(self._index, time_s, self._segment, self._options.display_name, time_s, decoded.utc_s, "clock")
                if should_skip_frame(frame := LiveFrame(stamp, size, decoded.image, decoded.arrival_s, idle_count)):
                    self.idle_count, idle_count = self.idle_count + 1, idle_count + 1
                    continue
                self._index, idle_count = self._index + 1, 0
                yield frame
        finally:
            self._has_reader = False

    def _wait_for_frame(self, connection_id: int) -> DecodedFrame | None:
        with self._condition:
            self._has_reader, dropped_count = True, None
            while dropped_count != self.dropped_count:  # A camera whose backlog is being discarded has not stalled.
                dropped_count = self.dropped_count
                if self._condition.wait_for(
                    lambda: self._newest or self.ended or self._connection_id != connection_id, self._options.stall_s
                ):
                    break
            else:
                self.error = StreamError(NO_FRAMES_REASON)
            if self._connection_id != connection_id:
                return None
            decoded, self._newest = self._newest, None
            return decoded

    def _run_reconnect_loop(self) -> None:
        backoff = Backoff()
        while not self.ended:
            start_s, stream_error = time.monotonic(), self._read_connection()
            with self._condition:
                if stream_error is None:
                    self.ended = True
                else:
                    self.error, self._newest = stream_error, None
                    self._connection_id += 1
                self._condition.notify_all()
                max_backoff_s = PERMANENT_ERROR_BACKOFF_S if stream_error and stream_error.permanent else MAX_BACKOFF_S
                backoff_s = backoff.increase_delay(max_backoff_s, reset=time.monotonic() - start_s > MIN_STABLE_S)
                self._condition.wait_for(lambda: self.ended, max(backoff_s, self.login_state.get_remaining_backoff_s()))

    def _read_connection(self) -> StreamError | None:
        """Read one connection to its end. A camera's first frame is skipped, so that a still image is no stream."""
        due_s, step_s = -math.inf, 1 / self._options.max_fps
        try:
            with closing(decode_stream(self._options, self._count_discarded, self.login_state)) as frames:
                for index, decoded in enumerate(frames):
                    if self.ended:
                        break
                    if (index or self._options.file) and decoded.time_s >= due_s - JITTER_TOLERANCE * step_s:
                        due_s = (due_s if decoded.time_s - due_s < step_s else decoded.time_s) + step_s
                        self._publish_frame(decoded)
        except StreamError as stream_error:
            return stream_error
        except Exception as error:  # The thread must survive to reconnect, and the message may contain the URL.
            return StreamError(f"reading it failed with {type(error).__name__}")
        return None

    def _publish_frame(self, decoded: DecodedFrame) -> None:
        with self._condition:
            self.received_count += 1
            self.dropped_count += self._has_reader and self._newest is not None
            self._newest, self.error = decoded, None
            self._condition.notify_all()

    def _count_discarded(self) -> None:
        self.received_count += 1
        self.dropped_count += 1
