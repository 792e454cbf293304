"""Finds the GPS track and the accelerometer samples of each clip of a trip."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

from eventcone_stages.errors import InputError
from eventcone_stages.media.probe import Clip
from eventcone_stages.media.start_time import RecordingStartTime
from eventcone_stages.sources.gps.acceleration import AccelerationSeries
from eventcone_stages.sources.gps.containers import MAX_READ_BYTES
from eventcone_stages.sources.gps.embedded import read_embedded_track
from eventcone_stages.sources.gps.files import ACCELERATION_SUFFIX, GpsDirectory, is_track_file, read_track
from eventcone_stages.sources.gps.makers import blackvue, seventy_mai
from eventcone_stages.sources.gps.records import UnsupportedFormatError
from eventcone_stages.sources.gps.time_alignment import align_by_clock, align_track, resolve_zone
from eventcone_stages.sources.gps.time_lapse import infer_time_scale
from eventcone_stages.sources.gps.track import GpsTrack

TrackMatch = tuple[GpsTrack, Path, float]
"""A track, the file that holds it, and the time in the track of the clip's first frame."""


class TrackFinder:
    """Reads each file once, and adds a message to `warnings` for each that cannot be used."""

    def __init__(self, warnings: list[str]) -> None:
        self.warnings = warnings
        self._list_directory, self._read_card_log = cache(GpsDirectory), cache(seventy_mai.CardLog)
        self._clip_path: Path | None = None
        self._own_tracks: dict[Path, GpsTrack | None] = {}
        self._shared_tracks: dict[Path, GpsTrack | None] = {}
        self._unsupported_formats: set[str] = set()

    def find_track(self, clip: Clip, start: RecordingStartTime | None, duration_s: float) -> TrackMatch | None:
        """Return the preferred track with a fix for `clip`, which begins at `start` and lasts `duration_s` of real time."""
        for path, track in self._read_own_tracks(clip, start, duration_s):
            offset_s = align_track(track, start, duration_s)
            if offset_s is not None or path == clip.path:
                return track, path, offset_s or 0.0
            self.warnings.append(format_alignment_warning(path, clip))
        for path in self._get_directory(clip).unmatched_logs if start and start.zone_known else ():
            if path not in self._shared_tracks:
                self._shared_tracks[path] = None
                with suppress(InputError):  # it may have nothing to do with this trip
                    self._shared_tracks[path] = _read_log(path, [], start.utc_s if start else None)
            shared = self._shared_tracks[path]
            if shared and len(shared.times_s) and (offset_s := align_by_clock(shared, start, duration_s)) is not None:
                return shared, path, offset_s
        return None

    def find_time_scale(self, clip: Clip, start: RecordingStartTime | None) -> float:
        """Return the real seconds for each second of `clip`, which begins at about `start`, by its own track."""
        for path, track in self._read_own_tracks(clip, start, clip.duration_s or 0.0):
            scale = track.time_scale or infer_time_scale(track, clip, self._get_directory(clip).clip_clocks_s)
            if scale != 1 and not track.time_scale:
                self.warnings.append(
                    f"{clip.path}: it was run as a time-lapse of {clip.fps / scale:.3g} frames a second, because the GPS "
                    f"log in {path.name} lasts {track.duration_s:.0f} s; if it was trimmed, give --fps {clip.fps:.4g}"
                )
            return scale
        return 1.0

    def find_acceleration(self, clip: Clip, duration_s: float) -> AccelerationSeries | None:
        """Return the samples that are beside or inside `clip`, for when its GPS track has none."""
        for path in self._get_directory(clip).find_clip_logs(clip.path, [ACCELERATION_SUFFIX]):
            try:
                with path.open("rb") as file:
                    return blackvue.parse_accelerations(file.read(MAX_READ_BYTES))
            except OSError as error:
                self.warnings.append(f"{path}: it cannot be read: {error.strerror}; the clip was run without it")
        with suppress(InputError):  # `find_track` reports it, unless another log replaces the embedded one
            is_read = clip.path == self._clip_path and clip.path in self._own_tracks
            embedded = self._own_tracks[clip.path] if is_read else _read_embedded(clip, duration_s, None)
            return embedded.acceleration if embedded else None
        return None

    def has_gps_data(self, clip: Clip) -> bool:
        """Whether the camera of `clip`, the last one that was searched, seems to have a receiver."""
        return clip.has_telemetry or self._get_directory(clip).has_logs or any(self._own_tracks.values())

    def _get_directory(self, clip: Clip) -> GpsDirectory:
        return self._list_directory(clip.path.absolute().parent)

    def _read_own_tracks(
        self, clip: Clip, start: RecordingStartTime | None, duration_s: float
    ) -> Iterator[tuple[Path, GpsTrack]]:
        """Yield the tracks with a fix that belong to `clip`, in order of preference."""
        if clip.path != self._clip_path:
            self._clip_path, self._own_tracks = clip.path, {}
        near_s, logs = start.utc_s if start else None, self._get_directory(clip).find_clip_logs(clip.path)
        readers = {path: partial(_read_log, path, self.warnings, near_s) for path in logs}
        readers[clip.path] = partial(_read_embedded, clip, duration_s, near_s)
        readers |= {
            path: partial(self._read_card_track, path, clip, duration_s) for path in seventy_mai.find_card_logs(clip.path)
        }
        for path, read in readers.items():
            if path not in self._own_tracks:
                self._own_tracks[path] = self._read_or_warn(path, read)
            if (track := self._own_tracks[path]) and len(track.times_s):
                yield path, resolve_zone(track, clip.start)

    def _read_or_warn(self, path: Path, read: Callable[[], GpsTrack | None]) -> GpsTrack | None:
        try:
            return read()
        except UnsupportedFormatError as error:
            if (cause := str(error).removeprefix(str(path))) not in self._unsupported_formats:
                self._unsupported_formats.add(cause)
                self.warnings.append(f"{error}; export it as GPX with the name of the clip")
        except InputError as error:
            self.warnings.append(f"{error}; the clip was run without it")
        return None

    def _read_card_track(self, path: Path, clip: Clip, duration_s: float) -> GpsTrack | None:
        return self._read_card_log(path).make_clip_track(clip.path, duration_s)


def format_alignment_warning(path: Path, clip: Clip) -> str:
    """Return the message for a log at `path` that cannot be aligned with `clip`."""
    return f"{path}: its times do not show where {clip.path.name} begins, so it was not used; set time_zone or start_time"


def _read_log(path: Path, warnings: list[str], near_s: float | None) -> GpsTrack | None:
    return read_track(path, warnings, near_s) if is_track_file(path) else None


def _read_embedded(clip: Clip, duration_s: float, near_s: float | None) -> GpsTrack | None:
    return None if clip.path.is_dir() else read_embedded_track(clip.path, duration_s, near_s)
