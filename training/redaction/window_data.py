"""Reads images with labelled plates or faces, and cuts augmented training windows from them."""

import re
from collections import defaultdict
from pathlib import Path
from xml.etree import ElementTree

import cv2
import numpy as np

from eventcone_stages.detection.ism.labels import read_labels
from eventcone_stages.detection.ism.labels.sample import list_images, read_image
from eventcone_stages.detection.ism.learned.augmentation import augment_photometric
from eventcone_stages.redaction.window_detector import BOX_UNIT_PX, CLASS_COUNT, FACE, PLATE, STRIDE_PX

WINDOW_PX = 96
SIZE_RANGES_PX = {PLATE: (14, 72), FACE: (9, 52)}
"""The range of an object's longer side in a window."""
MAX_SERIES_COUNT = 500
"""Images whose names start with the same word come from one camera. The limit keeps it from dominating its set."""
MAX_STORED_SIDE_PX = 640
POSITIVE_FRACTION = 0.65
"""The fraction of windows that are placed on an object."""

LabelledImage = tuple[np.ndarray, np.ndarray]
"""BGR pixels and their (N, 4) boxes."""


def read_boxes(directory: Path) -> dict[Path, np.ndarray]:
    """Return the (N, 4) boxes of each image under `directory`, from Pascal VOC, COCO or YOLO labels."""
    if voc_paths := {path.stem: path for path in directory.rglob("*.xml")}:
        return {path: _read_voc_boxes(voc_paths[path.stem]) for path in list_images(directory) if path.stem in voc_paths}
    return {s.path: np.array([a.box for a in s.annotations]).reshape(-1, 4) for s in read_labels(directory)}


def _read_voc_boxes(path: Path) -> np.ndarray:
    elements = ElementTree.parse(path).iterfind("object/bndbox")
    return np.array([[e.findtext(key) for key in ("xmin", "ymin", "xmax", "ymax")] for e in elements], float).reshape(-1, 4)


def load_images(directory: Path, class_index: int | None, rng: np.random.Generator) -> list[LabelledImage]:
    """Load `directory` without its `test` split and altered copies. With no `class_index`, it is all background."""
    boxes = dict.fromkeys(list_images(directory), np.zeros((0, 4))) if class_index is None else read_boxes(directory)
    series = defaultdict(dict)
    for path in boxes:
        if "test" not in path.relative_to(directory).parts:
            series[re.match(r"[A-Za-z]*", path.name)[0]].setdefault(path.name.partition(".rf.")[0], path)
    limit = MAX_SERIES_COUNT if len(series) > 1 else None
    paths = [path for group in series.values() for path in rng.permutation(list(group.values()))[:limit]]
    return [_reduce_image(read_image(path), boxes[path], class_index) for path in paths]


def _reduce_image(bgr: np.ndarray, boxes: np.ndarray, class_index: int | None) -> LabelledImage:
    """Scale `bgr` down to the largest size at which a window uses it."""
    boxes = boxes[(boxes[:, 2:] - boxes[:, :2] >= 2).all(axis=1)]
    if len(boxes):
        scale = SIZE_RANGES_PX[class_index][1] / (boxes[:, 2:] - boxes[:, :2]).max(axis=1).min()
    else:
        scale = MAX_STORED_SIDE_PX / max(bgr.shape)
    return (
        (bgr, boxes) if scale >= 1 else (cv2.resize(bgr, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA), boxes * scale)
    )


def cut_window(image: LabelledImage, class_index: int | None, backdrop: np.ndarray, rng: np.random.Generator) -> LabelledImage:
    """Return a randomly scaled, sheared, rotated and degraded window of `image`, padded from the BGR `backdrop`."""
    bgr, boxes = image
    center, scale = rng.random(2) * bgr.shape[1::-1], np.exp(rng.uniform(-1.0, 0.5))
    if len(boxes):
        box = boxes[rng.integers(len(boxes))]
        scale = min(np.exp(rng.uniform(*np.log(SIZE_RANGES_PX[class_index]))) / (box[2:] - box[:2]).max(), 2.5)
        if rng.random() < POSITIVE_FRACTION:
            center = (box[:2] + box[2:]) / 2 + rng.uniform(-0.38, 0.38, 2) * WINDOW_PX / scale
        else:  # Whole vehicles and people at the size of a plate or a face are hard negatives.
            scale = max(scale * np.exp(rng.uniform(-1.2, 0)), min(scale, 1.3 * WINDOW_PX / min(bgr.shape[:2])))
    angle, shear, aspect = rng.normal(0, (0.07, 0.1, 0.15))
    linear = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle) + shear, np.cos(angle)]])
    linear = scale * linear * (rng.choice([-1, 1]) * np.exp(aspect / 2), np.exp(-aspect / 2))
    matrix = np.c_[linear, WINDOW_PX / 2 - linear @ center]
    # Rendering at another size and resizing gives antialiasing, or the softness of an upscaled distant object.
    factor = 0.5 if rng.random() < 0.12 else 4 if scale < 0.3 else 2 if scale < 0.65 else 1
    top, left = rng.integers(np.maximum(np.subtract(backdrop.shape[:2], WINDOW_PX), 1))
    window = cv2.resize(backdrop[top : top + WINDOW_PX, left : left + WINDOW_PX], (round(WINDOW_PX * factor),) * 2)
    window = cv2.warpAffine(bgr, matrix * factor, window.shape[:2], window, borderMode=cv2.BORDER_TRANSPARENT)
    window = augment_photometric(cv2.resize(window, (WINDOW_PX, WINDOW_PX), interpolation=cv2.INTER_AREA), rng)
    centers = (boxes[:, :2] + boxes[:, 2:]) / 2 @ linear.T + matrix[:, 2]
    half_sizes = np.sqrt(((boxes[:, 2:] - boxes[:, :2]) / 2) ** 2 @ linear.T**2)
    return window, np.c_[centers - half_sizes, centers + half_sizes]


def make_targets(boxes: np.ndarray, class_index: int | None) -> np.ndarray:
    """Return the (channels, rows, columns) targets of a window. A class channel is 1, 0, or -1 for no loss."""
    cell_centers = (np.arange(WINDOW_PX // STRIDE_PX) + 0.5) * STRIDE_PX
    targets = np.zeros((CLASS_COUNT + 4, len(cell_centers), len(cell_centers)), np.float32)
    for x1, y1, x2, y2 in boxes[((boxes[:, 2:] > 0) & (boxes[:, :2] < WINDOW_PX)).all(axis=1)].tolist():
        width, height, (min_px, max_px) = x2 - x1, y2 - y1, SIZE_RANGES_PX[class_index]
        dx, dy = np.meshgrid((x1 + x2) / 2 - cell_centers, (y1 + y2) / 2 - cell_centers)
        scores = targets[class_index]
        scores[(abs(dx) < width / 2 + 4) & (abs(dy) < height / 2 + 4) & (scores == 0)] = -1
        if 0.7 * min_px < max(width, height) < 1.3 * max_px:
            is_central = (abs(dx) <= max(0.25 * width, 5)) & (abs(dy) <= max(0.25 * height, 5))
            scores[is_central] = 1
            targets[CLASS_COUNT : CLASS_COUNT + 2, is_central] = np.array([dx[is_central], dy[is_central]]) / BOX_UNIT_PX
            targets[CLASS_COUNT + 2 :, is_central] = np.log([[width / BOX_UNIT_PX], [height / BOX_UNIT_PX]])
    return targets
