"""The source for files: a video, a directory of images, or the clips of one trip."""

from collections.abc import Iterator
from datetime import UTC, datetime
from math import ceil
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field, NonNegativeInt, field_validator

from eventcone_stages.contract import Run, Source
from eventcone_stages.errors import UsageError
from eventcone_stages.media.digest import identify_files
from eventcone_stages.media.start_time import parse_zone
from eventcone_stages.media.timestamps import decimate_frames
from eventcone_stages.messages import Frame, Stamp

if TYPE_CHECKING:
    from eventcone_stages.sources.video.reader import TripReader
    from eventcone_stages.sources.video.repeats import RepeatFilter


class Video(Source):
    """Decodes a video, a directory of numbered images, or the clips of one trip."""

    input: Path | list[Path] | None = None
    """The file or directory, or a list of clips in order. The command line's INPUT sets it."""
    fps: float | None = Field(None, ge=0.001, le=1000)
    """Frames a second, in place of the timestamps. A directory of images has 10 unless told."""
    max_fps: float | None = Field(None, gt=0)
    """Skip frames so that at most this many a second remain. Frame numbers then count the remaining ones."""
    stream: int | None = Field(None, ge=0)
    """Which video stream of the file, from 0. By default, the main one."""
    view: NonNegativeInt | Literal["whole"] = 0
    """Which of several cameras' views in one frame, from 0: by default the main one. `whole` does not separate them."""
    drop_repeats: bool = True
    """Drop the frames that only repeat a moving camera's image. The others keep their frame numbers."""
    start_s: float = Field(0.0, ge=0)
    """Skip this much of the input."""
    duration_s: float | None = Field(None, gt=0)
    """Stop after this much."""
    time_zone: str | None = None
    """What the camera's clock is set to, such as Europe/Berlin or +02:00. Without it or GPS, UTC is assumed."""
    start_time: datetime | None = None
    """The time of the input's first frame, in place of what the files say; in `time_zone` if it has no offset."""
    gps: Path | None = None
    """A GPX, NMEA or CSV track for the whole input. By default, one is looked for beside each clip and inside it."""
    threads: int | None = Field(None, ge=1, le=16)
    """Threads for decoding. By default half of the cores, up to 3; beyond 1080p all of them, up to 8."""

    _reader: TripReader | None = None
    _repeat_filter: RepeatFilter | None = None
    _first_stamp: Stamp | None = None
    _segment: int = 0

    @field_validator("time_zone")
    @classmethod
    def _validate_zone(cls, name: str | None) -> str | None:
        if name is not None:
            parse_zone(name)
        return name

    def open(self, run: Run) -> None:
        from eventcone_stages.sources.video.geotagging import FrameGeotagger
        from eventcone_stages.sources.video.reader import TripReader
        from eventcone_stages.sources.video.repeats import RepeatFilter

        if not self.input:
            raise UsageError("there is no input: name a video, or a directory of clips or of numbered images")
        paths = [self.input] if isinstance(self.input, Path) else self.input
        zone = parse_zone(self.time_zone) if self.time_zone else None
        geotagger = FrameGeotagger(run.damage, zone, self.start_time, self.gps, self.start_s)
        options = self.fps, self.stream, self.start_s, self.duration_s, zone, self.threads
        self._reader = TripReader(paths, *options, geotagger, run.damage, run.unavailable_inputs, self.view)
        is_fixed = run.camera is not None and run.camera.mount == "fixed"
        self._repeat_filter = RepeatFilter() if self.drop_repeats and not is_fixed else None
        self._reader.open()

    def read(self) -> Iterator[Frame]:
        assert self._reader is not None
        frames = self._reader.read_frames()
        frames = decimate_frames(frames, self.max_fps) if self.max_fps else frames
        for frame in self._repeat_filter.filter_frames(frames) if self._repeat_filter else frames:
            self._first_stamp, self._segment = self._first_stamp or frame.stamp, frame.stamp.segment
            yield frame

    def length(self) -> int | None:
        assert self._reader is not None
        first = self._reader.clips[0]
        if first.frame_count is None:
            return None
        frames = first.frame_count + sum(clip.frame_count or 0 for clip in self._reader.probe_clips_after(first))
        fps = self.fps or first.fps
        frames = max(frames - round(self.start_s * fps), 0)
        frames = min(frames, round(self.duration_s * fps)) if self.duration_s else frames
        return ceil(frames * min((self.max_fps or fps) / fps, 1))

    def close(self) -> None:
        if self._reader is not None:
            self._reader.close()

    def summary(self) -> dict[str, Any]:
        reader, first = self._reader, self._first_stamp
        if reader is None or first is None or reader.last_stamp is None or reader.geotagger is None:
            return {}
        clip = reader.clips[0]
        fps = self.fps or clip.fps / reader.time_scale
        video: dict[str, Any] = {
            "clips": [str(clip.path) for clip in reader.clips],
            "size": list(reader.view.size),
            "fps": round(fps, 3),
            "fps_origin": "given" if self.fps else "assumed" if clip.path.is_dir() else "file" if fps == clip.fps else "gps",
            "seconds": round(reader.last_stamp.time_s + 1 / fps, 3),
            "segments": self._segment + 1,
            "repeated_frames": reader.repeated_frame_count,
            "gps": reader.geotagger.gps_sources,
            "source": {"files": identify_files(clip.path for clip in reader.clips), "stream": self.stream}
            | {
                "frame_size": list(clip.size),
                "bounds": list(reader.view.bounds),
                "inset": reader.view.inset and list(reader.view.inset),
            },
        }
        if self._repeat_filter and self._repeat_filter.dropped_count:
            video["repeated_images"] = self._repeat_filter.dropped_count
        if len(reader.views) > 1:
            video["views"] = [list(view.bounds) for view in reader.views]
        if first.utc_s is not None:
            video["start_utc"] = datetime.fromtimestamp(first.utc_s, UTC).isoformat(timespec="milliseconds")
            video["start_origin"] = first.utc_origin
            video["time_zone"] = self.time_zone
            video["time_zone_assumed"] = not reader.geotagger.zone_known
        return {"video": video}
