"""Finds change in a fixed camera's view: a person whom the detector missed, or a box that its object has left."""

from collections import deque

import cv2
import numpy as np

from eventcone_stages.media.image import scale_to_pixel_count
from eventcone_stages.messages import Frame

MAX_PIXEL_COUNT = 320 * 180
"""Anyone large enough to be recognised is several pixels wide at this size."""
BASELINE_S = 0.2
"""An image is compared with one at least this much earlier, by when a slow pedestrian has moved too."""
MIN_GREY_CHANGE = 18
"""Of brightness, out of 255: above the noise of compression."""
MIN_EDGE_FRACTION = 0.4
"""Of a changed region's outline that is an edge in the image. With less, it is road that an object or its shadow has left."""
OBJECT_MARGIN = 0.1
"""Of an object's box, for its shadow."""


class MotionDetector:
    """Compares the frames of the last `history_s` with each other. Boxes are (N, 4), in pixels of the frame."""

    def __init__(self, history_s: float) -> None:
        self._history_s, self._scale = history_s, np.ones(4)
        self._history: deque[tuple[float, np.ndarray, np.ndarray]] = deque()

    def update(self, frame: Frame, object_boxes: np.ndarray) -> np.ndarray:
        """Store `frame`, and return the boxes of its recent change outside `object_boxes` and their earlier positions."""
        time_s, grey = frame.stamp.time_s, _downscale_frame(frame)
        self._scale = np.tile(np.divide(grey.shape[::-1], frame.size), 2)
        self._history.append((time_s, grey, object_boxes))
        while len(self._history) > 1 and self._history[1][0] < time_s - self._history_s:
            self._history.popleft()
        earlier = (entry for entry in reversed(self._history) if entry[0] <= time_s - BASELINE_S)
        _, reference, earlier_boxes = next(earlier, self._history[0])
        # What equals the oldest frame is background that an object has just uncovered.
        changed = _compare_images(grey, reference) & _compare_images(grey, self._history[0][1])
        return self._find_components(changed, grey, np.vstack([object_boxes, earlier_boxes]))

    def find_changes(self, frame: Frame) -> np.ndarray:
        """Return the boxes of all change between the last stored frame and `frame`."""
        grey = _downscale_frame(frame)
        return self._find_components(_compare_images(grey, self._history[-1][1]), grey, np.zeros((0, 4)))

    def compute_changed_fractions(self, time_s: float, boxes: np.ndarray) -> np.ndarray:
        """Return the (N,) fraction of `boxes` that differs between the last frame and that at `time_s`; 0 if not stored."""
        reference = next((grey for stored_s, grey, _ in self._history if stored_s == time_s), None)
        if reference is None:
            return np.zeros(len(boxes))
        sums = cv2.integral(_compare_images(self._history[-1][1], reference))
        x1, y1, x2, y2 = np.rint(boxes * self._scale).clip(0, reference.shape[::-1] * 2).astype(int).T
        return (sums[y2, x2] - sums[y1, x2] - sums[y2, x1] + sums[y1, x1]) / ((x2 - x1) * (y2 - y1)).clip(1)

    def _find_components(self, changed: np.ndarray, grey: np.ndarray, excluded: np.ndarray) -> np.ndarray:
        """Return the boxes of the regions of `changed`, outside the `excluded` boxes, that have an outline in `grey`."""
        margins = OBJECT_MARGIN * np.tile(excluded[:, 2:] - excluded[:, :2], 2) * (-1, -1, 1, 1)
        for x1, y1, x2, y2 in np.rint((excluded + margins) * self._scale).clip(0, max(changed.shape)).astype(int).tolist():
            changed[y1:y2, x1:x2] = 0
        opened = cv2.morphologyEx(changed, cv2.MORPH_OPEN, np.ones((2, 2), np.uint8))
        count, indices, components, _ = cv2.connectedComponentsWithStats(cv2.dilate(opened, np.ones((5, 3), np.uint8)))
        is_outline = opened > cv2.erode(opened, kernel := np.ones((3, 3), np.uint8))
        is_edge = cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, kernel) > MIN_GREY_CHANGE
        edge_counts, outline_counts = (
            np.bincount(indices[mask], minlength=count) for mask in (is_outline & is_edge, is_outline)
        )
        components = components[edge_counts > MIN_EDGE_FRACTION * outline_counts]
        return np.c_[components[:, :2], components[:, :2] + components[:, 2:4]] / self._scale


def _downscale_frame(frame: Frame) -> np.ndarray:
    assert frame.picture is not None
    return frame.picture.grey(scale_to_pixel_count(frame.size, MAX_PIXEL_COUNT)).copy()


def _compare_images(grey: np.ndarray, reference: np.ndarray) -> np.ndarray:
    return (cv2.absdiff(grey, reference) > MIN_GREY_CHANGE).view(np.uint8)
