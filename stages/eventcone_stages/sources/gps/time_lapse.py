"""Recognises a time-lapse by a GPS log that lasts several times as long as its clip."""

from collections.abc import Sequence

from eventcone_stages.media.decoder import open_container
from eventcone_stages.media.probe import Clip
from eventcone_stages.media.start_time import TOLERANCE_S
from eventcone_stages.sources.gps import time_alignment
from eventcone_stages.sources.gps.records import MIN_TIME_SCALE
from eventcone_stages.sources.gps.track import GpsTrack


def infer_time_scale(track: GpsTrack, clip: Clip, clip_clocks_s: Sequence[float]) -> float:
    """Return the real seconds for each second of `clip` from the length of its own `track`; 1 without evidence.

    The log of a trimmed clip or of a whole trip is also longer. So the log must start with the clip, none of the
    `clip_clocks_s` in its directory may fall inside it, the clip must have no audio, and the factor or the capture rate
    must be a whole number.
    """
    duration_s, span_s = clip.duration_s, track.duration_s + 0.5  # the clip ends within a second of the last record
    if not duration_s or span_s < max(MIN_TIME_SCALE * duration_s, duration_s + TOLERANCE_S) or clip.path.is_dir():
        return 1.0
    difference_s = clip.start.clock_s - track.start_s if clip.start and track.start_s else None
    if not track.aligned and (difference_s is None or time_alignment.find_zone_s(difference_s, TOLERANCE_S) is None):
        return 1.0
    margin_s = time_alignment.TOLERANCE_S
    if clip.start and any(margin_s < clock_s - clip.start.clock_s < span_s - margin_s for clock_s in clip_clocks_s):
        return 1.0
    ratio = span_s / duration_s
    scale = min((round(ratio), clip.fps / max(round(clip.fps / ratio), 1)), key=lambda scale: abs(scale - ratio))
    if abs(scale * duration_s - span_s) > margin_s + scale / clip.fps:
        return 1.0
    with open_container(clip.path) as container:
        return 1.0 if container.streams.audio else scale
