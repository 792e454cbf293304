"""The codebook: compact clusters of descriptors, each with its occurrences on training objects."""

from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform

MAX_DESCRIPTORS = 8000
"""Descriptors are subsampled to this count, as agglomerative clustering needs quadratic memory."""
MAX_ACTIVATIONS = 3
"""A patch's vote is split among at most this many entries."""


class Occurrences(NamedTuple):
    """The training occurrences of codebook entries, sorted by entry. Field names are array keys in the model file."""

    entry: np.ndarray
    box: np.ndarray
    """(M, 4) the object's box relative to the patch's centre, in units of the patch's side."""
    figure: np.ndarray
    """(M, P, P) uint8: the object's mask under the patch."""
    view: np.ndarray
    """(M, 2) as in `Votes`."""
    label: np.ndarray
    """(M,) class index."""
    example: np.ndarray
    """(M,) index of the training sample, so that training can exclude a sample's own votes."""


def cluster_descriptors(descriptors: np.ndarray, min_similarity: float, rng: np.random.Generator) -> np.ndarray:
    """Return the (K, D) unit centres of the average-link clusters of `descriptors` at `min_similarity`.

    Clusters with a single member are dropped.
    """
    sample = descriptors[rng.permutation(len(descriptors))[:MAX_DESCRIPTORS]]
    distances = squareform(np.maximum(1 - sample @ sample.T, 0), checks=False)
    cluster = fcluster(linkage(distances, "average"), 1 - min_similarity, "distance")
    sums = np.zeros((cluster.max() + 1, sample.shape[1]), np.float32)
    np.add.at(sums, cluster, sample)
    sums = sums[np.bincount(cluster) >= 2]
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


def activate_entries(
    descriptors: np.ndarray, centres: np.ndarray, min_similarity: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Match (N, D) `descriptors` to (K, D) `centres` with a correlation above `min_similarity`.

    Returns, for each match, the patch index, the entry index and the entry's fraction of the patch's vote.
    """
    correlations = descriptors @ centres.T
    patches, best, matched = np.arange(len(descriptors)), [], []
    for _ in range(MAX_ACTIVATIONS):
        best.append(correlations.argmax(axis=1))
        matched.append(correlations[patches, best[-1]] > min_similarity)
        correlations[patches, best[-1]] = -1
    rank, patch = np.nonzero(matched)
    return patch, np.array(best)[rank, patch], 1 / np.sum(matched, axis=0)[patch]


def find_occurrences(entries: np.ndarray, occurrences: Occurrences) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return, per occurrence of `entries`: the index into `entries`, the index into `occurrences`, and the entry's
    occurrence count."""
    first, last = (np.searchsorted(occurrences.entry, entries, side) for side in ("left", "right"))
    counts = last - first
    match = np.repeat(np.arange(len(entries)), counts)
    return match, np.arange(counts.sum()) + (first - (np.cumsum(counts) - counts))[match], counts[match]
