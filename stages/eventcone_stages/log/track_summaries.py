"""Reduces the samples of each track to one row of the search index, from its few best views."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from eventcone_stages.appearance.descriptor import Appearance, describe_views
from eventcone_stages.appearance.views import VIEW_PX, crop_view, encode_thumbnail, has_colours
from eventcone_stages.core.object_classes import CLASSES, ClassRegistry
from eventcone_stages.events.samples import TrackSample, TrackState, is_truncated
from eventcone_stages.geometry.boxes import compute_areas, compute_intersections
from eventcone_stages.geometry.geodesy import to_degrees
from eventcone_stages.log.frame_buffer import BufferedFrame
from eventcone_stages.log.search_index import IndexedTrack
from eventcone_stages.log.writer import get_clock_s

VIEW_COUNT, VIEW_INTERVAL_S = 4, 0.5
"""Views are taken at this interval, and on a track's first sample. The network sees only the best ones."""
MIN_QUALITY_GAIN = 1.15
"""A view replaces one whose quality it exceeds by this factor, so a standing object is not cropped again."""
PARTIAL_VIEW_WEIGHT = 0.2
"""The factor on the quality of a truncated or interpolated box."""

type Location = tuple[float, float]


class _View(NamedTuple):
    quality: float
    sample: TrackSample
    state: TrackState
    pixels: np.ndarray | None
    has_colours: bool


@dataclass
class _Summary:
    start_s: float
    end_s: float = 0.0
    class_counts: Counter[tuple[str, str]] = field(default_factory=Counter)
    views: list[_View] = field(default_factory=list)
    """Best first."""
    appearance: Appearance | None = None
    """Of `views`, once it has been computed."""


class TrackSummarizer:
    """Call `update` with every sample of one stream. `location_deg` is the position of tracks that have no other."""

    def __init__(self, location_deg: Location | None, classes: ClassRegistry = CLASSES, blur_people: bool = False) -> None:
        self._location_deg, self._classes, self._blur_people = location_deg, classes, blur_people
        self._summaries: dict[int, _Summary] = {}
        self._ended_ids: list[int] = []
        self._view_s = -math.inf

    def update(self, sample: TrackSample, frame: BufferedFrame | None = None) -> None:
        clock_s = get_clock_s(sample.stamp)
        self._ended_ids += sample.ended
        new_ids = {state.id for state in sample.states} - self._summaries.keys()
        self._summaries |= {track_id: _Summary(clock_s) for track_id in new_ids}
        for state in sample.states:
            self._summaries[state.id].end_s = clock_s
            self._summaries[state.id].class_counts[state.label, state.subclass] += 1
        if is_due := sample.stamp.time_s - self._view_s >= VIEW_INTERVAL_S:
            self._view_s = sample.stamp.time_s
        if indices := [index for index, state in enumerate(sample.states) if is_due or state.id in new_ids]:
            self._add_views(sample, indices, frame)

    def pop_ended(self) -> Iterator[IndexedTrack]:
        """Yield the rows of the tracks that have ended since the last call."""
        while self._ended_ids:
            if summary := self._summaries.pop(self._ended_ids.pop(), None):
                yield self._make_row(summary)

    def list_open(self, started_before_s: float = math.inf) -> list[IndexedTrack]:
        """Return the rows so far of the other tracks that started before the clock value `started_before_s`."""
        return [self._make_row(summary) for summary in self._summaries.values() if summary.start_s < started_before_s]

    def _add_views(self, sample: TrackSample, indices: list[int], frame: BufferedFrame | None) -> None:
        boxes = np.array([state.box for state in sample.states])
        qualities = _compute_qualities(sample, boxes).tolist()
        indices = [i for i in indices if _is_improvement(qualities[i], self._summaries[sample.states[i].id].views)]
        bgr = frame.to_bgr(frame.size) if frame and indices else None
        is_coloured = bgr is not None and has_colours(bgr)
        boxes *= 1 if bgr is None else bgr.shape[1] / sample.image_size[0]
        people = boxes[[self._classes.get_group(state.label) == "person" for state in sample.states]]
        for index in indices:
            state = sample.states[index]
            pixels = None if bgr is None else crop_view(bgr, boxes[index], people, is_truncated(state, sample))
            summary, view = self._summaries[state.id], _View(qualities[index], sample, state, pixels, is_coloured)
            summary.views = sorted([*summary.views, view], key=lambda each: -each.quality)[:VIEW_COUNT]
            summary.appearance = None

    def _make_row(self, summary: _Summary) -> IndexedTrack:
        best, counts = summary.views[0], summary.class_counts
        label, subclass = max(counts, key=counts.__getitem__)
        times_s = summary.start_s, summary.end_s, best.sample.stamp.time_s
        row = IndexedTrack(best.state.id, label, subclass or None, *times_s, *(self._locate_view(best) or ()))
        views = [view for view in summary.views if view.quality >= best.quality / 2]
        if not (images := [view.pixels for view in views if view.pixels is not None]):
            return row
        summary.appearance = summary.appearance or describe_views(images)
        color = summary.appearance.color if best.has_colours else None
        return row._replace(
            color=color, descriptor=summary.appearance.descriptor, thumbnail=encode_thumbnail(images[0], self._blur_people)
        )

    def _locate_view(self, view: _View) -> Location | None:
        """Return the object's own position under a georeferenced camera, and otherwise the camera's."""
        position_m, fix = np.array([[view.state.x_m, view.state.z_m]]), view.sample.stamp.fix
        if view.sample.origin_deg and np.isfinite(position_m).all():
            return tuple(to_degrees(view.sample.origin_deg, position_m)[0].tolist())
        return (fix.latitude_deg, fix.longitude_deg) if fix else view.sample.origin_deg or self._location_deg


def _compute_qualities(sample: TrackSample, boxes: np.ndarray) -> np.ndarray:
    """Return the (N,) qualities of the `boxes` of `sample`: high if large, confident, whole and not behind another."""
    areas = np.maximum(compute_areas(boxes), 1.0)
    covered = (compute_intersections(boxes, boxes) * (boxes[:, 3] > boxes[:, 3, None])).max(axis=1) / areas
    weights = [s.score * (PARTIAL_VIEW_WEIGHT if is_truncated(s, sample) or not s.observed else 1) for s in sample.states]
    return np.minimum(np.sqrt(areas), 2 * VIEW_PX) * (1 - covered) ** 2 * np.nan_to_num(weights)


def _is_improvement(quality: float, views: list[_View]) -> bool:
    return len(views) < VIEW_COUNT or quality > MIN_QUALITY_GAIN * views[-1].quality
