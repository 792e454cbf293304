"""The scene labels' IoU on held-out images, and the AP50 that the prior on detections adds.

    python benchmarks/scene_labels.py camvid CamVid
    python benchmarks/scene_labels.py idd idd20k_lite
    python benchmarks/scene_labels.py prior DATA/video RESULTS
    python benchmarks/scene_labels.py prior DATA/field RESULTS --merge-vehicles

RESULTS has a directory for each sequence with the `detections.csv` of a run without the prior; they are rescored.
"""

import argparse
import time
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import yaml
from scoring.annotations import SCORED_CLASSES, is_target, read_ground_truth
from scoring.boxes import Box
from scoring.detection import DETECTIONS_FILE, Detection, compute_average_precision, match_detections
from scoring.sequences import Sequence, find_sequences

from eventcone_stages.contract import Run
from eventcone_stages.geometry.camera_file import CameraFile
from eventcone_stages.media.image import ArrayImage
from eventcone_stages.messages import Frame, Pose, Stamp
from eventcone_stages.messages.scene import PAVEMENT, ROAD, SCENE_LABELS, SKY
from eventcone_stages.scene.stage import SceneLabeler, ScenePrior
from eventcone_stages.sources.recorded.detections import DetectionFile
from eventcone_stages.sources.video.reader import read_frames

MASK_VALUES = {"camvid": {ROAD: 3, PAVEMENT: 4, SKY: 0}, "idd": {ROAD: 0, SKY: 6}}
UNLABELLED_VALUES = {"camvid": 11, "idd": 255}
PRIOR_CUES = (("labels",), ("position",), ("scale",), ("labels", "position", "scale"))
MOTOR_VEHICLES = ("truck", "van", "bus")


def list_labelled_images(dataset: str, directory: Path) -> list[tuple[Path, Path]]:
    """Return the (image, mask) paths of CamVid's test split, or of IDD Lite's validation split."""
    if dataset == "camvid":
        return [(path, directory / "testannot" / path.name) for path in sorted(directory.glob("test/*.png"))]
    return [
        (path, directory / "gtFine/val" / path.parent.name / path.name.replace("image.jpg", "label.png"))
        for path in sorted(directory.glob("leftImg8bit/val/*/*.jpg"))
    ]


def print_label_scores(dataset: str, directory: Path) -> None:
    """Print each label's IoU, pooled over the pixels of `dataset`. Each image is the first frame of a moving camera."""
    pairs = list_labelled_images(dataset, directory)
    for cues in ((), ("colour",)):
        stage, pixel_counts, own_vehicle_fractions = SceneLabeler(cues=cues), defaultdict(lambda: np.zeros(2)), []
        stage.open(Run())
        for image_path, mask_path in pairs:
            bgr, mask = cv2.imread(str(image_path)), cv2.imread(str(mask_path), cv2.IMREAD_GRAYSCALE)
            frame = Frame(Stamp(0, 0.0), bgr.shape[1::-1], ArrayImage(bgr))
            scene = stage.process(
                frame, Pose(frame.stamp, np.eye(4), "lost", CameraFile().to_camera(frame.size, "vehicle"), cut=True)
            )
            is_labelled = mask != UNLABELLED_VALUES[dataset]
            labels = cv2.resize(scene.probabilities, mask.shape[::-1]).argmax(axis=2)[is_labelled]
            own_vehicle_fractions.append(np.mean(labels == SCENE_LABELS.index("own_vehicle")))
            for label, value in MASK_VALUES[dataset].items():
                actual, expected = labels == label, mask[is_labelled] == value
                pixel_counts[label] += np.sum(actual & expected), np.sum(actual | expected)
        ious = ", ".join(f"{SCENE_LABELS[label]} {counts[0] / counts[1]:.1%}" for label, counts in pixel_counts.items())
        print(f"{len(pairs)} images, cues {cues}: IoU {ious}; {np.mean(own_vehicle_fractions):.1%} of pixels are own_vehicle")


def print_prior_scores(sequence: Sequence, merge_vehicles: bool) -> None:
    """Print a row of AP50 for each class of `sequence`, and the stages' CPU time a frame. No tracks refine the labels."""

    def get_class_name(name: str) -> str:
        return "car" if merge_vehicles and name in MOTOR_VEHICLES else name

    is_fixed = yaml.safe_load((sequence.data_directory / "sequence.yaml").read_text())["preset"] == "surveillance"
    labeler, priors = SceneLabeler(), [ScenePrior(cues=cues) for cues in PRIOR_CUES]
    for stage in (labeler, *priors):
        stage.open(Run())
    file, rows, cpu_s, pose = DetectionFile(sequence.results_directory / DETECTIONS_FILE), defaultdict(list), np.zeros(2), None
    for frame in read_frames(sequence.data_directory / "video.mp4"):
        if is_fixed and pose is None:
            pose = Pose(frame.stamp, np.eye(4), "fixed", CameraFile().to_camera(frame.size, "fixed"))
        detections, start_s = file.get_detections(frame.stamp), time.thread_time()
        scene, labelled_s = labeler.process(frame, pose), time.thread_time()
        variants = [detections, *(prior.process(detections, scene) for prior in priors)]
        cpu_s += labelled_s - start_s, (time.thread_time() - labelled_s) / len(priors)
        for index, variant in enumerate(variants):
            for label, box, score in zip(variant.labels.tolist(), variant.boxes.tolist(), variant.scores.tolist(), strict=True):
                rows[get_class_name(label), index].append(Detection(frame.stamp.index, Box(*box), score))
    labels = [replace(label, class_name=get_class_name(label.class_name)) for label in read_ground_truth(sequence)]
    for name in SCORED_CLASSES:
        if target_count := sum(is_target(label, name) for label in labels):
            matches = (list(match_detections(rows[name, index], labels, name)) for index in range(len(priors) + 1))
            cells = [f"{100 * compute_average_precision(each, target_count):.1f}" for each in matches]
            times_ms = [f"{1000 * seconds / sequence.frame_count:.2f}" for seconds in cpu_s]
            print(sequence.name, name, target_count, *cells, *times_ms, sep=" | ", flush=True)


def main() -> None:
    """Run the measurement that the first argument names."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measurement", choices=[*MASK_VALUES, "prior"])
    parser.add_argument("data", type=Path)
    parser.add_argument("results", type=Path, nargs="?")
    parser.add_argument("--merge-vehicles", action="store_true", help="score every motor vehicle as a car")
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    if arguments.measurement != "prior":
        print_label_scores(arguments.measurement, arguments.data)
    elif arguments.results is None:
        parser.error("prior requires the results directory")
    else:
        print("sequence | class | objects | no prior | labels | position | scale | all | scene_labels ms | scene_prior ms")
        for sequence in find_sequences(arguments.data, arguments.results):
            if sequence.label_format:
                print_prior_scores(sequence, arguments.merge_vehicles)


if __name__ == "__main__":
    main()
