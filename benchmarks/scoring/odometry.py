"""KITTI's relative pose error on short segments, without scale alignment."""

import math
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import numpy as np

from .sequences import Sequence

SEGMENT_LENGTHS_M = range(20, 101, 20)
START_STRIDE_FRAMES = 5


def read_poses(path: Path) -> np.ndarray:
    """Return the (N, 4, 4) camera-to-world transforms of `path`, which has 12 values per row."""
    rows = np.loadtxt(path, ndmin=2)
    poses = np.tile(np.eye(4), (len(rows), 1, 1))
    poses[:, :3] = rows.reshape(-1, 3, 4)
    return poses


def compute_segment_errors(expected: np.ndarray, actual: np.ndarray) -> Iterator[tuple[float, float]]:
    """Yield (metres per metre, degrees per metre) for each segment of two (N, 4, 4) trajectories."""
    positions = expected[:, :3, 3]
    distances_m = np.linalg.norm(np.diff(positions, axis=0, prepend=positions[:1]), axis=1).cumsum()
    for start, length_m in product(range(0, len(expected), START_STRIDE_FRAMES), SEGMENT_LENGTHS_M):
        end = distances_m.searchsorted(distances_m[start] + length_m)
        if end == len(expected):
            continue
        residual = np.linalg.inv(actual[end]) @ actual[start] @ np.linalg.inv(expected[start]) @ expected[end]
        cosine = (residual[:3, :3].trace() - 1) / 2
        yield math.hypot(*residual[:3, 3]) / length_m, math.degrees(math.acos(max(-1, min(1, cosine)))) / length_m


def compute_drift_metrics(sequences: list[Sequence]) -> dict[str, float]:
    """Return the mean drift over all segments of the `sequences` that have true and estimated poses."""
    errors = []
    for sequence in sequences:
        paths = sequence.data_directory / "poses.txt", sequence.results_directory / "poses.txt"
        if not all(path.exists() for path in paths):
            continue
        expected, actual = map(read_poses, paths)
        if len(actual) != len(expected):
            raise ValueError(f"{paths[1]} has {len(actual)} poses; expected {len(expected)}")
        errors.extend(compute_segment_errors(expected, actual))
    if not errors:
        return {}
    translation, rotation = np.mean(errors, axis=0).tolist()
    return {"odometry.drift_percent": 100 * translation, "odometry.degrees_per_100m": 100 * rotation}
