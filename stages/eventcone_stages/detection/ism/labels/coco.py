"""COCO labels: boxes, and masks as polygons or run-length encodings."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from pycocotools import mask as rle

from eventcone_stages.detection.ism.labels.sample import AMBIGUOUS_LABELS, Annotation, TrainingSample
from eventcone_stages.errors import InputError


def read_coco(path: Path) -> list[TrainingSample]:
    """Read the samples of the annotation file `path`, whose images are in its directory or in `images/`.

    Extensions to the standard: an annotation's `alpha` is its view angle, and its `subclass` a name or a list of possible
    ones. `completely_labelled`, in `info` or on an image, lists the exhaustively labelled classes.
    """
    try:
        data = json.loads(path.read_bytes())
        names = {category["id"]: category["name"].strip().lower() for category in data["categories"]}
        images = {image["id"]: image for image in data["images"]}
        rows = data["annotations"]
    except json.JSONDecodeError as error:
        raise InputError(f"{path}:{error.lineno}: not JSON: {error.msg}") from None
    except (KeyError, TypeError, AttributeError, UnicodeError) as error:
        raise InputError(f"{path}: not COCO labels, with images, annotations and categories ({error!r})") from None
    annotations = defaultdict(list)
    for index, row in enumerate(rows):
        try:
            annotations[row["image_id"]].append(_parse_annotation(row, names, images))
        except (KeyError, TypeError, ValueError) as error:
            cause = f"it has no {error}" if isinstance(error, KeyError) else error
            raise InputError(f"{path}:{_find_line_number(path, index)}: annotation {index + 1}: {cause}") from None
    labelled_classes = (data.get("info") or {}).get("completely_labelled", names.values())
    return [
        TrainingSample(
            _find_image(path, image),
            tuple(annotations[key]),
            _expand_classes(image.get("completely_labelled", labelled_classes)),
        )
        for key, image in images.items()
    ]


def _expand_classes(names: list[str]) -> frozenset[str]:
    return frozenset(names).union(*(AMBIGUOUS_LABELS.get(name, ()) for name in names))


def _find_image(labels_path: Path, image: dict[str, Any]) -> Path:
    name = str(image.get("file_name", "")).replace("\\", "/")
    split = labels_path.stem.rpartition("_")[2]  # annotations/instances_train2017.json goes with train2017/
    for directory in (
        labels_path.parent,
        labels_path.parent / "images",
        labels_path.parent.parent / split,
        labels_path.parent.parent / "images",
    ):
        if (directory / name).is_file():
            return directory / name
    raise InputError(f'{labels_path}: the image "{name}" is neither next to this file nor in images/')


def _parse_annotation(row: dict[str, Any], names: dict[int, str], images: dict[int, Any]) -> Annotation:
    for key, valid_ids in (("category_id", names), ("image_id", images)):
        if row[key] not in valid_ids:
            raise ValueError(f"{key} {row[key]!r} is not listed")
    box = np.array(row["bbox"], float)
    if box.shape != (4,) or not np.isfinite(box).all() or box[2:].min() <= 0:
        raise ValueError(f"bbox {row['bbox']} is not [x, y, width, height] with a positive size")
    x, y, width, height = box.tolist()
    label, corners = names[row["category_id"]], (x, y, x + width, y + height)
    if row.get("iscrowd"):
        return Annotation(label, corners, is_crowd=True)
    mask = None
    if segmentation := row.get("segmentation"):
        image = images[row["image_id"]]
        if isinstance(segmentation, list):
            segmentation = rle.merge(rle.frPyObjects(segmentation, image["height"], image["width"]))
        elif isinstance(segmentation["counts"], list):
            segmentation = rle.frPyObjects(segmentation, *segmentation["size"])
        rows, columns = slice(max(round(y), 0), round(y + height)), slice(max(round(x), 0), round(x + width))
        mask = rle.decode(segmentation)[rows, columns].copy(order="C")
    view_rad = float(row.get("alpha", "nan"))
    subclasses = tuple(str(name).strip().lower() for name in np.ravel(row.get("subclass") or ()))
    return Annotation(label, corners, mask if mask is not None and mask.any() else None, view_rad, subclasses=subclasses)


def _find_line_number(path: Path, index: int) -> int:
    """Return the line of `path` on which annotation `index` starts."""
    text = path.read_bytes().decode("utf-8-sig", "replace")
    end = text.find("[", text.rfind('"annotations"'))
    for _ in range(index):
        end = json.JSONDecoder().raw_decode(text, text.find("{", end))[1]
    return text.count("\n", 0, text.find("{", end)) + 1
