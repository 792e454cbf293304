"""Camera poses from a KITTI odometry file: a row a frame, the top three rows of world-from-camera."""

from pathlib import Path

import numpy as np

from eventcone_stages.geometry.camera import Camera
from eventcone_stages.messages import Pose, Stamp
from eventcone_stages.parsing.tables import Table, read_table_chunks

STILL_MPS = 0.2
"""GPS and inertial poses of a standing car wander more slowly than this."""
SPEED_SIGMA_MPS = 0.1
"""A good odometer's error, with one percent of the speed on top."""
SMOOTHING_S = 0.2
"""To each side. Poses are seldom taken at the very moment of their frames, which makes single steps uneven."""
UNKNOWN_SIGMA_MPS = 30.0
"""Any road speed: on the first frame no time has passed, and after the last row nothing is known."""
_ROTATION_TOLERANCE = 0.02  # admits numbers rounded to two places

_NAMES = ("r11", "r12", "r13", "tx", "r21", "r22", "r23", "ty", "r31", "r32", "r33", "tz")


def read_poses(path: Path) -> np.ndarray:
    """Return the (N, 4, 4) world-from-camera transforms in the file at `path`, in metres."""
    return np.concatenate(
        [_parse_transforms(chunk) for chunk in read_table_chunks(path, dict.fromkeys(_NAMES, ()), headerless=_NAMES)]
    )


def _parse_transforms(table: Table) -> np.ndarray:
    poses = np.tile(np.eye(4), (len(table), 1, 1))
    poses[:, :3] = np.column_stack([table.parse_numbers(name) for name in _NAMES]).reshape(-1, 3, 4)
    left, singular_values, right = np.linalg.svd(poses[:, :3, :3])
    poses[:, :3, :3] = left @ right
    is_rigid = (abs(singular_values - 1) < _ROTATION_TOLERANCE).all(axis=1) & (np.linalg.det(poses[:, :3, :3]) > 0)
    table.check_rows(is_rigid, "this is not a pose; a row is 12 numbers, a 3x4 matrix of rotation and position, row by row")
    return poses


def make_pose(poses: np.ndarray, stamp: Stamp, previous_stamp: Stamp | None, camera: Camera) -> Pose:
    """Return the pose for `stamp` from the (N, 4, 4) `poses`, with the speed over the rows around it.

    `previous_stamp` gives the time between rows.
    """
    if stamp.index >= len(poses):
        return Pose(stamp, poses[-1].copy(), "lost", camera, 0.0, UNKNOWN_SIGMA_MPS)
    world_from_cam = poses[stamp.index].copy()
    if previous_stamp is None or previous_stamp.segment != stamp.segment:
        next_step_m = np.linalg.norm(poses[min(stamp.index + 1, len(poses) - 1), :3, 3] - world_from_cam[:3, 3])
        return Pose(stamp, world_from_cam, "moving" if next_step_m > 0.02 else "still", camera, 0.0, UNKNOWN_SIGMA_MPS)
    step_s = stamp.time_s - previous_stamp.time_s
    radius = max(round(SMOOTHING_S / step_s), 1)
    steps_m = np.diff(poses[max(stamp.index - radius, 0) : stamp.index + radius + 1, :3, 3], axis=0)
    velocity_mps = steps_m.mean(axis=0) / step_s
    speed_mps = float(np.linalg.norm(velocity_mps))
    sigma_mps = SPEED_SIGMA_MPS + 0.01 * speed_mps + float(np.linalg.norm(steps_m.std(axis=0))) / step_s / len(steps_m)
    sign = -1.0 if velocity_mps @ world_from_cam[:3, 2] < 0 else 1.0
    return Pose(stamp, world_from_cam, "moving" if speed_mps > STILL_MPS else "still", camera, sign * speed_mps, sigma_mps)
