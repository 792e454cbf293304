"""A coarse vocabulary that assigns a word to every patch, and bag-of-words verification of hypotheses."""

import cv2
import numpy as np
from scipy import optimize, sparse

WORD_COUNT = 160
TILES = (4, 2)
"""The columns and rows of a box's grid, with one histogram per tile. Transposed for portrait boxes."""
SIDE_RATIOS = (0.12, 0.8)
"""A patch counts towards a box when its side divided by the square root of the box area is in this range."""
SVM_PENALTY = 1.0


def build_vocabulary(descriptors: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return (WORD_COUNT, D) unit k-means centres of a random sample of `descriptors`."""
    sample = descriptors[rng.permutation(len(descriptors))[: 100 * WORD_COUNT]]
    labels = (np.arange(len(sample), dtype=np.int32) % WORD_COUNT)[:, None]
    criteria = (cv2.TERM_CRITERIA_COUNT, 15, 0)
    centres = cv2.kmeans(sample, min(WORD_COUNT, len(sample)), labels, criteria, 1, cv2.KMEANS_USE_INITIAL_LABELS)[2]
    return centres / np.linalg.norm(centres, axis=1, keepdims=True)


def compute_histograms(keypoints: np.ndarray, words: np.ndarray, boxes: np.ndarray) -> sparse.csr_array:
    """Return (H, tiles * WORD_COUNT) normalised root counts of the `words` of (N, 3) `keypoints` in `boxes`."""
    sizes = boxes[:, 2:] - boxes[:, :2]
    uv = (keypoints[None, :, :2] - boxes[:, None, :2]) / sizes[:, None]
    ratio = keypoints[None, :, 2] / np.sqrt(sizes.prod(axis=1))[:, None]
    box, patch = np.nonzero(((uv >= 0) & (uv < 1)).all(2) & (ratio > SIDE_RATIOS[0]) & (ratio < SIDE_RATIOS[1]))
    uv = np.where((sizes[:, 0] >= sizes[:, 1])[box, None], uv[box, patch], uv[box, patch, ::-1])
    counts = sparse.csr_array((len(boxes), TILES[0] * TILES[1] * WORD_COUNT))
    for offset in ((-0.25, -0.25), (-0.25, 0.25), (0.25, -0.25), (0.25, 0.25)):  # smooths tile borders
        tile = np.clip(uv * TILES + offset, 0, np.array(TILES) - 1).astype(int) @ (1, TILES[0])
        counts += sparse.csr_array((np.ones(len(box)), (box, tile * WORD_COUNT + words[patch])), counts.shape)
    return sparse.csr_array(sparse.diags_array(1 / np.sqrt(counts.sum(axis=1) + 20)) @ counts.sqrt())


def fit_svm(rows: sparse.csr_array, is_positive: np.ndarray) -> np.ndarray:
    """Fit a linear SVM with squared hinge loss to `rows` labelled `is_positive`; return its weights, bias last."""
    signs = np.where(is_positive, 1.0, -1.0)

    def compute_loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        slack = np.maximum(1 - signs * compute_margins(rows, weights), 0)
        gradient = -2 * SVM_PENALTY * signs * slack
        return SVM_PENALTY * slack @ slack + weights[:-1] @ weights[:-1] / 2, np.r_[
            gradient @ rows + weights[:-1], gradient.sum()
        ]

    return optimize.minimize(compute_loss, np.zeros(rows.shape[1] + 1), jac=True, method="L-BFGS-B").x


def compute_margins(rows: sparse.csr_array, weights: np.ndarray) -> np.ndarray:
    """Return the (H,) decision values of the SVM with `weights` on `rows`: positive for an object."""
    return rows @ weights[:-1] + weights[-1]
