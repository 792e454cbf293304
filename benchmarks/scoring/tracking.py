"""HOTA, IDF1 and id switches from TrackEval, with each benchmark's own preprocessing."""

import shutil
import tempfile
from pathlib import Path
from typing import Any

from trackeval.datasets import Kitti2DBox, MotChallenge2DBox
from trackeval.metrics import CLEAR, HOTA, Identity

from .annotations import SCORED_CLASSES, read_kitti_annotations
from .sequences import TRACKS_FILE, Sequence, group_by_label_format

TRACKER_NAME = "eventcone"


def create_tracker_directory(directory: Path) -> tuple[Path, dict[str, Any]]:
    """Return the subdirectory of `directory` for track files, and the TrackEval options that refer to it."""
    tracker_directory = directory / TRACKER_NAME / "data"
    tracker_directory.mkdir(parents=True)
    options = {"GT_FOLDER": str(directory), "TRACKERS_FOLDER": str(directory), "TRACKERS_TO_EVAL": [TRACKER_NAME]}
    return tracker_directory, options | {"PRINT_CONFIG": False}


def build_kitti_dataset(sequences: list[Sequence], directory: Path) -> Kitti2DBox:
    """Write `sequences` to the empty `directory` in TrackEval's KITTI layout."""
    tracker_directory, options = create_tracker_directory(directory)
    (directory / "label_02").mkdir()
    with (directory / "evaluate_tracking.seqmap.training").open("w") as sequence_map:
        for sequence in sequences:
            print(sequence.name, "empty", 0, sequence.frame_count, file=sequence_map)
            shutil.copyfile(sequence.data_directory / "labels.txt", directory / "label_02" / f"{sequence.name}.txt")
            with (tracker_directory / f"{sequence.name}.txt").open("w") as file:
                for fields in map(str.split, (sequence.results_directory / TRACKS_FILE).read_text().splitlines()):
                    if fields and fields[2].lower() in SCORED_CLASSES:
                        print(*fields, file=file)
    return Kitti2DBox(options)


def build_mot_dataset(sequences: list[Sequence], directory: Path) -> MotChallenge2DBox:
    """Write the pedestrians of `sequences`, which share one label format, to `directory` as MOTChallenge files."""
    tracker_directory, options = create_tracker_directory(directory)
    for sequence in sequences:
        shutil.copyfile(sequence.data_directory / "labels.txt", directory / f"{sequence.name}.txt")
        with (tracker_directory / f"{sequence.name}.txt").open("w") as file:
            for track in read_kitti_annotations(sequence.results_directory / TRACKS_FILE):
                if track.class_name == "pedestrian":
                    left, top, right, bottom = track.box
                    fields = track.frame_index + 1, track.track_id, left, top, right - left, bottom - top
                    print(*fields, 1, -1, -1, -1, sep=",", file=file)
    options["BENCHMARK"] = sequences[0].label_format.upper()
    options["SEQ_INFO"] = {sequence.name: sequence.frame_count for sequence in sequences}
    return MotChallenge2DBox(options | {"SKIP_SPLIT_FOL": True, "GT_LOC_FORMAT": "{gt_folder}/{seq}.txt"})


def evaluate_class(class_data: dict[str, dict]) -> dict[str, float]:
    """Combine the preprocessed TrackEval data of one class, keyed by sequence name; ratios are in percent."""
    hota, clear, identity = (
        metric.combine_sequences({name: metric.eval_sequence(data) for name, data in class_data.items()})
        for metric in (HOTA(), CLEAR({"PRINT_CONFIG": False}), Identity({"PRINT_CONFIG": False}))
    )
    metrics = {name: 100 * float(hota[name].mean()) for name in ("HOTA", "DetA", "AssA")}
    return metrics | {"IDF1": 100 * float(identity["IDF1"]), "id_switches": int(clear["IDSW"])}


def compute_tracking_metrics(sequences: list[Sequence]) -> dict[str, float]:
    """Return the tracking metrics for each label format and class that has ground truth in `sequences`."""
    metrics = {}
    for label_format, group in group_by_label_format(sequences, TRACKS_FILE).items():
        build_dataset = build_kitti_dataset if label_format == "kitti" else build_mot_dataset
        with tempfile.TemporaryDirectory() as directory:
            dataset = build_dataset(group, Path(directory))
            raw_data = {sequence.name: dataset.get_raw_seq_data(TRACKER_NAME, sequence.name) for sequence in group}
        for class_name in dataset.class_list:
            class_data = {name: dataset.get_preprocessed_seq_data(data, class_name) for name, data in raw_data.items()}
            if any(data["num_gt_dets"] for data in class_data.values()):
                for name, value in evaluate_class(class_data).items():
                    metrics[f"{label_format}.{class_name}.{name}"] = value
    return metrics
