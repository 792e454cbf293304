"""Driving incident rules for a forward-facing vehicle camera."""

import cmath
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from eventcone_stages.events import trends
from eventcone_stages.events.collisions import CollisionRule
from eventcone_stages.events.conflicts import confirm_conflict, find_conflicts, is_refuted_by_looming
from eventcone_stages.events.driving_path import BEFORE_S, FrenetPosition, LookaheadBuffer, SampleWindow
from eventcone_stages.events.grading import (
    CONFIDENCE_Z,
    MIN_EVASION_MPS2,
    PEDESTRIAN_MARGIN_M,
    EventDebouncer,
    apply_ramp,
    compute_severity,
    has_valid_speed,
    make_incident,
)
from eventcone_stages.events.options import DrivingRules
from eventcone_stages.events.samples import TrackSample, TrackState
from eventcone_stages.events.swerves import check_swerve
from eventcone_stages.messages.events import Event, Watch

RECOVERY_S = 0.5
"""Speeds and ranges are not evaluated for this long after a cut."""
MIN_EGO_MPS, MIN_FOLLOW_MPS, MIN_CUT_IN_MPS = 2.0, 8.3, 5.0
"""Minimum ego speeds for a collision course, for headway (queues are dense under 30 km/h) and for a cut-in."""
OTHER_LANE_M = 2.3
"""A vehicle whose centre has a larger lateral offset from the ego path is in another lane."""
MERGE_GAP_S = 3.0
"""A condition that recurs within this time, as after a wiper stroke, belongs to the same incident."""


class InPathObject(NamedTuple):
    """An object in the ego path."""

    state: TrackState
    frenet: FrenetPosition
    gap_m: float
    """The distance from the front bumper to the object's near end."""


class DrivingRuleEngine:
    """Applies the driving rules to a sequence of samples."""

    def __init__(self, rules: DrivingRules) -> None:
        self._rules, self._lookahead, self._collisions = rules, LookaheadBuffer(), CollisionRule()
        min_s = {"short_headway": 2.0, "low_ttc": 0.25, "cut_in": 0.25, "pedestrian_in_path": 0.25, "hard_braking": 0}
        min_s |= {"collision": 0, "swerve": 0}
        self._debouncers = {name: EventDebouncer(limit_s, MERGE_GAP_S) for name, limit_s in min_s.items()}

    def update(self, sample: TrackSample) -> Iterator[Event | Watch]:
        """Add `sample`, and yield the events and observed intervals that become final."""
        for window in self._lookahead.update(sample) if self._rules.facing == "front" else ():
            yield from self._evaluate_window(window)

    def finish(self) -> Iterator[Event | Watch]:
        """Evaluate the buffered samples, and close all open episodes."""
        for window in self._lookahead.finish():
            yield from self._evaluate_window(window)
        for debouncer in self._debouncers.values():
            yield from debouncer.close()

    def get_pending_s(self) -> list[float]:
        """Return the times that may still become events."""
        return [time_s for debouncer in self._debouncers.values() for time_s in debouncer.get_pending_s()]

    def _evaluate_window(self, window: SampleWindow) -> Iterator[Event | Watch]:
        sample = window.sample
        yield Watch(sample.stamp, ("",) if _is_observable(sample) else ())
        conflicts = list(find_conflicts(sample, self._rules))
        confirmed = [confirm_conflict(window, conflict, self._rules) for conflict in conflicts]
        for event in filter(None, [*confirmed, self._collisions.update(sample, conflicts), check_swerve(window, self._rules)]):
            self._debouncers[event.type].add_confirmed_event(0, event)
        if window.since_start_s >= RECOVERY_S:
            for key, event in self._find_incidents(window):
                self._debouncers[event.type].add_event(key, event, window.step_s)
        for debouncer in self._debouncers.values():
            yield from debouncer.close(window.time_s)

    def _find_incidents(self, window: SampleWindow) -> Iterator[tuple[int, Event]]:
        """Yield (key, event) for each active condition.

        Only cut-ins are keyed by track id, so a lead vehicle with a new id continues the same incident.
        """
        if event := self._check_braking(window):
            yield 0, event
        if lead := find_lead_vehicle(window, self._rules):
            for event in (self._check_headway(window, lead), self._check_ttc(window, lead)):
                if event:
                    yield 0, event
            if event := self._check_cut_in(window, lead):
                yield lead.state.id, event
        results = (
            self._check_pedestrian(window, state) for state in _prefilter_states(window, self._rules) if not state.is_vehicle
        )
        if events := [event for event in results if event]:
            yield 0, max(events, key=lambda event: event.severity or 0)

    def _check_headway(self, window: SampleWindow, lead: InPathObject) -> Event | None:
        headway_s, sigma_s = _compute_headway(window, lead)
        high_s = headway_s + CONFIDENCE_Z * sigma_s
        if window.sample.ego.speed_mps < MIN_FOLLOW_MPS or high_s > self._rules.headway_s or not _is_following(window, lead):
            return None
        values = {"headway_s": headway_s, "headway_sigma_s": sigma_s}
        return _make_incident("short_headway", window, lead, apply_ramp(high_s, 1.2, 0.2), values)

    def _check_cut_in(self, window: SampleWindow, lead: InPathObject) -> Event | None:
        headway_s, sigma_s = _compute_headway(window, lead)
        high_s = headway_s + CONFIDENCE_Z * sigma_s
        if window.sample.ego.speed_mps < MIN_CUT_IN_MPS or high_s > self._rules.cut_in_headway_s:
            return None
        earlier = [window.to_frenet(state) for _, state in window.get_states(lead.state.id, -0.75 * BEFORE_S, -0.5)[::2]]
        outside = [p.across_m for p in earlier if abs(p.across_m) - CONFIDENCE_Z * p.across_sigma_m > OTHER_LANE_M]
        if len(outside) < 2 or not _is_following(window, lead) or trends.is_manoeuvring(window):
            return None
        values = {"headway_s": headway_s, "headway_sigma_s": sigma_s}
        side = "from the right" if outside[-1] > 0 else "from the left"
        return _make_incident("cut_in", window, lead, apply_ramp(high_s, 1.5, 0.1), values, side)

    def _check_ttc(self, window: SampleWindow, lead: InPathObject) -> Event | None:
        if (estimate := _estimate_ttc(window, lead)) is None:
            return None
        high_s, low_mps, values = estimate
        drift_m = (lead.state.velocity / lead.frenet.tangent).imag * high_s / 2
        stays_in_path = abs(lead.frenet.across_m + drift_m) < self._rules.width_m / 2 + lead.frenet.half_width_m
        if high_s > self._rules.ttc_s or low_mps / (2 * high_s) < MIN_EVASION_MPS2 or not stays_in_path:
            return None
        return _make_incident("low_ttc", window, lead, compute_severity(high_s, low_mps), values)

    def _check_pedestrian(self, window: SampleWindow, state: TrackState) -> Event | None:
        """Return an event if the pedestrian is in the path, or enters it before the ego vehicle would arrive."""
        frenet, speed_mps = window.to_frenet(state), window.sample.ego.speed_mps
        pedestrian = InPathObject(state, frenet, frenet.along_m - self._rules.front_m - frenet.half_length_m)
        arrival_s, half_m = pedestrian.gap_m / speed_mps, self._rules.width_m / 2 + PEDESTRIAN_MARGIN_M
        if not 0 < arrival_s < self._rules.pedestrian_s or abs(frenet.across_m) > half_m + 2 * min(arrival_s, 1.0):
            return None
        future = (window.to_frenet(later) for _, later in window.get_states(state.id, 0, min(arrival_s, 1.0))[::2])
        if not any(abs(p.across_m) + CONFIDENCE_Z * p.across_sigma_m < half_m for p in future):
            return None
        if (estimate := _estimate_ttc(window, pedestrian)) is None or estimate[0] > self._rules.pedestrian_s:
            return None
        return _make_incident("pedestrian_in_path", window, pedestrian, compute_severity(*estimate[:2]), estimate[2])

    def _check_braking(self, window: SampleWindow) -> Event | None:
        """Return a hard-braking event, or None at a negative speed: a rear camera would repeat the front camera's."""
        if window.sample.ego.speed_mps < 0 or (result := trends.estimate_braking(window)) is None:
            return None
        rate, sigma, before_mps = result
        if (lower_mps2 := rate - CONFIDENCE_Z * sigma) < self._rules.braking_mps2:
            return None
        values = {"deceleration_mps2": rate, "deceleration_sigma_mps2": sigma, "speed_before_mps": before_mps}
        return make_incident("hard_braking", window.sample, apply_ramp(lower_mps2, 3.0, 8.0), values)


def find_lead_vehicle(window: SampleWindow, rules: DrivingRules) -> InPathObject | None:
    """Return the nearest vehicle in `window` that confidently overlaps a path of `rules.width_m` by 0.3 m."""
    candidates = []
    for state in _prefilter_states(window, rules):
        if state.is_vehicle:
            p = window.to_frenet(state)
            overlap_m = rules.width_m / 2 + min(p.half_width_m, state.width_m / 2) - abs(p.across_m)
            gap_m = p.along_m - rules.front_m - p.half_length_m
            if overlap_m - CONFIDENCE_Z * p.across_sigma_m > 0.3 and p.along_m > rules.front_m:
                candidates.append(InPathObject(state, p, max(gap_m, 0.1)))
    return min(candidates, key=lambda obj: obj.gap_m, default=None)


def compute_headways(samples: Iterable[TrackSample], rules: DrivingRules | None = None) -> Iterator[tuple[float, float, float]]:
    """Yield (time in s, ego speed in m/s, headway in s) for each of `samples`, under `rules`.

    The speed is NaN while the pose is lost, and the headway is NaN without a lead vehicle.
    """
    rules, lookahead = rules or DrivingRules(), LookaheadBuffer()

    def iterate_windows() -> Iterator[SampleWindow]:
        for sample in samples:
            yield from lookahead.update(sample)
        yield from lookahead.finish()

    for window in iterate_windows():
        lead, ego = find_lead_vehicle(window, rules), window.sample.ego
        speed_mps = math.nan if ego.motion == "lost" else ego.speed_mps
        yield window.time_s, speed_mps, _compute_headway(window, lead)[0] if lead else math.nan


def _is_observable(sample: TrackSample) -> bool:
    return sample.metric and sample.ego.motion != "lost" and not math.isnan(sample.ego.speed_mps)


def _prefilter_states(window: SampleWindow, rules: DrivingRules) -> Iterator[TrackState]:
    """Prefilter the track states: yield those with valid measurements in a forward sector five seconds long."""
    ego = window.sample.ego
    if not _is_observable(window.sample) or not ego.speed_mps >= MIN_EGO_MPS:
        return
    forward = cmath.rect(1, ego.heading_rad)
    for state in window.sample.states:
        local = (state.position - ego.position) / forward
        in_sector = 0 < local.real < 5 * ego.speed_mps + 10 and abs(local.imag) < rules.width_m + 2 + 0.4 * local.real
        if in_sector and state.width_m > 0 and state.range_sigma_m < 0.5 * state.range_m and not state.speed_mps > 100:
            yield state


def _compute_headway(window: SampleWindow, lead: InPathObject) -> tuple[float, float]:
    """Return the headway and its sigma in s. Range and speed share the scale error, so the larger sigma is used."""
    ego = window.sample.ego
    headway_s = lead.gap_m / ego.speed_mps
    return headway_s, max(lead.state.range_sigma_m, headway_s * ego.speed_sigma_mps) / ego.speed_mps


def _is_following(window: SampleWindow, lead: InPathObject) -> bool:
    """Return whether `lead` moves along the path at over 40% of the ego speed."""
    forward_mps = (lead.state.velocity / lead.frenet.tangent).real
    return has_valid_speed(lead.state) and forward_mps > 0.4 * window.sample.ego.speed_mps


def _estimate_ttc(window: SampleWindow, obj: InPathObject) -> tuple[float, float, dict[str, float]] | None:
    """Return the conservative TTC and closing speed, and the measurements; None unless confidently closing."""
    if (result := trends.estimate_closing_speed(window, obj.state.id)) is None or is_refuted_by_looming(window, obj.state.id):
        return None
    rate_mps, sigma_mps = result
    low_mps, max_mps = (rate_mps - CONFIDENCE_Z * sigma_mps, window.sample.ego.speed_mps + 40 * obj.state.is_vehicle + 8)
    if not 1 < low_mps < max_mps:
        return None
    ttc_s = obj.gap_m / rate_mps
    bumper_sigma_m = obj.state.range_sigma_m * (1 - obj.gap_m / max(obj.frenet.along_m, obj.gap_m))
    high_s = (obj.gap_m + CONFIDENCE_Z * bumper_sigma_m) / low_mps
    return (high_s, low_mps, {"ttc_s": ttc_s, "ttc_sigma_s": (high_s - ttc_s) / CONFIDENCE_Z, "closing_mps": rate_mps})


def _make_incident(
    event_type: str, window: SampleWindow, other: InPathObject, severity: float, values: dict[str, float], direction: str = ""
) -> Event:
    gap = {"gap_m": other.gap_m, "gap_sigma_m": other.state.range_sigma_m}
    return make_incident(event_type, window.sample, severity, values | gap, other.state, direction)
