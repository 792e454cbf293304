import json
from dataclasses import replace

import numpy as np
import pytest

from eventcone_stages.contract import Run
from eventcone_stages.geometry.camera_file import CameraFile, read_camera_file
from eventcone_stages.messages import Detections, GroundPlane, Pose, Stamp, TrackFrame, Tracks
from eventcone_stages.output.stage import TrackFiles
from eventcone_stages.sources.recorded.detections import DetectionFile
from eventcone_stages.sources.recorded.poses import read_poses

CAMERA = CameraFile(fov_deg=70, height_m=1.5, pitch_deg=0).to_camera((640, 480), "vehicle")
FACING_X = np.array([[0, 0, 1, 100], [0, 1, 0, -1.5], [-1, 0, 0, 50], [0, 0, 0, 1]], float)
"""The camera is at x = 100, z = 50, with its optical axis along x."""


def make_track_frame(index):
    """Return frame `index`: a receding car 20 m ahead and 3 m to the right, and an object without metric values."""
    stamp = Stamp(index, index / 10)
    metric_values = {
        "position_m": [120, 0, 47],
        "velocity_mps": [8, 0, 0],
        "range_m": 20.224,
        "range_sigma_m": 1,
        "speed_mps": 8,
        "speed_sigma_mps": 0.5,
        "heading_rad": np.pi / 2,
        "size_m": [4.5, 1.8, 1.4],
    }
    return TrackFrame(
        stamp=stamp,
        pose=Pose(stamp, FACING_X, "moving", CAMERA),
        ground=GroundPlane(stamp, CAMERA),
        ids=np.array([1, 2]),
        labels=np.array(["car", "fork lift"]),
        boxes=np.array([[10, 20, 50, 80], [1, 2, 3, 4]], np.float32),
        scores=np.array([0.9, 0.5], np.float32),
        parked=np.zeros(2, bool),
        observed=np.ones(2, bool),
        **{name: np.array([value, np.multiply(value, np.nan)]) for name, value in metric_values.items()},
    )


@pytest.fixture(scope="module")
def run_output(tmp_path_factory):
    directory = tmp_path_factory.mktemp("out")
    stage, empty = TrackFiles(exports=["kitti", "mot", "detections", "poses"]), np.zeros((0, 4))
    frames = [
        make_track_frame(0),
        replace(make_track_frame(1).take(np.array([0])), ended=(2,)),
        make_track_frame(2).take(np.zeros(2, bool)),
    ]
    stage.open(Run(directory))
    for frame in frames:
        labels = np.array(["car", '=a,"b"'])[: len(frame)]
        detections = Detections(frame.stamp, frame.boxes, frame.scores, labels)
        stage.process(detections, Tracks(frame, (), empty, empty, np.array([])))
    stage.process(None, Tracks(None, tuple(frames), empty, empty, np.array([])))
    stage.finish()
    summary = stage.summary()
    stage.close()
    return directory, summary


def test_json_lines_have_metric_values_or_null(run_output):
    car, unknown, later = map(json.loads, (run_output[0] / "tracks.jsonl").read_text().splitlines())
    assert car == {
        "frame": 0, "time_s": 0, "id": 1, "class": "car", "subclass": None, "box": [10, 20, 50, 80], "score": 0.9,
        "position_m": [120, 0, 47], "velocity_mps": [8, 0, 0], "range_m": 20.224, "range_sigma_m": 1,
        "speed_mps": 8, "speed_sigma_mps": 0.5, "heading_deg": 90, "size_m": [4.5, 1.8, 1.4],
        "latitude_deg": None, "longitude_deg": None, "color": None,
        "ttc_s": None, "parked": False, "observed": True, "utc_s": None, "version": 1,
    }  # fmt: skip
    assert all(value is None for key, value in unknown.items() if key.endswith(("_m", "_mps", "_deg")))
    assert (later["frame"], later["time_s"]) == (1, 0.1)
    assert run_output[1] == {"tracks_by_class": {"car": 1, "fork lift": 1}}


def test_kitti_positions_are_in_camera_axes(run_output):
    car, unknown, _ = (line.split() for line in (run_output[0] / "tracks.kitti.txt").read_text().splitlines())
    assert car[:3] == ["0", "1", "Car"] and unknown[2] == "Fork_lift"
    alpha = -np.pi / 2 - np.arctan2(3, 20)
    expected = [alpha, 10, 20, 50, 80, 1.4, 1.8, 4.5, 3, 1.5, 20, -np.pi / 2, 0.9]
    assert list(map(float, car[5:])) == pytest.approx(expected, abs=1e-3)
    assert list(map(float, unknown[10:17])) == [-1, -1, -1, -1000, -1000, -1000, -10]


def test_mot_frame_numbers_are_one_based(run_output):
    assert (run_output[0] / "tracks.mot.txt").read_text().splitlines()[0] == "1,1,10.00,20.00,40.00,60.00,0.9000,-1,-1,-1"


def test_detections_poses_and_camera_round_trip(run_output):
    actual = DetectionFile(run_output[0] / "detections.csv").get_detections(Stamp(0, 0))
    assert (actual.labels.tolist(), actual.boxes.tolist()) == (["car", '=a,"b"'], make_track_frame(0).boxes.tolist())
    assert "\"'=a" in (run_output[0] / "detections.csv").read_text()
    assert read_poses(run_output[0] / "poses.txt") == pytest.approx(np.array([FACING_X] * 3))
    camera = read_camera_file(run_output[0] / "camera.yaml").to_camera((640, 480), "vehicle")
    assert (camera.height_m, camera.lens.fx) == pytest.approx((1.5, CAMERA.lens.fx), rel=1e-4)
