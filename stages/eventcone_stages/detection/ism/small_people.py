"""Finds the people who are too small for the detector's scan, for redaction only.

The first pass scans the frame at a higher resolution, and each later pass one band of its rows. A person who stands still is
retained between the scans of that band.
"""

from typing import NamedTuple

import cv2
import numpy as np

from eventcone_stages.detection.ism.people import select_people
from eventcone_stages.detection.ism.scale_selection import compute_scale
from eventcone_stages.detection.ism.scanning import scan_image
from eventcone_stages.detection.ism.votes import Model
from eventcone_stages.detection.regions.search_rows import compute_far_rows
from eventcone_stages.geometry.boxes import compute_iou_matrix
from eventcone_stages.messages import Frame, Regions

MEGAPIXELS = 2.1
"""The size at which the frame is scanned: 1080p at its own resolution, and 960x540 at twice that."""
MIN_HEIGHT_PX, MAX_HEIGHT_PX = 16, 64
"""At that size. A shorter person gets no votes, and the detector's own scan finds a taller one."""
MIN_LOG_ODDS, MIN_TRUNCATED_LOG_ODDS, TRUNCATION_MARGIN_PX = -3.5, -1.0, 4
"""Of a hypothesis, and of one within that margin of the top of the image, which is usually a post and shows no head."""
BAND_COUNT, BAND_MARGIN_PX = 6, 12
"""A box within this margin of the edge of its band may be truncated. Bands overlap, so that another has all of it."""
RETENTION_PASS_COUNT = 6 * BAND_COUNT
"""A box is retained for this many passes after its last detection, as several scans find more than any one of them."""
MIN_GREY_CHANGE, MAX_CHANGED_FRACTION = 25, 0.2
"""It is dropped sooner if more than this fraction of its pixels has changed by this many levels."""
DUPLICATE_IOU = 0.35


class _Person(NamedTuple):
    box: np.ndarray
    """In pixels of the scaled frame."""
    pass_index: int
    patch: np.ndarray
    """The grey pixels of `box` on that pass."""


class SmallPeopleScanner:
    """Scans one camera's frames with `model`, for the classes that have `is_person` set."""

    def __init__(self, model: Model, is_person: np.ndarray) -> None:
        self._model, self._is_person = model, is_person
        self._people: list[_Person] = []
        self._size, self._pass_index = (0, 0), 0

    def update(self, frame: Frame, regions: Regions | None) -> np.ndarray:
        """Return the (N, 4) boxes of small people in `frame`, in its pixels."""
        assert frame.picture is not None
        scale = compute_scale(frame.size, (0, 1), MEGAPIXELS)
        size = max(round(scale * frame.size[0]), 1), max(round(scale * frame.size[1]), 1)
        self._pass_index += 1
        if size == self._size:
            rows = self._select_rows(regions, scale)
        else:
            self._size, self._people, rows = size, [], (0.0, 1.0)
        # A copy is converted, as `frame` would hold the large images for as long as it is in flight.
        picture = frame.picture.make_compact_copy(frame.size[0] * frame.size[1])
        scan = scan_image(self._model, picture, size, 1.0, rows)
        _, tops, _, bottoms = scan.hypotheses.boxes.T
        is_valid = scan.log_odds >= np.where(tops < TRUNCATION_MARGIN_PX, MIN_TRUNCATED_LOG_ODDS, MIN_LOG_ODDS)
        is_valid &= (rows[0] == 0) | (tops > rows[0] * size[1] + BAND_MARGIN_PX)
        is_valid &= np.isclose(rows[1], 1) | (bottoms < rows[1] * size[1] - BAND_MARGIN_PX)
        boxes = scan.hypotheses.boxes[select_people(scan, self._is_person) & is_valid & (bottoms - tops <= MAX_HEIGHT_PX)]
        grey = picture.grey(size)
        is_replaced = (compute_iou_matrix(self._get_boxes(), boxes) > DUPLICATE_IOU).any(axis=1)
        self._people = [
            person
            for person, is_duplicate in zip(self._people, is_replaced, strict=True)
            if not is_duplicate and self._pass_index - person.pass_index <= RETENTION_PASS_COUNT and _is_unchanged(person, grey)
        ] + [_Person(box, self._pass_index, _crop_patch(grey, box)) for box in boxes]
        return self._get_boxes() / scale

    def _get_boxes(self) -> np.ndarray:
        return np.reshape([person.box for person in self._people], (-1, 4))

    def _select_rows(self, regions: Regions | None, scale: float) -> tuple[float, float]:
        """Return the next band. A moving camera retains no boxes, so it always scans the rows of distant people."""
        if regions and regions.moving and regions.ground:
            top, bottom = compute_far_rows(regions.ground.camera, MIN_HEIGHT_PX / scale, MAX_HEIGHT_PX / scale)
            if bottom > top:
                return top, min(bottom + BAND_MARGIN_PX / self._size[1], 1.0)
        overlap = min((MAX_HEIGHT_PX + 2 * BAND_MARGIN_PX) / self._size[1], 1.0)
        step, band_index = (1 - overlap) / BAND_COUNT, self._pass_index % BAND_COUNT
        return band_index * step, (band_index + 1) * step + overlap


def _crop_patch(grey: np.ndarray, box: np.ndarray) -> np.ndarray:
    size = np.maximum(box[2:] - box[:2], 1).astype(int)
    return cv2.getRectSubPix(grey, size.tolist(), ((box[:2] + box[2:]) / 2).tolist())


def _is_unchanged(person: _Person, grey: np.ndarray) -> bool:
    return bool(np.mean(cv2.absdiff(person.patch, _crop_patch(grey, person.box)) > MIN_GREY_CHANGE) <= MAX_CHANGED_FRACTION)
