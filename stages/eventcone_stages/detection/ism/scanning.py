"""Crops and scales a frame for a model, and computes priors for the resulting hypotheses."""

from dataclasses import dataclass, replace

import numpy as np

from eventcone_stages.core.object_classes import ClassRegistry
from eventcone_stages.detection.ism.atlas import CELL_PX
from eventcone_stages.detection.ism.detector import Hypotheses, compute_hypotheses
from eventcone_stages.detection.ism.fine_level import FineLevel
from eventcone_stages.detection.ism.scale_selection import compute_scale
from eventcone_stages.detection.ism.vote_cache import VoteCache
from eventcone_stages.detection.ism.votes import Model, Votes
from eventcone_stages.detection.regions.search_rows import compute_size_residual
from eventcone_stages.geometry.boxes import compute_iou_matrix
from eventcone_stages.geometry.camera import Camera
from eventcone_stages.media.image import ArrayImage
from eventcone_stages.messages import Picture, Regions

DEFAULT_MEGAPIXELS = 0.28
"""The default size of a model's input."""
MAX_SIZE_SPREAD = 0.12
"""A class whose sizes vary more than this has only a minimum size for its position on the ground plane."""
PLAUSIBLE_SIGMAS, MAX_SIZE_PENALTY = 2.5, 2.0
"""Log odds fall by one per further sigma of size residual. The penalty is capped, as the ground plane may be wrong."""
TRUNCATION_PENALTY = 1.0
"""The log-odds penalty for a box truncated by the left or right image border, which covers only part of its object."""
EXPECTED_IOU, EXPECTED_BONUS = 0.5, 0.5
MIN_OBJECT_LOG_ODDS = -1.5
"""The log odds above which the vote cache refreshes a hypothesis as one window."""


@dataclass(frozen=True)
class Scan:
    """The result of one detector pass. Votes are in `network_input` pixels, and hypotheses in frame pixels."""

    network_input: np.ndarray
    votes: Votes
    hypotheses: Hypotheses
    log_odds: np.ndarray
    size: tuple[int, int]
    """The (width, height) to which the full frame was scaled."""


def scan_image(
    model: Model,
    picture: Picture,
    size: tuple[int, int],
    scale: float,
    rows: tuple[float, float] = (0, 1),
    cache: VoteCache | None = None,
    fine_level: FineLevel | None = None,
) -> Scan:
    """Run `model` on `rows` (fractions of the height) of `picture`, of `size` pixels, resized by about `scale`.

    With a `cache`, only the changed windows are processed. A `fine_level` adds its votes for small objects.
    """
    step, grid = model.size_multiple, min(model.size_multiple, CELL_PX)
    width = max(round(size[0] * scale / step), 1) * step
    height = max(round(size[1] * width / size[0] / grid), 1) * grid
    crop_height = max(int(np.ceil((rows[1] - rows[0]) * height / step - 0.25)), 1) * step
    if crop_height > height - step / 4:
        height = crop_height = max(round(height / step), 1) * step
    top = min(max(round(rows[1] * height / grid) * grid - crop_height, 0), height - crop_height)
    resized = picture.bgr((width, height))
    network_input = resized[top : top + crop_height]
    votes = cache.cast_votes(resized, top, crop_height) if cache else model.cast_votes(network_input)
    shares = np.ones(len(votes))
    if fine_level:
        pixel_count = cache.pixel_count if cache else width * crop_height
        votes, shares = fine_level.refine_votes(picture, resized, top, votes, pixel_count)
    hypotheses = compute_hypotheses(model, network_input, votes, shares)
    boxes, log_odds = hypotheses.boxes + np.array([0, top, 0, top]), hypotheses.compute_log_odds(model.search.score)
    for level in (cache, fine_level):
        if level:
            level.object_boxes = boxes[hypotheses.selected & (log_odds > MIN_OBJECT_LOG_ODDS)]
    boxes = boxes * ((size[0] / width, size[1] / height) * 2)
    return Scan(network_input, votes, replace(hypotheses, boxes=boxes), log_odds, (width, height))


def scan_full_image(model: Model, bgr: np.ndarray, megapixels: float = DEFAULT_MEGAPIXELS) -> Scan:
    """Run `model` on all of the image `bgr` at `megapixels`, as the detector stage does on its first frame."""
    size = (bgr.shape[1], bgr.shape[0])
    return scan_image(model, ArrayImage(bgr), size, compute_scale(size, (0, 1), megapixels))


def is_person(labels: np.ndarray, classes: ClassRegistry) -> np.ndarray:
    """Return (N,) bool: which `labels` are people in `classes`, and so have no view angle."""
    return np.array([classes.get_group(label) == "person" for label in labels.tolist()], bool)


def _compute_size_penalty(
    boxes: np.ndarray, labels: np.ndarray, is_truncated: np.ndarray, camera: Camera, classes: ClassRegistry
) -> np.ndarray:
    """Return the (N,) log-odds penalty of `boxes` whose size does not fit their position on the ground of `camera`.

    A box that `is_truncated` at the top or bottom, or whose class varies in size, has only a minimum for its longer side.
    """
    specs = {label: (spec.size_m[2], spec.spread) for label, spec in classes.items()}
    heights_m, spreads = np.array([specs.get(label, (np.nan, 0)) for label in labels]).reshape(-1, 2).T
    is_variable = spreads >= MAX_SIZE_SPREAD
    squares = boxes.copy()
    squares[:, 1] = boxes[:, 3] - (boxes[:, 2:] - boxes[:, :2]).max(axis=1)
    residuals = np.where(
        is_truncated | is_variable,
        compute_size_residual(camera, squares, heights_m * np.exp(-PLAUSIBLE_SIGMAS * spreads * is_variable)),
        np.abs(compute_size_residual(camera, boxes, heights_m)),
    )
    return np.clip(np.nan_to_num(residuals) - PLAUSIBLE_SIGMAS, 0, MAX_SIZE_PENALTY)


def compute_prior_log_odds(
    boxes: np.ndarray, labels: np.ndarray, size: tuple[int, int], regions: Regions, classes: ClassRegistry
) -> np.ndarray:
    """Return the (N,) prior log odds of `boxes` with `labels`, in an image of `size` pixels.

    The terms come from the image border and from the ground plane, scene mask and predicted boxes in `regions`.
    """
    prior = -TRUNCATION_PENALTY * ((boxes[:, 0] < 0.004 * size[0]) | (boxes[:, 2] > 0.996 * size[0]))
    if regions.ground is not None:
        is_truncated = (boxes[:, 1] <= 2) | (boxes[:, 3] >= (regions.rows[1] - 0.02) * size[1])
        prior -= _compute_size_penalty(boxes, labels, is_truncated, regions.ground.camera, classes)
    if regions.scene_mask is not None:
        shape = np.array(regions.scene_mask.shape[::-1])
        points = (boxes[:, :2] + (boxes[:, 2:] - boxes[:, :2]) * (0.5, 0.25)) / size
        column, row = np.clip(points * shape, 0, shape - 1).astype(int).T
        prior -= 2 * MAX_SIZE_PENALTY * ~regions.scene_mask[row, column]  # a reflection in the ego hood
    same_group = is_person(labels, classes)[:, None] == is_person(regions.expected_labels, classes)
    return prior + EXPECTED_BONUS * (same_group & (compute_iou_matrix(boxes, regions.expected_boxes) > EXPECTED_IOU)).any(
        axis=1
    )
