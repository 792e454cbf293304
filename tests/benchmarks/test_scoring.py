"""The metrics that do not need TrackEval, on inputs with analytically known values."""

import numpy as np
import pytest
from scoring.detection import compute_ap_metrics
from scoring.odometry import compute_drift_metrics
from scoring.ranges import compute_range_metrics
from scoring.sequences import Sequence, find_sequences


def create_sequence(directory, label_format, data_files, result_files):
    for name, files in (("data", data_files), ("results", result_files)):
        (directory / name).mkdir()
        for file_name, lines in files.items():
            (directory / name / file_name).write_text("\n".join(lines))
    return Sequence(directory / "data", directory / "results", 1, label_format)


def format_kitti_row(left, class_name="Car", occlusion=0, width=50, x=0, z=10):
    return f"0 {left} {class_name} 0 {occlusion} 0 {left} 0 {left + width} 50 1.5 1.7 4 {x} 1.6 {z} 0"


def format_detections(class_name, left_edges):
    rows = [f"0,{class_name},{left},0,{left + 50},50,{1 - rank / 100}" for rank, left in enumerate(left_edges)]
    return {"detections.csv": ["frame,class,x1,y1,x2,y2,score", *rows]}


def format_poses(scale=1.0, roll_deg_per_m=0.0, frame_count=150):
    angles = np.radians(roll_deg_per_m * np.arange(frame_count))
    rotations = enumerate(zip(np.cos(angles), np.sin(angles), strict=True))
    return {"poses.txt": [f"{cos} {-sin} 0 0 {sin} {cos} 0 0 0 0 1 {scale * z}" for z, (cos, sin) in rotations]}


@pytest.mark.parametrize(
    ("left_edges", "expected_ap"),
    [
        pytest.param([], 0, id="no detections"),
        pytest.param([16, 117], 50, id="IoU threshold"),
        pytest.param([0, 0, 100], 100 * (1 + 2 / 3) / 2, id="duplicate"),
        pytest.param([900, 0, 100], 100 * 2 / 3, id="interpolated precision"),
        pytest.param([200, 300, 450, 0, 100], 100, id="ignored labels"),
    ],
)
def test_kitti_average_precision(tmp_path, left_edges, expected_ap):
    labels = [format_kitti_row(0), format_kitti_row(100), format_kitti_row(200, "Van")]
    labels += [format_kitti_row(300, occlusion=2), format_kitti_row(400, "DontCare", width=300)]
    sequence = create_sequence(tmp_path, "kitti", {"labels.txt": labels}, format_detections("car", left_edges))
    assert compute_ap_metrics([sequence]) == pytest.approx({"kitti.car.AP50": expected_ap})


@pytest.mark.parametrize(("label_format", "expected_ap"), [("mot15", 50), ("mot17", 100)])
def test_visibility_applies_only_to_mot17(tmp_path, label_format, expected_ap):
    labels = ["1,1,0,0,50,50,1,1,1", "1,2,100,0,50,50,1,1,0.4", "1,3,200,0,50,50,0,7,1"]
    sequence = create_sequence(tmp_path, label_format, {"labels.txt": labels}, format_detections("pedestrian", [200, 0]))
    assert compute_ap_metrics([sequence]) == {f"{label_format}.pedestrian.AP50": expected_ap}


def test_range_error_is_capped_and_excludes_distant_and_unmatched_labels(tmp_path):
    labels = [format_kitti_row(0, x=6, z=8), format_kitti_row(100), format_kitti_row(200, z=51), format_kitti_row(300)]
    tracks = [format_kitti_row(0, z=11), format_kitti_row(100, z=90), format_kitti_row(200, z=51)]
    sequence = create_sequence(tmp_path, "kitti", {"labels.txt": labels}, {"tracks.kitti.txt": tracks})
    assert compute_range_metrics([sequence]) == pytest.approx({"kitti.car.range_error_percent": (10 + 100) / 2})


def test_drift_equals_scale_error_and_roll_rate(tmp_path):
    sequence = create_sequence(tmp_path, None, format_poses(), format_poses(scale=1.03, roll_deg_per_m=0.02))
    expected = {"odometry.drift_percent": 3, "odometry.degrees_per_100m": 2}
    assert compute_drift_metrics([sequence]) == pytest.approx(expected)


def test_pose_count_mismatch_raises_value_error(tmp_path):
    sequence = create_sequence(tmp_path, None, format_poses(), format_poses(frame_count=149))
    with pytest.raises(ValueError, match="149 poses; expected 150"):
        compute_drift_metrics([sequence])


def test_empty_results_directory_raises_value_error(tmp_path):
    with pytest.raises(ValueError, match="no sequence"):
        find_sequences(tmp_path, tmp_path)
