"""The view of a fixed camera that has turned, in the form that track samples store."""

from typing import NamedTuple

import numpy as np

from eventcone_stages.geometry.homography import transform_points
from eventcone_stages.messages import Pose


class CameraView(NamedTuple):
    """Two (3, 3) homographies by rows. Both are empty if the view has no known relation to the first."""

    reference_from_image: tuple[float, ...] = ()
    """As in `Pose`."""
    image_from_ground: tuple[float, ...] = ()
    """From world x and z to pixels, without lens distortion. The third coordinate is the depth in metres."""

    @classmethod
    def from_pose(cls, pose: Pose) -> CameraView | None:
        """Return the view of `pose`, or None if that is the camera's first."""
        if pose.reference_from_image is None:
            return None
        if np.isnan(pose.reference_from_image).any():
            return cls()
        projection = pose.camera.lens.matrix @ np.linalg.inv(pose.world_from_cam)[:3, [0, 2, 3]]
        return cls(tuple(pose.reference_from_image.ravel().tolist()), tuple(projection.ravel().tolist()))

    @property
    def is_known(self) -> bool:
        return bool(self.reference_from_image)

    @property
    def image_from_reference(self) -> np.ndarray:
        """The (3, 3) homography from the first view's pixels. The view must be known."""
        return np.linalg.inv(np.reshape(self.reference_from_image, (3, 3)))

    def to_image(self, pixels: np.ndarray) -> np.ndarray:
        """Map (N, 2) `pixels` of the first view to this one; NaN where that is impossible."""
        return transform_points(self.image_from_reference, pixels) if self.is_known else pixels * np.nan


def has_turned(earlier: CameraView | None, later: CameraView | None) -> bool:
    """Return whether the camera has rotated or zoomed between two views. A new calibration alone is neither."""
    return (earlier and earlier.reference_from_image) != (later and later.reference_from_image)
