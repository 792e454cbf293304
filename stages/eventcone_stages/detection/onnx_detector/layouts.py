"""The input and output conventions of exported detectors."""

from collections.abc import Callable, Mapping
from typing import Literal, NamedTuple

import cv2
import numpy as np
from scipy.special import expit, softmax

Layout = Literal["yolo", "yolo_end_to_end", "detr", "rt_detr", "rt_detr_deployed", "rt_detr_ultralytics", "rf_detr"]
LETTERBOXED = ("yolo", "yolo_end_to_end")
"""These take an image at its aspect ratio, padded with grey; the others take it resized to the input size."""
IMAGENET_NORMALISED = ("detr", "rf_detr")
NMS_IOU = 0.7
MAX_DETECTIONS = 300

Outputs = Mapping[str, np.ndarray]


class Predictions(NamedTuple):
    """Boxes in the pixels of the network's input."""

    boxes: np.ndarray
    scores: np.ndarray
    classes: np.ndarray


def infer_layout(outputs: Outputs, class_count: int, architecture: str) -> Layout | None:
    """Infer the layout of one image's `outputs` with `class_count` classes and the export's `architecture` text."""
    if {"labels", "boxes", "scores"} <= outputs.keys():
        return "rt_detr_deployed"
    if {"dets", "labels"} <= outputs.keys() and outputs["labels"].ndim == 2:
        return "rf_detr"
    if {"logits", "pred_boxes"} <= outputs.keys():
        return "detr" if outputs["logits"].shape[-1] > class_count else "rt_detr"
    first = next(iter(outputs.values()))
    if first.ndim != 2:
        return None
    if "rtdetr" in architecture.lower().replace("-", ""):
        return "rt_detr_ultralytics"
    if len(first) >= 4 + class_count and first.shape[1] > len(first):
        return "yolo"
    return "yolo_end_to_end" if first.shape[1] == 6 else None


def matches_layout(layout: Layout, outputs: Outputs, class_count: int) -> bool:
    """Whether one image's `outputs` have the names and shapes that `layout` has with `class_count` classes."""
    shapes = {name: value.shape for name, value in outputs.items()}
    first = next(iter(outputs.values()))
    match layout, shapes, first.shape:
        case "detr", {"logits": (_, column_count), "pred_boxes": (_, 4)}, _:
            return column_count > class_count
        case "rt_detr", {"logits": (_, column_count), "pred_boxes": (_, 4)}, _:
            return column_count >= class_count
        case "rf_detr", {"labels": (_, column_count), "dets": (_, 4)}, _:
            return column_count == class_count  # An unnamed column may be the first or the last, by exporter version.
        case "rt_detr_deployed", {"labels": (_,), "scores": (_,), "boxes": (_, 4)}, _:
            return True
        case "yolo", _, (row_count, anchor_count):  # Mask coefficients or keypoints may follow the classes.
            return row_count == 4 + class_count or anchor_count > row_count > 4 + class_count
        case "yolo_end_to_end", _, (_, column_count):
            return column_count >= 6 and _are_integers(first[:, 5])
        case "rt_detr_ultralytics", _, (_, column_count):
            return column_count == 4 + class_count or (column_count == 6 and _are_integers(first[:, 5]))
    return False


def describe_layout(layout: Layout, class_count: int) -> str:
    """The outputs that `matches_layout` accepts, for an error message."""
    return {
        "yolo": f"({4 + class_count}, anchors)",
        "yolo_end_to_end": "(boxes, 6)",
        "detr": f"logits (queries, {class_count + 1}) and pred_boxes (queries, 4)",
        "rt_detr": f"logits (queries, {class_count}) and pred_boxes (queries, 4)",
        "rt_detr_deployed": "labels (queries,), boxes (queries, 4) and scores (queries,)",
        "rt_detr_ultralytics": f"(queries, {4 + class_count}) or (queries, 6)",
        "rf_detr": f'dets (queries, 4) and labels (queries, {class_count}), with "" in `names` for an unused column',
    }[layout]


def _are_integers(values: np.ndarray) -> bool:
    return not (np.abs(np.modf(values)[0]) > 0).any()


def decode_outputs(layout: Layout, outputs: Outputs, size: tuple[int, int], class_count: int, min_score: float) -> Predictions:
    """Return the detections in `outputs` of at least `min_score`, by descending score, for an input of `size`."""
    decoded = _DECODERS[layout](outputs, np.array(size * 2), class_count)
    rows = np.flatnonzero((decoded.scores >= min_score) & (decoded.classes < class_count))
    if layout == "yolo" and len(rows):
        boxes = np.c_[decoded.boxes[rows, :2], decoded.boxes[rows, 2:] - decoded.boxes[rows, :2]]
        rows = rows[cv2.dnn.NMSBoxesBatched(boxes, decoded.scores[rows], decoded.classes[rows], 0, NMS_IOU)]
    rows = rows[np.argsort(-decoded.scores[rows], kind="stable")[:MAX_DETECTIONS]]
    return Predictions(decoded.boxes[rows].astype(float), decoded.scores[rows].astype(float), decoded.classes[rows].astype(int))


def _to_corners(boxes: np.ndarray) -> np.ndarray:
    return np.c_[boxes[:, :2] - boxes[:, 2:4] / 2, boxes[:, :2] + boxes[:, 2:4] / 2]


def _select_best_class(boxes_cxcywh: np.ndarray, scores: np.ndarray) -> Predictions:
    return Predictions(_to_corners(boxes_cxcywh), scores.max(axis=1), scores.argmax(axis=1))


def _decode_yolo(outputs: Outputs, _: np.ndarray, class_count: int) -> Predictions:
    rows = next(iter(outputs.values())).T
    return _select_best_class(rows[:, :4], rows[:, 4 : 4 + class_count])


def _decode_end_to_end(outputs: Outputs, *_: object) -> Predictions:
    rows = next(iter(outputs.values()))
    return Predictions(rows[:, :4], rows[:, 4], rows[:, 5])


def _decode_detr(outputs: Outputs, size: np.ndarray, _: int) -> Predictions:
    return _select_best_class(outputs["pred_boxes"] * size, softmax(outputs["logits"], axis=1)[:, :-1])


def _decode_rt_detr(outputs: Outputs, size: np.ndarray, _: int) -> Predictions:
    return _select_best_class(outputs["pred_boxes"] * size, expit(outputs["logits"]))


def _decode_rf_detr(outputs: Outputs, size: np.ndarray, _: int) -> Predictions:
    return _select_best_class(outputs["dets"] * size, expit(outputs["labels"]))


def _decode_deployed(outputs: Outputs, *_: object) -> Predictions:
    return Predictions(outputs["boxes"], outputs["scores"], outputs["labels"])


def _decode_ultralytics(outputs: Outputs, size: np.ndarray, _: int) -> Predictions:
    """Decode rows with a score per class or, from newer exporters, the best score and its class."""
    rows = next(iter(outputs.values()))
    if rows.shape[1] == 6 and _are_integers(rows[:, 5]):
        return Predictions(_to_corners(rows[:, :4] * size), rows[:, 4], rows[:, 5])
    return _select_best_class(rows[:, :4] * size, rows[:, 4:])


_DECODERS: dict[Layout, Callable[[Outputs, np.ndarray, int], Predictions]] = {
    "yolo": _decode_yolo,
    "yolo_end_to_end": _decode_end_to_end,
    "detr": _decode_detr,
    "rt_detr": _decode_rt_detr,
    "rt_detr_deployed": _decode_deployed,
    "rt_detr_ultralytics": _decode_ultralytics,
    "rf_detr": _decode_rf_detr,
}
