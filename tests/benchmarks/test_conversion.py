"""Conversion of synthetic files in the public data sets' layouts."""

import math

import av
import cv2
import numpy as np
import pytest
import yaml
from conversion.kitti import read_odometry_sequence, read_raw_sequence, read_tracking_sequence
from conversion.layout import write_sequence
from conversion.mot import read_mot17_sequence

PROJECTION = "700 0 32 0 0 710 24 0 0 0 1 0"
IDENTITY = "1 0 0 0 1 0 0 0 1"
# Northwards at latitude 49 degrees, 1 m per frame.
OXTS_ROWS = [f"{49 + math.degrees(index / 6378137)} 8 100 0 0 {math.pi / 2}" for index in range(3)]
TRACKING_FILES = {
    "training/calib/00.txt": f"P2: {PROJECTION}\nR_rect {IDENTITY}\nTr_velo_cam 0 -1 0 0 0 0 -1 0 1 0 0 0\n"
    "Tr_imu_velo 1 0 0 -1 0 1 0 0 0 0 1 0",
    "training/oxts/00.txt": "\n".join(OXTS_ROWS),
    "training/label_02/00.txt": "2 0 Car\n3 0 Car\n",
}
RAW_FILES = {
    "calib_cam_to_cam.txt": f"calib_time: 09-Jan-2012 13:57:47\nR_rect_00: {IDENTITY}\nP_rect_02: {PROJECTION}",
    "calib_velo_to_cam.txt": "R: 0 -1 0 0 0 -1 1 0 0\nT: 0 0 0",
    "calib_imu_to_velo.txt": f"R: {IDENTITY}\nT: -1 0 0",
    **{f"00/oxts/data/{index:010}.txt": row for index, row in enumerate(OXTS_ROWS)},
}
ODOMETRY_FILES = {
    "dataset/sequences/00/calib.txt": f"P0: {PROJECTION}",
    "dataset/poses/00.txt": "\n".join(f"1 0 0 0 0 1 0 0 0 0 1 {index}" for index in range(5, 9)),
}


def write_files(root, files, image_pattern):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    (root / image_pattern).parent.mkdir(parents=True)
    for index in range(4):
        cv2.imwrite(str(root / image_pattern.format(index)), np.zeros((49, 64, 3), np.uint8))


@pytest.mark.parametrize(
    ("read_sequence", "files", "image_pattern", "expected_labels"),
    [
        (read_tracking_sequence, TRACKING_FILES, "training/image_02/00/{:06}.png", ["2 0 Car"]),
        (read_raw_sequence, RAW_FILES, "00/image_02/data/{:010}.png", []),
        (read_odometry_sequence, ODOMETRY_FILES, "dataset/sequences/00/image_0/{:06}.png", []),
    ],
    ids=["tracking", "raw", "odometry"],
)
def test_kitti_forward_motion_is_along_camera_z(tmp_path, read_sequence, files, image_pattern, expected_labels):
    write_files(tmp_path, files, image_pattern)
    sequence, output_directory = read_sequence(tmp_path, "00", range(3)), tmp_path / "output"
    write_sequence(sequence, output_directory, include_video=True)
    expected_poses = [[1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, index] for index in range(3)]
    np.testing.assert_allclose(np.loadtxt(output_directory / "poses.txt"), expected_poses, atol=1e-4)
    expected_camera = {"image_size": [64, 48], "fx": 700, "fy": 710, "cx": 32, "cy": 24, "height_m": 1.65}
    assert yaml.safe_load((output_directory / "camera.yaml").read_text()) == expected_camera
    assert sequence.label_rows == expected_labels
    with av.open(str(output_directory / "video.mp4")) as container:
        assert [frame.time for frame in container.decode(video=0)] == pytest.approx([0, 0.1, 0.2])


def test_mot_frame_range_is_renumbered_from_one(tmp_path):
    labels = "".join(f"{number},7,{number}0,0,5,9,1,1,1\n" for number in range(1, 5))
    write_files(tmp_path, {"train/name/gt/gt.txt": labels}, "train/name/img1/{:06}.jpg")
    sequence = read_mot17_sequence(tmp_path, "name", range(1, 3))
    assert sequence.label_rows == ["1,7,20,0,5,9,1,1,1", "2,7,30,0,5,9,1,1,1"]
    assert [path.name for path in sequence.image_paths] == ["000002.jpg", "000003.jpg"]
