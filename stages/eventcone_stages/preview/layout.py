"""Track cuboids in the level camera frame, and their recent trajectories."""

from collections import deque
from dataclasses import dataclass

import numpy as np

from eventcone_stages.geometry import cuboids
from eventcone_stages.geometry.boxes import get_bottom_centers
from eventcone_stages.messages import TrackFrame

TRAJECTORY_STEP_S = 0.15
"""Sampling interval of a trajectory, so that its cost is independent of the frame rate."""


@dataclass(frozen=True)
class TrackLayout:
    """One frame's tracks in the level frame: the camera frame with pitch and roll removed."""

    world_from_level: np.ndarray
    """(4, 4)"""
    is_metric: np.ndarray
    """(N,) bool: the track has a metric position and size."""
    corners: np.ndarray
    """(N, 8, 3) as in `cuboids.corners`. A track with no heading is aligned with the line of sight."""
    velocity_mps: np.ndarray
    """(N, 3)"""

    @classmethod
    def from_tracks(cls, tracks: TrackFrame) -> TrackLayout:
        """Transform `tracks` from the world frame to the level frame."""
        world_from_level = tracks.pose.world_from_cam.copy()
        rotation = world_from_level[:3, :3] = world_from_level[:3, :3] @ tracks.ground.camera.level_from_cam.T
        position_m = cuboids.to_camera_axes(tracks.position_m, world_from_level)
        forward = cuboids.make_yaw_rotation(tracks.heading_rad)[:, :, 2] @ rotation
        forward = np.where(np.isfinite(forward), forward, position_m)
        corners = cuboids.compute_corners(position_m, tracks.size_m, np.arctan2(forward[:, 0], forward[:, 2]))
        return cls(world_from_level, np.isfinite(corners).all(axis=(1, 2)), corners, tracks.velocity_mps @ rotation)


@dataclass(frozen=True)
class TrajectoryPoints:
    """All trajectories of one frame, in one array so that one call projects them."""

    points: np.ndarray
    """(K, 5) world x, y, z (NaN where unknown) and the box's bottom-centre pixel."""
    slices: dict[int, slice]
    """By track row: the slice of `points` for that track, ending at the current frame."""


class TrajectoryBuffer:
    """The trajectory of each moving track over the last `length_s` seconds.

    A trajectory is the velocity integrated backwards from the current position. Past positions would oscillate with the
    range noise, and be discontinuous whenever the camera estimate changes.
    """

    def __init__(self, length_s: float) -> None:
        self._length_s = length_s
        self._points: dict[int, deque[list[float]]] = {}
        """By track id: rows of time, integrated velocity and bottom-centre pixel. The last is the latest frame's."""

    def update(self, tracks: TrackFrame) -> TrajectoryPoints:
        """Append the next frame's `tracks` and return the trajectories of those that are not parked."""
        now_s = tracks.stamp.time_s
        since_s = np.inf if tracks.pose.cut else now_s - self._length_s
        self._points = {k: points for k, points in self._points.items() if points[-1][0] > since_s}
        rows, slices = np.flatnonzero(~tracks.parked), {}
        all_points: list[list[float]] = []
        columns = (tracks.ids, np.nan_to_num(tracks.velocity_mps), get_bottom_centers(tracks.boxes))
        for row, track_id, velocity, pixel in zip(rows.tolist(), *(c[rows].tolist() for c in columns), strict=True):
            points = self._points.setdefault(track_id, deque([[now_s, 0.0, 0.0, 0.0, *pixel]]))
            last = points[-1]
            if len(points) > 1 and last[0] - points[-2][0] < TRAJECTORY_STEP_S:
                points.pop()
            points.append(
                [now_s, *(total + v * (now_s - last[0]) for total, v in zip(last[1:], velocity, strict=False)), *pixel]
            )
            while len(points) > 1 and points[0][0] <= since_s:
                points.popleft()
            slices[row] = slice(len(all_points), len(all_points) + len(points))
            all_points += points
        table, counts = np.array(all_points).reshape(-1, 6)[:, 1:], [span.stop - span.start for span in slices.values()]
        table[:, :3] += (tracks.position_m[rows] - table[np.cumsum(counts, dtype=int) - 1, :3]).repeat(counts, axis=0)
        return TrajectoryPoints(table, slices)
