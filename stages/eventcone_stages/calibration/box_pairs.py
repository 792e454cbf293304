"""A bounded set of box pairs from a fixed camera's tracks: two unoccluded boxes of one track, a short time apart."""

from collections import deque
from dataclasses import dataclass, field

import numpy as np

from eventcone_stages.core.object_classes import CLASSES, ClassRegistry, ObjectClass
from eventcone_stages.geometry.boxes import compute_areas, compute_intersections, get_bottom_centers
from eventcone_stages.messages import TrackFrame

WINDOW_S = 0.35
"""Boxes are averaged over this duration, most of a walking step, to suppress detector jitter."""
MIN_SPAN_S = {"walking": 1.6, "driving": 0.5}
MIN_SHIFT = {"walking": 0.1, "driving": 0.5}
"""The minimum interval and motion (as a fraction of the box height) of a pair, to exceed the box noise. Stationary
objects, which may be posters or posts, yield no pairs."""
MAX_SPAN_S = 3.0
"""Over a longer interval the motion may not be linear."""
MIN_SCORE = 0.5
MIN_HEIGHT_PX = 12.0
BORDER_MARGIN = 0.03
"""A box within this fraction of its height from the image border may be truncated."""
MAX_OCCLUSION = 0.25
"""The maximum fraction of a box that nearer boxes may occlude."""
MAX_RANGE_RATIO, NEAR_PERCENTILE = 4.0, 90
"""Speeds are measured on the near road. A crest beyond this multiple of the near traffic's range must not tilt its plane."""
MAX_TRACK_PAIRS = 24
MAX_PAIR_COUNT = 400
"""With more pairs, systematic errors dominate the noise. The oldest tracks are evicted first."""


@dataclass(frozen=True)
class BoxPairs:
    """Columns with one row for each box pair."""

    tracks: np.ndarray
    """(N,) consecutive track indices from 0."""
    specs: np.ndarray
    """(N,) the `ObjectClass` of each pair."""
    boxes: np.ndarray
    """(N, 2, 4) pixels, at the start and the end."""
    durations_s: np.ndarray
    priors: np.ndarray
    """(N, 4) the typical length, width and height of each pair's subclasses, and their spread."""

    @property
    def is_driving(self) -> np.ndarray:
        """(N,) whether each pair is a vehicle's."""
        return np.array([spec.motion == "driving" for spec in self.specs], bool)

    def get_vehicle_paths(self) -> np.ndarray:
        """Return the (M, 2, 2) bottom centres, in pixels, of the start and end boxes of the vehicles' pairs."""
        return get_bottom_centers(self.boxes[self.is_driving].reshape(-1, 4)).reshape(-1, 2, 2)

    def drop_distant_vehicles(self) -> BoxPairs:
        """Return the pairs without those of vehicles beyond `MAX_RANGE_RATIO`, judged by the boxes' heights."""
        if not (is_driving := self.is_driving).any():
            return self
        scales = (self.boxes[..., 3] - self.boxes[..., 1]) / self.priors[:, 2:3]
        keep = ~is_driving | (MAX_RANGE_RATIO * scales.min(axis=1) >= np.percentile(scales[is_driving], NEAR_PERCENTILE))
        tracks = np.unique(self.tracks[keep], return_inverse=True)[1]
        return BoxPairs(tracks, self.specs[keep], self.boxes[keep], self.durations_s[keep], self.priors[keep])


@dataclass
class _TrackHistory:
    spec: ObjectClass
    window: list[tuple[float, ...]] = field(default_factory=list)
    samples: deque[np.ndarray] = field(default_factory=lambda: deque(maxlen=8))
    """Each a time and a box, averaged over a window."""
    pairs: list[np.ndarray] = field(default_factory=list)
    candidate_count: int = 0
    stride: int = 1
    prior: tuple[float, ...] = ()
    """The track's typical size and spread, at its last pair."""

    def add_box(self, row: tuple[float, ...]) -> bool:
        """Add a `row` of time and box; return True if it completes a pair."""
        completed = bool(self.window) and row[0] - self.window[0][0] >= WINDOW_S and self._close_window()
        self.window.append(row)
        return completed

    def _close_window(self) -> bool:
        rows, self.window = np.array(self.window), []
        # At constant velocity, the box divided by its height changes linearly.
        weights = 1 / (rows[:, 4] - rows[:, 2])
        sample = weights @ rows / weights.sum()
        sample[0] = rows[:, 0].sum() / len(rows)
        start = next((earlier for earlier in reversed(self.samples) if self._is_valid_pair(earlier, sample)), None)
        self.samples.append(sample)
        if start is None:
            return False
        self.samples = deque([sample], self.samples.maxlen)
        self.candidate_count += 1
        if self.candidate_count % self.stride:
            return False
        self.pairs.append(np.array([start, sample]))
        if len(self.pairs) > MAX_TRACK_PAIRS:
            self.pairs, self.stride = self.pairs[::2], 2 * self.stride
        return True

    def _is_valid_pair(self, start: np.ndarray, end: np.ndarray) -> bool:
        motion, change = self.spec.motion, np.abs(end - start)
        return MIN_SPAN_S[motion] <= change[0] <= MAX_SPAN_S and change[1:].max() >= MIN_SHIFT[motion] * (end[4] - end[2])


class BoxPairCollector:
    """Collects box pairs from track frames in chronological order."""

    def __init__(self, classes: ClassRegistry = CLASSES) -> None:
        self._classes = {label: spec for label, spec in classes.items() if spec.group and spec.motion != "riding"}
        """Riders and classes with no group are excluded, because the walking speed prior may not apply to them."""
        self._active: dict[int, _TrackHistory] = {}
        """Ordered by the time of the last observation."""
        self._stored: dict[int, _TrackHistory] = {}
        self.count = 0
        """The total number of pairs added, including evicted ones."""

    @property
    def track_count(self) -> int:
        """The number of tracks that have stored pairs."""
        return len(self._stored)

    def add(self, tracks: TrackFrame) -> None:
        """Add the usable boxes of `tracks`."""
        time_s, usable = tracks.stamp.time_s, _is_usable(tracks)
        rows = zip(*(c[usable].tolist() for c in (tracks.ids, tracks.labels, tracks.boxes)), strict=True)
        for row, (track, label, box) in zip(np.flatnonzero(usable), rows, strict=True):
            if spec := self._classes.get(label):
                earlier = self._active.pop(track) if track in self._active else self._stored.get(track)
                history = self._active[track] = earlier or _TrackHistory(spec)
                history.spec = spec
                if history.add_box((time_s, *box)):
                    priors = tracks.size_priors
                    history.prior = (*spec.size_m, spec.spread) if priors is None else tuple(priors[row, :4])
                    self._store_history(track, history)
        while self._active and time_s - next(iter(self._active.values())).window[-1][0] > MAX_SPAN_S:
            del self._active[next(iter(self._active))]

    def get_pairs(self) -> BoxPairs:
        """Return all stored pairs."""
        counts = [len(history.pairs) for history in self._stored.values()]
        samples = np.array([pair for history in self._stored.values() for pair in history.pairs]).reshape(-1, 2, 5)
        specs = np.array([history.spec for history in self._stored.values() for _ in history.pairs], np.object_)
        tracks = np.repeat(np.arange(len(counts)), counts)
        priors = np.array([history.prior for history in self._stored.values()]).reshape(-1, 4)
        return BoxPairs(tracks, specs, samples[..., 1:], samples[:, 1, 0] - samples[:, 0, 0], priors[tracks])

    def _store_history(self, track: int, history: _TrackHistory) -> None:
        self._stored[track], self.count = history, self.count + 1
        while sum(len(stored.pairs) for stored in self._stored.values()) > MAX_PAIR_COUNT:
            del self._stored[next(iter(self._stored))]


def _is_usable(tracks: TrackFrame) -> np.ndarray:
    """Return an (N,) mask of the confident, untruncated and unoccluded boxes of `tracks`."""
    boxes, heights = tracks.boxes, tracks.boxes[:, 3] - tracks.boxes[:, 1]
    margins = np.minimum(boxes[:, :2], tracks.pose.camera.lens.image_size - boxes[:, 2:]).min(axis=1, initial=np.inf)
    occluded = (compute_intersections(boxes, boxes) * (boxes[:, 3] > boxes[:, 3:])).sum(axis=1)
    confident = tracks.observed & (tracks.scores >= MIN_SCORE) & (heights >= MIN_HEIGHT_PX)
    return confident & (margins > 1.5 + BORDER_MARGIN * heights) & (occluded < MAX_OCCLUSION * compute_areas(boxes))
