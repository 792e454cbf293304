"""The event rules for a fixed camera."""

import math
from collections.abc import Iterator
from dataclasses import replace

from eventcone_stages.events.camera_view import CameraView, has_turned
from eventcone_stages.events.grading import EventDebouncer
from eventcone_stages.events.near_misses import NearMissDetector
from eventcone_stages.events.options import SiteRules
from eventcone_stages.events.rule_geometry import RuleFilter
from eventcone_stages.events.samples import TrackSample, is_continuous, is_truncated
from eventcone_stages.events.site_geometry import SiteGeometry
from eventcone_stages.events.speed_queue import MAX_DELAY_S, SpeedQueue
from eventcone_stages.events.speeding import SpeedLimitRule
from eventcone_stages.events.stitched_tracks import StampedState, StitchedTrack, TrackStitcher
from eventcone_stages.media.start_time import parse_zone
from eventcone_stages.messages import Stamp
from eventcone_stages.messages.events import Event, Watch

RECORDING_ENDED, CAMERA_MOVED = "recording ended", "camera moved"
"""The `direction` of a `left` or `exited` event whose object was still present."""
MAX_TRACKING_STEP_S = 1.15
"""With frames further apart the time is not observed: at 1.3 s, a fifth of a highway's crossings are already missed."""
DISPLACEMENT_GAP_S = 10.0
"""Changes of the view within this interval belong to one camera displacement."""


class SiteRuleEngine:
    """Applies the site rules to a sequence of samples."""

    def __init__(self, rules: SiteRules) -> None:
        self._rules = rules
        self._tz = parse_zone(rules.time_zone) if rules.time_zone else None
        self._filter = RuleFilter(rules, self._tz)
        self._stitcher = TrackStitcher(rules.hidden_s)
        self._geometry = SiteGeometry(self._tz, self._filter)
        self._limit = SpeedLimitRule(rules.speed_limit_kmh) if rules.speed_limit_kmh else None
        self._near_misses = NearMissDetector(rules.near_miss_ttc_s, rules.near_miss_pet_s)
        self._queue = SpeedQueue()
        self._reported: set[StitchedTrack] = set()
        self._parked: dict[StitchedTrack, tuple[StampedState, str]] = {}
        self._last_stamp: Stamp | None = None
        self._view: CameraView | None = None
        self._displaced_s = -math.inf

    def update(self, sample: TrackSample) -> Iterator[Event | Watch]:
        """Add `sample`, and yield the events and observed intervals that become final."""
        now, previous = sample.stamp, self._last_stamp
        if previous is None:
            self._geometry.set_rules(self._rules, sample)
        elif not is_continuous(previous, now):
            yield from self.finish()
        elif sample.cut or has_turned(self._view, sample.view):
            yield from self._handle_displacement(sample)
        self._geometry.update_view(sample)
        step_s = now.time_s - previous.time_s if previous and is_continuous(previous, now) else 0.0
        self._last_stamp, self._view = now, sample.view
        present, ended = self._stitcher.update(sample)
        is_active = self._filter.is_active(now)
        for track in present:
            track.path.add_state(track.last.state, sample)
            if events := self._update_track(track, step_s, is_active):
                self._hold_events(events, track, now)
        if is_active and sample.ego.motion != "lost":
            accepted = [t for t in present if self._filter.accepts_class(t.last.state)] if sample.may_have_near_miss else []
            self._queue.add_events(self._near_misses.update(accepted, sample, step_s))
            yield Watch(now, ("", *self._geometry.list_observed_names(now)) if step_s <= MAX_TRACKING_STEP_S else ())
        else:
            self._queue.add_events(self._near_misses.debouncer.close())
            yield Watch(now, ())
        for track in ended:
            if track.last.stamp.time_s < self._displaced_s and is_truncated(track.last.state, sample):
                track.end_reason = CAMERA_MOVED
            self._queue.add_events(self._end_track(track, now), track.path)
        yield from self._queue.pop_events(now.time_s)

    def finish(self, end_reason: str = RECORDING_ENDED) -> Iterator[Event]:
        """Close all open episodes, and end all tracks with `end_reason`."""
        self._queue.add_events(self._near_misses.debouncer.close())
        if self._last_stamp:
            for track in self._stitcher.clear(end_reason, self._last_stamp):
                self._queue.add_events(self._end_track(track, self._last_stamp), track.path)
        yield from self._queue.pop_events()

    def replace_geometry(self, rules: SiteRules, last_sample: TrackSample | None) -> None:
        """Use the lines and zones of `rules` after `last_sample`. Those that are unchanged keep their state."""
        self._rules = rules
        if last_sample and self._last_stamp:
            for track, events in self._geometry.set_rules(rules, last_sample, self._stitcher.list_tracks()).items():
                self._hold_events(events, track, self._last_stamp)

    def get_pending_s(self) -> list[float]:
        """Return the times that may still become events."""
        debouncers = [limit.debouncer for limit in (self._limit, *(zone.limit for zone in self._geometry.zones)) if limit]
        holders: list[SpeedQueue | EventDebouncer] = [self._queue, self._near_misses.debouncer, *debouncers]
        return [time_s for holder in holders for time_s in holder.get_pending_s()]

    def _hold_events(self, events: list[Event], track: StitchedTrack, now: Stamp) -> None:
        self._queue.add_events(events, track.path, now.time_s + MAX_DELAY_S * track.last.state.is_vehicle)

    def _handle_displacement(self, sample: TrackSample) -> Iterator[Event]:
        """Report a displacement. One that was not followed ends all tracks, so that it causes no crossings or departures."""
        now = sample.stamp
        if sample.cut:
            yield from self.finish(CAMERA_MOVED)
        if now.time_s - self._displaced_s > DISPLACEMENT_GAP_S:
            yield Event("camera_moved", now)
        self._displaced_s = now.time_s

    def _update_track(self, track: StitchedTrack, step_s: float, is_active: bool) -> list[Event]:
        now, state = track.last
        is_accepted, events = is_active and self._filter.accepts_class(state), self._geometry.update_track(track, step_s)
        if is_accepted and track not in self._reported:
            self._reported.add(track)
            events.insert(0, track.make_event("appeared", track.last, now))
        if track in self._parked and track.anchor is not self._parked[track][0]:
            events.append(self._record_departure(track, track.anchor, now))
        if is_accepted and self._limit:
            self._limit.update(track, step_s)
        if is_accepted and track.stationary_s >= self._rules.parked_after_s and state.is_vehicle and track not in self._parked:
            events.append(self._record_arrival(track, now))
        return events

    def _record_arrival(self, track: StitchedTrack, now: Stamp) -> Event:
        zone = next((z.name for z in self._geometry.zones if track in z.dwells and z.dwells[track].entered), "")
        self._parked[track] = track.anchor, zone
        direction = "already there" if track.anchor is track.first else ""
        return track.make_event("parked", track.anchor, now, zone=zone, direction=direction)

    def _record_departure(self, track: StitchedTrack, entry: StampedState, now: Stamp) -> Event:
        anchor, zone = self._parked.pop(track)
        return track.make_event("departed", entry, now, zone=zone, duration_s=entry.stamp.time_s - anchor.stamp.time_s)

    def _end_track(self, track: StitchedTrack, now: Stamp) -> Iterator[Event]:
        yield from self._geometry.end_track(track, now)
        if self._limit:
            yield from self._limit.end_track(track)
        if track in self._parked and not track.end_reason:
            yield replace(self._record_departure(track, track.last, now), direction="" if track.motion_onset else "unseen")
        self._parked.pop(track, None)
        if track in self._reported:
            self._reported.remove(track)
            duration_s = track.last.stamp.time_s - track.first.stamp.time_s
            yield track.make_event("left", track.last, now, direction=track.end_reason, duration_s=duration_s)
