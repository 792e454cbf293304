"""Hypothesis selection by minimum description length: each foreground pixel is explained only once."""

import numpy as np

from eventcone_stages.core.jit import jit
from eventcone_stages.core.selection import select_hypotheses
from eventcone_stages.detection.ism.segmentation import MASK_SIZE
from eventcone_stages.detection.ism.votes import SearchSettings

EVIDENCE_FRACTION = 0.95
"""The fraction of a foreground pixel's saving that is proportional to its evidence; the rest is constant."""


def select_by_mdl(
    boxes: np.ndarray, masks: np.ndarray, foreground: np.ndarray, search: SearchSettings
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return three (H,) arrays: the selection, each saving in isolation, and each saving given the selection.

    `masks` and `foreground` come from `back_project_votes`. Savings are fractions of the expected foreground area.
    """
    savings, pairs, shared = _compute_savings(boxes, masks, foreground, search.full_evidence, search.fill)
    # Savings are relative to size, so two halves would outscore the whole: weight each by its own saving.
    selected = select_hypotheses((savings - search.model_cost) * savings, pairs, shared * savings[pairs[:, 1]])
    return (selected, savings, np.maximum(savings - np.bincount(pairs[:, 1], shared * selected[pairs[:, 0]], len(boxes)), 0))


@jit()
def _compute_savings(
    boxes: np.ndarray, masks: np.ndarray, foreground: np.ndarray, full_evidence: float, fill: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    pixels, savings, max_evidence = np.zeros(masks.shape, np.float32), np.zeros(len(masks)), np.zeros(len(masks))
    for h, row, column in np.ndindex(masks.shape):
        evidence = foreground[h, row, column] / full_evidence
        max_evidence[h] = max(max_evidence[h], evidence)
        if masks[h, row, column] > 0.5:
            pixels[h, row, column] = (1 - EVIDENCE_FRACTION + EVIDENCE_FRACTION * evidence) / (fill * MASK_SIZE**2)
            savings[h] += pixels[h, row, column]
    # Of two overlapping hypotheses, the one with less evidence is treated as occluded and loses the common pixels.
    pairs, shared = _compute_shared_savings(boxes, pixels, np.argsort(-max_evidence, kind="mergesort"))
    return savings, pairs, shared


@jit()
def _compute_shared_savings(boxes: np.ndarray, pixels: np.ndarray, order: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return (P, 2) pairs (occluder, occluded) and the (P,) savings of the occluded on their common foreground."""
    pairs, shared = [0][:0], [0.0][:0]
    columns = np.empty(MASK_SIZE, np.int64)
    for rank in range(len(order)):
        for front in order[:rank]:
            a, b = boxes[front], boxes[order[rank]]
            if min(a[2], b[2]) <= max(a[0], b[0]) or min(a[3], b[3]) <= max(a[1], b[1]):
                continue
            for k in range(MASK_SIZE):
                columns[k] = np.floor((MASK_SIZE * (b[0] - a[0]) + (k + 0.5) * (b[2] - b[0])) / (a[2] - a[0]))
            total = 0.0
            for i in range(MASK_SIZE):
                row = int(np.floor((MASK_SIZE * (b[1] - a[1]) + (i + 0.5) * (b[3] - b[1])) / (a[3] - a[1])))
                for k in range(MASK_SIZE if 0 <= row < MASK_SIZE else 0):
                    if 0 <= columns[k] < MASK_SIZE and pixels[front, row, columns[k]] > 0:
                        total += pixels[order[rank], i, k]
            pairs.append(front)
            pairs.append(order[rank])
            shared.append(total)
    return np.array(pairs).reshape(-1, 2), np.array(shared)
