"""Merges two detections of one person: a box around the torso, and a wider one around a stride."""

import numpy as np

from eventcone_stages.core.jit import jit

EDGE_TOLERANCE = 0.05
"""Edges count as equal within this fraction of the box's height."""


@jit()
def merge_nested_boxes(boxes: np.ndarray, scores: np.ndarray, is_person: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the (N, 4) `boxes`, in descending order of `scores`, with duplicates merged, and an (N,) mask to keep.

    Two people with the same top and bottom rows are at the same range, so neither box can lie within the other. The
    stronger detection gets the mean of the two boxes, weighted by score.
    """
    merged, is_kept = boxes.copy(), np.ones(len(boxes), np.bool_)
    for weaker in np.flatnonzero(is_person):
        for stronger in range(weaker):
            offsets = boxes[weaker] - boxes[stronger]
            tolerance = EDGE_TOLERANCE * (boxes[stronger, 3] - boxes[stronger, 1])
            is_nested = offsets[0] * offsets[2] <= 0 or min(abs(offsets[0]), abs(offsets[2])) < tolerance / 2
            if is_kept[stronger] and is_person[stronger] and is_nested and np.abs(offsets[1::2]).max() < tolerance:
                merged[stronger] += offsets * scores[weaker] / (scores[weaker] + scores[stronger])
                is_kept[weaker] = False
                break
    return merged, is_kept
