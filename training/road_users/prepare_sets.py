"""Converts a set of `sources.py` to resized JPEG images and one list of labels."""

import json
import re
import struct
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import cv2
import numpy as np
from pycocotools import mask as rle

from training.road_users.sources import LABELS, Source

JPEG_OPTIONS = (cv2.IMWRITE_JPEG_QUALITY, 78, cv2.IMWRITE_JPEG_OPTIMIZE, 1)
WAYMO_NAMES = {1: "vehicle", 2: "pedestrian", 4: "cyclist"}


class Image(NamedTuple):
    """An encoded image, and rows with a `name` from `LABELS` and a `box` of x1, y1, x2, y2."""

    content: Path | bytes
    rows: list[dict]
    is_normalised: bool = False
    """The boxes are fractions of the image size."""
    fields: dict = {}  # noqa: RUF012
    """Additional fields of the COCO image."""


def read_coco(path: Path) -> Iterator[Image]:
    data, rows = json.loads(path.read_text()), defaultdict(list)
    names = {category["id"]: category["name"].replace("person", "pedestrian") for category in data["categories"]}
    for row in data["annotations"]:
        (x, y, w, h), name = row["bbox"], "ignore" if row.get("iscrowd") or row.get("ignore") else names[row["category_id"]]
        extra = {key: row[key] for key in ("segmentation", "alpha") if row.get(key) not in (None, [])}
        rows[row["image_id"]] += [{"name": name, "box": [x, y, x + w, y + h], **extra}] * (name in LABELS)
    paths = {each.name: each for each in path.parent.rglob("*")}
    fields = {key: value for key, value in (data.get("info") or {}).items() if key == "completely_labelled"}
    return (Image(paths[Path(image["file_name"]).name], rows[image["id"]], fields=fields) for image in data["images"])


def read_yolo(paths: list[Path], names: list[str]) -> Iterator[Image]:
    """Of an exporter's altered copies, which share a name and their labels' classes, keep the least noisy."""
    copies: dict[object, Image] = {}
    for path in sorted(paths, key=lambda path: -path.stat().st_size):
        labels_path = Path(str(path.with_suffix(".txt")).replace("/images/", "/labels/"))
        lines = [line.split() for line in labels_path.read_text().splitlines()] if labels_path.exists() else None
        if lines is None or any(len(line) not in (0, 5) for line in lines):
            continue
        table = np.array([line for line in lines if line], float).reshape(-1, 5)
        rows = [{"name": names[int(k)], "box": [x - w / 2, y - h / 2, x + w / 2, y + h / 2]} for k, x, y, w, h in table]
        copies[path.name.partition(".rf.")[0], *sorted(table[:, 0])] = Image(path, rows, is_normalised=True)
    return iter(sorted(copies.values(), key=lambda image: image.content))


def read_crops(paths: list[Path], names: list[str]) -> Iterator[Image]:
    """Each of `paths` shows one object with a typical margin. `names` follow the order of their directories."""
    directories = sorted({path.parent for path in paths})
    for path in paths:
        x, y = (0.22, 0.12) if (name := names[directories.index(path.parent)]) == "motorcyclist" else (0.04, 0.05)
        yield Image(path, [{"name": name, "box": [x, y, 1 - x, 1 - y]}], is_normalised=True)


def read_voc(path: Path) -> Image:
    elements = ElementTree.parse(path.parent.parent / "ANOTATION" / f"{path.stem}.xml").iterfind("object/bndbox")
    boxes = ([float(box.findtext(corner)) for corner in ("xmin", "ymin", "xmax", "ymax")] for box in elements)
    return Image(path, [{"name": "pedestrian", "box": box} for box in boxes])


def read_tfrecord(path: Path) -> Iterator[Image]:
    data, position = path.read_bytes(), 0
    while position < len(data):
        (length,), features = struct.unpack_from("<Q", data, position), {}
        for entry in _split_fields(_split_fields(data[position + 12 : position + 12 + length])[0]):
            key, feature = _split_fields(entry)
            features[key.decode()] = b"".join(_split_fields(_split_fields(feature)[0]))
        edges = (np.frombuffer(features[f"image/object/bbox/{edge}"], "<f4") for edge in ("xmin", "ymin", "xmax", "ymax"))
        pairs = zip(features["image/object/class/label"], np.transpose(list(edges)).tolist(), strict=True)
        yield Image(features["image/encoded"], [{"name": WAYMO_NAMES[index], "box": box} for index, box in pairs], True)
        position += length + 16


def _split_fields(message: bytes) -> list[bytes]:
    """Return the fields of a protocol buffer `message` that has only length-delimited ones."""
    fields, position = [], 0
    while position < len(message):
        end = next(index for index in range(position + 1, len(message)) if message[index] < 128) + 1
        length = sum((byte & 127) << 7 * index for index, byte in enumerate(message[position + 1 : end]))
        fields.append(message[end : (position := end + length)])
    return fields


def list_images(source: Source, directory: Path) -> list[Image]:
    paths = [path for path in sorted(directory.glob(source.pattern)) if not re.search(source.excluded, path.name)]
    images = {
        "coco": lambda: read_coco(paths[0]),
        "yolo": partial(read_yolo, paths, source.names.split()),
        "crops": partial(read_crops, paths, source.names.split()),
        "voc": partial(map, read_voc, paths),
        "tfrecord": lambda: (image for path in paths for image in read_tfrecord(path)),
    }.get(source.format, lambda: (Image(path, []) for path in paths))()
    images = list(images)
    return [images[index] for index in np.linspace(0, len(images) - 1, min(source.max_count, len(images))).astype(int)]


def convert_image(image: Image, source: Source, path: Path) -> tuple[dict, list[dict]]:
    """Write `image` to `path`, and return its fields and its rows."""
    content = image.content.read_bytes() if isinstance(image.content, Path) else image.content
    bgr = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_COLOR)
    old_size = np.array(bgr.shape[1::-1])
    size = source.size or tuple(
        (old_size * min(1, np.sqrt(1e6 * source.megapixels / old_size.prod()))).round().astype(int).tolist()
    )
    interpolation = cv2.INTER_LINEAR if size[0] > 0.6 * old_size[0] else cv2.INTER_AREA
    cv2.imwrite(path, cv2.resize(bgr, size, interpolation=interpolation), JPEG_OPTIONS)
    if source.format == "camvid":
        class_path = image.content.parent.with_name(f"{image.content.parent.name}annot") / image.content.name
        path.with_suffix(".png").write_bytes(class_path.read_bytes())
    rows = []
    for row in image.rows:
        box = np.array(row["box"]) * np.tile(size if image.is_normalised else size / old_size, 2)
        rows.append({"label": LABELS[row["name"]][0], "box": box})
        rows[-1] |= {"alpha": row["alpha"]} if "alpha" in row else {}
        if isinstance(row.get("segmentation"), dict):
            mask = cv2.resize(rle.decode(row["segmentation"]), size, interpolation=cv2.INTER_NEAREST_EXACT)
            rows[-1]["segmentation"] = {"size": size[::-1], "counts": rle.encode(np.asfortranarray(mask))["counts"].decode()}
    return {"file_name": path.name, "width": size[0], "height": size[1], **image.fields}, rows


def prepare_set(source: Source, sets_directory: Path, output_directory: Path) -> list[dict]:
    """Write the images of `source` to `output_directory`, and return each one's COCO fields and its `rows`."""
    output_directory.mkdir(parents=True, exist_ok=True)
    images = enumerate(list_images(source, sets_directory))
    pairs = (convert_image(image, source, output_directory / f"{index:05}.jpg") for index, image in images)
    return [fields | {"rows": rows} for fields, rows in pairs]
