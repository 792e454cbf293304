"""Appearance re-identification: PCA, Fisher's linear discriminant, then nearest neighbours."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import eigh

COMPONENT_COUNT = 16
"""Small enough to be estimated from a dozen samples of a few objects."""
MIN_DIRECTIONS = 6
"""The minimum number of discriminant directions, since an unknown object differs from the galleries in other
directions.
"""
SHRINKAGE = 0.3
"""Shrinkage of the within-class scatter towards the identity matrix, since it is estimated from few samples."""


def fit_subspace(
    samples: np.ndarray, labels: np.ndarray, component_count: int, direction_count: int, shrinkage: float = SHRINKAGE
) -> np.ndarray:
    """Return the (D, `direction_count`) Fisher directions of the (N, D) `samples`, scaled to the within-class sigma.

    `labels` are the class indices, from 0, of the leading samples. The others count only towards the total scatter.
    """
    centred = samples - samples.mean(axis=0)
    components = np.linalg.svd(centred, full_matrices=False)[2][:component_count]
    reduced = centred @ components.T
    references = reduced[: len(labels)]
    means = np.array([references[labels == n].mean(axis=0) for n in range(labels.max() + 1)])
    within = (references - means[labels]).T @ (references - means[labels]) / max(len(references) - len(means), 1)
    within = (1 - shrinkage) * within + (shrinkage * np.trace(within) / len(within) + 1e-5) * np.eye(len(within))
    return components.T @ eigh(reduced.T @ reduced, within)[1][:, -direction_count:]


def compute_distances(galleries: Sequence[np.ndarray], samples: np.ndarray) -> np.ndarray:
    """Return the distance of the (m, D) `samples` to each (n, D) array of `galleries`, in within-class sigmas."""
    references = np.concatenate(galleries)
    combined = np.concatenate([references, samples])
    labels = np.repeat(np.arange(len(galleries)), [len(g) for g in galleries])
    directions = fit_subspace(combined, labels, COMPONENT_COUNT, max(len(galleries) - 1, MIN_DIRECTIONS))
    distances = np.sqrt((((samples @ directions)[:, None] - (references @ directions)[None]) ** 2).mean(axis=2))
    return np.array([np.median(distances[:, labels == n].min(axis=1)) for n in range(len(galleries))])
