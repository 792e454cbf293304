"""Finds the people to blur, with no effect on the detections that go to tracking."""

import numpy as np

from eventcone_stages.detection.ism.scale_selection import compute_scale
from eventcone_stages.detection.ism.scanning import Scan, scan_image
from eventcone_stages.detection.ism.votes import Model
from eventcone_stages.messages import Frame

MIN_PERSON_RATIO = 0.24
"""A hypothesis of another class may be a rider if a person class has this fraction of its vote weight. A car has 0.06."""
MIN_RIDER_LOG_ODDS = -2.0
"""The class weights of a weaker hypothesis are noise."""


def find_people(
    model: Model, frame: Frame, scan: Scan, rows: tuple[float, float], megapixels: float, is_person: np.ndarray
) -> tuple[tuple[float, ...], ...]:
    """Return `Detections.people`: the boxes in `scan`, at any score, that may be of a class with `is_person` set.

    If `scan` covers only some `rows` (fractions of the height), the whole `frame` is also scanned, at `megapixels`.
    """
    assert frame.picture is not None
    scans = [scan]
    if rows != (0, 1):
        scans.append(scan_image(model, frame.picture, frame.size, compute_scale(frame.size, (0, 1), megapixels)))
    return tuple(tuple(box) for result in scans for box in result.hypotheses.boxes[select_people(result, is_person)].tolist())


def select_people(scan: Scan, is_person: np.ndarray) -> np.ndarray:
    """Return (N,) bool: the hypotheses in `scan` whose class has `is_person` set, or that have many votes for such a class."""
    hypotheses, weights = scan.hypotheses, scan.hypotheses.class_weights
    may_be_rider = weights[:, is_person].max(axis=1) >= MIN_PERSON_RATIO * weights.max(axis=1)
    may_be_rider &= scan.log_odds >= MIN_RIDER_LOG_ODDS
    return hypotheses.selected & (is_person[hypotheses.classes] | may_be_rider)
