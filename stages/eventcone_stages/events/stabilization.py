"""Removes a fixed camera's rotation and zoom from track samples, so that the rules see every box in its first view."""

import math
from bisect import bisect_right
from collections import deque
from dataclasses import replace

import numpy as np

from eventcone_stages.events.camera_view import CameraView, has_turned
from eventcone_stages.events.samples import TrackSample, is_truncated
from eventcone_stages.geometry.homography import transform_boxes
from eventcone_stages.messages.events import Event

MAX_VIEW_COUNT = 600
"""A minute of continuous motion, which is longer than an event's snapshot can be pending."""


class Stabilizer:
    """Call `stabilize_sample` with every sample, and `restore_boxes` with the events that result."""

    def __init__(self) -> None:
        self._views: deque[tuple[float, CameraView | None]] = deque([(-math.inf, None)], MAX_VIEW_COUNT)
        """Each view, with the time at which it began."""
        self._withheld_ids: set[int] = set()

    def stabilize_sample(self, sample: TrackSample) -> TrackSample:
        """Return `sample` with its boxes in the first view.

        The centre of a box moves when the image border sweeps over it, so such a track is withheld until it is whole.
        """
        view, has_changed = sample.view, has_turned(self._views[-1][1], sample.view)
        if has_changed:
            self._views.append((sample.stamp.time_s, view))
        elif view is None and not self._withheld_ids:
            return sample
        whole_ids = {state.id for state in sample.states if not is_truncated(state, sample)}
        swept_ids = {state.id for state in sample.states} if has_changed else set()
        self._withheld_ids = (self._withheld_ids | swept_ids) - whole_ids - set(sample.ended)
        states = tuple(state for state in sample.states if state.id not in self._withheld_ids)
        if view is None or not view.is_known:
            return replace(sample, states=states)
        boxes = np.reshape([state.box for state in states], (-1, 4))
        rows = transform_boxes(np.reshape(view.reference_from_image, (3, 3)), boxes).tolist()
        moved = (state._replace(x1=x1, y1=y1, x2=x2, y2=y2) for state, (x1, y1, x2, y2) in zip(states, rows, strict=True))
        return replace(sample, states=tuple(moved), stabilized=True)

    def get_view(self, time_s: float) -> CameraView | None:
        """Return the view of the recent sample at `time_s`."""
        return self._views[max(bisect_right(self._views, time_s, key=lambda entry: entry[0]) - 1, 0)][1]

    def restore_boxes(self, event: Event) -> Event:
        """Return `event` with its boxes in the pixels of its snapshot."""
        view = self.get_view(event.stamp.time_s if event.shown_s is None else event.shown_s)
        if view is None or not view.is_known or not event.boxes:
            return event
        return replace(
            event, boxes=tuple(map(tuple, transform_boxes(view.image_from_reference, np.array(event.boxes)).tolist()))
        )
