"""Classifies detected vehicles and riders into subclasses, from a crop of each.

A crop has more pixels on its object than the detector's input, and an object needs one only a few times.
"""

from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from eventcone_stages.core.object_classes import ClassRegistry
from eventcone_stages.detection.onnx_session import open_network
from eventcone_stages.geometry.boxes import compute_areas, compute_iou_matrix
from eventcone_stages.media.image import scale_to_pixel_count
from eventcone_stages.messages import Detections, Picture

NETWORK_PATH = Path(__file__).with_name("subclasses.onnx")
SUBCLASSES = ("car", "suv", "van", "pickup", "bus", "truck", "motorcycle", "bicycle")
"""The network's outputs."""
CONFUSED_INDICES, CONFUSED_FRACTION = [SUBCLASSES.index("car"), SUBCLASSES.index("suv")], 0.3
"""Few training labels separate cars from SUVs, so the network is overconfident: this fraction of each goes to the other."""
CROP_PX, CROP_MARGIN = 96, 1.1
MAX_IMAGE_PIXELS = 960 * 540
"""Crops are taken from the frame at this size."""
MIN_SIDE_PX, MIN_SCORE = 14.0, 0.25
"""Of a detection to classify. The side is that of a square of the box's area, in that image."""
MIN_MATCH_IOU = 0.3
"""A detection keeps the probabilities of the previous pass's box that it overlaps most, by at least this."""
REFRESH_IOU, REFRESH_S = 0.35, 5.0
"""It is classified again once its IoU with its box at the last classification falls below this, or after this time."""
SETTLED_PROBABILITY, REFRESH_GROWTH = 0.8, 1.6
"""With this probability of one subclass, cars and SUVs together, the IoU is ignored: its side must grow by this factor."""
MIN_RIDER_PROBABILITY = 0.7
"""From above, the detector often reports a motorcycle as a car. With this probability of a two-wheeler, it is a rider."""
MAX_CROPS_PER_S, MAX_BURST = 12.0, 12.0
"""A token bucket, which bounds the time in dense traffic. Unclassified and large objects come first."""


def crop_object(bgr: np.ndarray, box: np.ndarray, side_px: int = CROP_PX, margin: float = CROP_MARGIN) -> np.ndarray:
    """Return a (`side_px`, `side_px`, 3) crop of `box` in `bgr`, enlarged by the factor `margin`.

    The object keeps the square root of its aspect ratio, so that both its proportions and its details show.
    """
    size = np.maximum(box[2:] - box[:2], 1.0)
    window = np.ceil(margin * np.sqrt(size * size.max())).astype(int)
    patch = cv2.getRectSubPix(bgr, window.tolist(), ((box[:2] + box[2:] - 1) / 2).tolist())
    return cv2.resize(patch, (side_px, side_px), interpolation=cv2.INTER_AREA if window.min() > side_px else cv2.INTER_LINEAR)


class SubclassClassifier:
    """Call `update` with the detections of each pass."""

    def __init__(self) -> None:
        self._session = open_network(NETWORK_PATH, 1)
        self._boxes, self._classified_boxes = np.zeros((2, 0, 4))
        self._classified_s, self._probabilities = np.zeros(0), np.zeros((0, len(SUBCLASSES)))
        self._token_count, self._time_s = 0.0, -np.inf

    def classify_boxes(self, bgr: np.ndarray, boxes: np.ndarray) -> np.ndarray:
        """Return the (N, K) probabilities of `SUBCLASSES` for the (N, 4) `boxes` in `bgr`."""
        rows = [self._session.run(None, {"pixels": crop_object(bgr, box)})[0] for box in boxes]
        return np.reshape(rows, (-1, len(SUBCLASSES)))

    def update(self, picture: Picture, size: tuple[int, int], detections: Detections, classes: ClassRegistry) -> Detections:
        """Return the `detections` in `picture`, of `size` pixels, with subclass probabilities; 0 if unclassified."""
        has_subclasses = np.isin(detections.labels, [classes.resolve_label(name) for name in SUBCLASSES])
        probabilities = np.zeros((len(detections), len(SUBCLASSES)))
        probabilities[has_subclasses] = self._update_boxes(
            picture, size, detections.stamp.time_s, detections.boxes[has_subclasses], detections.scores[has_subclasses]
        )
        detections = replace(detections, subclass_probabilities=probabilities, subclass_names=SUBCLASSES)
        return _relabel_riders(detections, probabilities, classes)

    def _update_boxes(
        self, picture: Picture, size: tuple[int, int], time_s: float, boxes: np.ndarray, scores: np.ndarray
    ) -> np.ndarray:
        classified_boxes, classified_s = boxes.copy(), np.full(len(boxes), -np.inf)
        probabilities = np.zeros((len(boxes), len(SUBCLASSES)))
        ious = compute_iou_matrix(boxes, self._boxes)
        if (is_matched := ious.max(axis=1, initial=0) >= MIN_MATCH_IOU).any():
            previous = ious[is_matched].argmax(axis=1)
            classified_boxes[is_matched], classified_s[is_matched] = (
                self._classified_boxes[previous],
                self._classified_s[previous],
            )
            probabilities[is_matched] = self._probabilities[previous]

        image_size = scale_to_pixel_count(size, MAX_IMAGE_PIXELS)
        scale = np.tile(np.divide(image_size, size), 2)
        sides_px, ages_s = np.sqrt(compute_areas(boxes * scale)), time_s - classified_s
        has_moved = compute_iou_matrix(boxes, classified_boxes).diagonal() < REFRESH_IOU
        has_grown = compute_areas(boxes) > REFRESH_GROWTH**2 * compute_areas(classified_boxes)
        confidences = np.maximum(probabilities.max(axis=1), probabilities[:, CONFUSED_INDICES].sum(axis=1))
        is_stale = (ages_s > REFRESH_S) | np.where(confidences >= SETTLED_PROBABILITY, has_grown, has_moved)
        due = np.flatnonzero(is_stale & (sides_px >= MIN_SIDE_PX) & (scores >= MIN_SCORE))
        self._token_count, self._time_s = min(self._token_count + MAX_CROPS_PER_S * (time_s - self._time_s), MAX_BURST), time_s
        due = due[np.argsort(-sides_px[due] * np.minimum(ages_s[due], REFRESH_S))][: int(self._token_count)]
        if len(due):
            self._token_count -= len(due)
            probabilities[due] = _add_confusion(self.classify_boxes(picture.bgr(image_size), boxes[due] * scale))
            classified_boxes[due], classified_s[due] = boxes[due], time_s
        self._boxes, self._classified_boxes = boxes, classified_boxes
        self._classified_s, self._probabilities = classified_s, probabilities
        return probabilities


def _add_confusion(probabilities: np.ndarray) -> np.ndarray:
    pair = probabilities[:, CONFUSED_INDICES]
    probabilities[:, CONFUSED_INDICES] = pair + CONFUSED_FRACTION * (pair[:, ::-1] - pair)
    return probabilities


def _relabel_riders(detections: Detections, probabilities: np.ndarray, classes: ClassRegistry) -> Detections:
    is_two_wheeler = [classes.resolve_label(name) == classes.rider_label for name in SUBCLASSES]
    is_rider = (probabilities @ is_two_wheeler > MIN_RIDER_PROBABILITY) & (detections.labels != classes.rider_label)
    if not is_rider.any() or detections.riding is None or detections.views_rad is None:
        return detections
    return replace(
        detections,
        labels=np.where(is_rider, str(classes.rider_label), detections.labels),
        riding=np.where(is_rider, 1.0, detections.riding),
        views_rad=np.where(is_rider, np.nan, detections.views_rad),
    )
