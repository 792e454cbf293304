"""YOLO labels: one text file per image, with a box or a polygon on each line, in fractions of the image size."""

import re
from pathlib import Path

import cv2
import numpy as np
from pydantic import BaseModel, ConfigDict

from eventcone_stages.detection.ism.labels.sample import (
    Annotation,
    TrainingSample,
    list_images,
    make_mask_annotation,
    read_image,
)
from eventcone_stages.errors import InputError
from eventcone_stages.parsing import load_yaml
from eventcone_stages.parsing.tables import open_text

NAME_FILES = ("data.yaml", "data.yml", "dataset.yaml", "classes.txt", "obj.names", "labels/classes.txt")
BORDER_TOLERANCE = 0.05
"""Labelling tools let a box exceed the image border by this fraction."""


class _DatasetConfig(BaseModel):
    model_config = ConfigDict(extra="ignore")

    names: dict[int, str] | list[str]


def find_names_file(directory: Path) -> Path | None:
    """Return the file in `directory` that names a YOLO dataset's classes, or None."""
    return next((directory / name for name in NAME_FILES if (directory / name).is_file()), None)


def read_yolo(names_path: Path, directory: Path) -> list[TrainingSample]:
    """Read a sample for every image under `directory`, with the class names in `names_path`.

    A label file is next to its image, or in `labels/` for `images/`; an image without one has no annotations.
    """
    names = _read_class_names(names_path)
    samples = []
    for image_path in list_images(directory):
        parts = ["labels" if part.lower() == "images" else part for part in image_path.relative_to(directory).parts]
        candidates = (directory.joinpath(*parts).with_suffix(".txt"), image_path.with_suffix(".txt"))
        labels_path = next((path for path in candidates if path.is_file()), None)
        samples.append(
            TrainingSample(
                image_path, _read_annotations(labels_path, image_path, names) if labels_path else (), frozenset(names.values())
            )
        )
    return samples


def _read_class_names(path: Path) -> dict[int, str]:
    if path.suffix.lower() in (".yaml", ".yml"):
        names = load_yaml(path, _DatasetConfig).names
    else:
        with open_text(path) as file:
            names = [line for line in file if line.strip()]
    return {index: name.strip().lower() for index, name in (names.items() if isinstance(names, dict) else enumerate(names))}


def _read_annotations(labels_path: Path, image_path: Path, names: dict[int, str]) -> tuple[Annotation, ...]:
    size, annotations = np.array(read_image(image_path).shape[1::-1]), []
    with open_text(labels_path) as file:
        for line_number, line in enumerate(file, 1):
            text = line.partition("#")[0].strip(" ,;\t\n")
            cells = re.split(r"[\s,;]+", text) if "." in text else re.split(r"[\s;]+", text.replace(",", "."))
            try:
                annotations += [_parse_annotation(np.array(cells, float), size, names)] if text else []
            except ValueError as error:
                raise InputError(f"{labels_path}:{line_number}: {error}") from None
    return tuple(annotations)


def _parse_annotation(row: np.ndarray, size: np.ndarray, names: dict[int, str]) -> Annotation:
    if len(row) < 5 or len(row) % 2 == 0:
        raise ValueError(f"expected a class and then x, y, width and height, or a polygon; found {len(row)} numbers")
    if row[0] not in names:
        raise ValueError(
            f"class {row[0]:g} has no name; the named classes are {min(names, default=0)} to {max(names, default=0)}"
        )
    if not (np.abs(row[1:] - 0.5) <= 0.5 + BORDER_TOLERANCE).all():
        raise ValueError("positions and sizes must be fractions of the image size, from 0 to 1, not pixels")
    points = row[1:].reshape(-1, 2) * size
    if len(points) == 2:
        if points[1].min() <= 0:
            raise ValueError("the box has no area")
        return Annotation(names[int(row[0])], (*(points[0] - points[1] / 2), *(points[0] + points[1] / 2)))
    foreground = cv2.fillPoly(np.zeros(size[::-1], np.uint8), [points.clip(0, size - 1).astype(np.int32)], 1)
    return make_mask_annotation(names[int(row[0])], foreground)
