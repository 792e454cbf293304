"""What a fixed camera's summary says about its ground plane."""

from typing import Any

import numpy as np

from eventcone_stages.geometry.camera import Camera
from eventcone_stages.geometry.speed_area import compute_speed_area


def summarize_ground(
    camera: Camera, world_from_cam: np.ndarray, reference_from_image: np.ndarray | None = None
) -> dict[str, Any]:
    """Return the entries `speed_area` and `image_from_ground` of `camera`; each is None if it is unknown.

    `world_from_cam` and `reference_from_image` are as in `Pose`. The homography maps to fractions of the first view.
    """
    area, projection = compute_speed_area(camera), camera.lens.matrix @ np.linalg.inv(world_from_cam)[:3, [0, 2, 3]]
    projection = projection if reference_from_image is None else reference_from_image @ projection
    homography = (projection / np.c_[[*camera.lens.image_size, 1]]).round(6)
    return {
        "speed_area": None if area is None else area.round(3).tolist(),
        "image_from_ground": homography.tolist() if np.isfinite(homography).all() else None,
    }
