"""Refines the network's coarse labels with one camera's colours."""

import cv2
import numpy as np

from eventcone_stages.messages.scene import SCENE_LABELS

LUMA_BINS, CHROMA_BINS = 16, 8
CHROMA_STEP = 8
"""The width of a chroma bin in 8-bit levels. The bins are centred on grey, and the outermost are unbounded."""
ITERATION_COUNT = 2
LEARNING_RATE = 0.3
"""The weight of the newest image in the histograms."""
SMOOTHING = 0.2
"""The weight of the whole image's histogram in each label's: it bounds the evidence of a colour against a label."""


class ColourModel:
    """A colour histogram for each label, estimated by online EM with the network's output as each cell's prior."""

    def __init__(self) -> None:
        self._counts = np.zeros((LUMA_BINS * CHROMA_BINS**2, len(SCENE_LABELS)), np.float32)

    def refine_labels(self, bgr: np.ndarray, prior: np.ndarray) -> np.ndarray:
        """Update the histograms with `bgr`, and return the posterior of the (rows, columns, labels) `prior` of its size."""
        ycrcb = cv2.cvtColor(bgr, cv2.COLOR_BGR2YCrCb).astype(int)
        chroma = ((ycrcb[..., 1:] - 128 + CHROMA_STEP // 2) // CHROMA_STEP + CHROMA_BINS // 2).clip(0, CHROMA_BINS - 1)
        bins = (ycrcb[..., 0] * LUMA_BINS // 256 * CHROMA_BINS + chroma[..., 0]) * CHROMA_BINS + chroma[..., 1]
        posterior, previous_counts = prior, (1 - LEARNING_RATE) * self._counts
        for _ in range(ITERATION_COUNT):
            channels = posterior.reshape(bins.size, -1).T
            counts = [np.bincount(bins.ravel(), weights, len(self._counts)) for weights in channels]
            self._counts = previous_counts + np.array(counts, np.float32).T
            likelihoods = (1 - SMOOTHING) * self._counts / (self._counts.sum(axis=0) + 1e-6)
            likelihoods += SMOOTHING * self._counts.sum(axis=1, keepdims=True) / self._counts.sum()
            # The blur is the context between neighbouring cells.
            posterior = normalize_probabilities(prior * cv2.blur(likelihoods[bins], (3, 3)))
        return posterior


def normalize_probabilities(weights: np.ndarray) -> np.ndarray:
    """Return the non-negative (rows, columns, labels) `weights`, scaled to sum to 1 in each cell."""
    return weights / (weights @ np.ones((weights.shape[2], 1), np.float32) + 1e-30)
