"""Measures how much of a view two images share, as they do if the camera has at most rotated between them."""

from typing import NamedTuple

import cv2
import numpy as np

GRID = (24, 14)
ROWS = slice(3, 11)
"""The compared rows of cells. The others hold sky, overlay text and the ego hood, which are static on a drive too."""
MIN_EIGENVALUE = 1.0
"""Of a cell's structure tensor, in squared grey levels per pixel. Lane lines alone look the same at any speed."""
MAX_RESIDUAL = 0.8
"""The squared gradient difference of a matching cell, as a multiple of that eigenvalue."""
MIN_CELL_COUNT = 24
"""Fewer textured cells count as this many, so that a few lamps in the dark are no view."""
SAME_VIEW, DIFFERENT_VIEW = 0.4, 0.11
"""A camera that stands behind the densest traffic still matches more than the second fraction, and one that drives
behind a reflecting or wet windscreen less than the first."""


class ViewMatch(NamedTuple):
    """The result of `match_views`."""

    fraction: float
    """Of the textured cells that match."""
    textured_fraction: float
    """Of all cells."""


def match_views(before: np.ndarray, after: np.ndarray) -> ViewMatch:
    """Compare two grey images of about 480x270, as they are and after alignment by a homography."""
    gradients = _compute_gradients(before)
    xx, xy, yy = (_average_cells(gradients[i] * gradients[j]) for i, j in ((0, 0), (0, 1), (1, 1)))
    eigenvalues = (xx + yy - np.hypot(xx - yy, 2 * xy)) / 2
    is_textured = eigenvalues > MIN_EIGENVALUE

    def compute_fraction(image: np.ndarray) -> float:
        residuals = _average_cells(((gradients - _compute_gradients(image)) ** 2).sum(axis=0))
        return float((is_textured & (residuals < MAX_RESIDUAL * eigenvalues)).sum() / max(is_textured.sum(), MIN_CELL_COUNT))

    fraction = compute_fraction(after)
    if fraction < SAME_VIEW and (aligned := _align_image(before, after)) is not None:
        fraction = max(fraction, compute_fraction(aligned))
    return ViewMatch(fraction, float(is_textured.mean()))


def _compute_gradients(grey: np.ndarray) -> np.ndarray:
    blurred = cv2.GaussianBlur(grey.astype(np.float32), (5, 5), 1.0)
    return np.array([cv2.Sobel(blurred, -1, x, 1 - x, scale=1 / 8) for x in (1, 0)])


def _average_cells(image: np.ndarray) -> np.ndarray:
    return cv2.resize(image, GRID, interpolation=cv2.INTER_AREA)[ROWS]


def _align_image(before: np.ndarray, after: np.ndarray) -> np.ndarray | None:
    """Return `after` warped onto `before`, or None if too few corners are tracked."""
    if (corners := cv2.goodFeaturesToTrack(before, 200, 0.003, 9)) is None:
        return None
    moved, status, _ = cv2.calcOpticalFlowPyrLK(before, after, corners, None, winSize=(15, 15), maxLevel=3)
    if (is_tracked := status.ravel() > 0).sum() < 8:
        return None
    homography = cv2.findHomography(corners[is_tracked], moved[is_tracked], cv2.RANSAC, 1.0, maxIters=300)[0]
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return None if homography is None else cv2.warpPerspective(after, homography, before.shape[::-1], flags=flags)
