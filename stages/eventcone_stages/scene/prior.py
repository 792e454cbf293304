"""The evidence of the scene for or against each detection."""

from collections.abc import Collection

import numpy as np

from eventcone_stages.core.object_classes import ClassRegistry
from eventcone_stages.messages import Detections, SceneLabels
from eventcone_stages.messages.scene import OBJECT_GROUPS, OWN_VEHICLE, SKY

OUTLIER_FRACTION = 0.2
"""Each cue is taken to be wrong this often, so it lowers the log-odds of a score by at most -log(0.2) = 1.6."""
HEIGHT_TOLERANCE = 1.5
"""The predicted height sigma is multiplied by this, since it is fitted on the training cameras."""
BORDER_PX = 2.0
"""A box this near the top or bottom of the frame is truncated, and its height is not evidence."""


def compute_log_likelihoods(
    detections: Detections, scene: SceneLabels, classes: ClassRegistry, cues: Collection[str]
) -> np.ndarray:
    """Return the (N,) sum over `cues` of the non-positive change to the log-odds of each of `detections`.

    It is 0 for a class that has no group in `classes`.
    """
    groups = [classes.get_group(label) for label in detections.labels.tolist()]
    channels = np.array([OBJECT_GROUPS.index(group) if group else -1 for group in groups], int)
    left, top, right, bottom = detections.boxes.T
    (width, height), (row_count, column_count) = scene.size, scene.probabilities.shape[:2]
    columns = ((left + right) / 2 * column_count / width).astype(int).clip(0, column_count - 1)
    rows, centre_rows = (np.array([bottom, (top + bottom) / 2]) * row_count / height).astype(int).clip(0, row_count - 1)
    residuals = np.log(np.maximum(bottom - top, 1) / height / scene.object_heights[rows, columns, channels])
    residuals *= (top > BORDER_PX) & (bottom < height - BORDER_PX)
    likelihoods = {
        "labels": (1 - scene.probabilities[rows, columns, SKY]) * (1 - scene.probabilities[centre_rows, columns, OWN_VEHICLE]),
        "position": np.minimum(scene.occurrence[rows, columns, channels], 1),
        "scale": np.exp(-0.5 * (residuals / (HEIGHT_TOLERANCE * scene.height_sigmas[channels])) ** 2),
    }
    return (channels >= 0) * sum(np.log1p((1 - OUTLIER_FRACTION) * (likelihoods[cue] - 1)) for cue in set(cues))
