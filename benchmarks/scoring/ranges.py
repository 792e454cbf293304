"""Relative range error against KITTI's 3D labels."""

from collections.abc import Iterator
from statistics import fmean

from .annotations import SCORED_CLASSES, group_by_frame, is_target, read_ground_truth, read_kitti_annotations
from .boxes import MIN_OVERLAP, compute_iou
from .sequences import TRACKS_FILE, Sequence, group_by_label_format

MAX_RANGE_M = 50
MAX_RELATIVE_ERROR = 1.0


def compute_range_errors(sequence: Sequence, class_name: str) -> Iterator[float]:
    """Yield the relative error for each target within `MAX_RANGE_M`, from the track box of highest IoU."""
    tracks = read_kitti_annotations(sequence.results_directory / TRACKS_FILE)
    frame_tracks = group_by_frame(track for track in tracks if track.class_name == class_name)
    for label in read_ground_truth(sequence):
        if not is_target(label, class_name) or label.range_m > MAX_RANGE_M:
            continue
        track = max(frame_tracks[label.frame_index], key=lambda item: compute_iou(label.box, item.box), default=None)
        if track and compute_iou(label.box, track.box) >= MIN_OVERLAP:
            yield min(MAX_RELATIVE_ERROR, abs(track.range_m / label.range_m - 1))


def compute_range_metrics(sequences: list[Sequence]) -> dict[str, float]:
    """Return the mean range error in percent for each class with a match in the KITTI `sequences`."""
    kitti_sequences = group_by_label_format(sequences, TRACKS_FILE).get("kitti", [])
    metrics = {}
    for class_name in SCORED_CLASSES:
        if errors := [error for sequence in kitti_sequences for error in compute_range_errors(sequence, class_name)]:
            metrics[f"kitti.{class_name}.range_error_percent"] = 100 * fmean(errors)
    return metrics
