"""Images in `images/` with masks of the same names in `masks/`."""

from pathlib import Path

import cv2
import numpy as np

from eventcone_stages.detection.ism.labels.sample import TrainingSample, list_images, make_mask_annotation, read_image
from eventcone_stages.errors import InputError

MIN_AREA_PX = 25
"""Smaller components are labelling noise."""


def read_masks(directory: Path, label: str) -> list[TrainingSample]:
    """Read the samples in `directory`, all of class `label`.

    A mask is black outside the objects; an image with no mask is background.
    """
    mask_paths = {path.stem.lower().removesuffix("_mask"): path for path in list_images(directory / "masks")}
    samples = []
    for image_path in list_images(directory / "images"):
        mask_path = mask_paths.pop(image_path.stem.lower(), None)
        masks = _read_instance_masks(mask_path, read_image(image_path).shape[:2]) if mask_path else []
        samples.append(TrainingSample(image_path, tuple(make_mask_annotation(label, m) for m in masks), frozenset([label])))
    for mask_path in mask_paths.values():
        raise InputError(f"{mask_path}: there is no image of that name in {directory / 'images'}")
    return samples


def _read_instance_masks(path: Path, shape: tuple[int, ...]) -> list[np.ndarray]:
    """Return one mask per colour or, if the file has one colour or soft edges, per connected component."""
    colours = read_image(path)
    if colours.shape[:2] != shape:
        raise InputError(f"{path}: the mask is {colours.shape[1]}x{len(colours)}, but its image is {shape[1]}x{shape[0]}")
    codes = colours @ np.array([1, 1 << 8, 1 << 16])
    values, counts = np.unique(codes[codes > 0], return_counts=True)
    if len(values) == 1 or (counts < MIN_AREA_PX).any():
        brightness = colours.max(axis=2)
        codes = cv2.connectedComponents((brightness > brightness.max() // 2).astype(np.uint8))[1]
        values, counts = np.unique(codes[codes > 0], return_counts=True)
    return [codes == value for value in values[counts >= MIN_AREA_PX]]
