"""The trajectories of a recording's tracks, in memory that is bounded for any number of tracks."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from eventcone_stages.events.samples import MAX_GAP_S, TrackSample

MAX_TRAJECTORY_COUNT = 300
"""More would overlap. Above this count every second track is kept, then every fourth, and so on."""
MAX_POINT_COUNT = 40
MAX_EGO_POINT_COUNT = 1000
MAX_RANGE_M = 80.0
"""From a moving camera, range noise beyond this would elongate trajectories along the line of sight."""


@dataclass
class Trajectory:
    """Uniformly sampled points, plus the last. The stride doubles whenever `max_point_count` is exceeded."""

    label: str = ""
    max_point_count: int = MAX_POINT_COUNT
    _points: list[tuple[float, float]] = field(default_factory=list)
    _last_point: tuple[float, float] = (math.nan, math.nan)
    _input_count: int = 0
    _stride: int = 1

    def add_point(self, point: tuple[float, float]) -> None:
        if self._input_count % self._stride == 0:
            self._points.append(point)
        self._last_point, self._input_count = point, self._input_count + 1
        if len(self._points) > self.max_point_count:
            self._points, self._stride = self._points[::2], 2 * self._stride

    @property
    def points(self) -> np.ndarray:
        """(N, 2)."""
        return np.array([*self._points, self._last_point])


class TrajectorySample:
    """A uniform subsample of trajectories, by track id and segment."""

    def __init__(self) -> None:
        self.trajectories: dict[tuple[int, int], Trajectory] = {}
        self.stride = 1

    def add_point(self, track_id: int, segment: int, label: str, point: tuple[float, float]) -> None:
        if track_id % self.stride:
            return
        if (track_id, segment) not in self.trajectories:
            self.trajectories[track_id, segment] = Trajectory()
        trajectory = self.trajectories[track_id, segment]
        trajectory.label = label
        trajectory.add_point(point)
        if len(self.trajectories) > MAX_TRAJECTORY_COUNT:
            self.stride *= 2
            self.trajectories = {key: value for key, value in self.trajectories.items() if key[0] % self.stride == 0}


class TrajectorySet:
    """Collects trajectories in world (x, z) and, until there is one, as normalized bottom centres in the image."""

    def __init__(self) -> None:
        self.ground, self.image, self.ego = (
            TrajectorySample(),
            TrajectorySample(),
            Trajectory(max_point_count=MAX_EGO_POINT_COUNT),
        )
        self.last_sample: TrackSample | None = None
        self._segment = 0

    def record_samples(self, samples: Iterable[TrackSample]) -> Iterator[TrackSample]:
        """Yield each of `samples` after passing it to `update`."""
        for sample in samples:
            self.update(sample)
            yield sample

    def update(self, sample: TrackSample) -> None:
        self._segment += self.last_sample is not None and sample.stamp.time_s - self.last_sample.stamp.time_s > MAX_GAP_S
        self.last_sample, (width, height) = sample, sample.image_size
        self.ego.add_point((sample.ego.x_m, sample.ego.z_m))
        for state in sample.states:
            if math.isfinite(state.x_m) and (state.range_m <= MAX_RANGE_M or sample.ego.motion == "fixed"):
                self.ground.add_point(state.id, self._segment, state.label, (state.x_m, state.z_m))
            elif not self.ground.trajectories:
                self.image.add_point(
                    state.id, self._segment, state.label, ((state.x1 + state.x2) / 2 / width, state.y2 / height)
                )
