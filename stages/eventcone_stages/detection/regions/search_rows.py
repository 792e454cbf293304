"""The search rows, in which an object on the ground plane can appear, and the expected size of such an object."""

import numpy as np

from eventcone_stages.geometry.camera import Camera

MAX_HEIGHT_M, MIN_RANGE_M = 4.0, 22.0
"""The search rows contain an entire truck at this range or beyond. A nearer truck is still detected by its lower part,
and its track then extends the search."""
ROW_STEPS = 16
"""Rows are rounded outwards to this many steps, so that noise in the ground plane does not change them."""
LOG_HEIGHT_SIGMA = 0.2
"""The standard deviation of log height within one class, including children, vans and box error."""
TYPICAL_HEIGHT_M = 1.5
"""The height of a car, the lowest of the common road users."""
FAR_ROW_STEPS = 128
"""The number of sampled rows. From a dashcam, the far rows are only a few percent of the image."""
_TOP_AND_BOTTOM = np.array([[0.5, 0, 0.5, 0], [0, 1, 0, 0], [0.5, 0, 0.5, 0], [0, 0, 0, 1]])


def compute_search_rows(camera: Camera | None, scene_mask: np.ndarray | None) -> tuple[float, float]:
    """Return the top and bottom search rows for `camera` and `scene_mask`, as fractions of the image height."""
    top, bottom = 0.0, 1.0
    if scene_mask is not None and scene_mask.any():
        valid_rows = np.flatnonzero(scene_mask.any(axis=1))
        top, bottom = valid_rows[0] / len(scene_mask), (valid_rows[-1] + 2) / len(scene_mask)
    if camera is not None:
        width, height = camera.lens.image_size
        rows = np.arange(ROW_STEPS + 1) / ROW_STEPS
        grid = np.stack(np.meshgrid([0, width / 2, width], rows * height), axis=-1)
        rays = camera.lens.unproject(grid) @ camera.level_from_cam.T
        depressions = np.arctan2(rays[:, 1], np.hypot(rays[:, 0], rays[:, 2])).reshape(-1, 3).max(axis=1)
        min_depression = min(np.arctan2(camera.height_m - MAX_HEIGHT_M, MIN_RANGE_M), -0.03) - 2 * np.radians(
            camera.pitch_sigma_deg
        )
        top = max(top, rows[max(int(np.argmax(depressions > min_depression)) - 1, 0)])
    bottom = min(np.ceil(bottom * ROW_STEPS) / ROW_STEPS, 1.0)
    return float(np.clip(np.floor(top * ROW_STEPS) / ROW_STEPS, 0, max(bottom - 0.3, 0))), float(bottom)


def _compute_heights_px(camera: Camera) -> np.ndarray:
    """Return the (rows, 3) height of `TYPICAL_HEIGHT_M` on the ground at the left, centre and right; NaN above the horizon."""
    width, height = camera.lens.image_size
    pixels = np.stack(np.meshgrid([0, width / 2, width], np.linspace(0, height, FAR_ROW_STEPS + 1)), axis=-1)
    return TYPICAL_HEIGHT_M * camera.lens.fy / camera.project_to_ground(pixels)[:, 2].reshape(-1, 3)


def compute_far_fraction(camera: Camera, max_height_px: float) -> float:
    """Return the fraction of the image of `camera` that is ground on which `TYPICAL_HEIGHT_M` is below `max_height_px`."""
    return float((_compute_heights_px(camera) < max_height_px).mean())


def compute_far_rows(camera: Camera, min_height_px: float, max_height_px: float) -> tuple[float, float]:
    """Return the top and bottom rows, as fractions of the image height, that hold the objects of `TYPICAL_HEIGHT_M` on
    the ground plane of `camera` whose height in pixels is in the given range. Both are 0 if there are none."""
    height, heights_px = camera.lens.image_size[1], _compute_heights_px(camera)
    bottoms = (
        np.flatnonzero(((heights_px >= min_height_px) & (heights_px <= max_height_px)).any(axis=1)) * height / FAR_ROW_STEPS
    )
    if not len(bottoms):
        return 0.0, 0.0
    margin_px = max(camera.lens.fy * np.radians(camera.pitch_sigma_deg), height / FAR_ROW_STEPS)
    top, bottom = bottoms.min() - max_height_px - margin_px, bottoms.max() + margin_px
    return max(float(top) / height, 0.0), min(float(bottom) / height, 1.0)


def compute_size_residual(camera: Camera, boxes: np.ndarray, heights_m: np.ndarray) -> np.ndarray:
    """Return the (N,) residual, in sigmas, between the bottom edge of `boxes` (pixels) and the ground plane of
    `camera`, for objects of `heights_m`. It is positive for a box that is too small."""
    rays = camera.lens.unproject(boxes @ _TOP_AND_BOTTOM) @ camera.level_from_cam.T
    top_tangent, bottom_tangent = (rays[:, 1] / np.hypot(rays[:, 0], rays[:, 2])).reshape(-1, 2).T
    expected = (bottom_tangent - top_tangent) * camera.height_m / heights_m
    relative_sigma = np.hypot(LOG_HEIGHT_SIGMA, camera.height_sigma_m / camera.height_m)
    slope_sigma = np.radians(np.hypot(camera.pitch_sigma_deg, 1.0))  # distant ground deviates from the plane
    return (bottom_tangent - expected) / np.hypot(relative_sigma * expected, slope_sigma)
