"""Labels from the tracks of a run, on a rendered video whose recorded detections have gaps."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import eventcone
from eventcone.cli.train import train
from eventcone_stages.detection.ism import training
from eventcone_stages.detection.ism.labels.tracked import select_labels
from eventcone_stages.errors import InputError
from eventcone_stages.geometry.boxes import compute_iou_matrix
from eventcone_stages.geometry.camera import Camera
from eventcone_stages.sources.recorded.detections import DetectionFile
from eventcone_stages.synthetic import Actor, Route, Scene, pinhole
from eventcone_stages.synthetic.files import write_truth, write_video

MISSED_FRAMES, CLUTTER_BOX = (12, 13, 22), (10, 10, 30, 40)
SCENE = Scene(
    Camera(pinhole((192, 108), fov_deg=50), height_m=4, pitch_deg=12),
    actors=[Actor("car", Route.straight((-5, 20), 90, 3))],
    frames=30,
    buildings=False,
)


def write_detections(path, rows):
    path.write_text("frame,class,x1,y1,x2,y2,score\n" + "".join(",".join(map(str, row)) + "\n" for row in rows))
    return path


@pytest.fixture(scope="module")
def finished_run(tmp_path_factory):
    """Return the output directory, and the ground truth of each frame."""
    directory = tmp_path_factory.mktemp("tracked")
    ground_truth = write_video(SCENE, directory / "video.mp4")
    write_truth(SCENE, directory / "video")
    rows = [(k, "car", *frame.boxes[0], 0.9) for k, frame in enumerate(ground_truth) if k not in MISSED_FRAMES]
    detections = write_detections(directory / "input.csv", [*rows, (22, "pedestrian", *CLUTTER_BOX, 0.1)])
    options = {"camera": directory / "video.camera.yaml", "detections": detections, "exports": "detections", "preview": False}
    eventcone.run(directory / "video.mp4", out=directory / "out", config="surveillance", **options)
    return directory / "out", ground_truth


@pytest.fixture
def read_training_set(monkeypatch, tmp_path):
    """Return a function that gives the samples that `eventcone train` passes to training."""
    datasets = []
    monkeypatch.setattr(training, "train_model", lambda sets, *_: datasets.extend(sets) or {})
    return lambda directory: train([directory], tmp_path / "model.ism") or datasets[-1]


def test_bridged_frames_are_labelled_and_weak_detections_ignored(finished_run, read_training_set):
    directory, ground_truth = finished_run
    samples = read_training_set(directory)
    assert [int(sample.path.stem) for sample in samples] == [12, 22]
    for sample in samples:
        index, (car, *_) = int(sample.path.stem), sample.annotations
        assert car.label == "car" and compute_iou_matrix(np.array([car.box]), ground_truth[index].boxes).item() > 0.8
        errors = [np.abs(sample.load_image() - SCENE.render(index + step).bgr.astype(int)).mean() for step in (-1, 0, 1)]
        assert np.argmin(errors) == 1
    assert ("ignore", CLUTTER_BOX) in [(annotation.label, annotation.box) for annotation in samples[1].annotations]


def test_corrections_to_the_exported_labels_are_kept(finished_run, read_training_set):
    path = read_training_set(finished_run[0])[0].path.parent.with_name("annotations.json")
    path.write_text(path.read_text().replace('"car"', '"forklift"'))
    assert read_training_set(finished_run[0])[0].annotations[0].label == "forklift"


@pytest.mark.parametrize(
    ("edit_summary", "removed_file", "message"),
    [
        (lambda summary: summary.update(status="stopped"), "", "not a finished run"),
        (lambda summary: None, "detections.csv", "--export detections"),
        (lambda summary: summary["video"].update(seconds=2.5), "", "frames differ"),
        (lambda summary: summary["video"].update(size=[96, 108]), "", "frames differ"),
        (lambda summary: summary["video"].update(clips=["moved.mp4"]), "", "moved.mp4"),
    ],
)
def test_unusable_run_is_refused(finished_run, read_training_set, tmp_path, edit_summary, removed_file, message):
    directory = Path(shutil.copytree(finished_run[0], tmp_path / "out", ignore=shutil.ignore_patterns(removed_file)))
    edit_summary(summary := json.loads((directory / "summary.json").read_text()))
    (directory / "summary.json").write_text(json.dumps(summary))
    with pytest.raises(InputError, match=message):
        read_training_set(directory)
    assert not list(tmp_path.glob("*.labels/*.json"))


@pytest.mark.parametrize(
    ("frame_count", "score", "gap", "has_occluder", "expected"),
    [(30, 0.9, [8], False, [8]), (10, 0.9, [8], False, []), (30, 0.55, [8], False, []),
     (30, 0.9, range(8, 16), False, []), (30, 0.9, [8], True, [])],
    ids=["confirmed", "short", "weak", "long gap", "occluded"],
)  # fmt: skip
def test_only_a_reliable_box_selects_its_frame(tmp_path, frame_count, score, gap, has_occluder, expected):
    rows = [(k, "car", 10, 10, 50, 40, score, 1, k not in gap) for k in range(frame_count)]
    rows += [(k, "truck", 0, 0, 45, 60, 0.9, 2, True) for k in range(frame_count)] * has_occluder
    tracks = pd.DataFrame(rows, columns=["frame", "class", "x1", "y1", "x2", "y2", "score", "id", "observed"])
    detections = DetectionFile(write_detections(tmp_path / "detections.csv", [row[:7] for row in rows if row[-1]]))
    assert list(select_labels(tracks.assign(time_s=tracks["frame"] / 10), detections)) == expected
