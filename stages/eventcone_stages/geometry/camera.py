"""The camera model: intrinsics, mount over the ground, and their uncertainties.

Camera axes are x right, y down, z forward. Level axes are the same without the mount's pitch and roll, so that y is
vertical. Pixel coordinates refer to the image as a player displays it.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import cv2
import numpy as np

Origin = Literal["given", "estimated", "assumed"]


@dataclass(frozen=True)
class Lens:
    """Camera intrinsics: converts between pixels and rays."""

    image_size: tuple[int, int]
    fx: float
    fy: float
    cx: float
    cy: float
    distortion: tuple[float, ...] = ()
    """OpenCV's coefficients: k1, k2, p1, p2, ...; for a fisheye, k1 to k4."""
    fisheye: bool = False

    @cached_property
    def matrix(self) -> np.ndarray:
        """The (3, 3) intrinsic matrix."""
        return np.array([[self.fx, 0, self.cx], [0, self.fy, self.cy], [0, 0, 1]], float)

    @property
    def pinhole(self) -> bool:
        """True if the lens has no distortion."""
        return not self.fisheye and not any(self.distortion)

    @cached_property
    def _coefficients(self) -> np.ndarray:
        return np.pad(np.array(self.distortion, float), (0, (4 if self.fisheye else 14) - len(self.distortion)))

    def unproject(self, pixels: np.ndarray) -> np.ndarray:
        """Unproject (N, 2) `pixels` to (N, 3) undistorted rays in camera axes, with z = 1."""
        pixels = np.asarray(pixels, float).reshape(-1, 2)
        rays = np.ones((len(pixels), 3))
        if self.pinhole or not len(pixels):
            rays[:, :2] = (pixels - (self.cx, self.cy)) / (self.fx, self.fy)
        else:
            undistort = cv2.fisheye.undistortPoints if self.fisheye else cv2.undistortPoints
            criteria = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 30, 1e-6)
            rays[:, :2] = undistort(pixels[:, None].copy(), self.matrix, self._coefficients, criteria=criteria)[:, 0]
        return rays

    def project(self, points: np.ndarray) -> np.ndarray:
        """Project (N, 3) `points` in camera axes to (N, 2) pixels; NaN for a point not in front of the camera."""
        points = np.asarray(points, float).reshape(-1, 3)
        normalized = points[:, :2] / np.where(points[:, 2:] > 1e-6, points[:, 2:], np.nan)
        if self.pinhole or not len(points):
            return normalized * (self.fx, self.fy) + (self.cx, self.cy)
        if self.fisheye:
            return cv2.fisheye.distortPoints(normalized[:, None], self.matrix, self._coefficients)[:, 0]
        rays, zeros = np.c_[normalized, np.ones(len(normalized))], np.zeros(3)
        return cv2.projectPoints(rays, zeros, zeros, self.matrix, self._coefficients)[0][:, 0]


@dataclass(frozen=True)
class Camera:
    """A lens on a mount, with the standard deviation of each value."""

    lens: Lens
    height_m: float
    pitch_deg: float = 0.0
    """Positive looks down."""
    roll_deg: float = 0.0
    """Positive turns the camera clockwise as seen from behind, so the horizon rises to the right."""
    yaw_deg: float = 0.0
    """On a vehicle: how far the camera points to the right of the direction of travel."""
    focal_sigma: float = 0.0
    """As a fraction of the focal length."""
    height_sigma_m: float = 0.0
    pitch_sigma_deg: float = 0.0
    roll_sigma_deg: float = 0.0
    origins: Mapping[str, Origin] = field(default_factory=dict)
    """The origin of each of `focal`, `height`, `pitch` and `roll`."""

    @cached_property
    def level_from_cam(self) -> np.ndarray:
        """The (3, 3) rotation from camera axes to level axes."""
        pitch, roll = np.radians([self.pitch_deg, self.roll_deg])
        pitch_rotation = np.array([[1, 0, 0], [0, np.cos(pitch), np.sin(pitch)], [0, -np.sin(pitch), np.cos(pitch)]])
        roll_rotation = np.array([[np.cos(roll), -np.sin(roll), 0], [np.sin(roll), np.cos(roll), 0], [0, 0, 1]])
        return pitch_rotation @ roll_rotation

    @property
    def ground_normal(self) -> np.ndarray:
        """The ground's (3,) unit normal in camera axes: p is on the ground when `ground_normal @ p == height_m`."""
        return self.level_from_cam[1]

    def project_to_ground(self, pixels: np.ndarray) -> np.ndarray:
        """Back-project (N, 2) `pixels` to (N, 3) ground points in camera axes; NaN above the horizon."""
        rays = self.lens.unproject(pixels)
        normal_component = rays @ self.ground_normal
        return rays * (self.height_m / np.where(normal_component > 1e-6, normal_component, np.nan))[:, None]
