"""Reads the properties of a clip without decoding all of it."""

from contextlib import closing
from dataclasses import dataclass
from datetime import tzinfo
from pathlib import Path

from eventcone_stages.errors import InputError
from eventcone_stages.media.decoder import VideoFile
from eventcone_stages.media.image_sequence import ImageSequence
from eventcone_stages.media.start_time import RecordingStartTime, find_start_time, parse_zone

Recording = VideoFile | ImageSequence


@dataclass(frozen=True)
class Clip:
    """One video file or directory of images."""

    path: Path
    size: tuple[int, int]
    """Width and height as a player shows it: upright, with square pixels."""
    fps: float
    frame_count: int | None
    """As the file states it; a damaged one holds fewer."""
    duration_s: float | None
    stream_count: int
    """How many video streams it has, cover art aside."""
    start: RecordingStartTime | None
    has_telemetry: bool = False
    """It has a data stream, which may hold GPS."""

    @property
    def start_utc_s(self) -> float | None:
        """UTC of the first frame, from the name and the metadata."""
        return self.start.utc_s if self.start else None

    @property
    def utc_origin(self) -> str:
        """The source of `start_utc_s`."""
        return self.start.origin if self.start else ""

    @property
    def clock_s(self) -> float | None:
        """The start by the camera's own clock, for putting its clips in order."""
        return self.start.clock_s if self.start else None


def open_recording(path: Path, stream: int | None = None, fps: float | None = None, threads: int | None = None) -> Recording:
    """Open the video, or the directory of images, at `path`, or raise `InputError` with the likely cause."""
    return ImageSequence(path, fps) if path.is_dir() else VideoFile(path, stream, threads)


def check_frame_rate(recording: Recording, fps: float | None) -> None:
    """Raise `InputError` if the frame rate of `recording` is impossible, unless `fps` replaces it."""
    if not recording.has_valid_fps and fps is None:
        problem = f"its frame rate is {recording.fps:,.0f} frames a second, so its timestamps are wrong"
        raise InputError(f"{recording.path}: {problem}; give the true rate with --fps")


def describe_recording(recording: Recording, zone: tzinfo | None) -> Clip:
    """Return the properties of an open `recording`, whose camera's clock is set to `zone`."""
    start = find_start_time(recording.path, recording.metadata, recording.duration_s, zone)
    return Clip(
        recording.path,
        recording.size,
        recording.fps,
        recording.frame_count,
        recording.duration_s,
        recording.stream_count,
        start,
        recording.has_telemetry,
    )


def probe_clip(path: Path | str, stream: int | None = None, time_zone: str | None = None) -> Clip:
    """Describe the video, or the directory of images, at `path`, at the cost of decoding one frame."""
    with closing(open_recording(Path(path), stream, threads=1)) as recording:
        return describe_recording(recording, parse_zone(time_zone) if time_zone else None)
