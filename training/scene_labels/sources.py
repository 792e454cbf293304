"""Selects a diverse subset of each directory of photographs, and reads its boxes."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from eventcone_stages.detection.ism.labels import read_labels
from eventcone_stages.detection.ism.labels.sample import IGNORE_LABEL, TrainingSample, list_images, read_image

IMAGE_SIZE = (448, 252)
"""Every image is stretched to this width and height, which are multiples of the teacher's 14-pixel patch."""
IMAGE_COUNTS = {
    "romania": 110,
    "driveai": 60,
    "street-view": 170,
    "manaus": 120,
    "overhead": 130,
    "montreal": 60,
    "nepal": 50,
    "openimages": 60,
}
DASHCAM_SOURCES = ("romania", "driveai")
"""These have no boxes of road users, so DETR labels them."""
PERSON_NAMES = ("person", "people", "pedestrian")
SKIPPED_NAMES = (IGNORE_LABEL, "bicycle", "bike", "biker", "cyclist", "motorbike", "motorcycle", "scooter", "train")
"""Two-wheelers are boxed with their riders in some sources and without them in others."""


@dataclass(eq=False)
class SceneSample:
    """One training image of `IMAGE_SIZE`."""

    name: str
    """The source's name, a slash and the file's stem."""
    bgr: np.ndarray
    boxes: np.ndarray
    """(N, 5) x1, y1, x2, y2 as fractions of the image, and the index into `OBJECT_GROUPS`."""
    is_dashcam: bool
    labels: np.ndarray | None = None
    """(rows, columns, 4) float32 probabilities of the labels other than `own_vehicle`, on a grid that spans the image."""


def load_source(directory: Path) -> list[SceneSample]:
    """Return the selected images of `directory`, whose name is a key of `IMAGE_COUNTS`."""
    is_dashcam = directory.name in DASHCAM_SOURCES
    candidates = [TrainingSample(path, ()) for path in list_images(directory)] if is_dashcam else read_labels(directory)
    originals = list({sample.path.stem.partition(".rf.")[0]: sample for sample in candidates}.items())
    samples = []
    for index in select_diverse([sample.path for _, sample in originals], IMAGE_COUNTS[directory.name]):
        stem, sample = originals[index]
        bgr = read_image(sample.path)
        boxes = to_group_boxes([(a.label, a.box) for a in sample.annotations], bgr.shape[1::-1])
        resized = cv2.resize(bgr, IMAGE_SIZE, interpolation=cv2.INTER_AREA)
        samples.append(SceneSample(f"{directory.name}/{stem}", resized, boxes, is_dashcam))
    return samples


def to_group_boxes(objects: list[tuple[str, tuple[float, ...]]], size: tuple[int, ...]) -> np.ndarray:
    """Return `SceneSample.boxes` for the (class name, pixel box) pairs `objects` in an image of `size`."""
    rows = [[*np.divide(box, size * 2), name in PERSON_NAMES] for name, box in objects if name not in SKIPPED_NAMES]
    return np.reshape(rows, (-1, 5))


def select_diverse(paths: list[Path], count: int) -> list[int]:
    """Return `count` indices into `paths`, by farthest-point sampling on contrast-normalised thumbnails."""
    images = (cv2.imread(str(path), cv2.IMREAD_REDUCED_GRAYSCALE_8) for path in paths)
    thumbnails = np.float32([cv2.resize(image, (16, 12), interpolation=cv2.INTER_AREA).ravel() for image in images])
    thumbnails = (thumbnails - thumbnails.mean(axis=1, keepdims=True)) / (thumbnails.std(axis=1, keepdims=True) + 5)
    indices, distances = [], np.full(len(paths), np.inf)
    for _ in range(min(count, len(paths))):
        indices.append(int(distances.argmax()))
        distances = np.minimum(distances, np.linalg.norm(thumbnails - thumbnails[indices[-1]], axis=1))
    return sorted(indices)
