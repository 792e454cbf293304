"""Marks the plates and faces inside objects, and the probable position of a near vehicle's plate that is not found."""

import numpy as np

from eventcone_stages.core.object_classes import ClassRegistry
from eventcone_stages.geometry.boxes import compute_areas, compute_intersections, compute_iou_matrix
from eventcone_stages.media.blur import BlurMask, compute_silhouette_boxes
from eventcone_stages.redaction.history import Candidates, Selection
from eventcone_stages.redaction.window_detector import FACE, PLATE, WindowDetector, Windows

WINDOW_MARGINS = {PLATE: (0.22, 0.12), FACE: (0.2, 0.25)}
"""Added horizontally and vertically on each side of a window, as fractions of its longer side."""
CELLS_PER_WINDOW = 3
"""Along a window's longer side: a cell holds several characters, or both eyes."""
CONFIDENT_SCORE = 0.7
"""A plate with this score makes the fallback unnecessary."""
OUTSIDE_SCORE, INSIDE_SCORE = 0.6, 0.85
"""The whole image is searched too, for an object too near for the detector to recognise. A window from that search needs
the first score outside objects and the second inside them, as does any window wider than `MAX_WINDOW_WIDTH`."""
MAX_WINDOW_WIDTH = 0.33
"""As a fraction of the object's shorter side."""
DUPLICATE_IOU = 0.6
MIN_PART_OVERLAP, MIN_PART_FRACTION = 0.8, 0.2
"""A detection is a part of a track if the first fraction of it is in the track's box, and it has the second of that area."""
CAPTION_ROWS = 0.12
"""The whole-image search ignores this fraction of the height at the top and the bottom, where cameras print the time."""
SILHOUETTE_MARGIN = 0.04
"""Added around a vehicle's mask, as a fraction of its height."""
PLATE_WIDTH_M = 0.52
"""The widest common format."""
MIN_LEGIBLE_WIDTH_PX = 32
"""Four pixels for each of seven characters, and a border."""
PLATE_HEIGHT_FRACTION, MAX_PLATE_HEIGHT_M = 0.6, 1.4
"""A plate is within this fraction of its vehicle's box from the bottom, and at most this far above the ground."""
VIEW_TOLERANCE_RAD = np.radians(25)
PLATE_HALF_WIDTH = 0.3
"""Searched either side of the centre of a vehicle's front or rear, as a fraction of its width."""


def mark_plates_and_faces(
    mask: BlurMask, bgr: np.ndarray, selection: Selection, scale: np.ndarray, detector: WindowDetector, classes: ClassRegistry
) -> None:
    """Add the plates and faces in `bgr` to `mask`; the (4,) `scale` converts the boxes of `selection` to its pixels."""
    objects = _remove_duplicates(selection)
    image_box = np.array([0.0, 0.0, *bgr.shape[1::-1]])
    overview = detector.detect_windows(bgr, image_box)
    is_caption = abs(overview.boxes[:, 1::2].mean(axis=1) / len(bgr) - 0.5) > 0.5 - CAPTION_ROWS
    is_inside = (compute_intersections(objects.boxes * scale, overview.boxes) > 0.9 * compute_areas(overview.boxes)).any(axis=0)
    batches = [overview.take((overview.scores >= np.where(is_inside, INSIDE_SCORE, OUTSIDE_SCORE)) & ~is_caption)]
    for box in objects.boxes * scale:
        batch = detector.detect_windows(bgr, box)
        is_plausible = batch.boxes[:, 2] - batch.boxes[:, 0] < MAX_WINDOW_WIDTH * (box[2:] - box[:2]).min()
        batches.append(batch.take(is_plausible | (batch.scores >= INSIDE_SCORE)))
    windows = Windows.concatenate(batches)
    sides = (windows.boxes[:, 2:] - windows.boxes[:, :2]).max(axis=1)
    margins = np.array([WINDOW_MARGINS[index] for index in windows.classes.tolist()]).reshape(-1, 2) * sides[:, None]
    mask.add_boxes(windows.boxes + np.c_[-margins, margins], sides / CELLS_PER_WINDOW)

    vehicles = objects.take(~objects.is_person)
    boxes, plates = (
        vehicles.boxes * scale,
        windows.boxes[(windows.classes == PLATE) & (windows.scores >= CONFIDENT_SCORE)],
    )
    is_truncated = (boxes[:, 0] < 2) | (boxes[:, 2] > image_box[2] - 2)
    sizes_m = np.array([classes[label].size_m for label in vehicles.labels.tolist()]).reshape(-1, 3)
    zones, widths_px = compute_plate_zones(boxes, vehicles.views_rad, sizes_m, is_truncated)
    contains_plate = compute_intersections(zones, plates) > 0.5 * compute_areas(plates)
    rows = (widths_px >= MIN_LEGIBLE_WIDTH_PX) & ~(contains_plate & (contains_plate.sum(axis=0) == 1)).any(axis=1)
    for row in np.flatnonzero(rows):
        _mark_plate_zone(mask, zones[row], boxes[row], vehicles.silhouettes[row], widths_px[row] / (2 * CELLS_PER_WINDOW))


def _mark_plate_zone(mask: BlurMask, zone: np.ndarray, box: np.ndarray, silhouette: np.ndarray | None, cell_px: float) -> None:
    """Blur `zone`, without any part that the `silhouette` of `box` shows to be background."""
    silhouette = np.ones((1, 1), bool) if silhouette is None or not silhouette.any() else silhouette
    spans = compute_silhouette_boxes(box, silhouette) + SILHOUETTE_MARGIN * (box[3] - box[1]) * np.array([-1, -1, 1, 1])
    spans = spans.clip(np.tile(zone[:2], 2), np.tile(zone[2:], 2))
    mask.add_boxes(spans[compute_areas(spans) > 0], cell_px)


def compute_plate_zones(
    boxes: np.ndarray, views_rad: np.ndarray, sizes_m: np.ndarray, is_truncated: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (N, 4) region of each vehicle's box that holds its visible plate, and the plate's (N,) largest width.

    `views_rad` is as in `Detections`; with NaN, the region spans the box. `sizes_m` is (N, 3) length, width, height.
    Where `is_truncated`, the image border cuts the box's width, so its height gives the scale.
    """
    widths, heights = (boxes[:, 2:] - boxes[:, :2]).T
    angles = np.nan_to_num(views_rad)[:, None] + VIEW_TOLERANCE_RAD * np.linspace(-1, 1, 5)
    end_m, side_m = sizes_m[:, 1:2] * abs(np.sin(angles)), sizes_m[:, :1] * abs(np.cos(angles))
    end_fractions = end_m / (end_m + side_m)  # The part of the box's width that the visible front or rear takes.
    end_fractions[is_truncated] = (end_m * (heights / sizes_m[:, 2] / widths.clip(1))[:, None]).clip(0, 1)[is_truncated]
    half_widths = np.where(is_truncated, 0.5, PLATE_HALF_WIDTH)[:, None] * end_fractions
    centers = np.where(np.sin(2 * angles) > 0, 1 - end_fractions / 2, end_fractions / 2)
    is_known = np.isfinite(views_rad)
    lefts = np.where(is_known, (centers - half_widths).min(axis=1), 0)
    rights = np.where(is_known, (centers + half_widths).max(axis=1), 1)
    vehicle_widths_px = widths * np.where(is_known, end_fractions.max(axis=1), 1)
    pixels_per_m = np.minimum(vehicle_widths_px / sizes_m[:, 1], heights / sizes_m[:, 2])
    tops = 1 - np.minimum(PLATE_HEIGHT_FRACTION, MAX_PLATE_HEIGHT_M / sizes_m[:, 2])
    offsets = np.c_[lefts * widths, tops * heights, rights * widths, heights]
    return np.tile(boxes[:, :2], 2) + offsets, PLATE_WIDTH_M * pixels_per_m


def _remove_duplicates(selection: Selection) -> Candidates:
    """Return one row for each object: its strongest detection, which has the view, or else its track."""
    detections = selection.detections
    objects = Candidates.concatenate([detections.take(np.argsort(-detections.scores)), _remove_joined_tracks(selection)])
    is_duplicate = compute_iou_matrix(objects.boxes, objects.boxes) > DUPLICATE_IOU
    is_duplicate &= objects.is_person[:, None] == objects.is_person
    rows: list[int] = []
    for row in range(len(objects)):
        if not is_duplicate[row, rows].any():
            rows.append(row)
    return objects.take(np.array(rows, int))


def _remove_joined_tracks(selection: Selection) -> Candidates:
    """Return the tracks, except those of vehicles that are detected in parts, such as articulated buses."""
    tracks, parts = selection.tracks, selection.detections.boxes[~selection.detections.is_person]
    is_part = compute_intersections(tracks.boxes, parts) > MIN_PART_OVERLAP * compute_areas(parts)
    is_part &= compute_areas(parts) > MIN_PART_FRACTION * compute_areas(tracks.boxes)[:, None]
    return tracks.take(tracks.is_person | (is_part.sum(axis=1) < 2))
