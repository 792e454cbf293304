"""Matches hypotheses to annotations, computes average precision, and calibrates scores as probabilities."""

import numpy as np
from scipy import optimize

from eventcone_stages.detection.ism.detector import Hypotheses
from eventcone_stages.detection.ism.labels.sample import IGNORE_LABEL, TrainingSample
from eventcone_stages.detection.ism.votes import expit
from eventcone_stages.geometry.boxes import compute_areas, compute_intersections, compute_iou_matrix

MIN_MATCH_IOU = 0.5
RIDGE = 1.0
"""The L2 penalty on the weights of standardised cues: keeps scores finite when a small set has no false positives."""


def match_predictions(
    hypotheses: Hypotheses, ranking: np.ndarray, sample: TrainingSample, classes: tuple[str, ...]
) -> np.ndarray:
    """Match `hypotheses`, in descending order of `ranking`, to the annotations of `sample` for the model's `classes`.

    Returns (H,): 1 for a true positive, 0 for a false positive, and NaN where the labels are inconclusive.
    """
    boxes = np.array([a.box for a in sample.annotations]).reshape(-1, 4)
    compatible = np.array(
        [[index in a.get_class_indices(classes) for index in range(len(classes))] for a in sample.annotations], bool
    )
    compatible = compatible.reshape(-1, len(classes))[:, hypotheses.classes].T
    crowds = np.array([a.is_crowd for a in sample.annotations], bool)
    regions = np.array([a.label == IGNORE_LABEL for a in sample.annotations], bool) | (crowds & compatible)
    is_ignored = (
        regions * compute_intersections(hypotheses.boxes, boxes) > 0.5 * compute_areas(hypotheses.boxes)[:, None]
    ).any(axis=1)
    is_labelled = np.array([sample.labelled_classes is None or name in sample.labelled_classes for name in classes])[
        hypotheses.classes
    ]
    true_positives = np.where(is_ignored | ~is_labelled, np.nan, 0.0)
    ious = compute_iou_matrix(hypotheses.boxes, boxes) * compatible * ~crowds
    for index in np.argsort(-ranking):
        if ious[index].max(initial=0) >= MIN_MATCH_IOU:
            true_positives[index], ious[:, ious[index].argmax()] = 1, 0
    return true_positives


def compute_average_precision(scores: np.ndarray, true_positives: np.ndarray, object_count: int) -> float:
    """Return the area under the precision envelope, from 0 to 1, for `object_count` annotated objects.

    `scores` and `true_positives` are (H,); NaN entries of `true_positives` are skipped.
    """
    outcomes = true_positives[np.argsort(-scores, kind="stable")]
    outcomes = outcomes[~np.isnan(outcomes)]
    precision = np.maximum.accumulate((outcomes.cumsum() / np.arange(1, len(outcomes) + 1))[::-1])[::-1]
    return float(precision @ outcomes / object_count)


def fit_score(cues: np.ndarray, true_positives: np.ndarray, names: list[str]) -> dict[str, float]:
    """Fit `SearchSettings.score` by logistic regression of `true_positives` on the fields `names` of `cues`."""
    is_valid = ~np.isnan(true_positives)
    features, targets = np.column_stack([cues[name][is_valid] for name in names]), true_positives[is_valid]
    mean, std = features.mean(axis=0), features.std(axis=0) + 1e-9
    features = np.column_stack([(features - mean) / std, np.ones(len(features))])

    def compute_loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits = features @ weights
        loss = (np.logaddexp(0, logits) - targets * logits).sum() + RIDGE * weights @ weights / 2
        return loss, (expit(logits) - targets) @ features + RIDGE * weights

    *weights, bias = optimize.minimize(compute_loss, np.zeros(len(names) + 1), jac=True, method="L-BFGS-B").x
    weights /= std
    return {"bias": float(bias - mean @ weights)} | dict(zip(names, np.array(weights).tolist(), strict=True))
