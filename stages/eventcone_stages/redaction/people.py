"""Marks the regions that people may occupy."""

import numpy as np

from eventcone_stages.geometry.boxes import compute_iou_matrix
from eventcone_stages.media.blur import BlurMask, compute_silhouette_boxes
from eventcone_stages.redaction.history import CONFIRMED_VEHICLE_SCORE, Candidates, Selection

MARGIN = 0.1
"""Added around a person, as a fraction of their height: for hats, arms and localisation error."""
MARGIN_PER_S, FIXED_MARGIN_PER_S = 0.5, 0.08
"""Added for each second between the detection and the image. A fixed camera needs less, as it also blurs motion."""
FULL_MARGIN_SCORE, MIN_MARGIN_WEIGHT = 0.3, 0.3
"""The margin of a weaker detection, which is usually background, is proportionally smaller, down to this weight."""
MAX_RIDER_HEIGHT, MAX_RIDER_ASPECT = 0.2, 1.6
"""Of the frame's height, and width over height. A larger or wider `vehicle` is not taken for a rider."""
CELLS_PER_HEIGHT = 6
"""A person's height is reduced to this many cells, which puts the whole head inside one."""
MAX_SILHOUETTE_OFFSET_S = 0.15
"""An older mask no longer matches the pose."""
HEAD_FRACTION = 0.25
"""The top of a box is blurred across its width, whatever the mask says."""
SILHOUETTE_IOU, VEHICLE_IOU = 0.7, 0.3
"""A track with this overlap is the masked detection's person; a weak vehicle with that one is the confirmed vehicle."""


def mark_people(mask: BlurMask, selection: Selection, time_s: float, scale: np.ndarray) -> None:
    """Add the people of `selection` at `time_s` to `mask`; the (4,) `scale` converts boxes to its pixels."""
    objects = Candidates.concatenate([selection.detections, selection.tracks])
    is_confirmed = ~objects.is_person & (objects.scores >= CONFIRMED_VEHICLE_SCORE)
    is_vehicle = (compute_iou_matrix(objects.boxes, objects.boxes[is_confirmed]) > VEHICLE_IOU).any(axis=1)
    widths, heights = (objects.boxes[:, 2:] - objects.boxes[:, :2]).T
    is_vehicle |= (heights > MAX_RIDER_HEIGHT * selection.frame_size[1]) | (widths > MAX_RIDER_ASPECT * heights)
    offsets_s, boxes = abs(objects.times_s - time_s), objects.boxes * scale
    has_silhouette = np.array([s is not None for s in objects.silhouettes], bool)
    has_silhouette &= objects.is_person & (offsets_s <= MAX_SILHOUETTE_OFFSET_S)
    is_track = np.arange(len(objects)) >= len(selection.detections)
    is_redundant = is_track & (compute_iou_matrix(boxes, boxes[has_silhouette]) > SILHOUETTE_IOU).any(axis=1)

    heights = (boxes[:, 3] - boxes[:, 1]).clip(1)
    growth = (FIXED_MARGIN_PER_S if selection.is_fixed else MARGIN_PER_S) * offsets_s
    weights = np.where(is_track, 1, (objects.scores / FULL_MARGIN_SCORE).clip(MIN_MARGIN_WEIGHT, 1))
    margins = (weights * heights)[:, None] * (MARGIN * objects.is_person[:, None] + growth[:, None] * (1, 0.25))
    for row in np.flatnonzero(has_silhouette):
        silhouette = objects.silhouettes[row].copy()
        silhouette[: round(HEAD_FRACTION * len(silhouette))] = True
        spans = compute_silhouette_boxes(boxes[row], silhouette)
        mask.add_boxes(spans + np.r_[-margins[row], margins[row]], heights[row] / CELLS_PER_HEIGHT)
    rows = (objects.is_person | ~is_vehicle) & ~has_silhouette & ~is_redundant
    mask.add_boxes((boxes + np.c_[-margins, margins])[rows], heights[rows] / CELLS_PER_HEIGHT)

    motion_boxes = selection.motion_boxes * scale
    mask.add_boxes(motion_boxes, (motion_boxes[:, 3] - motion_boxes[:, 1]) / CELLS_PER_HEIGHT)
