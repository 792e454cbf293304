"""The training target of each cell of a crop."""

from typing import NamedTuple

import cv2
import numpy as np

from eventcone_stages.detection.ism.labels.sample import IGNORE_LABEL, Annotation
from eventcone_stages.detection.ism.learned.crops import CROP_PX, Crop
from eventcone_stages.detection.ism.learned.layout import PATCH_SIZE, STRIDE

GRID_SIZE = CROP_PX // STRIDE
SAMPLE_PX = 2 * STRIDE // PATCH_SIZE
"""The spacing of the samples of a figure/ground patch."""
CENTRES = (np.arange(GRID_SIZE) + 0.5) * STRIDE
_NO_CELLS = np.zeros(0, int)


class TargetAssignments[Column](NamedTuple):
    """One row per pair of an object and a candidate cell. Overlapping objects have candidate cells in common.

    `Column` is an array while crops are prepared, and a tensor in the loss.
    """

    cell: Column
    """Index into the flattened grid."""
    ltrb: Column
    """(N, 4) pixels from the cell to the object's left, top, right and bottom edges."""
    confidence: Column
    """From 0 to 1: the confidence that the cell is on the object."""
    classes: Column
    """(N, classes) bool: the object's possible classes."""
    view_rad: Column
    foreground: Column
    """(N, PATCH**2) from 0 to 1; NaN for an object with no mask."""
    subclasses: Column
    """(N, subclasses) bool: the object's possible subclasses; none if they are unknown."""


class TargetBatch(NamedTuple):
    """The input and the targets of one training step."""

    pixels: np.ndarray
    """(B, CROP_PX, CROP_PX, 3)"""
    assignments: TargetAssignments[np.ndarray]
    """Its cells index the flattened grids of all crops."""
    background: np.ndarray
    """(B * cells, classes), as from `assign_targets`."""


def make_target_batch(crops: list[Crop], classes: tuple[str, ...], subclasses: tuple[str, ...]) -> TargetBatch:
    """Collate `crops` for a model of `classes` and `subclasses`."""
    no_rows = _assign_cells(
        Annotation("", (0, 0, 1, 1)), np.ones(4), _NO_CELLS, _NO_CELLS, None, np.zeros((1, 1)), classes, subclasses
    )
    rows, backgrounds = [no_rows], []
    for index, crop in enumerate(crops):
        targets, background = assign_targets(crop, classes, subclasses)
        rows += [assignment._replace(cell=assignment.cell + index * GRID_SIZE**2) for assignment in targets]
        backgrounds.append(background.reshape(len(classes), -1).T)
    columns = (np.concatenate(column) for column in zip(*rows, strict=True))
    assignments = TargetAssignments(*(column.astype(np.float32) if column.dtype.kind == "f" else column for column in columns))
    return TargetBatch(np.stack([crop.pixels for crop in crops]), assignments, np.concatenate(backgrounds))


def assign_targets(
    crop: Crop, classes: tuple[str, ...], subclasses: tuple[str, ...] = ()
) -> tuple[list[TargetAssignments[np.ndarray]], np.ndarray]:
    """Return the assignments of each object in `crop`, and a background mask for `classes`.

    The mask is (classes, rows, columns), True where an unassigned cell is certainly background.
    """
    background = crop.is_labelled.copy()
    occlusion = np.zeros((2 * GRID_SIZE, 2 * GRID_SIZE), np.float32)
    assignments = []
    for index in reversed(range(len(crop.annotations))):
        annotation, tile = crop.annotations[index], crop.tiles[index]
        box = np.clip(annotation.box, np.tile(tile[:2], 2), np.tile(tile[2:], 2))
        columns, rows = _find_cells(box[0], box[2]), _find_cells(box[1], box[3])
        if annotation.label == IGNORE_LABEL:
            background[:, rows[:, None], columns] = False
            continue
        foreground = None if annotation.mask is None else _rasterise_mask(annotation, box) * (1 - occlusion)
        assignment = _assign_cells(annotation, box, rows, columns, foreground, occlusion, classes, subclasses)
        if assignment.classes.any() and assignment.confidence.max() > 0.3:
            assignments.append(assignment)
        elif assignment.classes.any():
            background[:, rows[:, None], columns] = False
        if index >= len(crop.annotations) - crop.pasted_count and foreground is not None:
            occlusion = occlusion + foreground
    return assignments, background


def _find_cells(low: float, high: float) -> np.ndarray:
    """Return the cells whose centres are between `low` and `high` or, for a thin object, the nearest cell."""
    return np.flatnonzero(np.abs(CENTRES - (low + high) / 2) <= max(high - low, STRIDE) / 2 + 1e-3)


def _rasterise_mask(annotation: Annotation, visible: np.ndarray) -> np.ndarray:
    """Return the mask of `annotation` over the full crop, sampled every `SAMPLE_PX`."""
    assert annotation.mask is not None
    x1, y1, x2, y2 = np.array(annotation.box) / SAMPLE_PX
    size = (max(round(2 * (x2 - x1)), 1), max(round(2 * (y2 - y1)), 1))
    resized = cv2.resize(annotation.mask * np.uint8(255), size, interpolation=cv2.INTER_AREA)
    scale_x, scale_y = (x2 - x1) / size[0], (y2 - y1) / size[1]
    transform = np.array([[scale_x, 0, x1 + scale_x / 2 - 0.5], [0, scale_y, y1 + scale_y / 2 - 0.5]])
    foreground = cv2.warpAffine(resized, transform, (2 * GRID_SIZE, 2 * GRID_SIZE))
    positions = (np.arange(2 * GRID_SIZE) + 0.5) * SAMPLE_PX
    inside = [(positions > visible[axis] - 2) & (positions < visible[axis + 2] + 2) for axis in (0, 1)]
    return foreground * np.outer(inside[1], inside[0]) / np.float32(255)


def _assign_cells(
    annotation: Annotation,
    box: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    foreground: np.ndarray | None,
    occlusion: np.ndarray,
    classes: tuple[str, ...],
    subclasses: tuple[str, ...],
) -> TargetAssignments[np.ndarray]:
    row, column = np.repeat(rows, len(columns)), np.tile(columns, len(rows))
    x, y = CENTRES[column], CENTRES[row]
    ltrb = np.stack([x - box[0], y - box[1], box[2] - x, box[3] - y], axis=1)
    off_centre = (((ltrb[:, :2] - ltrb[:, 2:]) / (ltrb[:, :2] + ltrb[:, 2:] + STRIDE)) ** 2).sum(axis=1)
    patches = np.full((len(row), PATCH_SIZE**2), np.nan, np.float32)
    if foreground is None:
        on_object = (1.5 - 1.5 * off_centre).clip(0, 1) * (1 - occlusion[2 * row, 2 * column])
    else:
        windows = np.lib.stride_tricks.sliding_window_view(
            cv2.copyMakeBorder(foreground, 1, 1, 1, 1, 1), (PATCH_SIZE, PATCH_SIZE)
        )
        squares = windows[2 * row, 2 * column]
        patches = squares.reshape(len(row), -1)
        on_object = (1.5 * squares[:, 1:3, 1:3].mean(axis=(1, 2))).clip(0, 1) * (1.1 - 0.3 * off_centre)
    allowed = np.zeros((len(row), len(classes)), bool)
    allowed[:, annotation.get_class_indices(classes)] = True
    possible = np.tile(np.array([name in annotation.subclasses for name in subclasses], bool), (len(row), 1))
    return TargetAssignments(
        row * GRID_SIZE + column, ltrb, on_object, allowed, np.full(len(row), annotation.view_rad), patches, possible
    )
