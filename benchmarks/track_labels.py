"""The quality of the labels that `eventcone train` derives from a run's tracks, against a sequence's own labels.

    python benchmarks/track_labels.py DATA/video RESULTS

RESULTS has a directory for each sequence, from a run with `--export detections`. Nothing is trained. Vehicles count as one
class, as do pedestrians and riders. As in the scorer, a box on a difficult object, or an unmatched one under 25 pixels tall,
counts neither way.
"""

import argparse
from collections import Counter
from pathlib import Path

import numpy as np
from scoring.annotations import MIN_HEIGHT_PX, NEIGHBOUR_CLASSES, group_by_frame, read_ground_truth
from scoring.sequences import find_sequences

import eventcone
from eventcone_stages.core.object_classes import CLASSES
from eventcone_stages.detection.ism.labels.tracked import CONFIDENT_SCORE, MATCH_IOU, select_labels
from eventcone_stages.geometry.boxes import compute_areas, compute_intersections, compute_iou_matrix
from eventcone_stages.messages import Stamp
from eventcone_stages.sources.recorded.detections import DetectionFile


def to_boxes(annotations):
    return np.reshape([tuple(annotation.box) for annotation in annotations], (-1, 4))


def is_inside(boxes, regions):
    return (compute_intersections(boxes, regions) > 0.5 * compute_areas(boxes)[:, None]).any(axis=1)


def count_frame(labels, detections, annotations, class_name):
    """Return the counts of one frame's `labels` and `detections` against its `annotations` of `class_name`."""
    names, group = {class_name, *NEIGHBOUR_CLASSES[class_name]}, CLASSES.get_group(class_name)
    targets = to_boxes(each for each in annotations if each.class_name in names and not each.is_difficult)
    others = to_boxes(each for each in annotations if each.class_name in (*names, "dontcare") and each.is_difficult)
    is_label = np.array([CLASSES.get_group(label) == group for label in labels.labels], bool)
    is_detection = np.array([CLASSES.get_group(label) == group for label in detections.labels], bool)
    detected = detections.boxes[is_detection & (detections.scores >= CONFIDENT_SCORE)]
    is_match = is_label[:, None] & (compute_iou_matrix(labels.boxes, targets) >= MATCH_IOU)
    is_right = is_match.any(axis=1)
    is_scored = is_label & (
        is_right | ~is_inside(labels.boxes, others) & (labels.boxes[:, 3] - labels.boxes[:, 1] >= MIN_HEIGHT_PX)
    )
    return {
        "objects": len(targets),
        "detected": (compute_iou_matrix(detected, targets) >= MATCH_IOU).any(axis=0).sum(),
        "labelled": is_match.any(axis=0).sum(),
        "background": (~is_match.any(axis=0) & ~is_inside(targets, labels.boxes)).sum(),
        "labels": is_scored.sum(),
        "right": is_right.sum(),
        "added": (is_scored & labels.is_missed).sum(),
        "added_right": (is_right & labels.is_missed).sum(),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("results", type=Path)
    arguments = parser.parse_args()
    print("sequence | frames | objects | detector's recall | labels' recall | background | precision | of the added labels")
    for sequence in (each for each in find_sequences(arguments.data, arguments.results) if each.label_format):
        file, counts = DetectionFile(sequence.results_directory / "detections.csv"), Counter()
        selected = select_labels(eventcone.read_tracks(sequence.results_directory), file)
        ground_truth = read_ground_truth(sequence)
        annotations, class_names = group_by_frame(ground_truth), {each.class_name for each in ground_truth}
        for index, labels in selected.items():
            for name in class_names & NEIGHBOUR_CLASSES.keys():
                counts.update(count_frame(labels, file.get_detections(Stamp(index, 0.0)), annotations[index], name))
        pairs = [*((key, "objects") for key in ("detected", "labelled", "background")), ("right", "labels")]
        cells = [f"{counts[part] / max(counts[total], 1):.1%}" for part, total in pairs]
        print(
            sequence.name, len(selected), counts["objects"], *cells, f"{counts['added_right']} of {counts['added']}", sep=" | "
        )


if __name__ == "__main__":
    main()
