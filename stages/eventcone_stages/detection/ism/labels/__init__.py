"""Reads labelled images in the formats of common labelling tools."""

from pathlib import Path

from eventcone_stages.detection.ism.labels.coco import read_coco
from eventcone_stages.detection.ism.labels.masks import read_masks
from eventcone_stages.detection.ism.labels.sample import TrainingSample
from eventcone_stages.detection.ism.labels.yolo import find_names_file, read_yolo
from eventcone_stages.errors import InputError


def read_labels(path: Path, mask_label: str | None = None) -> list[TrainingSample]:
    """Read the samples at `path`: a COCO file, a YOLO dataset, or a directory with `images/` and `masks/`.

    Masks have no class name: they get `mask_label`, or else the directory's name.
    """
    if not path.exists():
        raise InputError(f"{path}: no such file or directory")
    if path.suffix.lower() == ".json":
        return read_coco(path)
    if path.suffix.lower() in (".yaml", ".yml"):
        return read_yolo(path, path.parent)
    if names_path := find_names_file(path):
        return read_yolo(names_path, path)
    if (path / "masks").is_dir():
        return read_masks(path, mask_label or path.resolve().name.lower())
    if files := sorted([*path.glob("*.json"), *path.glob("*/*annotations*.json")]):
        return [sample for file in files for sample in read_coco(file)]
    raise InputError(f"{path}: found no COCO .json, no YOLO data.yaml or classes.txt, and no masks/ beside images/")
