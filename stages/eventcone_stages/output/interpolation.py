"""Interpolates detections.csv rows for frames that the detector skipped, which would otherwise read as empty."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from eventcone_stages.geometry.boxes import compute_iou_matrix
from eventcone_stages.messages import Detections

MAX_GAP_S = 0.31
"""Over a longer gap, boxes cannot be matched by IoU."""
MIN_IOU = 0.3


def interpolate_detections(before: Detections | None, after: Detections) -> Iterator[Detections]:
    """Yield linearly interpolated detections for each frame between the detector passes `before` and `after`.

    The score of an unmatched box is interpolated to or from 0.
    """
    if before is None or before.stamp.segment != after.stamp.segment:
        return
    step_count, span_s = after.stamp.index - before.stamp.index, after.stamp.time_s - before.stamp.time_s
    if step_count < 2 or span_s > MAX_GAP_S:
        return
    matches = _match_boxes(before, after)
    unmatched = np.setdiff1d(np.arange(len(after)), matches)
    labels = np.r_[before.labels, after.labels[unmatched]]
    probabilities = None
    if before.subclass_probabilities is not None and after.subclass_probabilities is not None:
        probabilities = np.r_[before.subclass_probabilities, after.subclass_probabilities[unmatched]]
    first = np.r_[np.c_[before.boxes, before.scores], np.c_[after.boxes[unmatched], np.zeros(len(unmatched))]]
    last, rows = first * [1, 1, 1, 1, 0], np.r_[matches, unmatched]
    last[rows >= 0] = np.c_[after.boxes, after.scores][rows[rows >= 0]]
    for step in range(1, step_count):
        values = first + (last - first) * step / step_count
        stamp = replace(before.stamp, index=before.stamp.index + step, time_s=before.stamp.time_s + span_s * step / step_count)
        yield Detections(
            stamp,
            values[:, :4],
            values[:, 4],
            labels,
            subclass_probabilities=probabilities,
            subclass_names=after.subclass_names,
        )


def _match_boxes(before: Detections, after: Detections) -> np.ndarray:
    """Return the row in `after` that matches each box of `before`, or -1. Matching is greedy, by descending score."""
    ious = compute_iou_matrix(before.boxes, after.boxes) * (before.labels[:, None] == after.labels)
    matches = np.full(len(before), -1)
    for row in np.argsort(-before.scores):
        if ious[row].max(initial=0) > MIN_IOU:
            matches[row] = ious[row].argmax()
            ious[:, matches[row]] = 0
    return matches
