"""Track stitching: joins the tracks of one object that was occluded and reappeared with a new id."""

import math
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

from eventcone_stages.events.path_speed import PathSpeedEstimator
from eventcone_stages.events.samples import TrackSample, TrackState
from eventcone_stages.messages import Stamp
from eventcone_stages.messages.events import Event

STATIONARY_FRACTION = 0.3
"""A box is stationary while its centre stays within this fraction of its size. Detector jitter is about 0.1."""
MIN_MOTION_S = 1.0
"""The displacement duration that confirms motion. It is halved if the box is disjoint from its anchor box."""
MIN_STATIONARY_S = 2.0
"""A vehicle that was stationary for this long is retained when its track ends."""
CONFIRMATION_S = 1.0
"""A new track must stay at a retained vehicle's position this long to be stitched, which excludes passing traffic."""
MAX_STITCH_GAP_S, MAX_STITCH_ERROR = 1.5, 0.2
"""A new track continues one lost within this time if it starts within this fraction of the box height of the
extrapolated box. Otherwise an object lost on a line would not be counted.
"""
MAX_SNAPSHOT_AGE_S = 4.0
"""An event reported with a longer delay gets a snapshot of the current frame, since the log buffers no older frames."""


class StampedState(NamedTuple):
    """A track state with its timestamp."""

    stamp: Stamp
    state: TrackState


class StitchedTrack:
    """One pedestrian or vehicle from appearance to exit, over one or more track ids."""

    def __init__(self, entry: StampedState) -> None:
        self.id = self.track_id = entry.state.id
        """The first track id, and the latest."""
        self.first = self.last = self.anchor = entry
        """`anchor` is the start of the current stationary interval."""
        self.motion_onset: StampedState | None = None
        """The first state displaced from `anchor`, while the displacement may still be jitter."""
        self.sample_count = 0
        self.path = PathSpeedEstimator()
        self.end_reason = ""
        """Why the track ended; empty if the object left the field of view."""
        self._recent: deque[StampedState] = deque(maxlen=5)

    def update(self, entry: StampedState) -> None:
        self.last, self.sample_count = entry, self.sample_count + 1
        self._recent.append(entry)
        if is_same_position(self.anchor.state, entry.state):
            self.motion_onset = None
        elif self.motion_onset is None:
            self.motion_onset = entry
        elif entry.stamp.time_s - self.motion_onset.stamp.time_s >= MIN_MOTION_S / (
            1 + _is_disjoint(self.anchor.state, entry.state)
        ):
            self.anchor, self.motion_onset = entry, None

    @property
    def stationary_s(self) -> float:
        return (self.motion_onset or self.last).stamp.time_s - self.anchor.stamp.time_s

    def compute_error(self, entry: StampedState) -> float:
        """Return the largest edge error of `entry` against the extrapolated box, in box heights.

        The error is inf unless this track was lost within `MAX_STITCH_GAP_S`.
        """
        (oldest, first), (latest, last) = self._recent[0], self.last
        lost_s = entry.stamp.time_s - latest.time_s
        if len(self._recent) < 3 or lost_s > MAX_STITCH_GAP_S or last.is_vehicle != entry.state.is_vehicle:
            return math.inf
        ratio = lost_s / (latest.time_s - oldest.time_s)
        edges = zip(entry.state.box, last.box, first.box, strict=True)
        return max(abs(new - old - (old - older) * ratio) for new, old, older in edges) / max(last.y2 - last.y1, 1.0)

    def make_event(self, event_type: str, entry: StampedState, now: Stamp, **details: Any) -> Event:
        """Return an event of `event_type` for this track that occurred at `entry` and is reported at `now`."""
        snapshot = entry if now.time_s - entry.stamp.time_s <= MAX_SNAPSHOT_AGE_S else self.last
        if now.time_s - snapshot.stamp.time_s > MAX_SNAPSHOT_AGE_S:
            snapshot = StampedState(now, entry.state)
        position_m = None if math.isnan(entry.state.x_m + entry.state.z_m) else (entry.state.x_m, entry.state.z_m)
        fields: dict[str, Any] = {"shown_s": snapshot.stamp.time_s, "boxes": (snapshot.state.box,)}
        if entry.state.id != self.id:
            details["measurements"] = {**details.get("measurements", {}), "first_track": self.id}
        fields |= {"label": self.last.state.label, "subclass": self.last.state.subclass, "position_m": position_m}
        return Event(event_type, entry.stamp, entry.state.id, **fields | details)


def is_same_position(anchor: TrackState, state: TrackState) -> bool:
    """Return whether the box of `state` matches `anchor`. One unmoved edge per axis suffices, for occlusions."""
    (x1, y1, x2, y2), (anchor_x1, anchor_y1, anchor_x2, anchor_y2) = state[2:6], anchor[2:6]
    tolerance = STATIONARY_FRACTION * min(anchor_x2 - anchor_x1, anchor_y2 - anchor_y1)
    if math.hypot(x1 + x2 - anchor_x1 - anchor_x2, y1 + y2 - anchor_y1 - anchor_y2) / 2 <= tolerance:
        return True
    if not (x1 > anchor_x1 - tolerance and x2 < anchor_x2 + tolerance):
        return False
    error_x, error_y = min(abs(x1 - anchor_x1), abs(x2 - anchor_x2)), min(abs(y1 - anchor_y1), abs(y2 - anchor_y2))
    return y1 > anchor_y1 - tolerance and y2 < anchor_y2 + tolerance and max(error_x, error_y) <= tolerance / 2


def _is_disjoint(anchor: TrackState, state: TrackState) -> bool:
    return state.x1 > anchor.x2 or state.x2 < anchor.x1 or state.y1 > anchor.y2 or state.y2 < anchor.y1


class TrackStitcher:
    """Assigns the track states of each sample to stitched tracks, and reports the stitched tracks that end."""

    def __init__(self, hidden_s: float) -> None:
        self._hidden_s = hidden_s
        self._tracks_by_id: dict[int, StitchedTrack] = {}
        self._occluded: dict[int, StitchedTrack] = {}
        """Stationary vehicles whose track ids have ended."""
        self._tentative: dict[int, float] = {}

    def update(self, sample: TrackSample) -> tuple[list[StitchedTrack], list[StitchedTrack]]:
        """Return the stitched tracks present in `sample`, and those that have ended."""
        updated = []
        for state in sample.states:
            entry = StampedState(sample.stamp, state)
            if track := self._tracks_by_id.get(state.id) or self._stitch_track(entry, {each.id for each in sample.states}):
                track.update(entry)
                updated.append(track)
        return updated, list(self._pop_ended(sample)) if sample.ended or self._occluded else []

    def list_tracks(self) -> list[StitchedTrack]:
        """Return the tracks that have not ended."""
        return list(self._tracks_by_id.values())

    def clear(self, end_reason: str, last_stamp: Stamp) -> list[StitchedTrack]:
        """End and return all tracks. Those still present at `last_stamp` get `end_reason`."""
        ended = list(self._tracks_by_id.values())
        for track in ended:
            if last_stamp.time_s - track.last.stamp.time_s <= 0.5 or _is_stationary(track):
                track.end_reason = end_reason
        self._tracks_by_id, self._occluded, self._tentative = {}, {}, {}
        return ended

    def _stitch_track(self, entry: StampedState, present_ids: set[int]) -> StitchedTrack | None:
        track_id, now_s = entry.state.id, entry.stamp.time_s
        lost = [track for track in self._tracks_by_id.values() if track.track_id not in present_ids]
        track = next(
            (t for t in lost if _is_stationary(t) and entry.state.is_vehicle and is_same_position(t.anchor.state, entry.state)),
            None,
        )
        if track and now_s - self._tentative.setdefault(track_id, now_s) < CONFIRMATION_S:
            return None
        if track is None:
            candidates = [t for t in lost if not _is_stationary(t) and t.compute_error(entry) <= MAX_STITCH_ERROR]
            track = min(candidates, key=lambda t: t.compute_error(entry), default=None)
        self._tentative.pop(track_id, None)
        if track:
            self._occluded.pop(track.track_id, None)
            del self._tracks_by_id[track.track_id]
        self._tracks_by_id[track_id] = track = track or StitchedTrack(entry)
        track.track_id = track_id
        return track

    def _pop_ended(self, sample: TrackSample) -> Iterator[StitchedTrack]:
        for track_id in sample.ended:
            self._tentative.pop(track_id, None)
            if track_id in self._tracks_by_id and _is_stationary(self._tracks_by_id[track_id]):
                self._occluded[track_id] = self._tracks_by_id[track_id]
            elif track_id in self._tracks_by_id:
                yield self._tracks_by_id.pop(track_id)
        for track_id in [k for k, t in self._occluded.items() if sample.stamp.time_s - t.last.stamp.time_s > self._hidden_s]:
            del self._occluded[track_id]
            yield self._tracks_by_id.pop(track_id)


def _is_stationary(track: StitchedTrack) -> bool:
    return track.last.state.is_vehicle and track.stationary_s >= MIN_STATIONARY_S
