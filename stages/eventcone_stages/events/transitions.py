"""Movements from one zone to another, and from arm to arm."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from eventcone_stages.events.stitched_tracks import StampedState, StitchedTrack
from eventcone_stages.events.zones import ZoneRule
from eventcone_stages.messages import Stamp
from eventcone_stages.messages.events import Event

MIN_U_TURN_BANDS = 2
"""Both legs of a U-turn are at least this many dead bands long, which excludes jitter on the edge of an arm."""


def is_u_turn(approach: complex, departure: complex, min_length: float) -> bool:
    """Return whether the displacements `approach` and `departure` are opposed, and both exceed `min_length`.

    >>> is_u_turn(10j, 1 - 8j, 2), is_u_turn(10j, 1 + 8j, 2), is_u_turn(10j, -1j, 2)
    (True, False, False)
    """
    return min(abs(approach), abs(departure)) > min_length and (departure / approach).real < 0


@dataclass
class _ZoneHistory:
    first_exit: Event
    pending_exit: Event | None = None
    """The latest exit, until another zone is entered."""
    destinations: set[str] = field(default_factory=set)
    """The zones that were reported as reached from the first."""


@dataclass
class _ArmVisit:
    arm: ZoneRule
    first: StampedState
    last: StampedState

    def compute_displacement(self) -> complex:
        start, end = (self.arm.plane.get_ground_point(entry.state) for entry in (self.first, self.last))
        return 0j if start is None or end is None else end - start


class ZoneTransitionRule:
    """Reports movements. Those between arms are independent of those between ordinary zones."""

    def __init__(self) -> None:
        self._histories: dict[StitchedTrack, _ZoneHistory] = {}
        self._arm_visits: dict[StitchedTrack, list[_ArmVisit]] = {}
        """The first visit of each track and, if there is another, the latest."""

    def update(self, track: StitchedTrack, events: list[Event], zones: list[ZoneRule]) -> Iterator[Event]:
        """Yield the `moved` events of `track` between the ordinary `zones`. `events` are its events on this sample.

        A movement is reported from the previous zone and from the first, so a zone on the way does not hide it.
        """
        for event in events:
            if event.type == "exited" and not any(zone.is_arm and zone.name == event.zone for zone in zones):
                self._histories.setdefault(track, _ZoneHistory(event)).pending_exit = event
        self.record_visits(track, zones)
        history = self._histories.get(track)
        for zone in zones:
            if history and not zone.is_arm and (dwell := zone.dwells.get(track)) and dwell.entered:
                yield from self._report_movements(track, history, zone.name, dwell.entered)

    def record_visits(self, track: StitchedTrack, zones: list[ZoneRule]) -> None:
        """Extend the visits of `track` to those of `zones` that are arms. Call it before a dwell in one ends."""
        for zone in zones:
            if zone.is_arm and (dwell := zone.dwells.get(track)) and dwell.entered:
                self._record_visit(track, _ArmVisit(zone, dwell.entered, dwell.outside or track.last))

    def end_track(self, track: StitchedTrack, now: Stamp) -> Iterator[Event]:
        """Yield the one `moved` event of `track` from its first arm to its last, if it has one. It ended at `now`."""
        self._histories.pop(track, None)
        if len(visits := self._arm_visits.pop(track, [])) < 2:
            return
        origin, destination = visits
        min_length = MIN_U_TURN_BANDS * origin.arm.plane.get_dead_band(origin.last.state)
        legs = origin.compute_displacement(), destination.compute_displacement()
        if origin.arm.name != destination.arm.name or is_u_turn(*legs, min_length):
            duration_s = max(destination.first.stamp.time_s - origin.last.stamp.time_s, 0)
            details = {"zone": origin.arm.name, "direction": destination.arm.name, "duration_s": duration_s}
            yield track.make_event("moved", destination.first, now, **details)

    def _record_visit(self, track: StitchedTrack, visit: _ArmVisit) -> None:
        visits = self._arm_visits.setdefault(track, [visit])
        if visit.first is visits[0].first:
            visits[0] = visit
        elif visit.first.stamp.time_s >= visits[-1].first.stamp.time_s:
            visits[1:] = [visit]

    def _report_movements(
        self, track: StitchedTrack, history: _ZoneHistory, zone: str, entered: StampedState
    ) -> Iterator[Event]:
        previous, first = history.pending_exit, history.first_exit
        if previous is None or zone == previous.zone:
            return
        if entered.stamp.time_s <= previous.stamp.time_s - (previous.duration_s or 0) + 1e-6:
            return  # The zone encloses the previous one.
        history.pending_exit, origins = None, [previous]
        if first.zone not in (previous.zone, zone) and zone not in history.destinations:
            origins.append(first)
        history.destinations.add(zone)
        for origin in origins:
            details = {"direction": zone, "duration_s": max(entered.stamp.time_s - origin.stamp.time_s, 0)}
            yield track.make_event("moved", entered, track.last.stamp, zone=origin.zone, **details)
