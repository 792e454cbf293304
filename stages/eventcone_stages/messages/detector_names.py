"""Converts the class names of an external detector to the labels and subclasses of `Detections`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from eventcone_stages.core.object_classes import ClassRegistry
from eventcone_stages.geometry.boxes import compute_areas, compute_intersections
from eventcone_stages.messages.detections import Detections
from eventcone_stages.messages.frame import Stamp

MIN_RIDER_OVERLAP = 0.2
"""The fraction of a rider's box that lies within the box of the two-wheeler."""


class DetectorNames:
    """The detector's class `names`, with the `labels` that they are reported as; "" drops a class.

    `subclasses` overrides the subclass that each name denotes, where it is not empty. Without `keep_unridden`, a detector
    that has a class for people reports a two-wheeler only with a person on it.
    """

    def __init__(
        self,
        names: Sequence[str],
        labels: Sequence[str],
        classes: ClassRegistry,
        subclasses: Sequence[str] = (),
        keep_unridden: bool = True,
    ) -> None:
        own = [
            classes.resolve_subclass(name, names) if classes.resolve_label(name) == label else ""
            for name, label in zip(names, labels, strict=True)
        ]
        self._labels = np.array(labels, str)
        self._is_two_wheeler = np.array([classes.is_two_wheeler(name) for name in own], bool)
        self._is_walking = self._labels == classes.get_base_label(classes.rider_label or "")
        self._keep_unridden = keep_unridden or not self._is_walking.any()
        own = [provided or name for provided, name in zip(subclasses or own, own, strict=True)]
        self._subclass_names = tuple(dict.fromkeys(filter(None, own)))
        self._probabilities = encode_subclasses(own, self._subclass_names)

    def make_detections(self, stamp: Stamp, boxes: np.ndarray, scores: np.ndarray, indices: np.ndarray) -> Detections:
        """Return the detections with (N, 4) `boxes`, (N,) `scores`, and (N,) `indices` into `names`."""
        keep = self._labels[indices] != ""
        if self._is_two_wheeler[indices].any():
            boxes, scores = np.array(boxes, float), np.array(scores, float)
            self._merge_riders(boxes, scores, indices, keep)
        indices = indices[keep]
        subclass: dict[str, Any] = {
            "subclass_probabilities": self._probabilities[indices],
            "subclass_names": self._subclass_names,
        }
        return Detections(stamp, boxes[keep], scores[keep], self._labels[indices], **subclass if self._subclass_names else {})

    def _merge_riders(self, boxes: np.ndarray, scores: np.ndarray, indices: np.ndarray, keep: np.ndarray) -> None:
        """Extend the box of each two-wheeler over the person on it, and clear that person in `keep`."""
        vehicles, people = (np.flatnonzero(mask[indices]) for mask in (self._is_two_wheeler, self._is_walking))
        overlaps = compute_intersections(boxes[vehicles], boxes[people]) / compute_areas(boxes[people])
        for row in np.argsort(-scores[vehicles], kind="stable"):
            vehicle, (left, top, right, bottom) = vehicles[row], boxes[vehicles[row]]
            x1, y1, x2, y2 = boxes[people].T
            is_seated = (left < (x1 + x2) / 2) & ((x1 + x2) / 2 < right) & (y1 < top) & (y2 < bottom + (bottom - top) / 10)
            candidates = overlaps[row] * (is_seated & keep[people])
            if candidates.max(initial=0) < MIN_RIDER_OVERLAP:
                keep[vehicle] = self._keep_unridden
                continue
            pair = [vehicle, people[candidates.argmax()]]
            boxes[vehicle] = *boxes[pair, :2].min(axis=0), *boxes[pair, 2:].max(axis=0)
            scores[vehicle], keep[pair[1]] = scores[pair].max(), False


def encode_subclasses(subclasses: Sequence[str], names: tuple[str, ...]) -> np.ndarray:
    """Return the (N, K) one-hot probabilities of `subclasses` among `names`. A row is zero for any other subclass."""
    return (np.array(subclasses, str)[:, None] == np.array(names, str)).astype(np.float32)
