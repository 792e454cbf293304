"""Vertical line segments, such as posts and walls, in an image.

They converge on the vertical vanishing point. Together with the horizon it gives the focal length, which object sizes
constrain only weakly; it also gives the roll.
"""

from copy import copy
from dataclasses import replace
from itertools import product

import cv2
import numpy as np

from eventcone_stages.geometry import adjustment
from eventcone_stages.geometry.adjustment import ResidualFn
from eventcone_stages.geometry.camera import Camera, Lens
from eventcone_stages.messages import Frame

MAX_PIXELS = 960 * 540
MIN_LENGTH_PX = 20
"""In the downscaled image. Shorter segments are mostly foliage and overlay text."""
MAX_TILT_DEG = 40.0
MARGIN = 0.004
"""Segments this close to the left or right image border may be the border itself."""
MAX_SEGMENTS = 200
END_SIGMA_PX = 0.4
"""The sigma of an endpoint's distance from the true line."""
TILT_SIGMA_RAD = np.radians(0.4)
"""The sigma of a post's or wall's angle to the vertical."""
INLIER_SIGMAS = 3.0
MIN_SUPPORT, MIN_INLIER_RATIO = 8, 0.25
"""A lower inlier count or inlier ratio can occur by chance."""
MIN_ROAD_ANGLE_RAD = np.radians(8)
"""A segment that points at the road's vanishing point within this angle may be a kerb or a lane line, even on a bend."""
NEIGHBOURHOOD, SEGMENTS_PER_OBJECT = 0.06, 2
"""Segments within this fraction of the image diagonal lean together, as on one facade, and count as the two of a post."""
TYPICAL_DISTORTION = -0.1
BIAS_SIGMAS = np.array([np.radians(1.0), np.radians(1.0), 0.12])
"""Biases common to all segments: the forward and lateral ground slope, and unspecified radial distortion, as the relative
outward shift of a ray per squared sine of its angle to the optical axis. So a long lens has almost none. Nearly all
lenses have barrel distortion, so its mean is `TYPICAL_DISTORTION`."""


class VerticalSegments:
    """The candidate vertical segments of one frame."""

    def __init__(self, frame: Frame) -> None:
        size = np.array(frame.size)
        self._scale = max(float(np.sqrt(size.prod() / MAX_PIXELS)), 1.0)
        self.endpoints = np.zeros((0, 2, 2))
        """(N, 2, 2) pixels."""
        self._weights = np.zeros(0)
        if frame.picture is None:
            return
        small_size = np.maximum(size / self._scale, 8).astype(int)
        lines = cv2.createLineSegmentDetector().detect(np.ascontiguousarray(frame.picture.grey(tuple(small_size))))[0]
        endpoints = self.endpoints if lines is None else lines.reshape(-1, 2, 2) * (size / small_size)
        dx, dy = np.abs(endpoints[:, 1] - endpoints[:, 0]).T
        inside = np.abs(endpoints[:, :, 0].mean(axis=1) / size[0] - 0.5) < 0.5 - MARGIN
        usable = inside & (dy > MIN_LENGTH_PX * self._scale) & (dx < dy * np.tan(np.radians(MAX_TILT_DEG)))
        self.endpoints = endpoints[usable][np.argsort(-dy[usable])[:MAX_SEGMENTS]]
        centres = self.endpoints.mean(axis=1) @ (1, 1j)
        neighbour_counts = (np.abs(centres - centres[:, None]) < NEIGHBOURHOOD * np.hypot(*size)).sum(axis=1)
        self._weights = np.minimum(SEGMENTS_PER_OBJECT / neighbour_counts, 1)

    def drop_road_lines(self, paths: np.ndarray, camera: Camera) -> VerticalSegments:
        """Return a copy without the segments that point where the (N, 2, 2) pixel `paths` meet the horizon of `camera`."""
        rays = camera.lens.unproject(paths).reshape(-1, 2, 3)
        points = np.cross(np.cross(rays[:, 0], rays[:, 1]), camera.ground_normal)
        points = camera.lens.project(points * np.sign(points[:, 2:]))
        if not len(points := points[np.isfinite(points).all(axis=1)]):
            return self
        ends = (self.endpoints - np.median(points, axis=0)) @ (1, 1j)
        keep = np.abs(np.sin(np.angle((ends[:, 1] - ends[:, 0]) * ends.sum(axis=1).conj()))) > np.sin(MIN_ROAD_ANGLE_RAD)
        result = copy(self)
        result.endpoints, result._weights = self.endpoints[keep], self._weights[keep]
        return result

    def find_consensus(self, camera: Camera) -> tuple[Camera, np.ndarray] | None:
        """Return the camera and biases with the most inliers; None if there are too few.

        The search covers the sigmas of `camera` at a fixed horizon, and those of the distortion.
        """
        if len(self.endpoints) < MIN_SUPPORT:
            return None
        best, best_score, support = None, -np.inf, 0
        roll_offsets = np.linspace(-2.5, 2.5, 11)
        rolls_deg = camera.roll_deg + roll_offsets * camera.roll_sigma_deg
        for zoom_offset, distortion_offset in product(np.linspace(-2.5, 2.5, 25), (-2, -1, 0, 1)):
            candidate = adjustment.scale_at_horizon(camera, float(np.exp(zoom_offset * camera.focal_sigma)))
            pitch, rolls, biases = (
                np.radians(candidate.pitch_deg),
                np.radians(rolls_deg),
                BIAS_SIGMAS * (0, 0, distortion_offset),
            )
            normals = np.c_[np.cos(pitch) * np.c_[np.sin(rolls), np.cos(rolls)], np.full(len(rolls), np.sin(pitch))]
            weights = _compute_biweight(self._get_angles(candidate.lens, normals[:, None], biases[2]))
            scores = weights @ self._weights - (zoom_offset**2 + distortion_offset**2 + roll_offsets**2) / 2
            if scores[k := scores.argmax()] > best_score:
                best, best_score = (replace(candidate, roll_deg=float(rolls_deg[k])), biases), scores[k]
                support = int(np.count_nonzero(weights[k]))
        return best if support >= max(MIN_SUPPORT, MIN_INLIER_RATIO * len(self.endpoints)) else None

    def reweight(self, camera: Camera, biases: np.ndarray) -> ResidualFn:
        """Return a residual function for the inliers at `camera`; `biases` are the parameters of `BIAS_SIGMAS`.

        Its last residual is constant, and completes the squares to Tukey's loss, so that two fits' costs are comparable.
        """

        def get_angles(camera: Camera, biases: np.ndarray) -> np.ndarray:
            return self._get_angles(camera.lens, np.array([biases[1], 1, biases[0]]) @ camera.level_from_cam, biases[2])

        biweights = _compute_biweight(angles := get_angles(camera, biases))
        outlier_cost = self._weights @ (INLIER_SIGMAS**2 / 3 * (1 - biweights**1.5) - biweights * angles**2)
        weights, constant = np.sqrt(self._weights * biweights), np.sqrt(abs(outlier_cost))
        return lambda camera, biases: np.r_[weights * get_angles(camera, biases), biases / BIAS_SIGMAS, constant]

    def _get_angles(self, lens: Lens, normal: np.ndarray, distortion_bias: float) -> np.ndarray:
        """Return the (..., N) angles between the segments and the vertical through them, in standard deviations.

        `normal` is the ground normal in camera axes: (3,), or (K, 1, 3) for several candidates.
        """
        rays = lens.unproject(self.endpoints)[:, :2].reshape(-1, 2, 2)
        squared_sines = 1 - 1 / (1 + (rays**2).sum(axis=2, keepdims=True))
        rays = rays / (1 + (TYPICAL_DISTORTION + distortion_bias) * lens.pinhole * squared_sines)
        segment, vertical = rays[:, 1] - rays[:, 0], normal[..., :2] - rays.mean(axis=1) * normal[..., 2:]
        lengths = np.hypot(*segment.T) * np.linalg.norm(vertical, axis=-1) + 1e-12
        sines = (segment[:, 0] * vertical[..., 1] - segment[:, 1] * vertical[..., 0]) / lengths
        return sines / np.hypot(
            TILT_SIGMA_RAD, np.sqrt(2) * END_SIGMA_PX * self._scale / np.hypot(*np.diff(self.endpoints, axis=1)[:, 0].T)
        )


def _compute_biweight(residuals: np.ndarray) -> np.ndarray:
    return np.maximum(1 - (residuals / INLIER_SIGMAS) ** 2, 0) ** 2
