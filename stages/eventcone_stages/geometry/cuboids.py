"""Upright cuboids in world axes: x right, y down, z forward."""

import numpy as np

from eventcone_stages.geometry.camera import Camera, Lens

VEHICLE_PROFILE = np.array([[0.40, 0.5, 0.0], [0.48, 0.48, 0.2], [0.48, 0.48, 0.55], [0.25, 0.38, 1.0]])
"""A vehicle's profile, as corners mirrored to all four sides, in fractions of length, width and height: the tyres, the
bottom and top of the bumpers, and the roof. A full cuboid would project taller than a tight box, which overestimates
the range."""
PEDESTRIAN_PROFILE = np.array([[0.25, 0.25, 0.0], [0.5, 0.5, 0.5], [0.1, 0.1, 1.0]])
"""A pedestrian's profile in the same form: feet, arms and head."""
UNIT_CORNERS = np.array([(x, y, z) for y in (0, -1) for x, z in ((-0.5, 0.5), (0.5, 0.5), (0.5, -0.5), (-0.5, -0.5))])
"""(8, 3) the footprint and then the roof, each as front left, front right, rear right, rear left."""
NEAR_M = 0.3
"""The near plane. Smaller depths are clamped to it, so that a car beside the camera still has a projection."""


def make_yaw_rotation(heading_rad: np.ndarray | float) -> np.ndarray:
    """Return (..., 3, 3) rotations from object axes to world axes for `heading_rad`, from world z towards x."""
    cos, sin = np.cos(heading_rad), np.sin(heading_rad)
    rotation = np.zeros((*np.shape(cos), 3, 3))
    rotation[..., 0, 0] = rotation[..., 2, 2] = cos
    rotation[..., 0, 2], rotation[..., 2, 0], rotation[..., 1, 1] = sin, -sin, 1
    return rotation


def compute_corners(
    position_m: np.ndarray, size_m: np.ndarray, heading_rad: np.ndarray, unit_corners: np.ndarray = UNIT_CORNERS
) -> np.ndarray:
    """Return (N, 8, 3) world corners from the footprint centres `position_m` (N, 3), `size_m` (N, 3) as length, width
    and height, and `heading_rad` (N,)."""
    return position_m[:, None] + (unit_corners * size_m[:, None, [1, 2, 0]]) @ make_yaw_rotation(heading_rad).transpose(0, 2, 1)


def make_camera_pose(camera: Camera, position_m: tuple[float, float] = (0.0, 0.0), heading_rad: float = 0.0) -> np.ndarray:
    """Return the (4, 4) `world_from_cam` of `camera` above world (x, z) = `position_m`, facing `heading_rad`."""
    world_from_cam = np.eye(4)
    world_from_cam[:3, :3] = make_yaw_rotation(heading_rad) @ camera.level_from_cam
    world_from_cam[:3, 3] = position_m[0], -camera.height_m, position_m[1]
    return world_from_cam


def to_camera_axes(points: np.ndarray, world_from_cam: np.ndarray) -> np.ndarray:
    """Transform (..., 3) world `points` to the camera axes of the (4, 4) pose `world_from_cam`."""
    return (points - world_from_cam[:3, 3]) @ world_from_cam[:3, :3]


def project_clamped(points: np.ndarray, lens: Lens) -> np.ndarray:
    """Project (..., 3) `points` in camera axes through `lens` to (..., 2) pixels.

    A point beside or behind the camera projects beyond the nearest image border.
    """
    points = np.maximum(points, (-np.inf, -np.inf, NEAR_M))
    if not lens.pinhole and not lens.fisheye:
        # Far outside the image the distortion polynomial is not monotonic, and maps points back into it.
        limit = 1.15 * np.abs(lens.unproject(np.array([(0, 0), lens.image_size]))[:, :2]).max(axis=0)
        points[..., :2] = points[..., :2].clip(-limit * points[..., 2:], limit * points[..., 2:])
    return lens.project(points).reshape(*points.shape[:-1], 2)
