"""Applies a displacement of a fixed camera's view to its calibration."""

from dataclasses import dataclass, replace

import numpy as np

from eventcone_stages.geometry import adjustment
from eventcone_stages.geometry.camera import Camera
from eventcone_stages.geometry.homography import is_inside, make_grid, to_homogeneous, transform_points

MIN_ZOOM = 0.005
"""A smaller relative change of the focal length is measurement noise."""
MIN_SHARED_POINTS = 20
ROTATION_SIGMA_DEG = 0.15
"""The sigma that a measured displacement adds to the angles."""


@dataclass(frozen=True)
class CameraDisplacement:
    """A rotation and zoom of a fixed camera."""

    old_from_new: np.ndarray | None
    """The homography from the new view's pixels to the old view's; None if they have no matches."""
    returned: bool = False
    """The old view is the last one in which the camera's orientation was known."""

    def apply_to(self, camera: Camera) -> Camera:
        """Return `camera` with the rotation and zoom of this displacement, and with their uncertainty."""
        old, pixels = self._sample_rays(camera)
        zoom = 1.0
        for _ in range(3):
            zoom *= _get_extent(_normalize(adjustment.scale_focal_length(camera, zoom).lens.unproject(pixels))) / _get_extent(
                old
            )
        moved = adjustment.scale_focal_length(camera, zoom) if abs(np.log(zoom)) > MIN_ZOOM else camera
        left, _, right = np.linalg.svd(old.T @ _normalize(moved.lens.unproject(pixels)))
        level_from_new = camera.level_from_cam @ left @ np.diag([1, 1, np.linalg.det(left @ right)]) @ right
        normal, forward = level_from_new[1], level_from_new[:, 2]
        angles = np.arcsin(normal[2]), np.arctan2(normal[0], normal[1]), np.arctan2(forward[0], forward[2])
        pitch_deg, roll_deg, yaw_deg = np.degrees(angles).tolist()
        moved = replace(moved, pitch_deg=pitch_deg, roll_deg=roll_deg, yaw_deg=(camera.yaw_deg + yaw_deg + 180) % 360 - 180)
        sigmas = adjustment.get_sigmas(moved)
        sigmas[2:] = np.hypot(sigmas[2:], np.radians(ROTATION_SIGMA_DEG))
        changed = ("pitch", "roll", *(("focal",) if moved.lens != camera.lens else ()))
        origins = {**camera.origins, **{name: "estimated" for name in changed if camera.origins.get(name) == "given"}}
        return replace(adjustment.with_sigmas(moved, sigmas), origins=origins)  # type: ignore[arg-type]

    def _sample_rays(self, camera: Camera) -> tuple[np.ndarray, np.ndarray]:
        """Return (N, 3) unit rays of `camera`, and their (N, 2) pixels in the new view.

        Both views see their common area symmetrically, so there a wrong focal length does not appear as a zoom.
        """
        assert self.old_from_new is not None
        lens, pixels = camera.lens, make_grid(camera.lens.image_size)
        old_pixels = transform_points(self.old_from_new, pixels)
        if (is_shared := is_inside(old_pixels, lens.image_size)).sum() >= MIN_SHARED_POINTS:
            return _normalize(lens.unproject(old_pixels[is_shared])), pixels[is_shared]
        return _normalize(to_homogeneous(pixels) @ np.linalg.solve(lens.matrix, self.old_from_new).T), pixels


def _normalize(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def _get_extent(rays: np.ndarray) -> float:
    return float(np.sqrt(rays.var(axis=0).sum()))
