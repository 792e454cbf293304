"""The subclass classifier, and a detector's accuracy by weather and light, on a set that no built-in model was trained on.

python benchmarks/held_out_images.py JUVD [MODEL] [--every N]

JUVD is a checkout of Sourajit-Maity/juvdv2-vdvwc. Its boxes of two-wheelers mostly omit the rider, so they match at a lower
IoU and are left out of the average precision, as are the three-wheelers, which no model has a class for.
"""

import argparse
from collections import Counter
from pathlib import Path

import cv2
import numpy as np

from eventcone_stages.detection.ism.labels.sample import IGNORE_LABEL, Annotation, TrainingSample
from eventcone_stages.detection.ism.model_file import load_model, resolve_model_path
from eventcone_stages.detection.ism.scanning import scan_full_image
from eventcone_stages.detection.ism.scoring import compute_average_precision, match_predictions
from eventcone_stages.detection.subclass_classifier import SUBCLASSES, SubclassClassifier
from eventcone_stages.geometry.boxes import compute_iou_matrix

LABELS = {0: "car", 1: "motorcycle", 4: "bicycle", 5: "bus", 6: "truck", 7: "truck", 8: "van", 9: "car"}
"""By the set's class index. Mini trucks are trucks, and taxis are cars."""
NAMES, TWO_WHEELERS = ("car", "van", "bus", "truck", "motorcycle", "bicycle"), ("motorcycle", "bicycle")
MERGED = {"suv": "car", "pickup": "truck"}
CONDITIONS = {"dry day": "Sunny/Day", "rainy day": "Rainny/Day", "dry night": "Sunny/Night", "rainy night": "Rainny/Night"}
MIN_LOG_ODDS = 0.0


def read_objects(path, size):
    table = np.array(path.read_text().split(), float).reshape(-1, 5)
    boxes = np.c_[table[:, 1:3] - table[:, 3:] / 2, table[:, 1:3] + table[:, 3:] / 2] * np.tile(size, 2)
    return [(LABELS.get(int(index)), box) for index, box in zip(table[:, 0], boxes, strict=True)]


def classify_objects(classifier, bgr, boxes, objects):
    """Yield (label, subclass or None) for each of `objects`, from its match among the detected `boxes` in `bgr`."""
    merging = np.array([[MERGED.get(subclass, subclass) == name for name in NAMES] for subclass in SUBCLASSES])
    for label, box in (pair for pair in objects if pair[0]):
        ious = compute_iou_matrix(box[None], boxes)[0]
        is_found = ious.max(initial=0) > (0.3 if label in TWO_WHEELERS else 0.5)
        yield label, NAMES[(classifier.classify_boxes(bgr, boxes[[ious.argmax()]]) @ merging).argmax()] if is_found else None


def print_confusion_matrix(counts):
    print("| Label |", " | ".join(NAMES), "| Right | Not detected |")
    recalls = []
    for label in NAMES:
        row = [counts[label, name] for name in NAMES]
        recalls.append(counts[label, label] / max(sum(row), 1))
        print(f"| {label} |", " | ".join(map(str, row)), f"| {recalls[-1]:.0%} | {counts[label, None]} |")
    accuracy = sum(counts[name, name] for name in NAMES) / sum(count for (_, name), count in counts.items() if name)
    print(f"right: {accuracy:.1%} of detected objects, {np.mean(recalls):.1%} as a mean over subclasses")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("model", nargs="?")
    parser.add_argument("--every", type=int, default=1)
    arguments = parser.parse_args()
    model, classifier, counts = load_model(resolve_model_path(arguments.model)), SubclassClassifier(), Counter()
    for condition, subdirectory in CONDITIONS.items():
        log_odds, true_positives, object_count = [], [], 0
        for path in sorted((arguments.directory / "Train" / subdirectory).iterdir())[:: arguments.every]:
            bgr, labels_path = cv2.imread(path), arguments.directory / "Annotation/Train" / subdirectory / f"{path.stem}.txt"
            objects, scan = read_objects(labels_path, bgr.shape[1::-1]), scan_full_image(model, bgr)
            is_pedestrian, is_rider = (scan.hypotheses.classes == model.classes.index(name) for name in ("pedestrian", "rider"))
            is_confident = scan.hypotheses.selected & (scan.log_odds > MIN_LOG_ODDS) & ~is_pedestrian
            counts.update(classify_objects(classifier, bgr, scan.hypotheses.boxes[is_confident], objects))
            is_vehicle = scan.hypotheses.selected & ~is_pedestrian & ~is_rider
            labels = ["vehicle" if label and label not in TWO_WHEELERS else IGNORE_LABEL for label, _ in objects]
            sample = TrainingSample(path, tuple(Annotation(name, box) for name, (_, box) in zip(labels, objects, strict=True)))
            log_odds.append(scan.log_odds[is_vehicle])
            true_positives.append(match_predictions(scan.hypotheses.take(is_vehicle), log_odds[-1], sample, model.classes))
            object_count += labels.count("vehicle")
        precision = compute_average_precision(np.concatenate(log_odds), np.concatenate(true_positives), object_count)
        print(f"{condition}: AP50 {100 * precision:.1f} on {object_count} vehicles")
    print_confusion_matrix(counts)


if __name__ == "__main__":
    main()
