"""Average precision at an IoU of 0.5."""

import csv
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from .annotations import (
    MIN_HEIGHT_PX,
    NEIGHBOUR_CLASSES,
    SCORED_CLASSES,
    Annotation,
    group_by_frame,
    is_target,
    read_ground_truth,
)
from .boxes import MIN_OVERLAP, Box, compute_coverage, compute_iou
from .sequences import Sequence, group_by_label_format

DETECTIONS_FILE = "detections.csv"


class Detection(NamedTuple):
    frame_index: int
    box: Box
    score: float


class Match(NamedTuple):
    score: float
    is_true_positive: bool


def read_detections(path: Path, class_name: str) -> list[Detection]:
    """Return the rows of `class_name` in the CSV file `path`."""
    with path.open(newline="") as file:
        return [
            Detection(int(row["frame"]), Box(*(float(row[key]) for key in ("x1", "y1", "x2", "y2"))), float(row["score"]))
            for row in csv.DictReader(file)
            if row["class"] == class_name
        ]


def is_ignored_by(box: Box, label: Annotation, class_name: str) -> bool:
    """Return whether `label` exempts the unmatched detection `box` from being a false positive."""
    if label.class_name == "dontcare":
        return compute_coverage(box, label.box) >= MIN_OVERLAP
    is_optional = label.is_difficult if label.class_name == class_name else label.class_name in NEIGHBOUR_CLASSES[class_name]
    return is_optional and compute_iou(box, label.box) >= MIN_OVERLAP


def match_detections(detections: list[Detection], labels: list[Annotation], class_name: str) -> Iterator[Match]:
    """Assign `detections` greedily by descending score, each to the unmatched target of highest IoU."""
    frame_labels = group_by_frame(labels)
    unmatched_targets = group_by_frame(label for label in labels if is_target(label, class_name))
    for frame_index, box, score in sorted(detections, key=lambda detection: detection.score, reverse=True):
        targets = unmatched_targets[frame_index]
        ious = [compute_iou(box, target.box) for target in targets]
        if ious and max(ious) >= MIN_OVERLAP:
            del targets[ious.index(max(ious))]
            yield Match(score, True)
        elif box.height >= MIN_HEIGHT_PX and not any(
            is_ignored_by(box, label, class_name) for label in frame_labels[frame_index]
        ):
            yield Match(score, False)


def compute_average_precision(matches: list[Match], target_count: int) -> float:
    """Return the area under the interpolated precision-recall curve, from 0 to 1, over all recall values."""
    precisions: list[float] = []
    for rank, match in enumerate(sorted(matches, key=lambda match: match.score, reverse=True), start=1):
        if match.is_true_positive:
            precisions.append((len(precisions) + 1) / rank)
    total = max_precision = 0.0
    for precision in reversed(precisions):
        max_precision = max(max_precision, precision)
        total += max_precision
    return total / target_count


def compute_ap_metrics(sequences: list[Sequence]) -> dict[str, float]:
    """Return AP50 in percent for each label format and class that has targets, pooled over `sequences`."""
    metrics = {}
    for label_format, group in group_by_label_format(sequences, DETECTIONS_FILE).items():
        ground_truth = {sequence: read_ground_truth(sequence) for sequence in group}
        for class_name in SCORED_CLASSES:
            matches, target_count = [], 0
            for sequence, labels in ground_truth.items():
                detections = read_detections(sequence.results_directory / DETECTIONS_FILE, class_name)
                matches.extend(match_detections(detections, labels, class_name))
                target_count += sum(is_target(label, class_name) for label in labels)
            if target_count:
                metrics[f"{label_format}.{class_name}.AP50"] = 100 * compute_average_precision(matches, target_count)
    return metrics
