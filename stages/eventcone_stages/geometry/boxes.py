"""Axis-aligned image boxes, as (N, 4) arrays of x1, y1, x2, y2."""

import numpy as np


def compute_areas(boxes: np.ndarray) -> np.ndarray:
    """Return the (N,) areas of `boxes`."""
    return (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])


def compute_intersections(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the (N, M) intersection areas of `first` (N, 4) and `second` (M, 4)."""
    sides = np.minimum(first[:, None, 2:], second[None, :, 2:]) - np.maximum(first[:, None, :2], second[None, :, :2])
    sides = np.maximum(sides, 0)
    return sides[..., 0] * sides[..., 1]


def compute_iou_matrix(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the (N, M) intersection over union of `first` (N, 4) and `second` (M, 4)."""
    intersection = compute_intersections(first, second)
    return intersection / np.maximum(compute_areas(first)[:, None] + compute_areas(second)[None] - intersection, 1e-9)


def get_bottom_centers(boxes: np.ndarray) -> np.ndarray:
    """Return the (N, 2) centres of the bottom edges of `boxes`."""
    return np.array([(boxes[:, 0] + boxes[:, 2]) / 2, boxes[:, 3]]).T
