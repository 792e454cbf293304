"""Read KITTI tracking, raw and odometry sequences. Poses refer to the rectified camera 0, as KITTI's labels do."""

from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from .layout import SourceSequence

FPS = 10
CAMERA_HEIGHT_M = 1.65
EARTH_RADIUS_M = 6378137


def read_calibration(path: Path) -> dict[str, np.ndarray]:
    """Return the 3x3 and 3x4 matrices and the 3x1 vectors of `path` by key; the colon after a key is optional."""
    rows = filter(None, map(str.split, path.read_text().splitlines()))
    return {key.rstrip(":"): np.array(values, float).reshape(3, -1) for key, *values in rows if len(values) in (3, 9, 12)}


def build_transform(*blocks: np.ndarray) -> np.ndarray:
    """Return the 4x4 transform whose first three rows start with `blocks`: R, [R | t], or R and t."""
    matrix, transform = np.column_stack(blocks), np.eye(4)
    transform[:3, : matrix.shape[1]] = matrix
    return transform


def build_camera(projection: np.ndarray) -> dict[str, float]:
    """Return the camera file keys for the 3x4 matrix `projection`."""
    (fx, _, cx), (_, fy, cy) = projection[:2, :3].round(3).tolist()
    return {"fx": fx, "fy": fy, "cx": cx, "cy": cy, "height_m": CAMERA_HEIGHT_M}


def compute_camera_poses(oxts: np.ndarray, imu_to_camera: np.ndarray) -> np.ndarray:
    """Return (N, 4, 4) camera-to-world poses in a Mercator projection scaled at the first latitude.

    Rows of `oxts` start with latitude and longitude (degrees), altitude (m), roll, pitch and yaw (radians).
    """
    latitude, longitude = np.radians(oxts[:, :2]).T
    radius_m = EARTH_RADIUS_M * np.cos(latitude[0])
    poses = np.tile(np.eye(4), (len(oxts), 1, 1))
    poses[:, :3, :3] = Rotation.from_euler("xyz", oxts[:, 3:6]).as_matrix()
    poses[:, :3, 3] = np.column_stack([radius_m * longitude, radius_m * np.arcsinh(np.tan(latitude)), oxts[:, 2]])
    return poses @ np.linalg.inv(imu_to_camera)


def read_tracking_sequence(root: Path, name: str, frame_indices: range) -> SourceSequence:
    """Read `frame_indices` of the tracking sequence `name` under `root`/training."""
    directory = root / "training"
    calibration = read_calibration(directory / f"calib/{name}.txt")
    imu_to_camera = np.linalg.multi_dot([build_transform(calibration[key]) for key in ("R_rect", "Tr_velo_cam", "Tr_imu_velo")])
    poses = compute_camera_poses(np.loadtxt(directory / f"oxts/{name}.txt")[frame_indices], imu_to_camera)
    label_rows = []
    for line in filter(str.strip, (directory / f"label_02/{name}.txt").read_text().splitlines()):
        frame_index, fields = line.split(maxsplit=1)
        if int(frame_index) in frame_indices:
            label_rows.append(f"{int(frame_index) - frame_indices.start} {fields}")
    image_paths = [directory / f"image_02/{name}/{index:06}.png" for index in frame_indices]
    return SourceSequence(image_paths, FPS, "dashcam", "kitti", label_rows, build_camera(calibration["P2"]), poses)


def read_raw_sequence(root: Path, name: str, frame_indices: range) -> SourceSequence:
    """Read the images and poses, without the tracklets, of the drive `root`/`name` (DATE/DRIVE)."""
    directory = root / name
    cameras, lidar, imu = (
        read_calibration(directory.parent / f"calib_{pair}.txt") for pair in ("cam_to_cam", "velo_to_cam", "imu_to_velo")
    )
    lidar_to_camera = build_transform(cameras["R_rect_00"]) @ build_transform(lidar["R"], lidar["T"])
    oxts = np.array([np.loadtxt(directory / f"oxts/data/{index:010}.txt") for index in frame_indices])
    poses = compute_camera_poses(oxts, lidar_to_camera @ build_transform(imu["R"], imu["T"]))
    image_paths = [directory / f"image_02/data/{index:010}.png" for index in frame_indices]
    return SourceSequence(image_paths, FPS, "dashcam", camera=build_camera(cameras["P_rect_02"]), poses=poses)


def read_odometry_sequence(root: Path, name: str, frame_indices: range) -> SourceSequence:
    """Read `frame_indices` of the grayscale odometry sequence `name` under `root`/dataset."""
    directory = root / "dataset/sequences" / name
    rows = np.loadtxt(root / f"dataset/poses/{name}.txt")[frame_indices]
    poses = np.array([build_transform(row.reshape(3, 4)) for row in rows])
    camera = build_camera(read_calibration(directory / "calib.txt")["P0"])
    image_paths = [directory / f"image_0/{index:06}.png" for index in frame_indices]
    return SourceSequence(image_paths, FPS, "dashcam", camera=camera, poses=poses)
