"""Figure/ground segmentation by back-projecting each hypothesis's votes onto their patches."""

import numpy as np

from eventcone_stages.core.jit import jit
from eventcone_stages.detection.ism.mean_shift import Maxima
from eventcone_stages.detection.ism.votes import Votes

MASK_SIZE = 24
"""The side of a mask in samples. A mask spans its box."""
BACKGROUND_PRIOR = 0.04
"""Each pixel's prior background evidence, as a fraction of the hypothesis's maximum foreground evidence."""


def back_project_votes(votes: Votes, weights: np.ndarray, maxima: Maxima) -> tuple[np.ndarray, np.ndarray]:
    """Back-project the `votes`, with (N,) `weights`, that support each of the `maxima`.

    Returns two (H, MASK_SIZE, MASK_SIZE) float32 arrays: p(foreground), and the foreground vote weight.
    """
    keypoints, patch_masks = np.array(votes.keypoints, np.float64), np.array(votes.foreground_masks, np.float32)
    return _splat_votes(maxima.boxes, maxima.starts, maxima.votes, keypoints, weights.astype(np.float64), patch_masks)


@jit(fastmath=True)
def _splat_votes(
    boxes: np.ndarray,
    starts: np.ndarray,
    members: np.ndarray,
    keypoints: np.ndarray,
    weights: np.ndarray,
    patch_masks: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    foreground, total = (
        np.zeros((len(boxes), MASK_SIZE, MASK_SIZE), np.float32),
        np.zeros((len(boxes), MASK_SIZE, MASK_SIZE), np.float32),
    )
    patch_size = patch_masks.shape[1]
    for h in range(len(boxes)):
        step_x, step_y = (boxes[h, 2] - boxes[h, 0]) / MASK_SIZE, (boxes[h, 3] - boxes[h, 1]) / MASK_SIZE
        for v in members[starts[h] : starts[h + 1]]:
            side = keypoints[v, 2]
            left, top = keypoints[v, 0] - side / 2 - boxes[h, 0], keypoints[v, 1] - side / 2 - boxes[h, 1]
            for row in range(max(int(top / step_y + 0.5), 0), min(int((top + side) / step_y + 0.5), MASK_SIZE)):
                i = min(max(int(((row + 0.5) * step_y - top) * patch_size / side), 0), patch_size - 1)
                for column in range(max(int(left / step_x + 0.5), 0), min(int((left + side) / step_x + 0.5), MASK_SIZE)):
                    j = min(max(int(((column + 0.5) * step_x - left) * patch_size / side), 0), patch_size - 1)
                    foreground[h, row, column] += weights[v] * patch_masks[v, i, j]
                    total[h, row, column] += weights[v]
        background = BACKGROUND_PRIOR * max(foreground[h].max(), 1e-9)
        for row, column in np.ndindex(MASK_SIZE, MASK_SIZE):
            total[h, row, column] = foreground[h, row, column] / (total[h, row, column] + background)
    return total, foreground
