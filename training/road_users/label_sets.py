"""Completes a set's labels with the teacher."""

import json
from pathlib import Path

import cv2

from training.road_users.complete_labels import CLASSES, complete_image
from training.road_users.sources import Source
from training.teacher import DetrTeacher


def label_set(source: Source, images: list[dict], directory: Path, detector: DetrTeacher) -> None:
    """Write `directory`/annotations.json for the `images` of `source`, as `prepare_set` returns them."""
    for image in images:
        path = directory / "images" / image["file_name"]
        predictions = detector.detect_objects(cv2.imread(path)) if source.teacher else None
        image["rows"] = complete_image(image["rows"], predictions, source.format, path.with_suffix(".png"))
        if source.teacher:
            image.pop("completely_labelled", None)
        if source.labelled:
            image["completely_labelled"] = source.labelled
    annotations = []
    for index, image in enumerate(images):
        image["id"] = index
        for row in image.pop("rows"):
            x1, y1, x2, y2 = row.pop("box").round(1).tolist()
            fields = {"id": len(annotations), "image_id": index, "category_id": CLASSES.index(row.pop("label"))}
            annotations += [fields | {"bbox": [x1, y1, x2 - x1, y2 - y1]} | row] * (x2 > x1 and y2 > y1)
    categories = [{"id": index, "name": label} for index, label in enumerate(CLASSES)]
    (directory / "annotations.json").write_text(
        json.dumps({"images": images, "annotations": annotations, "categories": categories})
    )
