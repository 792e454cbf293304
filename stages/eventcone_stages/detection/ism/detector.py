"""Converts votes to object hypotheses: maxima, masks, selection and score cues."""

from dataclasses import dataclass

import numpy as np

from eventcone_stages.core.jit import jit
from eventcone_stages.detection.ism import mdl
from eventcone_stages.detection.ism.mean_shift import find_maxima
from eventcone_stages.detection.ism.segmentation import back_project_votes
from eventcone_stages.detection.ism.votes import Model, Votes
from eventcone_stages.geometry.boxes import compute_areas
from eventcone_stages.messages import Batch

MIN_VIEW_NORM = 0.45
"""The view is NaN when the mean of the votes' unit view vectors has a smaller norm than this."""


@dataclass(frozen=True, eq=False)
class Hypotheses(Batch):
    """All maxima of one image's voting space, selected or not. Columns are as in `Detections`."""

    boxes: np.ndarray
    classes: np.ndarray
    """(H,) indices into the model's classes."""
    class_weights: np.ndarray
    """(H, classes) mean vote weight per class."""
    masks: np.ndarray
    views_rad: np.ndarray
    descriptors: np.ndarray
    subclasses: np.ndarray
    """(H, subclasses) mean probabilities."""
    selected: np.ndarray
    """(H,) bool: selected by minimum description length."""
    cues: np.ndarray
    """(H,) records with one field per score cue."""

    def compute_log_odds(self, weights: dict[str, float]) -> np.ndarray:
        """Return the (H,) weighted sum of the cues; `weights` maps cue names to coefficients."""
        return sum((weight * self.cues[name] for name, weight in weights.items()), np.zeros(len(self)))


def to_records(columns: dict[str, np.ndarray]) -> np.ndarray:
    """Pack the named (H,) `columns` into one structured array."""
    return np.array(list(columns.values()), float).T.copy().view([(name, float) for name in columns])[:, 0]


def compute_hypotheses(model: Model, bgr: np.ndarray, votes: Votes, shares: np.ndarray | float = 1.0) -> Hypotheses:
    """Compute the hypotheses from the `votes` that `model` cast on the image `bgr`.

    Where several scales vote, the (N,) `shares` divide each pixel's evidence among them.
    """
    search, weights = model.search, votes.weights.max(axis=1)
    # Votes are weighted by patch area, so density is comparable between a fixed grid and multi-scale patches.
    masses = shares * weights * votes.keypoints[:, 2] ** 2
    maxima = find_maxima(votes.boxes, masses, votes.precision, search.kernel, search.support, search.least_density)
    masks, foreground = back_project_votes(votes, shares * weights, maxima)
    selected, savings, marginal_savings = mdl.select_by_mdl(maxima.boxes, masks, foreground, search)

    columns = [votes.weights, votes.views, votes.descriptors, votes.subclasses]
    features = np.hstack(columns, dtype=np.float32)
    means = _compute_means(maxima.starts, maxima.votes, np.sqrt(shares) * weights.astype(np.float64), features)
    classes, views, descriptors, subclasses = np.hsplit(means, np.cumsum([column.shape[1] for column in columns[:-1]]))
    cues = {
        "bias": np.ones(len(masks)),
        "density": np.log(maxima.density),
        "vote_strength": classes.max(axis=1, initial=0),
        "saving": np.log(marginal_savings + 0.01),
        "unshared": marginal_savings / np.maximum(savings, 1e-9),
        "size": np.log(compute_areas(maxima.boxes)) / 2,
    } | model.compute_cues(bgr, votes, maxima.boxes, masks)
    views_rad = np.where(np.hypot(*views.T) > MIN_VIEW_NORM, np.arctan2(views[:, 1], views[:, 0]), np.nan)
    return Hypotheses(
        maxima.boxes, classes.argmax(axis=1), classes, masks, views_rad, descriptors, subclasses, selected, to_records(cues)
    )


@jit(fastmath=True)
def _compute_means(starts: np.ndarray, members: np.ndarray, weights: np.ndarray, features: np.ndarray) -> np.ndarray:
    """Return the (H, D) mean of `features` per hypothesis, weighted by the squared `weights`."""
    means = np.zeros((len(starts) - 1, features.shape[1]), np.float32)
    for h in range(len(means)):
        total = 0.0
        for v in members[starts[h] : starts[h + 1]]:
            total += weights[v] ** 2
            fraction = np.float32(weights[v] ** 2 / max(total, 1e-30))
            for d in range(features.shape[1]):
                means[h, d] += fraction * (features[v, d] - means[h, d])
    return means
