"""Extracts the crops of one set, each with its possible subclasses."""

from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from eventcone_stages.detection.subclass_classifier import CROP_MARGIN, SUBCLASSES, crop_object
from training.road_users.complete_labels import VEHICLES
from training.road_users.prepare_sets import Image, list_images
from training.road_users.sources import LABELS, SOURCES
from training.teacher import SubclassTeacher

TEACHER_COUNTS = {
    "vehicle-crops": 0,
    "dhaka": 150,
    "new-zealand": 100,
    "manaus": 100,
    "nepal": 0,
    "indonesia": 100,
    "street-view": 200,
    "openimages": 150,
    "apollo": 100,
    "voc": 200,
    "kitti-instances": 200,
    "waymo": 1200,
}
"""The sets, and the number of vehicles in each whose subclass SigLIP narrows."""
STORED_PX, CONTEXT = 120, 1.25
"""A stored crop has this factor more context than the network's input, for augmentation."""
MIN_SIDE_PX = 20
MAX_GROUP_COUNT = 2500
"""Of one set's crops with the same possible subclasses."""
MIN_TEACHER_SIDE_PX, MAX_OCCLUDED_WIDTH = 44, 0.3


def is_classifiable(row: dict, rows: list[dict], image_width: int) -> bool:
    """Return whether `row`, among an image's `rows`, is a vehicle of uncertain subclass that is large and in full view."""
    x1, y1, x2, y2 = row["box"]
    nearer = [other["box"] for other in rows if other["box"][3] > y2 > other["box"][1] + 8]
    is_occluded = any(min(box[2], x2) - max(box[0], x1) > MAX_OCCLUDED_WIDTH * (x2 - x1) for box in nearer)
    is_clear = not is_occluded and x1 > 3 and x2 < image_width - 3 and min(x2 - x1, y2 - y1) > MIN_TEACHER_SIDE_PX
    return is_clear and row["label"] in VEHICLES and len(row["subclass"]) > 1


def read_objects(image: Image, size: tuple[int, int] | None) -> tuple[np.ndarray, list[dict]]:
    """Return the pixels of `image`, resized to `size` if given, and its rows with a `label`, `subclass` and `box`."""
    content = image.content.read_bytes() if isinstance(image.content, Path) else image.content
    bgr = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_COLOR)
    old_size = np.array(bgr.shape[1::-1])
    bgr = cv2.resize(bgr, size) if size else bgr
    scale = np.tile(np.divide(bgr.shape[1::-1], 1 if image.is_normalised else old_size), 2)
    rows = [dict(zip(("label", "subclass"), LABELS[row["name"]], strict=True), box=scale * row["box"]) for row in image.rows]
    return bgr, rows


def extract_crops(name: str, sets_directory: Path, teacher: SubclassTeacher) -> dict[str, np.ndarray]:
    """Return the (N, `STORED_PX`, `STORED_PX`, 3) `pixels` and the (N, K) boolean `possible` subclasses of the set `name`."""
    images = list_images(replace(SOURCES[name], max_count=10_000), sets_directory)
    groups: dict[tuple[str, ...], list[np.ndarray]] = {}
    teacher_count, rng = 0, np.random.default_rng(0)
    for index, image_index in enumerate(rng.permutation(len(images))):
        bgr, rows = read_objects(images[image_index], SOURCES[name].size)
        for row in (rows[row_index] for row_index in rng.permutation(len(rows))):
            possible, box = tuple(row["subclass"]), row["box"]
            if not set(possible) & set(SUBCLASSES) or np.prod(box[2:] - box[:2]) < MIN_SIDE_PX**2:
                continue
            has_quota = teacher_count < TEACHER_COUNTS[name] * (index + 1) / len(images)
            if has_quota and is_classifiable(row, rows, bgr.shape[1]):
                possible, teacher_count = tuple(sorted(teacher.narrow_subclasses(bgr, box, possible))), teacher_count + 1
            if len(group := groups.setdefault(possible, [])) < MAX_GROUP_COUNT:
                group.append(crop_object(bgr, box, STORED_PX, CONTEXT * CROP_MARGIN))
    return {
        "pixels": np.array([crop for group in groups.values() for crop in group]),
        "possible": np.array([np.isin(SUBCLASSES, possible) for possible, group in groups.items() for _ in group]),
    }
