"""Reads the training crops: vehicles that two cameras saw, and single views of other road users."""

from pathlib import Path

import cv2
import numpy as np

from training.road_users.prepare_sets import list_images
from training.road_users.sources import SOURCES

PAIRS_DIRECTORY = "Vehicle-Re-ID-Dataset"
SINGLE_VIEW_SETS = ("street-view", "manaus", "nepal", "indonesia", "openimages")
"""Sets whose stated terms allow commercial use."""
STORED_PX, MIN_SIDE_PX = 80, 28
MAX_GROUP_COUNT = 1200
"""Of one set's crops with the same label."""


def read_pairs(sets_directory: Path, split: str) -> np.ndarray:
    """Return the (N, 2, `STORED_PX`, `STORED_PX`, 3) crops of the vehicles in the published `split`: train or val."""
    directory = sets_directory / PAIRS_DIRECTORY
    names = sorted({name.partition("_cam")[0] for name in (directory / f"{split}.txt").read_text().split()})
    directory = directory / "images/train"
    return np.array(
        [[resize_to_stored(cv2.imread(directory / f"{name}_cam{camera}.jpg")) for camera in (1, 2)] for name in names]
    )


def resize_to_stored(bgr: np.ndarray) -> np.ndarray:
    return cv2.resize(bgr, (STORED_PX, STORED_PX), interpolation=cv2.INTER_AREA)


def extract_single_views(sets_directory: Path) -> np.ndarray:
    """Return (N, `STORED_PX`, `STORED_PX`, 3) crops of the labelled objects of `SINGLE_VIEW_SETS`."""
    groups: dict[tuple[str, str], list[np.ndarray]] = {}
    for name in SINGLE_VIEW_SETS:
        for image in list_images(SOURCES[name], sets_directory):
            bgr = cv2.imread(image.content)
            for row in image.rows:
                x1, y1, x2, y2 = (np.clip(row["box"], 0, 1) * np.tile(bgr.shape[1::-1], 2)).astype(int)
                if row["name"] != "other" and (x2 - x1) * (y2 - y1) >= MIN_SIDE_PX**2:
                    groups.setdefault((name, row["name"]), []).append(resize_to_stored(bgr[y1:y2, x1:x2]))
    rng = np.random.default_rng(0)
    return np.concatenate([rng.permutation(group)[:MAX_GROUP_COUNT] for group in groups.values()])
