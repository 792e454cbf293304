"""Near misses between two road users, at least one of which is a moving vehicle.

Monocular positions are precise across the line of sight and imprecise along it, so each gap is increased by the
uncertainty in its direction. Far from an uncalibrated camera, only severe conflicts are reported.
"""

import cmath
import math
from collections import deque
from collections.abc import Iterator

import numpy as np

from eventcone_stages.events.grading import (
    CONFIDENCE_Z,
    EventDebouncer,
    apply_ramp,
    compute_severity,
    has_valid_speed,
    make_footprint,
)
from eventcone_stages.events.samples import TrackSample, TrackState, is_truncated
from eventcone_stages.events.shapes import Footprint, compute_ttc_s
from eventcone_stages.events.stitched_tracks import StitchedTrack
from eventcone_stages.messages.events import Event

PairEvent = tuple[frozenset[StitchedTrack], Event]
ValidTracks = list[tuple[StitchedTrack, TrackState]]

MIN_VEHICLE_MPS = 3.0
"""A slower vehicle is manoeuvring, and small gaps to it are normal."""
MIN_BRAKING_MPS2 = 3.0
"""The minimum required deceleration. Normal braking behind a queue also reaches a TTC of 1.3 s, but needs less."""
OBJECT_FRACTION = 0.5
"""The fraction of a sigma that is independent per object. The rest is the camera's scale error, which cancels in times.
"""
MIN_SAMPLES = 5
"""The velocity of a track with fewer samples has not converged."""
CORE_WIDTH_FRACTION = 0.7
"""A collision course must intersect this fraction of each width, which excludes jitter from the adjacent lane."""
MAX_GAP_SIGMA_M = 5.0
"""With a gap more uncertain than a car's length, a conflict cannot be told from normal following."""
MIN_CROSSING_RAD = math.radians(40)
"""Paths at a smaller angle are parallel or head-on."""
MIN_MOVING_MPS = 0.5


class NearMissDetector:
    """Detects low time to collision (TTC) and post-encroachment time (PET): one event per pair, at peak severity."""

    def __init__(self, ttc_s: float, pet_s: float) -> None:
        self._ttc_s, self._pet_s = ttc_s, pet_s
        self._history: deque[tuple[float, ValidTracks, np.ndarray]] = deque()
        self._pets_s: dict[tuple[StitchedTrack, StitchedTrack], float] = {}
        self._camera = 0j
        self.debouncer = EventDebouncer(min_duration_s=0.25, max_gap_s=2.0)

    def update(self, tracks: list[StitchedTrack], sample: TrackSample, step_s: float) -> Iterator[Event]:
        now_s, self._camera = sample.stamp.time_s, sample.ego.position
        while self._history and now_s - self._history[0][0] > self._pet_s + 3 * step_s:
            self._history.popleft()
        if not tracks:
            self._pets_s = {}
            return self.debouncer.close(now_s)
        valid = [(t, t.last.state) for t in tracks if t.sample_count >= MIN_SAMPLES and _is_valid(t.last.state, sample)]
        positions = np.array([state.position for _, state in valid], complex)
        vehicles = [track for track, state in valid if state.is_vehicle and state.speed_mps >= MIN_VEHICLE_MPS]
        last_pets_s, self._pets_s = self._pets_s, {}
        if vehicles:
            events = [
                *self._find_ttc_events(vehicles, valid, positions),
                *self._find_pet_events(vehicles, now_s - step_s / 2, last_pets_s),
            ]
            for pair, event in dict(sorted(events, key=lambda item: item[1].severity or 0)).items():
                self.debouncer.add_event(pair, event, step_s)
        self._history.append((now_s, valid, positions))
        return self.debouncer.close(now_s)

    def _find_ttc_events(self, vehicles: list[StitchedTrack], valid: ValidTracks, positions: np.ndarray) -> Iterator[PairEvent]:
        data = np.array([(t.last.state.position, t.last.state.velocity, t.last.state.length_m) for t in vehicles])
        offsets, closing = (positions - data[:, :1], data[:, 1:2] - np.array([state.velocity for _, state in valid]))
        lengths = data[:, 2:].real + [state.length_m for _, state in valid]
        course = offsets * closing.conj() / np.maximum(speeds := abs(closing), 1e-6)
        near = (course.real > 0) & (course.real < speeds * self._ttc_s + lengths) & (abs(course.imag) < lengths / 2)
        for row, column in np.argwhere(near & (speeds >= MIN_VEHICLE_MPS)).tolist():
            yield from self._check_collision(vehicles[row], valid[column][0])

    def _check_collision(self, track: StitchedTrack, other: StitchedTrack) -> Iterator[PairEvent]:
        first, second = track.last.state, other.last.state
        closing = first.velocity - second.velocity
        ttc_s, speed_mps = compute_ttc_s(_make_core(first), _make_core(second), -closing), abs(closing)
        gap_sigma_m, side_sigma_m = (self._compute_sigma_m(closing * rotation, first, second) for rotation in (1, 1j))
        speed_sigma_mps = OBJECT_FRACTION * math.hypot(first.speed_sigma_mps, second.speed_sigma_mps)
        sigma_s = math.hypot(gap_sigma_m, ttc_s * speed_sigma_mps) / speed_mps
        upper_s, lower_mps = ttc_s + CONFIDENCE_Z * sigma_s, speed_mps - CONFIDENCE_Z * speed_sigma_mps
        is_precise = side_sigma_m < (first.width_m + second.width_m) / 2 and gap_sigma_m < MAX_GAP_SIGMA_M
        if is_precise and ttc_s > sigma_s and upper_s < self._ttc_s and lower_mps / (2 * upper_s) >= MIN_BRAKING_MPS2:
            values = {"ttc_s": ttc_s, "ttc_sigma_s": sigma_s, "closing_mps": speed_mps}
            yield _make_pair_event(track, other, compute_severity(upper_s, lower_mps), values)

    def _find_pet_events(
        self, vehicles: list[StitchedTrack], now_s: float, last_pets_s: dict[tuple[StitchedTrack, StitchedTrack], float]
    ) -> Iterator[PairEvent]:
        """Yield an event for each vehicle on ground just vacated by a crossing object. A pair keeps its minimum PET."""
        if not self._history:
            return
        history = [(past_s, other, state) for past_s, valid, _ in self._history for other, state in valid]
        positions = np.concatenate([positions for _, _, positions in self._history])
        for track in vehicles:
            first, visited = track.last.state, {track}
            for index in np.flatnonzero(abs(positions - first.position) < first.length_m + 2)[::-1].tolist():
                past_s, other, second = history[index]
                if (
                    other in visited
                    or not _is_crossing(first, second)
                    or compute_ttc_s(make_footprint(first), make_footprint(second), 0j)
                ):
                    continue
                visited.add(other)
                if not compute_ttc_s(make_footprint(first), make_footprint(other.last.state), 0j):
                    continue  # The footprints still overlap, so one of the positions is wrong.
                if other.last.state.speed_mps >= MIN_MOVING_MPS and not _is_crossing(first, other.last.state):
                    continue  # Both follow the same curve.
                self._pets_s[track, other] = pet_s = min(now_s - past_s, last_pets_s.get((track, other), math.inf))
                sigma_s = math.hypot(*(self._compute_sigma_m(s.velocity, first, second) / s.speed_mps for s in (first, second)))
                if (upper_s := pet_s + CONFIDENCE_Z * sigma_s) < self._pet_s:
                    severity = min(apply_ramp(upper_s, 2.0, 0.0), apply_ramp(first.speed_mps, 0.0, 10.0))
                    yield _make_pair_event(track, other, severity, {"pet_s": pet_s, "pet_sigma_s": sigma_s})

    def _compute_sigma_m(self, direction: complex, *pair: TrackState) -> float:
        """Return the sigma of the distance between the states of `pair` along `direction`."""
        cosines = (math.cos(cmath.phase(state.position - self._camera) - cmath.phase(direction)) for state in pair)
        return OBJECT_FRACTION * math.hypot(*(state.range_sigma_m * cos for state, cos in zip(pair, cosines, strict=True)))


def _is_valid(state: TrackState, sample: TrackSample) -> bool:
    is_metric = not math.isnan(state.range_sigma_m + state.length_m + state.x_m + state.vx_mps)
    return bool(state.observed) and is_metric and has_valid_speed(state) and not is_truncated(state, sample)


def _make_core(state: TrackState) -> Footprint:
    footprint = make_footprint(state)
    return footprint._replace(width_m=CORE_WIDTH_FRACTION * footprint.width_m)


def _is_crossing(first: TrackState, second: TrackState) -> bool:
    if second.speed_mps < MIN_MOVING_MPS or not first.velocity:
        return False
    return MIN_CROSSING_RAD < abs(cmath.phase(second.velocity / first.velocity)) < math.pi - MIN_CROSSING_RAD


def _make_pair_event(track: StitchedTrack, other: StitchedTrack, severity: float, values: dict[str, float]) -> PairEvent:
    entry, second = track.last, other.last.state
    pair = {"other_track": second.id, "direction": f"with {second.label}", "boxes": (entry.state.box, second.box)}
    grade = {"severity": severity, "speed_mps": entry.state.speed_mps, "measurements": values}
    return frozenset((track, other)), track.make_event("near_miss", entry, entry.stamp, **pair, **grade)
