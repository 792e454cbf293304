"""Road segmentation, self-supervised by the patch directly ahead of the vehicle."""

import cv2
import numpy as np

CELL_PX = 6
COMPONENTS = 4
"""Sunlit, shaded, paint and one spare."""
LEARNING_RATE = 0.3
MIN_SIGMAS = np.array([0.2, 0.03, 0.03, 0.35])
"""Of log brightness, the two colour ratios and log gradient. The road's appearance changes with range."""
MAX_SQUARED_SIGMAS = 14.0
MIN_SEEDS = 12


class RoadSegmenter:
    """A Gaussian mixture on colour and gradient, updated by online EM."""

    def __init__(self) -> None:
        self._moments: np.ndarray | None = None
        """(COMPONENTS, 9): weight, and the weighted sums of the features and of their squares."""

    def update(self, bgr: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        """Train on the cells of the image `bgr` where `seeds` is True, and return the mask of road cells.

        `seeds` is a boolean mask with the size from `get_grid_size`.
        """
        features = _compute_features(bgr, seeds.shape[::-1])
        if seeds.sum() >= MIN_SEEDS:
            self._update_mixture(features[seeds.ravel()])
        if self._moments is None:
            return np.ones_like(seeds)
        road = (_compute_distances(self._moments, features)[0].min(axis=1) < MAX_SQUARED_SIGMAS).reshape(seeds.shape)
        # The homography depends on paint and cracks, so morphological closing includes them.
        return cv2.morphologyEx(road.view(np.uint8), cv2.MORPH_CLOSE, np.ones((3, 5), np.uint8)) > 0

    def _update_mixture(self, samples: np.ndarray) -> None:
        terms = np.c_[np.ones(len(samples)), samples, samples**2] / len(samples)
        by_brightness = np.array_split(np.argsort(samples[:, 0]), COMPONENTS)
        initial = np.array([terms[rows].sum(axis=0) for rows in by_brightness])
        if self._moments is None:
            self._moments = initial
        distances, log_weights = _compute_distances(self._moments, samples)
        scores = log_weights - distances / 2
        likelihoods = np.exp(scores - scores.max(axis=1, keepdims=True))
        batch_moments = (likelihoods / likelihoods.sum(axis=1, keepdims=True)).T @ terms
        self._moments += LEARNING_RATE * (batch_moments - self._moments)
        degenerate = self._moments[:, 0] < 0.02
        self._moments[degenerate] = initial[degenerate]


def get_grid_size(size: tuple[int, int]) -> tuple[int, int]:
    """Return the column and row counts of the cell grid for an image of `size` (width, height)."""
    return max(1, size[0] // CELL_PX), max(1, size[1] // CELL_PX)


def _compute_features(bgr: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    fine = cv2.resize(bgr, (3 * size[0], 3 * size[1]), interpolation=cv2.INTER_LINEAR)
    gradient = cv2.morphologyEx(fine, cv2.MORPH_GRADIENT, np.ones((2, 2), np.uint8))
    colour, texture = (cv2.resize(p, size, interpolation=cv2.INTER_AREA).reshape(-1, 3) + 4.0 for p in (fine, gradient))
    blue, green, red = colour.T
    total = blue + green + red + 30
    return np.c_[np.log(total), (blue - green) / total, (red - green) / total, np.log(texture[:, 1])]


def _compute_distances(moments: np.ndarray, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return (N, COMPONENTS) squared Mahalanobis distances, and each component's log density at its mean."""
    means = moments[:, 1:5] / moments[:, :1]
    precisions = 1 / np.maximum(moments[:, 5:] / moments[:, :1] - means**2, MIN_SIGMAS**2)
    distances = features**2 @ precisions.T - 2 * features @ (means * precisions).T + (means**2 * precisions).sum(axis=1)
    return distances, np.log(moments[:, 0]) + np.log(precisions).sum(axis=1) / 2
