"""Rendered street scenes with COCO labels: they supply view angles, which few real datasets have."""

import json
from pathlib import Path

import cv2

from eventcone_stages.synthetic import training_picture

CLASSES = ("car", "truck", "pedestrian", "ignore")
MIN_VISIBLE_FRACTION = 0.25


def render_views(output_directory: Path, count: int) -> None:
    """Write `count` images and their annotations.json to `output_directory`."""
    (output_directory / "images").mkdir(parents=True, exist_ok=True)
    images, annotations = [], []
    for seed in range(count):
        bgr, detections = training_picture(seed)
        images.append({"id": seed, "file_name": f"{seed}.jpg", "width": bgr.shape[1], "height": bgr.shape[0]})
        cv2.imwrite(str(output_directory / f"images/{seed}.jpg"), bgr)
        for (x1, y1, x2, y2), label, mask, view in zip(
            detections.boxes.tolist(), detections.labels, detections.masks, detections.views_rad.tolist(), strict=True
        ):
            label = label if mask.mean() > MIN_VISIBLE_FRACTION else "ignore"
            row = {"image_id": seed, "category_id": CLASSES.index(label), "bbox": [x1, y1, x2 - x1, y2 - y1]}
            if x2 > x1 and y2 > y1:
                annotations.append(row if label == "pedestrian" else row | {"alpha": view})
    categories = [{"id": index, "name": name} for index, name in enumerate(CLASSES)]
    labels = {"images": images, "annotations": annotations, "categories": categories}
    (output_directory / "annotations.json").write_text(json.dumps(labels))
