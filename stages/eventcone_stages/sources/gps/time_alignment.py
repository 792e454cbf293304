"""Finds where in a GPS log a clip begins, when the camera's clock may drift and its time zone may be unknown."""

from dataclasses import replace

from eventcone_stages.media.start_time import MAX_ZONE_S, ZONE_STEP_S, RecordingStartTime, find_nearest_zone_s
from eventcone_stages.sources.gps.track import GpsTrack

TOLERANCE_S = 2.5
"""Logs and clocks both count whole seconds."""
MAX_DRIFT_S = 300.0
"""The error of a camera's clock that was set by hand."""


def align_by_clock(track: GpsTrack, start: RecordingStartTime | None, duration_s: float) -> float | None:
    """Return the time in `track` of a clip's first frame, if the zone of its `start` is known and `track` covers it."""
    if start is None or not start.zone_known or track.start_s is None:
        return None
    offsets_s = [start.utc_s - track.start_s] if track.is_utc else [start.clock_s - track.start_s, start.utc_s - track.start_s]
    return next((offset_s for offset_s in offsets_s if _compute_overlap_s(track, offset_s, duration_s) > 0), None)


def align_track(track: GpsTrack, start: RecordingStartTime | None, duration_s: float) -> float | None:
    """The same as `align_by_clock` for a `track` that is known to belong to the clip. None if it is ambiguous."""
    span_s = track.duration_s
    if track.aligned or track.start_s is None:
        return 0.0
    if start is None:  # a shorter log may lack its start, before the receiver had a fix, or its end
        return 0.0 if span_s >= duration_s - TOLERANCE_S else None
    offset_s = start.clock_s - track.start_s
    if abs(span_s - duration_s) <= TOLERANCE_S and start.origin != "option":
        drift_s = offset_s - (find_nearest_zone_s(offset_s) or 0)
        return drift_s if abs(drift_s) <= TOLERANCE_S else 0.0
    if (clock_offset_s := align_by_clock(track, start, duration_s)) is not None or (
        start.zone_known and start.origin == "option"
    ):
        return clock_offset_s
    for step_s in (3600, ZONE_STEP_S):  # most zones are whole hours
        offsets_s = [offset_s - zone_s for zone_s in range(-MAX_ZONE_S, MAX_ZONE_S + 1, step_s)]
        if matches := [s for s in offsets_s if _compute_overlap_s(track, s, duration_s) >= min(span_s, duration_s) / 2]:
            return matches[0] if len(matches) == 1 else None
    return None


def find_zone_s(difference_s: float, tolerance_s: float = MAX_DRIFT_S) -> int | None:
    """Return the zone offset within `tolerance_s` of `difference_s` between two clocks, if there is one."""
    zone_s = find_nearest_zone_s(difference_s)
    return zone_s if zone_s is not None and abs(difference_s - zone_s) <= tolerance_s else None


def resolve_zone(track: GpsTrack, start: RecordingStartTime | None) -> GpsTrack:
    """Return `track`, which belongs to the clip that begins at `start`, with `is_utc` as the camera's clock shows it.

    Cameras write local time into fields that are defined as UTC. A log that is a whole zone from the camera's clock is
    UTC. One that equals it is local if the clock is known not to be UTC, and is converted if its first records are UTC.
    """
    if start is None or track.start_s is None:
        return track
    if (zone_s := find_zone_s(start.clock_s - track.start_s)) is None:
        return track
    if zone_s or track.no_fix_shift_s:
        return replace(track, is_utc=True, start_s=track.start_s - (0.0 if zone_s else track.no_fix_shift_s))
    is_clock_local = start.origin == "file name" and start.utc_s != start.clock_s  # a creation time may really be UTC
    return replace(track, is_utc=track.is_utc and not is_clock_local)


def _compute_overlap_s(track: GpsTrack, offset_s: float, duration_s: float) -> float:
    return min(offset_s + duration_s, track.duration_s) - max(offset_s, 0.0)
