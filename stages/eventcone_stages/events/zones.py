"""Zone rules: entry, exit, loitering, speeding and wrong-way motion."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

from eventcone_stages.events.grading import KMH_PER_MPS
from eventcone_stages.events.lines import MIN_SIDE_SAMPLES, WRONG_WAY_SEVERITY
from eventcone_stages.events.options import Zone
from eventcone_stages.events.rule_geometry import RuleFilter, RulePlane
from eventcone_stages.events.shapes import Polygon
from eventcone_stages.events.speeding import SpeedLimitRule
from eventcone_stages.events.stitched_tracks import StampedState, StitchedTrack
from eventcone_stages.events.trails import Trail
from eventcone_stages.messages import Stamp
from eventcone_stages.messages.events import Event

MIN_DWELL_S = 2.0
"""A track that dwells this long inside but within the dead band, as in a doorway, has also entered."""
WRONG_WAY_STEPS, BANDS_PER_STEP = 4, 2
"""`wrong_way` requires four steps of two dead bands against the flow: about 3 m. Reversing in a queue is shorter."""
LOITER_SEVERITY = 0.4


@dataclass(slots=True)
class ZoneDwell:
    """The state of one track in one zone."""

    start: StampedState
    interior_count: int = 0
    """The number of samples inside by more than the dead band."""
    entered: StampedState | None = None
    """Set when the `entered` event is reported."""
    outside: StampedState | None = None
    exterior_count: int = 0
    last_step: complex | None = None
    """In axes aligned with the flow."""
    reverse_count: int = 0
    reported: set[str] = field(default_factory=set)


class ZoneRule:
    """Maintains the dwell state of each track in one zone."""

    def __init__(self, name: str, zone: Zone, rule_filter: RuleFilter, image_size: tuple[int, int]) -> None:
        self.name, self.filter, self.plane, self._zone = name, rule_filter, RulePlane(zone, image_size), zone
        self._polygon = Polygon([self.plane.to_plane(point) for point in zone.points])
        self._flow = self.plane.to_plane(zone.flow[1]) - self.plane.to_plane(zone.flow[0]) if zone.flow else 0j
        self.limit = SpeedLimitRule(zone.speed_limit_kmh, name) if zone.speed_limit_kmh else None
        self.dwells: dict[StitchedTrack, ZoneDwell] = {}
        self.is_arm = zone.arm

    def update(self, track: StitchedTrack, trail: Trail, step_s: float) -> Iterator[Event]:
        """Evaluate the latest state of `track`, whose path in this zone's plane is `trail`."""
        if (point := trail.point) is None:
            return
        depth, dwell, now = self._polygon.compute_depth(point), self.dwells.get(track), track.last.stamp
        if depth < 0 and (dwell is None or dwell.entered is None):
            self.dwells.pop(track, None)
            trail.defer_rule(self, -depth - self._polygon.max_error)
            return
        dwell = dwell or self.dwells.setdefault(track, ZoneDwell(track.last))
        dead_band = self.plane.get_dead_band(track.last.state)
        dwell.interior_count += depth > min(dead_band, self._polygon.thickness / 4)
        dwell.outside = None if depth >= 0 else dwell.outside or track.last
        dwell.exterior_count = dwell.exterior_count + 1 if depth < -dead_band else 0
        if dwell.exterior_count >= MIN_SIDE_SAMPLES:
            yield from self.end_track(track, now)
        elif depth >= 0:
            confirmed = dwell.interior_count >= MIN_SIDE_SAMPLES or now.time_s - dwell.start.stamp.time_s >= MIN_DWELL_S
            if confirmed and self.filter.accepts(track.last.state, now):
                yield from self._update_dwell(track, dwell, point, step_s)
                self._defer_dwell(track, dwell, trail, depth)

    def end_track(self, track: StitchedTrack, now: Stamp) -> Iterator[Event]:
        """End the dwell of `track` at `now`, because it is outside the zone or has ended."""
        dwell = self.dwells.pop(track, None)
        if dwell is None or dwell.entered is None:
            return
        if self.limit:
            yield from self.limit.end_track(track)
        entry, direction = dwell.outside or track.last, "" if dwell.outside else track.end_reason
        details = {"duration_s": entry.stamp.time_s - dwell.entered.stamp.time_s, "direction": direction}
        yield track.make_event("exited", entry, now, zone=self.name, **details)

    def _update_dwell(self, track: StitchedTrack, dwell: ZoneDwell, point: complex, step_s: float) -> Iterator[Event]:
        now = track.last.stamp
        if dwell.entered is None:
            dwell.entered = dwell.start if self.filter.is_active(dwell.start.stamp) else track.last
            yield track.make_event("entered", dwell.entered, now, zone=self.name)
        if self.limit:
            self.limit.update(track, step_s)
        dwell_s = now.time_s - dwell.entered.stamp.time_s
        if self._zone.loiter_s and dwell_s >= self._zone.loiter_s and "loitered" not in dwell.reported:
            dwell.reported.add("loitered")
            details = {"zone": self.name, "duration_s": dwell_s, "severity": LOITER_SEVERITY}
            yield track.make_event("loitered", track.last, now, **details)
        if self._flow and self._is_wrong_way(track, dwell, point) and "wrong_way" not in dwell.reported:
            dwell.reported.add("wrong_way")
            yield track.make_event("wrong_way", track.last, now, zone=self.name, severity=WRONG_WAY_SEVERITY)

    def _defer_dwell(self, track: StitchedTrack, dwell: ZoneDwell, trail: Trail, depth: float) -> None:
        """Skip `track`, which is inside by `depth`, until it may have left, loitered or exceeded the speed limit."""
        limit_mps = (self._zone.speed_limit_kmh or math.inf) / KMH_PER_MPS
        if dwell.entered and not self._flow and not track.last.state.speed_mps >= limit_mps:
            loiter_s = None if "loitered" in dwell.reported else self._zone.loiter_s
            trail.defer_rule(self, depth - self._polygon.max_error)
            trail.limit_deferral(dwell.entered.stamp.time_s + (loiter_s or math.inf), limit_mps)

    def _is_wrong_way(self, track: StitchedTrack, dwell: ZoneDwell, point: complex) -> bool:
        """Return whether consecutive steps were more backwards than lateral, which excludes a single box jump."""
        rotated = point / self._flow * abs(self._flow)
        dwell.last_step = rotated if dwell.last_step is None else dwell.last_step
        delta = dwell.last_step - rotated
        if abs(delta) > BANDS_PER_STEP * self.plane.get_dead_band(track.last.state):
            dwell.last_step, dwell.reverse_count = (rotated, dwell.reverse_count + 1 if delta.real > abs(delta.imag) else 0)
        return dwell.reverse_count >= WRONG_WAY_STEPS
