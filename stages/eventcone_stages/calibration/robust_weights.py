"""Robust weights for measurements that are grouped by track."""

import numpy as np


class TrackWeights:
    """Weights for values that are zero up to noise and a per-track offset.

    Each track's mean is one residual, regardless of the track's length, and so is each deviation from that mean.
    """

    def __init__(self, values: np.ndarray, tracks: np.ndarray, noise: np.ndarray, spread: np.ndarray, tolerance: float) -> None:
        """`noise` and `spread` are (N,) sigmas within and between tracks; an infinite sigma gives zero weight. A
        residual of `tolerance` sigmas has half the weight."""
        self._tracks, self._weights = tracks, noise**-2.0
        for _ in range(3):
            within = (values - self.compute_means(values)[tracks]) / noise
            self._weights = noise**-2.0 / (1 + (within / tolerance) ** 2)
        spreads = np.zeros(tracks.max() + 1)
        spreads[tracks] = spread
        variances = spreads**2 + 1 / (np.bincount(tracks, noise**-2.0) + 1e-12)
        between = self.compute_means(values) / np.sqrt(variances)
        self._track_weights = 1 / (variances * (1 + (between / tolerance) ** 2))
        self.deviations = np.maximum(np.abs(within), np.abs(between[tracks]))
        """(N,) the larger of each value's residual and its track's, in sigmas."""

    def compute_means(self, values: np.ndarray) -> np.ndarray:
        """Return the weighted mean of the (N,) `values` for each track."""
        return np.bincount(self._tracks, self._weights * values) / (np.bincount(self._tracks, self._weights) + 1e-12)

    def get_residuals(self, values: np.ndarray, scale: float = 1.0) -> np.ndarray:
        """Return the residuals of (N,) `values` in sigmas; those within tracks are scaled by `scale`."""
        means = self.compute_means(values)
        return np.r_[scale * (values - means[self._tracks]) * np.sqrt(self._weights), means * np.sqrt(self._track_weights)]
