"""Detects truncated and occluded box edges, and duplicate boxes."""

import numpy as np

from eventcone_stages.core.jit import compiled

BORDER_FRACTION = 0.004
"""An edge is truncated if its distance from the border is within this fraction of the image's longer side."""
MIN_COVERAGE = 0.6
"""An edge is occluded if a nearer box covers this fraction of its length."""
MIN_OCCLUDER_SCORE = 0.5
"""A detection with a lower score does not count as an occluder."""
DUPLICATE_IOU = 0.7
"""Two boxes with a higher IoU may be duplicates."""
SHARED_EDGE_FRACTION = 0.07
"""Two edges coincide within this fraction of the box's size along their axis."""


@compiled
def compute_iou(first: np.ndarray, second: np.ndarray) -> float:
    """Return the intersection over union of the boxes `first` and `second`, for compiled loops."""
    intersection = max(min(first[2], second[2]) - max(first[0], second[0]), 0.0)
    intersection *= max(min(first[3], second[3]) - max(first[1], second[1]), 0.0)
    area_sum = (first[2] - first[0]) * (first[3] - first[1]) + (second[2] - second[0]) * (second[3] - second[1])
    return intersection / (area_sum - intersection)


@compiled
def find_unreliable_edges(boxes: np.ndarray, scores: np.ndarray, width: int, height: int) -> tuple[np.ndarray, np.ndarray]:
    """Return two (N, 4) masks of the edges of `boxes`: truncated, and truncated or occluded by a lower box."""
    truncated, occluded = np.zeros((len(boxes), 4), np.bool_), np.zeros((len(boxes), 4), np.bool_)
    for n in range(len(boxes)):
        for e in range(4):
            border = 0 if e < 2 else width if e == 2 else height
            truncated[n, e] = occluded[n, e] = abs(boxes[n, e] - border) <= BORDER_FRACTION * max(width, height)
        for m in range(len(boxes)):
            disjoint = boxes[m, 0] >= boxes[n, 2] or boxes[m, 2] <= boxes[n, 0]
            if disjoint or boxes[m, 3] <= boxes[n, 3] or scores[m] < MIN_OCCLUDER_SCORE:
                continue
            for e in range(4):
                axis, other = e % 2, 1 - e % 2
                covered = min(boxes[n, other + 2], boxes[m, other + 2]) - max(boxes[n, other], boxes[m, other])
                if boxes[m, axis] < boxes[n, e] < boxes[m, axis + 2]:
                    occluded[n, e] |= covered > MIN_COVERAGE * (boxes[n, other + 2] - boxes[n, other])
    return truncated, occluded


def find_hood_truncation(boxes: np.ndarray, scene_mask: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Return the (N,) mask of `boxes` that end outside `scene_mask`: at the ego hood, a caption or a black bar."""
    rows, columns = scene_mask.shape
    below = np.clip(boxes[:, 3] * rows / size[1] + 0.5, 0, rows - 1).astype(int)
    centre = np.clip((boxes[:, 0] + boxes[:, 2]) / 2 * columns / size[0], 0, columns - 1).astype(int)
    return ~scene_mask[below, centre]


@compiled
def _count_shared_edges(box: np.ndarray, reference: np.ndarray) -> int:
    """Return the number of edges of `box` that coincide with those of `reference`."""
    count = 0
    for e in range(4):
        count += abs(box[e] - reference[e]) < SHARED_EDGE_FRACTION * (reference[e % 2 + 2] - reference[e % 2])
    return count


@compiled
def suppress_duplicates(
    boxes: np.ndarray, scores: np.ndarray, groups: np.ndarray, offsets_m: np.ndarray, sizes_m: np.ndarray
) -> np.ndarray:
    """Return an (N,) mask, False where a box of the same class group and a higher score has the same footprint.

    `offsets_m` are compared at the size of the higher-scoring object, so a car and a truck on one box are duplicates.
    A vehicle (group 0) with three edges of a stronger one is a part of it, or includes its reflection or its shadow.
    """
    keep = np.ones(len(boxes), np.bool_)
    for n in range(len(boxes)):
        for m in range(len(boxes)):
            stronger = scores[m] > scores[n] or (scores[m] == scores[n] and m < n)
            disjoint = boxes[m, 0] >= boxes[n, 2] or boxes[m, 2] <= boxes[n, 0]
            if disjoint or not stronger or groups[m] != groups[n]:
                continue
            keep[n] &= groups[n] != 0 or _count_shared_edges(boxes[n], boxes[m]) < 3
            if compute_iou(boxes[n], boxes[m]) < DUPLICATE_IOU:
                continue
            distance_m2 = 0.0
            for k in range(3):
                distance_m2 += (offsets_m[n, k] * sizes_m[m, 2] / sizes_m[n, 2] - offsets_m[m, k]) ** 2
            keep[n] &= distance_m2 > (sizes_m[m, 0] / 2) ** 2
    return keep
