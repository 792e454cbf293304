"""One connection to a camera, from opening it until it fails."""

import errno
import math
import time
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import NamedTuple

import av
from av.container import InputContainer

from eventcone_stages.errors import InputError
from eventcone_stages.media.image import MAX_SIDE, ConverterCache, DecodedImage, Orientation, Size, check_size
from eventcone_stages.messages import Picture
from eventcone_stages.parsing.url import is_device
from eventcone_stages.sources.live.clock import LiveClock
from eventcone_stages.sources.live.login import LoginState
from eventcone_stages.sources.live.options import StreamOptions
from eventcone_stages.sources.live.tls import TLS_PORTS, find_certificate_error, get_tls_options
from eventcone_stages.sources.video.reader import read_frames

KEYFRAME_TIMEOUT_S = 20.0
"""The timeout for the first packet, and then for the first decoded frame.

Cameras that save bandwidth send a keyframe every ten seconds, and some send a new client nothing before it.
"""
MAX_BACKLOG_S = 1.0
"""Decoding is too slow if it lags the camera by this much for this long."""
DRAIN_S = 0.25
"""Packets are then discarded for this long, which empties any buffer, and further until the next keyframe."""
SEGMENT_GAP_S = 0.1
"""The gap inserted where a file loops or its timestamps are discontinuous."""

_FAST_START_OPTIONS = {"analyzeduration": "1", "fpsprobesize": "0"}
_RTSP_OPTIONS = {"rtsp_transport": "tcp", "allowed_media_types": "video", "probesize": "32"}
_ERRNO_REASONS = {
    errno.ECONNREFUSED: "the connection was refused",
    errno.ECONNRESET: "the connection was broken",
    errno.ETIMEDOUT: "it does not answer",
    errno.ENOENT: "there is no such device",
    errno.EACCES: "permission was denied; is this user in the group `video`?",
    errno.EBUSY: "another program is using the device",
    errno.EIO: "the host is unknown, or the connection failed",
}
NO_FRAMES_REASON = "it sends no pictures"


class DecodedFrame(NamedTuple):
    """A decoded image. `time_s` and `arrival_s` are on the clock of `time.monotonic()`."""

    image: Picture
    size: Size
    time_s: float
    arrival_s: float
    utc_s: float
    playback_segment: int = 0
    """Increments at each discontinuity in the playback of a file."""


class StreamError(Exception):
    """The stream delivers no frames. The message contains no part of the URL."""

    def __init__(self, reason: str, permanent: bool = False) -> None:
        super().__init__(reason)
        self.permanent = permanent
        """A retry is unlikely to succeed."""


class LoginError(StreamError):
    """The camera rejected the credentials."""

    def __init__(self) -> None:
        super().__init__("the user name or password was refused", permanent=True)


def decode_stream(
    options: StreamOptions, on_drop: Callable[[], None] = lambda: None, login_state: LoginState | None = None
) -> Generator[DecodedFrame]:
    """Yield each frame of `options.input` on arrival, and call `on_drop` for each discarded packet.

    Only a file ends; any other input eventually raises `StreamError`. A caller that reconnects passes the same
    `login_state` each time; during its back-off, `LoginError` is raised without a login.
    """
    active_s = time.monotonic()
    try:
        if options.file:
            yield from _play_file(options.file, options.loop)
            return
        with _open_container(options, login_state or LoginState()) as container:
            for decoded in _decode_container(container, options, on_drop):
                active_s = decoded.arrival_s
                yield decoded
        stream_error = StreamError("it closed the connection")
    except InputError as error:
        stream_error = StreamError(str(error).removeprefix(f"{options.display_name}: "), permanent=True)
    except (av.FFmpegError, OSError) as error:  # Their messages contain the URL, so they are not chained.
        stream_error = _to_stream_error(error, time.monotonic() - active_s >= min(KEYFRAME_TIMEOUT_S, options.stall_s))
    raise stream_error


def _open_container(options: StreamOptions, login_state: LoginState) -> InputContainer:
    url, driver = options.url, options.driver or ("v4l2" if is_device(options.input) else None)
    if driver and driver not in ",".join(av.formats_available).split(","):
        raise StreamError(f"FFmpeg has no input device {driver} on this system", permanent=True)
    settings = _FAST_START_OPTIONS | (_RTSP_OPTIONS if url and url.scheme.startswith("rtsp") else {})
    settings |= (get_tls_options() if url and url.scheme in TLS_PORTS else {}) | options.ffmpeg
    timeout = KEYFRAME_TIMEOUT_S, options.stall_s
    urls = url.spellings() if url else [options.input or ""]
    with login_state.lock_account():
        for _ in () if login_state.get_remaining_backoff_s() else urls:
            index = login_state.get_login_index()
            try:
                container = av.open(urls[index], "r", driver, container_options=settings, timeout=timeout)
            except av.error.HTTPUnauthorizedError, av.error.HTTPForbiddenError:
                login_state.record_login((index + 1) % len(urls), is_accepted=False)
            except OSError as error:
                if url and error.errno == errno.EIO and (reason := find_certificate_error(url, settings)):
                    raise StreamError(reason, permanent=True) from None
                raise
            else:
                login_state.record_login(index, is_accepted=True)
                return container
    raise LoginError


def _to_stream_error(error: av.FFmpegError | OSError, timed_out: bool) -> StreamError:
    """Classify `error`. The class of a timeout depends on the version and the call site, hence `timed_out`."""
    if isinstance(error, av.error.HTTPNotFoundError):
        return StreamError("there is no stream at this path")
    if timed_out:
        return StreamError(_ERRNO_REASONS[errno.ETIMEDOUT])
    if isinstance(error, av.error.EOFError):
        return StreamError("it closed the connection")
    if isinstance(error, av.error.InvalidDataError):
        return StreamError("what it sends is not video")
    return StreamError(_ERRNO_REASONS.get(error.errno or 0) or str(error.strerror))


def _decode_container(container: InputContainer, options: StreamOptions, on_drop: Callable[[], None]) -> Iterator[DecodedFrame]:
    stream = next((stream for stream in container.streams.video if stream.codec_context is not None), None)
    if stream is None:
        raise StreamError("it sends no video that FFmpeg can decode", permanent=True)
    codec = stream.codec_context
    codec.options = {"max_pixels": str((MAX_SIDE + 64) ** 2)}
    codec.thread_type, codec.thread_count = "AUTO", options.threads
    has_pts = options.camera_clock and av.format.Flags.no_timestamps not in av.format.Flags(container.format.flags)
    clock, converters, size = LiveClock(), ConverterCache(), None
    backlog, deadline_s = _BacklogLimiter(clock), time.monotonic() + KEYFRAME_TIMEOUT_S
    for packet in container.demux():
        if (now_s := time.monotonic()) > deadline_s:
            raise StreamError(NO_FRAMES_REASON)
        if packet.stream is not stream or not packet.size:
            continue
        if backlog.should_discard(packet, now_s):
            on_drop()
            deadline_s = now_s + KEYFRAME_TIMEOUT_S
            continue
        for frame in _decode_packet(packet):
            size, deadline_s = size or _get_display_size(frame, stream, options), now_s + options.stall_s
            time_s = clock.map_timestamp(frame.time if has_pts else None, now_s)
            image = DecodedImage(frame, size, Orientation(), converters)
            yield DecodedFrame(image, size, time_s, now_s, time.time() - clock.backlog_s - (time.monotonic() - now_s))


def _decode_packet(packet: av.Packet) -> list[av.VideoFrame]:
    """Ignore decoding errors: a stream is joined between keyframes, and may lose packets."""
    try:
        return [frame for frame in packet.decode() if isinstance(frame, av.VideoFrame)]
    except av.FFmpegError:
        return []


def _get_display_size(frame: av.VideoFrame, stream: av.VideoStream, options: StreamOptions) -> Size:
    size = max(round(frame.width * (stream.codec_context.sample_aspect_ratio or 1)), 1), frame.height
    check_size(size, options.display_name)
    return size


class _BacklogLimiter:
    """Bounds the lag on a machine that is too slow to decode every frame."""

    def __init__(self, clock: LiveClock) -> None:
        self._clock, self._since_s = clock, math.inf

    def should_discard(self, packet: av.Packet, now_s: float) -> bool:
        if now_s - self._since_s < MAX_BACKLOG_S:
            self._since_s = min(self._since_s, now_s) if self._clock.backlog_s > MAX_BACKLOG_S else math.inf
            return False
        if now_s - self._since_s < MAX_BACKLOG_S + DRAIN_S or not packet.is_keyframe:
            return True
        self._since_s = math.inf
        self._clock.reset_backlog()
        assert packet.stream and packet.stream.codec_context
        packet.stream.codec_context.flush_buffers()
        return False


def _play_file(path: Path, loop: bool) -> Iterator[DecodedFrame]:
    """Play the file at `path` in real time, or slower if decoding is too slow."""
    playback_segment = 0
    while playback_segment == 0 or loop:
        origin_s, segment = 0.0, None
        for frame in read_frames(path):
            now_s, stamp = time.monotonic(), frame.stamp
            if stamp.segment != segment:
                origin_s, segment, playback_segment = (
                    now_s + SEGMENT_GAP_S - stamp.time_s,
                    stamp.segment,
                    playback_segment + 1,
                )
            elif now_s > origin_s + stamp.time_s + MAX_BACKLOG_S:
                origin_s, playback_segment = now_s - stamp.time_s, playback_segment + 1
            time_s = origin_s + stamp.time_s
            time.sleep(max(time_s - now_s, 0))
            assert frame.picture is not None
            yield DecodedFrame(
                frame.picture, frame.size, time_s, time_s, time.time() + time_s - time.monotonic(), playback_segment
            )
