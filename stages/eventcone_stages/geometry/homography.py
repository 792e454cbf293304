"""Homographies between the views of a camera that rotates and zooms about one point.

Each is a (3, 3) matrix on pixels, scaled to a determinant of 1, so that a point behind the target view has a negative
third coordinate.
"""

from functools import lru_cache

import numpy as np

MIN_DEPTH = 0.05
"""The third coordinate below which a point has no usable position in the target view."""
GRID = (32, 24)


def normalize_homography(matrix: np.ndarray) -> np.ndarray:
    """Return `matrix` scaled to a determinant of 1."""
    return matrix / np.cbrt(np.linalg.det(matrix))


def to_homogeneous(points: np.ndarray) -> np.ndarray:
    """Append a column of ones to (N, 2) `points`."""
    return np.column_stack((points, np.ones(len(points))))


def transform_points(homography: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return the (N, 2) `points` in the target view; NaN for those beside or behind it."""
    mapped = to_homogeneous(points) @ homography.T
    return mapped[:, :2] / np.where(mapped[:, 2:] > MIN_DEPTH, mapped[:, 2:], np.nan)


def transform_boxes(homography: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Map the bottom centres of (N, 4) `boxes`, and resize them by the scale there. The inverse matrix undoes it."""
    bottom_centers = np.column_stack(((boxes[:, 0] + boxes[:, 2]) / 2, boxes[:, 3]))
    scales = np.maximum(to_homogeneous(bottom_centers) @ homography[2], MIN_DEPTH) ** -1.5
    offsets = (boxes - np.tile(bottom_centers, 2)) * scales[:, None]
    return np.tile(transform_points(homography, bottom_centers), 2) + offsets


@lru_cache(maxsize=8)
def make_grid(size: tuple[int, int]) -> np.ndarray:
    """Return (N, 2) read-only pixels, evenly spread over an image of `size` (width, height)."""
    pixels = (np.indices(GRID).reshape(2, -1).T + 0.5) * size / GRID
    pixels.flags.writeable = False
    return pixels


def is_inside(pixels: np.ndarray, size: tuple[int, int], margin_px: float = 0.0) -> np.ndarray:
    """Return which of the (N, 2) `pixels` are at least `margin_px` inside an image of `size`."""
    return ((pixels >= margin_px) & (pixels <= np.subtract(size, margin_px))).all(axis=1)


def compute_overlap(homography: np.ndarray, size: tuple[int, int]) -> float:
    """Return the smaller of the fractions that two views of `size` have in common."""
    grid = make_grid(size)
    return min(float(is_inside(transform_points(h, grid), size).mean()) for h in (homography, np.linalg.inv(homography)))


def compute_shift(homography: np.ndarray, size: tuple[int, int]) -> float:
    """Return the median displacement of the pixels of an image of `size`, as a fraction of its width."""
    grid = make_grid(size)
    return float(np.median(np.nan_to_num(np.hypot(*(transform_points(homography, grid) - grid).T), nan=np.inf))) / size[0]
