"""Sample windows with lookahead, and object positions in the Frenet frame of the ego path.

A path extrapolated from the steering would include parked cars and oncoming traffic at every bend. Each sample is
therefore evaluated with a delay of two seconds, against the path actually driven.
"""

import cmath
import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from eventcone_stages.events.grading import make_footprint
from eventcone_stages.events.samples import TrackSample, TrackState, is_continuous

BEFORE_S, AFTER_S = 4.0, 2.0
"""The window's extent: a lane change takes about four seconds, and an incident concerns the next two."""
MIN_SEGMENT_M = 4.0
"""The minimum length of a segment of the path polyline; shorter segments would follow the pose jitter."""
HEADING_SIGMA_RAD = 0.03
"""The sigma of the road direction beyond the end of the known path."""
BEARING_SIGMA_RAD = 0.008
"""The sigma of the bearing to a vehicle's centre, including the yaw uncertainty of the camera mount."""


class FrenetPosition(NamedTuple):
    """An object's position and extent relative to the ego path."""

    along_m: float
    """The arc length from the camera to the object's centre."""
    across_m: float
    """The lateral offset, positive to the right."""
    across_sigma_m: float
    tangent: complex
    half_length_m: float
    """The object's half-extent along the path."""
    half_width_m: float


class SampleWindow:
    """One sample of a drive, with the preceding and following samples."""

    def __init__(self, samples: list[TrackSample], times_s: list[float], index: int) -> None:
        self.sample, self.time_s = samples[index], times_s[index]
        self.step_s = self.time_s - times_s[index - 1] if index else 0.0
        self.since_start_s = self.time_s - times_s[0]
        """The time since the start of the recording or the last cut, at most `BEFORE_S`."""
        self._samples, self._times_s, self._index = samples, times_s, index

    def get_samples(self, from_s: float, to_s: float) -> list[TrackSample]:
        """Return the samples with time offsets from `from_s` to `to_s`."""
        start_index = bisect_left(self._times_s, self.time_s + from_s - 1e-3)
        return self._samples[start_index : bisect_right(self._times_s, self.time_s + to_s + 1e-3)]

    def get_states(self, track_id: int, from_s: float, to_s: float) -> list[tuple[TrackSample, TrackState]]:
        """Return the states of `track_id` that have a metric position, with time offsets from `from_s` to `to_s`."""
        matches = (
            (sample, state) for sample in self.get_samples(from_s, to_s) for state in sample.states if state.id == track_id
        )
        return [(sample, state) for sample, state in matches if not cmath.isnan(state.position)]

    def to_frenet(self, state: TrackState) -> FrenetPosition:
        """Project `state`, from any sample of this window, onto the ego path."""
        best, closest_m = (0.0, 0.0, 0.0, 1 + 0j), math.inf
        for start, tangent, start_m, length_m in self._segments:
            local = (state.position - start) / tangent
            on_segment_m = min(max(local.real, 0.0), length_m)
            if (distance_m := abs(local - on_segment_m)) < closest_m:
                extrapolated_m = on_segment_m if math.isinf(length_m) else 0.0
                best = start_m + on_segment_m, math.copysign(distance_m, local.imag), extrapolated_m, tangent
                closest_m = distance_m
        along_m, across_m, extrapolated_m, tangent = best
        view_ray = (state.position - self.sample.ego.position) / tangent
        skew_m = state.range_sigma_m * view_ray.imag / max(abs(view_ray), 1.0)
        sigma_m = math.hypot(BEARING_SIGMA_RAD * along_m, HEADING_SIGMA_RAD * extrapolated_m, skew_m)
        body = make_footprint(state)
        return FrenetPosition(along_m, across_m, sigma_m, tangent, body.get_extent_m(tangent), body.get_extent_m(tangent * 1j))

    @cached_property
    def _segments(self) -> list[tuple[complex, complex, float, float]]:
        """Each segment's start, direction, arc length from the camera, and length. The last segment is infinite."""
        segments, start, start_m = [], self._samples[0].ego.position, 0.0
        camera_m, end = 0.0, self._samples[0].ego
        for index, sample in enumerate(self._samples):
            if index > self._index and sample.ego.speed_mps < 0:
                break
            end, length_m = sample.ego, abs(sample.ego.position - start)
            if index == self._index:
                camera_m = start_m + length_m
            if length_m >= MIN_SEGMENT_M:
                segments.append((start, (end.position - start) / length_m, start_m, length_m))
                start, start_m = end.position, start_m + length_m
        if (length_m := abs(end.position - start)) > 0.5:
            segments.append((start, (end.position - start) / length_m, start_m, length_m))
        segments.append((end.position, self._extrapolate_heading(end.heading_rad), start_m + length_m, math.inf))
        return [(start, tangent, start_m - camera_m, length_m) for start, tangent, start_m, length_m in segments]

    def _extrapolate_heading(self, heading_rad: float) -> complex:
        """Return the direction of `heading_rad`, corrected for mount yaw by the latest direction of travel."""
        last = self._samples[-1].ego
        earlier = next((s.ego for s in reversed(self._samples) if abs(last.position - s.ego.position) >= MIN_SEGMENT_M), None)
        if earlier is None or last.speed_mps < 0:
            return cmath.rect(1, heading_rad)
        mean_direction = cmath.rect(1, earlier.heading_rad) + cmath.rect(1, last.heading_rad)
        return cmath.rect(1, heading_rad + cmath.phase((last.position - earlier.position) / mean_direction))


class LookaheadBuffer:
    """Delays each sample until the following `AFTER_S` seconds are available."""

    def __init__(self) -> None:
        self._samples: list[TrackSample] = []
        self._next_index = 0

    def update(self, sample: TrackSample) -> Iterator[SampleWindow]:
        if self._samples and (sample.cut or not is_continuous(self._samples[-1].stamp, sample.stamp)):
            yield from self.finish()
        self._samples.append(sample)
        yield from self._release_windows(sample.stamp.time_s - AFTER_S)

    def finish(self) -> Iterator[SampleWindow]:
        yield from self._release_windows(math.inf)
        self._samples, self._next_index = [], 0

    def _release_windows(self, until_s: float) -> Iterator[SampleWindow]:
        while self._next_index < len(self._samples) and self._samples[self._next_index].stamp.time_s <= until_s:
            times_s = [sample.stamp.time_s for sample in self._samples]
            expired_count = bisect_left(times_s, times_s[self._next_index] - BEFORE_S)
            self._samples, self._next_index = self._samples[expired_count:], self._next_index - expired_count + 1
            yield SampleWindow(list(self._samples), times_s[expired_count:], self._next_index - 1)
