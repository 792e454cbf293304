"""Gives each frame of a trip its UTC time, its GPS fix and its accelerometer reading."""

from collections.abc import Iterable
from dataclasses import replace
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from itertools import islice
from pathlib import Path

from eventcone_stages.errors import InputError
from eventcone_stages.media.probe import Clip
from eventcone_stages.media.start_time import RecordingStartTime, to_utc_s
from eventcone_stages.messages import Stamp
from eventcone_stages.sources.gps.acceleration import AccelerationSeries
from eventcone_stages.sources.gps.files import read_track
from eventcone_stages.sources.gps.finder import TrackFinder, format_alignment_warning
from eventcone_stages.sources.gps.time_alignment import align_track, find_zone_s, resolve_zone
from eventcone_stages.sources.gps.track import GpsTrack
from eventcone_stages.sources.video.concatenation import is_clock_change

LOOKAHEAD_CLIP_COUNT = 10
"""A receiver that starts cold in a garage has its fix within ten minutes."""
_ORIGIN_PRIORITY = {"file name": 0, "metadata": 0, "gps": 1, "option": 2}


class FrameGeotagger:
    """Anchors one UTC time to the trip's timeline.

    Clocks that count whole seconds, or change for daylight saving, would make it jump at the cuts. So it is anchored
    again only by a better source, or after a discontinuity.
    """

    def __init__(
        self,
        warnings: list[str],
        zone: tzinfo | None = None,
        start_time: datetime | None = None,
        gps: Path | None = None,
        skipped_s: float = 0.0,
    ) -> None:
        """`start_time` is that of the input's first frame, which is `skipped_s` before the trip's."""
        self.gps_sources: list[str] = []
        self._warnings, self._zone, self._configured_path, self._skipped_s = warnings, zone, gps, skipped_s
        self._anchor: RecordingStartTime | None = None  # of the trip's time 0
        if start_time is not None:
            start = start_time.replace(tzinfo=start_time.tzinfo or zone or UTC)
            is_zone_known = bool(start_time.tzinfo or zone)
            configured = RecordingStartTime(start.timestamp(), "option", start.replace(tzinfo=UTC).timestamp(), is_zone_known)
            self._anchor = configured.add_seconds(skipped_s)
        self._track: GpsTrack | None = None
        self._shift_s = 0.0  # from the trip's time to the track's
        self._acceleration: AccelerationSeries | None = None
        self._acceleration_shift_s = 0.0
        self._segment = 0
        self._finder = TrackFinder(warnings)
        self._configured_track: GpsTrack | None = None

    @property
    def zone_known(self) -> bool:
        """False while the camera's clock is only assumed to show UTC."""
        return self._anchor is not None and self._anchor.zone_known

    def load_configured_track(self, first: Clip) -> None:
        """Read the log that the user named, so that an error in it stops the run before the `first` clip."""
        if self._configured_path is not None:
            start = self._anchor or first.start
            track = read_track(self._configured_path, self._warnings, start.utc_s if start else None)
            self._configured_track = resolve_zone(track, first.start)
            if not len(track.times_s):
                raise InputError(f"{self._configured_path}: it holds no GPS fix")

    def find_time_scale(self, clip: Clip) -> float:
        """Return the real seconds for each second of `clip`: above 1 if its own GPS log shows that it is a time-lapse."""
        start = self._anchor if self._anchor and (self._anchor.origin == "option" or not clip.start) else clip.start
        return 1.0 if self._configured_path else self._finder.find_time_scale(clip, start)

    def begin_clip(
        self, clip: Clip, origin_s: float, segment: int, later_clips: Iterable[Clip] = (), time_scale: float = 1.0
    ) -> None:
        """Begin a `clip` whose first frame is at `origin_s` of the trip. `later_clips` are probed only if necessary.

        `time_scale` is the real seconds for each second of `clip`.
        """
        is_new_segment, is_first = segment != self._segment, self._anchor is None
        start, duration_s = clip.start, (clip.duration_s or 0.0) * time_scale
        if self._anchor and (not start or self._anchor.origin == "option" or not is_new_segment):
            start = self._anchor.add_seconds(origin_s)
        if self._configured_path is None:
            self._find_track(clip, start, origin_s, duration_s)
        elif self._track is None:
            self._align_configured_track(self._configured_path, clip, start, origin_s, duration_s)
        self._find_acceleration(clip, origin_s, duration_s)
        best = self._get_gps_anchor(start) or (clip.start and clip.start.add_seconds(-origin_s))
        if best and (self._anchor is None or _should_replace_anchor(best, self._anchor, is_new_segment)):
            self._anchor = best
        if is_first and self._track is None and not self._configured_path and self._finder.has_gps_data(clip):
            self._anchor_from_later_clips(clip, origin_s, later_clips)

    def _anchor_from_later_clips(self, first: Clip, origin_s: float, later_clips: Iterable[Clip]) -> None:
        """A trip often starts before the receiver has a fix. Its time must not jump by a zone offset at the first."""
        lookahead, previous_clip = FrameGeotagger([], self._zone), first
        for clip in islice(later_clips, LOOKAHEAD_CLIP_COUNT):
            interval_s = clip.start.clock_s - previous_clip.start.clock_s if clip.start and previous_clip.start else 0.0
            origin_s, previous_clip = (origin_s + (interval_s if interval_s > 0 else previous_clip.duration_s or 0.0), clip)
            lookahead.begin_clip(clip, origin_s, 0)
            if lookahead._anchor and lookahead._anchor.origin == "gps":
                self._anchor, self._zone = lookahead._anchor, lookahead._zone
                return

    def geotag_stamp(self, stamp: Stamp) -> Stamp:
        """Return `stamp` with its UTC time, GPS fix and acceleration, where they are known."""
        self._segment = stamp.segment
        if self._anchor is not None:
            stamp = replace(stamp, utc_s=self._anchor.utc_s + stamp.time_s, utc_origin=self._anchor.origin)
        if self._acceleration is not None:
            stamp = replace(stamp, acceleration_g=self._acceleration.find_peak_g(stamp.time_s + self._acceleration_shift_s))
        return stamp if self._track is None else replace(stamp, fix=self._track.interpolate_fix(stamp.time_s + self._shift_s))

    def _get_gps_anchor(self, start: RecordingStartTime | None) -> RecordingStartTime | None:
        track = self._track
        if track is None or track.start_s is None or (not track.is_utc and start and start.zone_known):
            return None
        utc_s = track.start_s if track.is_utc else to_utc_s(track.start_s, self._zone)
        return RecordingStartTime(utc_s, "gps", track.start_s, track.is_utc or self._zone is not None).add_seconds(
            self._shift_s
        )

    def _align_configured_track(
        self, path: Path, clip: Clip, start: RecordingStartTime | None, origin_s: float, duration_s: float
    ) -> None:
        track = self._configured_track
        assert track is not None
        if track.aligned or start is None:
            self._set_track(track, path, self._skipped_s)
        elif (offset_s := align_track(track, start, duration_s)) is not None:
            self._set_track(track, path, offset_s - origin_s)
        else:
            self._warnings.append(format_alignment_warning(path, clip))

    def _find_track(self, clip: Clip, start: RecordingStartTime | None, origin_s: float, duration_s: float) -> None:
        self._track = None
        if match := self._finder.find_track(clip, start, duration_s):
            track, path, offset_s = match
            self._set_track(track, path, offset_s - origin_s)
            if self._zone is None and track.is_utc and track.start_s and clip.start:  # later logs may have only local time
                zone_s = find_zone_s(clip.start.clock_s - track.start_s - offset_s)
                self._zone = timezone(timedelta(seconds=zone_s)) if zone_s else None

    def _find_acceleration(self, clip: Clip, origin_s: float, duration_s: float) -> None:
        series = self._track.acceleration if self._track else None
        self._acceleration = series or self._finder.find_acceleration(clip, duration_s)
        self._acceleration_shift_s = self._shift_s if series and not series.is_clip_timed else -origin_s

    def _set_track(self, track: GpsTrack, path: Path, shift_s: float) -> None:
        self._track, self._shift_s = track, shift_s
        if str(path) not in self.gps_sources[-1:]:
            self.gps_sources.append(str(path))


def _should_replace_anchor(new: RecordingStartTime, anchor: RecordingStartTime, is_new_segment: bool) -> bool:
    if _ORIGIN_PRIORITY[new.origin] != _ORIGIN_PRIORITY[anchor.origin]:
        return _ORIGIN_PRIORITY[new.origin] > _ORIGIN_PRIORITY[anchor.origin]
    return is_new_segment and (new.origin == "gps" or not is_clock_change(anchor.utc_s - new.utc_s))
