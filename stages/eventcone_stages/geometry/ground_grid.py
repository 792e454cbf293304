"""A world-aligned grid on the ground, projected into a camera's image."""

from typing import NamedTuple

import numpy as np

from eventcone_stages.geometry import cuboids
from eventcone_stages.geometry.camera import Camera

MIN_CELL_PX = 3.0
"""The grid ends where a cell's projected height is below this."""


class GroundGrid(NamedTuple):
    """Lines at the multiples of `step_m` on both world axes, within `radius_m` of the camera."""

    step_m: int
    radius_m: float
    lines: list[tuple[int, np.ndarray]]
    """The multiple of each line, and its (N, 2) vertices in scaled pixels. They may be outside the image."""


def project_world_points(camera: Camera, world_from_cam: np.ndarray, world_m: np.ndarray) -> np.ndarray:
    """Return the (..., 2) pixels of the (..., 3) points `world_m`; NaN for those not in front of `camera`."""
    points = cuboids.to_camera_axes(world_m, world_from_cam)
    return np.where(points[..., 2:] > cuboids.NEAR_M, cuboids.project_clamped(points, camera.lens), np.nan)


def compute_ground_grid(camera: Camera, world_from_cam: np.ndarray, scale: float) -> GroundGrid:
    """Return the grid for `camera` at the pose `world_from_cam`, in its image resized by `scale`."""
    x, _, z = world_from_cam[:3, 3]
    step_m = next((step for step in (1, 2, 5, 10, 20) if camera.height_m < 9 * step), 50)
    radius_m = float(np.sqrt(camera.lens.fy * scale * camera.height_m * step_m / MIN_CELL_PX))
    offsets = np.arange(-(radius_m // step_m), radius_m // step_m + 1)
    multiples_x, multiples_z = x // step_m + offsets, z // step_m + offsets
    grid_x, grid_z = np.meshgrid(multiples_x * step_m, multiples_z * step_m)
    pixels = project_world_points(camera, world_from_cam, np.dstack([grid_x, 0 * grid_x, grid_z])) * scale
    pixels[np.hypot(grid_x - x, grid_z - z) > radius_m] = np.nan
    all_lines = zip([*multiples_z, *multiples_x], [*pixels, *pixels.swapaxes(0, 1)], strict=True)
    lines = [(int(multiple), line[np.isfinite(line[:, 0])]) for multiple, line in all_lines]
    return GroundGrid(step_m, radius_m, [(multiple, line) for multiple, line in lines if len(line) > 1])
