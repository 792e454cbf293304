"""Severity grading, and debouncing of uncertain per-sample measurements into single events."""

import cmath
import math
from collections import deque
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import median

from eventcone_stages.events.samples import TrackSample, TrackState
from eventcone_stages.events.shapes import Footprint
from eventcone_stages.messages.events import Event

CONFIDENCE_Z = 1.28
"""Incidents use a measurement shifted by this many sigmas towards lower severity: a one-sided 90% confidence bound."""
KMH_PER_MPS = 3.6
MIN_EVASION_MPS2 = 2.0
"""A collision course is an incident if avoiding it needs this acceleration. A normal approach to a queue has a low TTC
too, but needs less."""
PEDESTRIAN_MARGIN_M = 0.3
"""A pedestrian within this lateral margin of the ego path is in the path."""
MAX_NEAR_MISS_SEVERITY = 0.99
"""Only a collision has severity 1, so that it is listed first."""


def apply_ramp(value: float, zero_at: float, one_at: float) -> float:
    """Map `value` linearly to 0 at `zero_at` and 1 at `one_at`, clamped to that range.

    >>> apply_ramp(1.0, 2.5, 0.5), apply_ramp(9.0, 2.5, 0.5)
    (0.75, 0.0)
    """
    return min(max((value - zero_at) / (one_at - zero_at), 0.0), 1.0)


def compute_severity(ttc_s: float, closing_mps: float) -> float:
    """Return the severity of a collision course with `ttc_s` and `closing_mps`, from 0 to 1.

    Severe requires both a TTC under 1.25 s, a driver's reaction time, and a required deceleration of 3.5 m/s2.
    """
    return min(apply_ramp(ttc_s, 3.0, 0.5), grade_evasion(closing_mps / (2 * max(ttc_s, 0.01))))


def grade_evasion(acceleration_mps2: float) -> float:
    """Return the severity of having to brake or steer at `acceleration_mps2`, from 0 to 1."""
    return apply_ramp(acceleration_mps2, 0.0, 5.0)


def has_valid_speed(state: TrackState) -> bool:
    """Return whether the speed of `state` is known, plausible for its class, and large relative to its sigma."""
    plausible = state.speed_mps <= state.classes.get_max_speed_mps(state.label)
    return plausible and state.speed_sigma_mps <= max(1.5, 0.4 * state.speed_mps)


def make_footprint(state: TrackState) -> Footprint:
    """Return the ground rectangle of `state`, or a square of its width if the heading is unknown."""
    if math.isnan(state.heading_rad):
        return Footprint(state.position, 0.0, state.width_m, state.width_m)
    return Footprint(state.position, state.heading_rad, state.length_m, state.width_m)


def make_incident(
    event_type: str,
    sample: TrackSample,
    severity: float,
    measurements: dict[str, float],
    other: TrackState | None = None,
    direction: str = "",
) -> Event:
    """Return a driving incident in `sample`, at the position of the `other` road user or else of the ego vehicle."""
    stamp, ego = sample.stamp, sample.ego
    odometry_mps = None if ego.motion == "lost" or math.isnan(ego.speed_mps) else ego.speed_mps
    position = other.position if other else ego.position
    return Event(
        event_type,
        stamp,
        other.id if other else None,
        label=other.label if other else "",
        subclass=other.subclass if other else "",
        direction=direction,
        severity=severity if event_type == "collision" else min(severity, MAX_NEAR_MISS_SEVERITY),
        speed_mps=stamp.fix.speed_mps if stamp.fix and stamp.fix.speed_mps >= 0 else odometry_mps,
        position_m=None if cmath.isnan(position) else (position.imag, position.real),
        measurements=measurements,
        boxes=(other.box,) if other else (),
    )


@dataclass
class _Episode:
    start_s: float
    recent: deque[Event]
    end_s: float = -math.inf
    active_s: float = 0.0
    peak: Event | None = None
    min_ttc_s: float = math.inf
    """If the driver brakes, the minimum TTC occurs after the peak severity, since the speed decreases too."""

    def update_peak(self, events: Sequence[Event]) -> None:
        """Raise the peak to the severity that all of `events` have."""
        sustained = min(events, key=_get_severity)
        self.peak = max(self.peak or sustained, sustained, key=_get_severity)
        self.min_ttc_s = min(self.min_ttc_s, median(event.measurements.get("ttc_s", math.inf) for event in events))


class EventDebouncer:
    """Merges the samples on which a condition is true into one event, at its peak severity.

    The peak must be sustained for `min_samples` samples, so that one outlier box neither raises nor grades an event.
    """

    def __init__(self, min_duration_s: float, max_gap_s: float, min_samples: int = 3) -> None:
        self._min_duration_s, self._max_gap_s, self._min_samples = min_duration_s, max_gap_s, min_samples
        self._episodes: dict[Hashable, _Episode] = {}

    def add_event(self, key: Hashable, event: Event, step_s: float) -> None:
        """Add `event` to the episode `key`. Its sample is `step_s` after the previous sample."""
        episode = self._extend_episode(key, event)
        episode.active_s += step_s
        episode.recent.append(event)
        if len(episode.recent) == self._min_samples:
            episode.update_peak(episode.recent)

    def add_confirmed_event(self, key: Hashable, event: Event) -> None:
        """Add `event` to the episode `key`, for a rule that has itself checked that the condition is sustained."""
        episode = self._extend_episode(key, event)
        episode.active_s = math.inf
        episode.update_peak([event])

    def close(self, now_s: float = math.inf) -> Iterator[Event]:
        """Yield the events of the episodes inactive for over `max_gap_s` at `now_s`; by default, of all episodes."""
        for key in [key for key, e in self._episodes.items() if now_s - e.end_s > self._max_gap_s]:
            yield from self.end_episode(key)

    def end_episode(self, key: Hashable) -> Iterator[Event]:
        """End the episode `key`, and yield its event if it lasted at least `min_duration_s`."""
        episode = self._episodes.pop(key, None)
        if episode and episode.peak and episode.active_s >= self._min_duration_s - 1e-6:
            minimum = {"least_ttc_s": episode.min_ttc_s} if episode.min_ttc_s < math.inf else {}
            duration_s = episode.end_s - episode.start_s
            yield replace(episode.peak, duration_s=duration_s, measurements={**episode.peak.measurements, **minimum})

    def get_pending_s(self) -> list[float]:
        """Return the time of the current peak of each open episode."""
        return [episode.peak.stamp.time_s for episode in self._episodes.values() if episode.peak]

    def _extend_episode(self, key: Hashable, event: Event) -> _Episode:
        if key not in self._episodes:
            self._episodes[key] = _Episode(event.stamp.time_s, deque(maxlen=self._min_samples))
        self._episodes[key].end_s = event.stamp.time_s
        return self._episodes[key]


def _get_severity(event: Event) -> float:
    return event.severity or 0.0
