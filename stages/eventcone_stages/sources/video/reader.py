"""The clips of one trip as one stream of frames."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from datetime import tzinfo
from itertools import chain
from math import inf
from pathlib import Path
from typing import Literal

from eventcone_stages.errors import InputError
from eventcone_stages.media.decoder import VideoFile
from eventcone_stages.media.names import find_numbered_images
from eventcone_stages.media.probe import Clip, Recording, check_frame_rate, describe_recording, open_recording
from eventcone_stages.media.start_time import parse_zone
from eventcone_stages.media.timestamps import repair_timestamps
from eventcone_stages.media.views import View, find_views
from eventcone_stages.messages import Frame, Picture, Stamp
from eventcone_stages.sources.video.concatenation import MAX_OVERLAP_S, ClipConcatenator
from eventcone_stages.sources.video.geotagging import FrameGeotagger

_ROUNDING_S = 1e-4  # timestamps are sums of rounded ticks


@dataclass
class TripReader:
    """Reads the clips at `paths` in order. `open()` finds the first that works, and `read_frames()` reads all, once."""

    paths: Sequence[Path]
    fps: float | None = None
    stream: int | None = None
    start_s: float = 0.0
    duration_s: float | None = None
    zone: tzinfo | None = None
    threads: int | None = None
    geotagger: FrameGeotagger | None = None
    """Gives frames their GPS fix and UTC time."""
    warnings: list[str] = field(default_factory=list)
    unavailable_paths: list[Path] = field(default_factory=list)
    """Clips that vanished or gave I/O errors, which unlike corrupt ones may be complete on another attempt."""
    view_index: int | Literal["whole"] = 0
    """Which of the views in the frame to read."""

    def __post_init__(self) -> None:
        self.clips: list[Clip] = []
        """Those that have been opened so far."""
        self.views: tuple[View, ...] = ()
        """The views in the frame, once the reader is open."""
        self.last_stamp: Stamp | None = None
        self.time_scale = 1.0
        """Real seconds for each second of the last clip."""
        self.repeated_frame_count = 0
        """Frames dropped at the cuts."""
        self._recordings, self._concatenator = self._open_recordings(), ClipConcatenator()
        self._current: Recording | None = None
        self._previous_clip: tuple[Clip, float] | None = None
        self._segment, self._has_missing_clip, self._played_s, self._step_s = 0, False, 0.0, 0.0

    def open(self) -> Clip:
        """Open the first clip that can be decoded, which sets the image's size."""
        self._current = next(self._recordings, None)
        if self._current is None:
            raise InputError("\n".join([f"none of the {len(self.paths)} clips can be read:", *self.warnings]))
        self.views = (View((0, 0, *self._current.size)),) if self.view_index == "whole" else self._find_views(self._current)
        if self.view_index != "whole" and self.view_index >= len(self.views):
            raise InputError(f"{self.paths[0]}: there is no view {self.view_index}; it has {len(self.views)}, counted from 0")
        if self.geotagger:
            self.geotagger.load_configured_track(self.clips[0])
        return self.clips[0]

    @property
    def view(self) -> View:
        """The view that the frames show."""
        return self.views[0 if self.view_index == "whole" else self.view_index]

    def _find_views(self, first: Recording) -> tuple[View, ...]:
        """A seam is only detectable in motion, and a trip often starts stationary, so its middle clip is tested too."""
        views = find_views(first, self.stream)
        if len(views) == 1 and len(self.paths) > 1:
            with suppress(InputError), closing(open_recording(self.paths[len(self.paths) // 2], self.stream)) as middle:
                views = find_views(middle, self.stream) if middle.size == first.size else views
        return views

    def read_frames(self) -> Iterator[Frame]:
        """Yield the frames from `start_s` on, for `duration_s`."""
        skip_s = self.start_s
        while (recording := self._current) is not None:
            time_scale = self._get_time_scale(recording)
            if skip_s < (recording.duration_s or inf) * time_scale or recording.path is self.paths[-1]:
                for frame in self._read_clip(recording, skip_s / time_scale, time_scale):
                    if frame.stamp.time_s >= (self.duration_s or inf) - _ROUNDING_S:
                        return
                    self.last_stamp = frame.stamp
                    yield frame
            skip_s = 0.0 if self.last_stamp else max(skip_s - (recording.duration_s or self._played_s) * time_scale, 0.0)
            self._current = next(self._recordings, None)
        if self.last_stamp is None:
            raise InputError(f"{self.paths[-1]}: the video ends before start_s, {self.start_s:g} s")

    def probe_clips_after(self, clip: Clip) -> Iterator[Clip]:
        """Probe the clips after `clip`, skipping those that cannot be read."""
        for path in self.paths[self.paths.index(clip.path) + 1 :]:
            with suppress(InputError), closing(open_recording(path, self.stream, self.fps, 1)) as recording:
                yield describe_recording(recording, self.zone)

    def close(self) -> None:
        """Release the clip that is open."""
        self._recordings.close()

    def _open_recordings(self) -> Generator[Recording]:
        for path in self.paths:
            try:
                recording = self._open_recording(path)
            except InputError as error:
                if len(self.paths) == 1:
                    raise
                self._add_warning(path, str(error))
                self._has_missing_clip = True
                continue
            with closing(recording):
                self.clips.append(describe_recording(recording, self.zone))
                try:
                    yield recording
                finally:
                    if warning := recording.get_warning():
                        self._add_warning(path, f"{path}: {warning}")

    def _open_recording(self, path: Path) -> Recording:
        recording = open_recording(path, self.stream, self.fps, self.threads)
        try:
            check_frame_rate(recording, self.fps)
        except InputError:
            recording.close()
            raise
        return recording

    def _add_warning(self, path: Path, message: str) -> None:
        """Record that the clip at `path` was not decoded completely.

        Demuxers report a read error like a truncated file, so the file is read again to tell the two apart.
        """
        try:
            for file_path in find_numbered_images(path) or [path]:
                with file_path.open("rb") as file:
                    while file.read(1 << 20):
                        pass
        except OSError as error:
            self.unavailable_paths.append(path)
            message = message if isinstance(error, FileNotFoundError) else f"{path}: it cannot be read: {error.strerror}"
        self.warnings.append(message)

    def _get_time_scale(self, recording: Recording) -> float:
        """Return the real seconds for each second of the player's time in `recording`."""
        if self.fps:
            return recording.fps / self.fps
        return self.geotagger.find_time_scale(self.clips[-1]) if self.geotagger else 1.0

    def _read_clip(self, recording: Recording, skip_s: float, time_scale: float) -> Iterator[Frame]:
        clip, size = self.clips[-1], self.view.size
        timed_images = self._read_timed_images(recording, skip_s, time_scale)
        if (first := next(timed_images, None)) is None:
            return
        origin_s = self._align_clip(clip, first[-1]) - first[0]
        self._previous_clip, self.time_scale = (clip, origin_s), time_scale
        self._step_s, self._has_missing_clip = time_scale / recording.fps, False
        rate_assumed = self.fps is None and not isinstance(recording, VideoFile)
        min_time_s = self.last_stamp.time_s + self._step_s / 2 if self.last_stamp else -inf
        tail_s = inf if recording.path is self.paths[-1] else (clip.duration_s or 0.0) - MAX_OVERLAP_S
        if self.geotagger:
            self.geotagger.begin_clip(clip, origin_s, self._segment, self.probe_clips_after(clip), time_scale)
        for elapsed_s, offset_s, jumped, image in chain([first], timed_images):
            self._segment += jumped
            time_s = origin_s + elapsed_s
            if offset_s >= tail_s:
                self._concatenator.add_tail_frame(time_s, image)
            if time_s < min_time_s:
                self.repeated_frame_count += 1
                continue
            frame_index = self.last_stamp.index + 1 if self.last_stamp else 0
            stamp = Stamp(frame_index, time_s, self._segment, str(clip.path), offset_s, rate_assumed=rate_assumed)
            yield Frame(self.geotagger.geotag_stamp(stamp) if self.geotagger else stamp, size, image)

    def _read_timed_images(
        self, recording: Recording, skip_s: float, time_scale: float
    ) -> Iterator[tuple[float, float, bool, Picture]]:
        """Yield (real seconds into the clip, the player's time, whether the clock jumped, image)."""
        use_frame_count = self.fps is not None and isinstance(recording, VideoFile)
        images = recording.read_images(self.clips[0].size, skip_s)
        frame_index, first_s = round(skip_s * recording.fps), None if not skip_s else 0.0
        for offset_s, jumped, image in repair_timestamps(images, 1 / recording.fps):
            first_s = offset_s if first_s is None else first_s
            self._played_s = offset_s
            if skip_s and offset_s < skip_s - _ROUNDING_S:
                continue
            image = self.view.crop_image(image, self.clips[0].size)
            if use_frame_count:
                yield frame_index / (self.fps or 1), offset_s, False, image
            else:
                yield (offset_s - first_s) * time_scale, offset_s, jumped, image
            frame_index += 1

    def _align_clip(self, clip: Clip, first: Picture) -> float:
        """Return the trip's time at the `first` frame of `clip`."""
        if self.last_stamp is None or self._previous_clip is None:
            return 0.0
        next_s, (previous_clip, origin_s) = self.last_stamp.time_s + self._step_s, self._previous_clip
        gap_s = None
        if (
            clip.start and previous_clip.start and clip.clock_s != previous_clip.clock_s
        ):  # chapters of one recording share a time
            intervals_s = (clip.start.utc_s - previous_clip.start.utc_s, clip.start.clock_s - previous_clip.start.clock_s)
            gap_s = min((s - (next_s - origin_s) for s in intervals_s), key=abs)  # they differ when the clocks change
        boundary = self._concatenator.find_boundary(first, next_s, gap_s, self._has_missing_clip)
        self._segment += not boundary.continuous
        return boundary.time_s


def read_frames(
    paths: Path | str | Sequence[Path | str],
    fps: float | None = None,
    stream: int | None = None,
    start_s: float = 0.0,
    duration_s: float | None = None,
    time_zone: str | None = None,
    damage: list[str] | None = None,
) -> Generator[Frame]:
    """Yield the frames of a file, a directory of images or a trip's clips at `paths`, outside a pipeline.

    The other parameters are the options of the `video` stage. Input warnings are appended to `damage`.
    """
    clips = [Path(paths)] if isinstance(paths, str | Path) else [Path(path) for path in paths]
    damage = [] if damage is None else damage
    zone = parse_zone(time_zone) if time_zone else None
    if start_s < 0:  # a lead-in that reaches back before the clip
        start_s, duration_s = 0.0, duration_s and max(duration_s + start_s, 1e-3)
    trip = TripReader(clips, fps, stream, start_s, duration_s, zone, None, FrameGeotagger(damage, zone), damage)
    with closing(trip):
        trip.open()
        yield from trip.read_frames()
