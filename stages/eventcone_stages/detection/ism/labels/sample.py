"""A training image and its annotations."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from eventcone_stages.core.object_classes import CLASSES
from eventcone_stages.errors import InputError
from eventcone_stages.media.names import IMAGE_SUFFIXES

IGNORE_LABEL = "ignore"
"""The label of a region that is neither object nor background."""
AMBIGUOUS_LABELS = {"vehicle": tuple(label for label, spec in CLASSES.items() if spec.group == "vehicle")}
"""Labels that denote one of several classes, unless they are a class themselves."""

ProgressCallback = Callable[[Sequence[Any], str], Iterable[Any]]
"""Iterates over the items of one training phase, displaying the phase's name and progress."""


@dataclass(frozen=True, eq=False)
class Annotation:
    """One labelled object."""

    label: str
    box: tuple[float, float, float, float]
    """x1, y1, x2, y2 in pixels."""
    mask: np.ndarray | None = None
    """A uint8 image that spans the box, 1 on the object."""
    view_rad: float = float("nan")
    """As in `Detections.views_rad`."""
    is_crowd: bool = False
    """The box contains several objects, and is not used as a training target."""
    subclasses: tuple[str, ...] = ()
    """The finer classes of which the object is one. Empty if they are unknown."""

    def get_class_indices(self, class_names: tuple[str, ...]) -> list[int]:
        """Return the indices into `class_names` of the classes that this label may denote."""
        names = (self.label,) if self.label in class_names else AMBIGUOUS_LABELS.get(self.label, ())
        return [class_names.index(name) for name in names if name in class_names]

    def with_box(self, box: np.ndarray, mirror: bool) -> Annotation:
        """Return a copy with `box`; if `mirror`, its mask and view angle are flipped horizontally."""
        annotation = replace(self, box=tuple(box.tolist()))
        if not mirror:
            return annotation
        return replace(annotation, mask=None if self.mask is None else self.mask[:, ::-1], view_rad=np.pi - self.view_rad)


@dataclass(frozen=True, eq=False)
class TrainingSample:
    """One labelled image."""

    path: Path
    annotations: tuple[Annotation, ...]
    labelled_classes: frozenset[str] | None = None
    """The exhaustively labelled classes; None for all classes of the dataset."""

    def load_image(self) -> np.ndarray:
        """Read the (height, width, 3) BGR pixels."""
        return read_image(self.path)


def list_images(directory: Path) -> list[Path]:
    """Return the sorted image files under `directory`, excluding hidden files."""
    return sorted(p for p in directory.rglob("*") if p.suffix.lower() in IMAGE_SUFFIXES and not p.name.startswith("."))


def read_image(path: Path) -> np.ndarray:
    """Read the BGR pixels of the image at `path`, with its EXIF orientation applied."""
    if not path.is_file():
        raise InputError(f"{path}: no such image")
    pixels = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR) if path.stat().st_size else None
    if pixels is None:
        raise InputError(f"{path}: not an image, or the file is corrupt")
    return pixels


def make_mask_annotation(label: str, foreground: np.ndarray) -> Annotation:
    """Return the annotation of class `label` for the full-image boolean mask `foreground`."""
    x, y, width, height = cv2.boundingRect(foreground.astype(np.uint8))
    return Annotation(label, (x, y, x + width, y + height), foreground[y : y + height, x : x + width].astype(np.uint8))
