"""Read KITTI and MOTChallenge annotations, and select the ground truth for AP50 and range error."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from .boxes import Box
from .sequences import Sequence

NEIGHBOUR_CLASSES = {"car": {"van", "truck"}, "pedestrian": {"person", "cyclist"}}
"""For each scored class, the KITTI classes on which a detection is not a false positive."""
SCORED_CLASSES = tuple(NEIGHBOUR_CLASSES)
MIN_HEIGHT_PX = 25
MAX_OCCLUSION_LEVEL = 1
MIN_VISIBILITY = 0.5


@dataclass(frozen=True)
class Annotation:
    """One object in the 0-based frame `frame_index`. `range_m` is its distance in the camera's x-z plane."""

    frame_index: int
    track_id: int
    class_name: str
    box: Box
    is_difficult: bool
    range_m: float = math.nan


def read_kitti_annotations(path: Path) -> list[Annotation]:
    """Parse `path` in the KITTI tracking format, with class names in lower case."""
    annotations = []
    for fields in filter(None, map(str.split, path.read_text().splitlines())):
        if len(fields) < 17:
            raise ValueError(f"{path}: a row has {len(fields)} columns; expected at least 17")
        frame, track_id, class_name = fields[:3]
        truncation, occlusion, _alpha, *edges, _height, _width, _length, x, _y, z = map(float, fields[3:16])
        box = Box(*edges)
        is_difficult = truncation > 0 or occlusion > MAX_OCCLUSION_LEVEL or box.height < MIN_HEIGHT_PX
        annotations.append(Annotation(int(frame), int(track_id), class_name.lower(), box, is_difficult, math.hypot(x, z)))
    return annotations


def read_mot_annotations(path: Path, has_visibility: bool) -> list[Annotation]:
    """Parse a MOTChallenge gt.txt. Column 9 is the visibility in MOT17, and a world coordinate in MOT15."""
    annotations = []
    for line in filter(str.strip, path.read_text().splitlines()):
        frame, track_id, left, top, width, height, is_active, _class_id, visibility, *_ = map(float, line.split(","))
        is_difficult = not is_active or (has_visibility and visibility < MIN_VISIBILITY)
        box = Box(left, top, left + width, top + height)
        annotations.append(Annotation(int(frame) - 1, int(track_id), "pedestrian", box, is_difficult))
    return annotations


def read_ground_truth(sequence: Sequence) -> list[Annotation]:
    """Parse the labels.txt of `sequence`."""
    path = sequence.data_directory / "labels.txt"
    if sequence.label_format == "kitti":
        return read_kitti_annotations(path)
    return read_mot_annotations(path, has_visibility=sequence.label_format == "mot17")


def is_target(annotation: Annotation, class_name: str) -> bool:
    """Return whether a detector of `class_name` is required to find `annotation`."""
    return annotation.class_name == class_name and not annotation.is_difficult


def group_by_frame(annotations: Iterable[Annotation]) -> defaultdict[int, list[Annotation]]:
    """Index `annotations` by `frame_index`."""
    frames = defaultdict(list)
    for annotation in annotations:
        frames[annotation.frame_index].append(annotation)
    return frames
