"""Sorts clips and joins them into trips: continuous recordings by one camera of one vehicle."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from difflib import SequenceMatcher

from eventcone.batch import naming
from eventcone.batch.clips import CardClip, SkipReport
from eventcone.batch.content import contains_frame
from eventcone.batch.vehicles import get_name_labels
from eventcone_stages.errors import InputError

MAX_OVERLAP_S = 10.0
"""Dashcams repeat up to 5 s at a clip boundary, so that a power failure loses nothing."""
MAX_GAP_S = 5.0
"""Some pause for a second or two between files, and their names are rounded to the second."""
CLOCK_RESOLUTION_S = 1.0
COPY_SEARCH_RADII_S = (2.0, 20.0)
"""A protected clip is named after its first frame or, by some cameras, after the impact some seconds later."""

type Trip = list[CardClip]


def join_trips(clips: Iterable[CardClip]) -> list[Trip]:
    """Return the trips in order of time; those whose clips have no time come last, in order of name."""
    trips: list[Trip] = []
    open_trips: list[Trip] = []
    for clip in sorted(clips, key=lambda c: (c.clock_s is None, c.clock_s or 0, c.camera, naming.make_sort_key(c.path))):
        open_trips = [trip for trip in open_trips if _can_extend(trip, clip, is_latest=trip is open_trips[-1])]
        if candidates := [trip for trip in open_trips if _is_continuation(trip[-1], clip)]:
            max(candidates, key=lambda trip: _rank_predecessor(trip[-1], clip)).append(clip)
        else:
            trips.append([clip])
            open_trips.append(trips[-1])
    return trips


def remove_protected_copies(clips: list[CardClip], report: SkipReport) -> list[CardClip]:
    """Return `clips` without the protected ones that repeat their own vehicle's ordinary recording."""
    ordinary_trips = defaultdict(list)
    for trip in join_trips(clip for clip in clips if not naming.is_protected(clip.path) and clip.clock_s is not None):
        for vehicle in {vehicle for clip in trip for vehicle in clip.vehicles}:
            ordinary_trips[vehicle, trip[0].camera].append(trip)
    for clip in clips:
        if naming.is_protected(clip.path) and clip.clock_s is not None:
            trips = (trip for vehicle in clip.vehicles for trip in ordinary_trips[vehicle, clip.camera])
            if original := next(filter(None, (_find_original(trip, clip) for trip in trips)), None):
                report.reasons[clip.path] = f"a protected copy of footage in {original.path}"
    return [clip for clip in clips if clip.path not in report.reasons]


def sum_duration_s(trip: Trip) -> float:
    """Return the duration of `trip`, in which a clip of unknown length counts as a second."""
    return sum(clip.duration_s or 1.0 for clip in trip)


def _find_original(trip: Trip, clip: CardClip) -> CardClip | None:
    """Return the clip of `trip` that shows the first frame of `clip`, if `trip` also covers its whole interval."""
    start_s, trip_end_s = clip.clock_s or 0.0, _get_end_s(trip[-1])
    starts_inside = (trip[0].clock_s or 0.0) <= start_s < trip_end_s - CLOCK_RESOLUTION_S
    if not starts_inside or _get_end_s(clip) > trip_end_s + CLOCK_RESOLUTION_S:
        return None
    for radius_s in COPY_SEARCH_RADII_S:
        for candidate in trip:
            offset_s = start_s - (candidate.clock_s or 0.0)
            with suppress(InputError):  # The run reports a clip that has become unreadable.
                if -radius_s < offset_s < (candidate.duration_s or 0.0) + radius_s and contains_frame(
                    candidate.path, clip.thumbnail, offset_s - radius_s, offset_s + radius_s
                ):
                    return candidate
    return None


def _get_end_s(clip: CardClip) -> float:
    return (clip.clock_s or 0.0) + (clip.duration_s or 0.0)


def _can_extend(trip: Trip, clip: CardClip, is_latest: bool) -> bool:
    """Whether `clip` or a later one could still join `trip`. It keeps the search short on a full card."""
    return is_latest if clip.clock_s is None else clip.clock_s <= _get_end_s(trip[-1]) + MAX_GAP_S


def _is_continuation(last: CardClip, clip: CardClip) -> bool:
    if (last.camera, last.size) != (clip.camera, clip.size) or set(last.vehicles).isdisjoint(clip.vehicles):
        return False
    if (last.mode, last.capture_fps) != (clip.mode, clip.capture_fps):
        return False
    if get_name_labels(last.path) != get_name_labels(clip.path) or last.path.is_dir() or clip.path.is_dir():
        return False
    if last.clock_s is None or clip.clock_s is None or last.clock_s == clip.clock_s:
        return last.clock_s == clip.clock_s and naming.is_consecutive(last.path, clip.path)
    return clip.clock_s >= _get_end_s(last) - MAX_OVERLAP_S and _get_end_s(clip) > _get_end_s(last)


def _rank_predecessor(last: CardClip, clip: CardClip) -> tuple[bool, bool, float]:
    """Of trips that overlap in time, `clip` continues the ordinary recording with the most similar path."""
    name_similarity = SequenceMatcher(None, last.path.name, clip.path.name).ratio()
    return not naming.is_protected(last.path), last.path.parent == clip.path.parent, name_similarity
