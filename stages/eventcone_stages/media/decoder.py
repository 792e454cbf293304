"""One video file: opening it, choosing its stream, and decoding all that can be decoded."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition

from eventcone_stages.core.cpu import count_usable_cores
from eventcone_stages.errors import InputError
from eventcone_stages.media.image import MAX_SIDE, ConverterCache, DecodedImage, Orientation, Size, check_size
from eventcone_stages.media.names import IMAGE_SUFFIXES
from eventcone_stages.messages import Picture

DEFAULT_FPS = 25.0
"""FFmpeg's own guess, for a stream that states no rate."""
MAX_FPS = 500.0
"""Cameras store up to 240 frames a second. Timestamps that are closer than this result from a wrong time base."""
RATE_SAMPLE_COUNT = 24
TRUNCATION_TOLERANCE_S = 0.5
"""A file that ends this long before the duration in its header is truncated."""
FULL_HD_PIXELS = 1920 * 1088
_TEXT_FORMATS = {"tty", "bin", "xbin", "adf", "idf"}  # FFmpeg plays text files as terminal art
_BOTTOM_FIELD_FIRST = {3, 5}  # AV_FIELD_BB and AV_FIELD_BT


class VideoFile:
    """An open video file. Construction decodes a frame, so an unusable file is refused at once."""

    def __init__(self, path: Path, stream: int | None = None, threads: int | None = None) -> None:
        self.path, self._stream_index = path, stream
        self._threads = threads
        self._converters = ConverterCache()
        self._corrupt_frame_count, self._is_truncated = 0, False
        self._open_stream()
        try:
            self._read_properties()
        except BaseException:
            self.close()
            raise

    def _open_stream(self) -> None:
        self._container = open_container(self.path)
        try:
            streams = _find_video_streams(self._container, self.path)
            self.stream_count, self._stream = len(streams), _select_stream(streams, self._stream_index, self.path)
            codec = self._stream.codec_context
            check_size((codec.width, codec.height), self.path)
        except BaseException:
            self.close()
            raise
        codec.options = {"max_pixels": str((MAX_SIDE + 64) ** 2)}
        codec.thread_type, codec.thread_count = ("AUTO", self._threads or _choose_thread_count(codec.width * codec.height))
        self._frames: Iterator[av.VideoFrame] = self._decode_frames()

    def _read_properties(self) -> None:
        container, stream = self._container, self._stream
        flags = av.format.Flags(container.format.flags)
        self._has_timestamps = av.format.Flags.no_timestamps not in flags
        self.has_monotonic_timestamps = self._has_timestamps and av.format.Flags.ts_discont not in flags
        self._origin_s = (container.start_time or 0) / av.time_base
        rates = (stream.average_rate, stream.guessed_rate) if self._has_timestamps else (stream.codec_context.framerate,)
        self.fps = next((float(rate) for rate in rates if rate and rate <= 1000), DEFAULT_FPS)
        stream_duration_s = float(stream.duration * stream.time_base) if stream.duration and stream.time_base else None
        self.duration_s = (
            (stream_duration_s or (container.duration or 0) / av.time_base or None) if self._has_timestamps else None
        )
        self.frame_count = stream.frames or (round(self.duration_s * self.fps) if self.duration_s else None)
        self.metadata = {key.lower(): value for key, value in (stream.metadata | container.metadata).items()}
        self.has_telemetry = bool(container.streams.data)
        self._first_frame = next(self._frames, None)
        if self._first_frame is None:
            raise InputError(f"{self.path}: no frame of it can be decoded; it is damaged or encrypted")
        self._decode_times_only = container.format.name == "avi"  # which lag by the depth of the B-frames
        if self._decode_times_only:
            self._origin_s += self._get_time_s(self._first_frame) or 0.0
        self._orientation = _read_orientation(self._first_frame)
        aspect = stream.sample_aspect_ratio or stream.codec_context.sample_aspect_ratio or 1
        self.size = self._orientation.swap_axes((max(round(self._first_frame.width * aspect), 1), self._first_frame.height))
        check_size(self.size, self.path)
        self.has_valid_fps = True
        if self._has_timestamps and any(rate and rate > MAX_FPS for rate in rates):
            self._verify_fps()

    def _verify_fps(self) -> None:
        """Measure the rate by the first timestamps, because some headers state the time base in its place."""
        times_s = [time_s for time_s, _ in islice(self.read_images(self.size), RATE_SAMPLE_COUNT) if time_s is not None]
        if len(times_s) > 1 and 0 < (span_s := max(times_s) - min(times_s)) < (len(times_s) - 1) / MAX_FPS:
            self.fps, self.has_valid_fps = (len(times_s) - 1) / span_s, False
            self.frame_count = self._stream.frames or (round(self.duration_s * self.fps) if self.duration_s else None)
        self._first_frame = self._seek_frame(0.0)

    def peek_first_image(self) -> Picture | None:
        """Return the first image without consuming it; None once `read_images` has started."""
        return self._first_frame and DecodedImage(self._first_frame, self.size, self._orientation, self._converters)

    def read_images(self, size: Size, start_s: float = 0.0) -> Iterator[tuple[float | None, Picture]]:
        """Yield (player timestamp, image of (width, height) `size`) from the last key frame at or before `start_s`."""
        frame, self._first_frame = self._first_frame, None
        if frame is None or start_s > 0:
            frame = self._seek_frame(start_s)
        field = int(self._stream.codec_context.field_order in _BOTTOM_FIELD_FIRST)
        while frame is not None:
            yield self._get_time_s(frame), DecodedImage(frame, size, self._orientation, self._converters, field)
            frame = next(self._frames, None)

    @property
    def seekable(self) -> bool:
        """False for a bare stream, which can only be read from its start."""
        return self.duration_s is not None

    def get_warning(self) -> str | None:
        """Describe the errors that decoding found, or return None."""
        if self._is_truncated:
            return "it is cut short, as after a power cut or an unfinished copy; everything before the cut was used"
        if self._corrupt_frame_count:
            return f"it is damaged in {self._corrupt_frame_count} of its frames; all that could be decoded was used"
        return None

    def close(self) -> None:
        """Release the file, and the decoder's frames: 50 MB at 1080p, which a cycle would keep until a collection."""
        self._frames, self._first_frame = iter(()), None
        vars(self).pop("_stream", None)
        self._container.close()

    def _get_time_s(self, frame: av.VideoFrame) -> float | None:
        ticks = frame.dts if self._decode_times_only else frame.best_effort_timestamp
        if ticks is None or not self._has_timestamps or not self._stream.time_base:
            return None
        return ticks * float(self._stream.time_base) - self._origin_s

    def _seek_frame(self, start_s: float) -> av.VideoFrame | None:
        """Return a frame at or before `start_s`. Seeking without an index is inexact, so it retries ever earlier."""
        for margin_s in (0, 2, 10):
            if not self._stream.time_base or not margin_s < start_s <= (self.duration_s or 0):
                break
            try:
                target = (self._origin_s + start_s - margin_s) / self._stream.time_base
                self._container.seek(int(target), stream=self._stream)
            except av.FFmpegError:
                break
            self._frames = self._decode_frames()
            frame = next(self._frames, None)
            if frame is not None and (time_s := self._get_time_s(frame)) is not None and time_s <= start_s + 1e-6:
                return frame
        self.close()
        self._open_stream()
        return next(self._frames, None)

    def _decode_frames(self) -> Iterator[av.VideoFrame]:
        started = False
        for packet in self._read_packets():
            try:
                frames = self._stream.codec_context.decode(packet)
            except av.FFmpegError:
                self._corrupt_frame_count += (
                    started or self.has_monotonic_timestamps
                )  # a broadcast stream may begin between key frames
                continue
            for frame in frames:
                started = True
                self._corrupt_frame_count += frame.is_corrupt
                yield frame

    def _read_packets(self) -> Iterator[av.Packet | None]:
        """Yield the stream's packets, then None to drain the decoder. Audio is read only to find the file's end."""
        end_s, is_truncated = 0.0, False
        try:
            for packet in self._container.demux(self._stream, *self._container.streams.audio):
                if not packet.size:
                    continue
                if (ticks := packet.dts if packet.pts is None else packet.pts) is not None:
                    end_s = max(end_s, (ticks + (packet.duration or 0)) * float(packet.time_base))
                self._corrupt_frame_count += is_truncated
                is_truncated = packet.is_corrupt and self.has_monotonic_timestamps
                if packet.stream is self._stream and not is_truncated:
                    yield packet
        except av.FFmpegError:
            is_truncated = True
        tolerance_s = max(TRUNCATION_TOLERANCE_S, 3 / self.fps)
        self._is_truncated = is_truncated or (self.has_monotonic_timestamps and end_s < (self.duration_s or 0) - tolerance_s)
        yield None


def open_container(path: Path) -> InputContainer:
    """Open the file at `path`, or raise `InputError` with the likely cause."""
    if not path.exists():
        raise InputError(f"{path}: there is no such file")
    if path.suffix.lower() in IMAGE_SUFFIXES:
        raise InputError(f"{path}: this is one image; give a video, or a directory of numbered images")
    try:
        with path.open("rb") as file:
            header = file.read(4096)
    except OSError as error:
        raise InputError(f"{path}: it cannot be read: {error.strerror}") from None
    try:
        return av.open(path.absolute())  # absolute, or "cam:1.mp4" would name a protocol
    except av.FFmpegError:
        raise InputError(f"{path}: {_diagnose_header(header)}") from None


def _choose_thread_count(pixel_count: int) -> int:
    """Beyond 1080p decoding is the slowest stage, and gets every core. Up to there, more threads only hold frames."""
    return min(count_usable_cores(), 8) if pixel_count > FULL_HD_PIXELS else min(max(count_usable_cores() // 2, 1), 3)


def _diagnose_header(header: bytes) -> str:
    if not header:
        return "the file is empty; the recording or the copy never started"
    if header[4:8] in (b"ftyp", b"mdat"):
        return (
            "the video has no usable index; the recording was probably cut off before the camera closed the file "
            "(a repair tool such as untrunc can rebuild the index from a good clip of the same camera)"
        )
    if not any(header):
        return "the file starts with nothing but zeros; the camera reserved it and never recorded into it"
    return "this is not a video in any format that FFmpeg knows"


def _find_video_streams(container: InputContainer, path: Path) -> list[av.VideoStream]:
    if container.format.name in _TEXT_FORMATS:
        raise InputError(f"{path}: this is not a video in any format that FFmpeg knows")
    streams = [s for s in container.streams.video if not s.disposition & Disposition.attached_pic]
    if not streams:
        raise InputError(f"{path}: the file holds no video, only sound or data")
    if not (decodable := [s for s in streams if s.codec_context is not None]):
        raise InputError(f"{path}: FFmpeg has no decoder for its video")
    return decodable


def _select_stream(streams: list[av.VideoStream], stream_index: int | None, path: Path) -> av.VideoStream:
    if stream_index is None:
        return max(
            streams, key=lambda s: (bool(s.disposition & Disposition.default), s.codec_context.width * s.codec_context.height)
        )
    if stream_index >= len(streams):
        raise InputError(f"{path}: there is no video stream {stream_index}; it has {len(streams)}, counted from 0")
    return streams[stream_index]


def _read_orientation(frame: av.VideoFrame) -> Orientation:
    """From the display matrix, which shows the stored pixel (x, y) at (a x + c y, b x + d y)."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return Orientation()
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
    return Orientation(True, c < 0, b < 0) if abs(b) > abs(a) else Orientation(False, a < 0, d < 0)
