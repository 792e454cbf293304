"""Merges a set's own labels with the detection teacher's.

Human labels are kept, except INRIA's loose boxes. The teacher adds the classes that they omit at high scores, and ignore
regions at intermediate scores; those additions are model-labelled. A person on a two-wheeler becomes a `rider`, whose box
contains both.
"""

from pathlib import Path

import cv2
import numpy as np
from pycocotools import mask as rle

from eventcone_stages.geometry.boxes import compute_areas, compute_intersections, compute_iou_matrix

CLASSES = ("pedestrian", "car", "truck", "vehicle", "rider", "ignore")
VEHICLES = ("car", "truck", "vehicle")
HIGH_SCORE, LOW_SCORE = 0.9, 0.5
"""DETR is overconfident: below 0.9 a large fraction of its boxes are wrong, and below 0.5 nearly all."""
MAX_OCCLUSION = 0.8
TEACHER_NAMES = {
    "person": "pedestrian",
    "car": "car",
    "bus": "truck",
    "truck": "truck",  # with pick-ups and large vans, which are nearer to a truck's size than to a car's
    "train": "ignore",
    "bicycle": "two_wheeler",
    "motorcycle": "two_wheeler",
}
CAMVID_CLASSES = {"car": 8, "truck": 8, "vehicle": 8, "pedestrian": 9, "rider": 10}


def make_annotation(label: str, box: list[float], **fields: object) -> dict:
    return {"label": label, "box": np.array(box, float), **fields}


def get_boxes(annotations: list[dict], labels: tuple[str, ...]) -> np.ndarray:
    return np.array([a["box"] for a in annotations if a["label"] in labels]).reshape(-1, 4)


def add_teacher_labels(annotations: list[dict], predictions: list) -> None:
    """Append to `annotations` the teacher's `predictions` that match no annotation, by descending score."""
    for name, score, corners in sorted(predictions, key=lambda row: -row[1]):
        label, box = TEACHER_NAMES[name], np.array([corners])
        related_labels = (*VEHICLES, "other") if label in VEHICLES else (label, "rider")
        existing = get_boxes(annotations, related_labels)
        if score < LOW_SCORE or (compute_iou_matrix(box, existing) > 0.45).any():
            continue
        is_part = (compute_intersections(box, existing) > 0.85 * compute_areas(box)).any()
        if (
            label == "pedestrian"
            and (compute_intersections(box, get_boxes(annotations, ("rider",))) > 0.7 * compute_areas(box)).any()
        ):
            continue
        if label == "two_wheeler":
            if not (
                compute_intersections(box, get_boxes(annotations, ("other",))) > 0.5 * compute_areas(box)
            ).any():  # a rickshaw's wheels
                annotations.append(make_annotation(label, corners, model_labelled=True))
        elif score >= (0.98 if is_part else HIGH_SCORE):
            annotations.append(make_annotation(label, corners, model_labelled=True))
        elif not is_part:
            annotations.append(make_annotation("ignore", corners, model_labelled=True))


def resolve_vehicle_classes(annotations: list[dict], predictions: list) -> None:
    """Relabel each "vehicle" in `annotations` as a car or truck if high-score `predictions` agree on one."""
    confident = [make_annotation(TEACHER_NAMES[name], box) for name, score, box in predictions if score > HIGH_SCORE]
    for vehicle in (a for a in annotations if a["label"] == "vehicle"):
        matches = [
            label
            for label in ("car", "truck")
            if (compute_iou_matrix(vehicle["box"][None], get_boxes(confident, (label,))) > 0.6).any()
        ]
        if len(matches) == 1:
            vehicle.update(label=matches[0], model_labelled=True)


def tighten_boxes(annotations: list[dict], predictions: list) -> None:
    """Replace INRIA's loose boxes in `annotations` with the matching high-score person boxes in `predictions`."""
    confident = np.array([box for name, score, box in predictions if name == "person" and score > HIGH_SCORE]).reshape(-1, 4)
    for person in annotations if len(confident) else []:
        ious = compute_iou_matrix(person["box"][None], confident)[0]
        if ious.max() > 0.5:
            person.update(box=confident[ious.argmax()], model_labelled=True)


def classify_people(annotations: list[dict]) -> None:
    """Relabel the people in `annotations` that are riders or passengers."""
    bikes, vehicles = get_boxes(annotations, ("two_wheeler",)), get_boxes(annotations, (*VEHICLES, "other"))
    for person in (
        a for a in annotations if a["label"] in ("pedestrian", "rider", "ignore") and not _is_uncertain_prediction(a)
    ):
        x1, y1, x2, y2 = box = person["box"]
        height = y2 - y1
        if person["label"] == "ignore" and x2 - x1 > 0.8 * height:
            continue
        astride = (np.abs(bikes[:, 0] + bikes[:, 2] - x1 - x2) < 0.6 * (bikes[:, 2] - bikes[:, 0])) & (
            (bikes[:, 1] > y1) & (bikes[:, 1] < y2 - 0.15 * height) & (np.abs(bikes[:, 3] - y2 - 0.4 * height) < 0.42 * height)
        )
        inside = compute_intersections(box[None], vehicles)[0] > 0.95 * compute_areas(box[None])
        if astride.any():
            index = np.flatnonzero(astride)[np.abs(bikes[astride, 0] + bikes[astride, 2] - x1 - x2).argmin()]
            bike = bikes[index]
            union = np.r_[np.minimum(box, bike)[:2], np.maximum(box, bike)[2:]]
            others = get_boxes([a for a in annotations if a is not person], ("rider",))
            pillion = (compute_iou_matrix(union[None], others) > 0.6).any()
            person.update(label="passenger" if pillion else "rider", box=union)
            person.pop("segmentation", None)
        elif (compute_intersections(box[None], get_boxes(annotations, ("other",))) > 0.6 * compute_areas(box[None])).any():
            person["label"] = "ignore"
        elif person["label"] == "pedestrian" and (inside & (y2 < 0.35 * vehicles[:, 1] + 0.65 * vehicles[:, 3])).any():
            person["label"] = "passenger"


def _is_uncertain_prediction(annotation: dict) -> bool:
    """Return False for a dataset's own ignore region, which often marks a cyclist."""
    return annotation["label"] == "ignore" and annotation.get("model_labelled", False)


def ignore_occluded(annotations: list[dict]) -> None:
    """Ignore occluded and tiny `annotations`: sequences are labelled across frames, even where barely visible."""
    occluders = get_boxes(annotations, (*VEHICLES, "pedestrian", "rider"))
    for annotation in annotations:
        x1, y1, x2, y2 = box = annotation["box"]
        covered = compute_intersections(box[None], occluders[occluders[:, 3] > y2]) > MAX_OCCLUSION * compute_areas(box[None])
        motorbike = annotation["label"] == "vehicle" and x2 - x1 < 0.6 * (y2 - y1)
        if covered.any() or motorbike or y2 - y1 < (12 if annotation["label"] in VEHICLES else 20):
            annotation["label"] = "ignore"


def check_with_class_masks(annotations: list[dict], classes: np.ndarray) -> None:
    """Use CamVid's (H, W) class mask `classes` to confirm `annotations`, add masks, and ignore missed objects."""
    missed = np.isin(classes, list(CAMVID_CLASSES.values()))
    for annotation in (a for a in annotations if a["label"] in CAMVID_CLASSES):
        x1, y1, x2, y2 = annotation["box"].round().astype(int)
        inside = np.zeros_like(missed)
        inside[y1:y2, x1:x2] = True
        if annotation["label"] in ("pedestrian", "rider"):
            annotation["label"] = "rider" if (classes[inside] == 10).sum() > (classes[inside] == 9).sum() else "pedestrian"
        foreground = inside & (classes == CAMVID_CLASSES[annotation["label"]])
        is_isolated = (
            compute_intersections(annotation["box"][None], get_boxes(annotations, tuple(CAMVID_CLASSES))) > 0
        ).sum() == 1
        if foreground.sum() < 0.15 * inside.sum():
            annotation["label"] = "ignore"
        elif is_isolated:
            encoded = rle.encode(np.asfortranarray(foreground, np.uint8))
            annotation["segmentation"] = {"size": encoded["size"], "counts": encoded["counts"].decode()}
        missed[max(y1 - 3, 0) : y2 + 3, max(x1 - 3, 0) : x2 + 3] = False
    for x, y, w, h, area in cv2.connectedComponentsWithStats(missed.astype(np.uint8))[2][1:].tolist():
        if area > 20:
            annotations.append(make_annotation("ignore", [x, y, x + w, y + h]))


def complete_image(annotations: list[dict], predictions: list | None, source_format: str, class_path: Path) -> list[dict]:
    """Return the rows in `CLASSES` that an image's `annotations` and the teacher's `predictions` give."""
    if source_format == "voc":
        tighten_boxes(annotations, predictions)
    add_teacher_labels(annotations, predictions or [])
    classify_people(annotations)
    if source_format == "tfrecord":
        ignore_occluded(annotations)
    resolve_vehicle_classes(annotations, predictions or [])
    if source_format == "camvid":
        check_with_class_masks(annotations, cv2.imread(class_path, cv2.IMREAD_GRAYSCALE))
    for row in annotations:
        if row["label"] == "other":
            row["label"] = "ignore"
    return [row for row in annotations if row["label"] in CLASSES]
