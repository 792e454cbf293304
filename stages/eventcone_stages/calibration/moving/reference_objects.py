"""Reference objects of known size, and the ground plane fit to them.

Only boxes and class sizes are used. Positions were computed from an earlier plane, and would only reinforce it.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from eventcone_stages.geometry.camera import Camera, Lens
from eventcone_stages.messages import Batch, Objects

MIN_SCORE = 0.5
MIN_HEIGHT = 0.02
"""As a fraction of the focal length: a car at 75 m. Smaller boxes are dominated by quantisation."""
EDGE_SIGMA = 0.035
"""Of a box's edges, as a fraction of its height."""
TERRAIN_SIGMA_M = 0.05
LATERAL_SIGMA = 0.05
FORWARD_SIGMA = 0.004
"""The deviation of real ground from a plane: a constant for kerbs, per lateral metre for camber and verges, and per
forward metre for changes of slope."""
OUTLIER_SIGMAS = 2.5


@dataclass(frozen=True, eq=False)
class ReferenceObjects(Batch):
    """Confident detections of known size whose top and bottom edges are visible."""

    boxes: np.ndarray
    """(N, 4) in the frame's pixels."""
    size_m: np.ndarray
    """(N, 3) the typical length, width and height of the object's subclasses, or else of its class."""
    spread: np.ndarray
    """(N,) the relative standard deviation of that size."""
    weights: np.ndarray
    """(N,) each row's fraction of an independent observation, since one object is detected repeatedly."""
    driving: np.ndarray
    """(N,) bool"""

    @classmethod
    def from_objects(cls, objects: Objects) -> Self:
        """Select the usable rows of `objects`, each with weight 1."""
        boxes, cut, spread, driving = objects.boxes, objects.cut_edges, objects.size_spread, objects.driving
        assert cut is not None and spread is not None and driving is not None, "lifting fills these in"
        valid = (objects.scores >= MIN_SCORE) & ~cut[:, 1] & ~cut[:, 3] & (spread > 0)
        valid &= boxes[:, 3] - boxes[:, 1] > MIN_HEIGHT * objects.pose.camera.lens.fy
        columns = (boxes, objects.size_m, spread, np.ones(len(boxes)), driving)
        return cls(*(column[valid] for column in columns))

    def compute_rays(self, lens: Lens) -> np.ndarray:
        """Return the (N, 2, 3) rays of `lens` through the centres of the top and bottom edges."""
        pixels = self.boxes[:, [0, 1, 0, 3]].copy()
        pixels[:, 0] = pixels[:, 2] = (self.boxes[:, 0] + self.boxes[:, 2]) / 2
        return lens.unproject(pixels.reshape(-1, 2)).reshape(-1, 2, 3)

    def locate_contacts(self, camera: Camera) -> np.ndarray:
        """Return each object's nearest ground contact point, (N, 3) in the axes of `camera`, from its height alone."""
        rays = self.compute_rays(camera.lens)
        level = rays @ camera.level_from_cam.T
        top, bottom = (level[:, :, 1] / level[:, :, 2]).T
        length_m, _, height_m = self.size_m.T
        above_m = camera.height_m - height_m
        roof_m = length_m * np.where(above_m > 0, 0.7, 0.2)  # from above, the top edge is the roof's far end
        depth_m = height_m / (bottom - top)
        depth_m = np.maximum(height_m + above_m * roof_m / (np.abs(depth_m) + roof_m), 0.1) / (bottom - top)
        return rays[:, 1] * (depth_m / level[:, 1, 2])[:, None]

    def compute_height_sigmas(self, contacts: np.ndarray, height_m: float) -> np.ndarray:
        """Return the (N,) sigmas in metres of the distance of `contacts` (N, 3) from the plane, at camera
        `height_m`."""
        size_variance = height_m**2 * (self.spread**2 + 2 * EDGE_SIGMA**2)
        return np.sqrt(
            size_variance + TERRAIN_SIGMA_M**2 + (LATERAL_SIGMA * contacts[:, 0]) ** 2 + (FORWARD_SIGMA * contacts[:, 2]) ** 2
        )


def fit_plane(prior: Camera, contacts: np.ndarray, sigmas_m: np.ndarray, weights: np.ndarray, iterations: int = 3) -> Camera:
    """Update the pitch, roll and height of `prior`, and their sigmas, with (N, 3) `contacts` in camera axes.

    `sigmas_m` and `weights` are (N,); the fit is iteratively reweighted `iterations` times.
    """
    if not len(contacts):
        return prior
    prior_mean = np.array([np.radians(prior.pitch_deg), np.radians(prior.roll_deg), prior.height_m])
    sigmas = np.array([np.radians(prior.pitch_sigma_deg), np.radians(prior.roll_sigma_deg), prior.height_sigma_m])
    information = np.diag(np.maximum(sigmas, 1e-6) ** -2)
    state, covariance = prior_mean, np.diag(sigmas**2)
    for _ in range(iterations):
        (sin_p, sin_r), (cos_p, cos_r) = np.sin(state[:2]), np.cos(state[:2])
        normal_and_derivatives = [
            [cos_p * sin_r, cos_p * cos_r, sin_p],
            [-sin_p * sin_r, -sin_p * cos_r, cos_p],
            [cos_p * cos_r, -cos_p * sin_r, 0.0],
        ]
        products = contacts @ np.transpose(normal_and_derivatives)
        residuals, jacobian = products[:, 0] - state[2], products[:, [1, 2, 0]]
        jacobian[:, 2] = -1.0
        variances = sigmas_m**2 + ((jacobian @ covariance) * jacobian).sum(axis=1)
        weighted = jacobian.T * weights / (sigmas_m**2 * (1 + residuals**2 / (OUTLIER_SIGMAS**2 * variances)) ** 2)
        covariance = np.linalg.inv(information + weighted @ jacobian)
        state = state - covariance @ (information @ (state - prior_mean) + weighted @ residuals)
    sigmas = np.sqrt(np.diag(covariance))
    return replace(
        prior,
        pitch_deg=float(np.degrees(state[0])),
        roll_deg=float(np.degrees(state[1])),
        height_m=float(max(state[2], 0.2)),
        pitch_sigma_deg=float(np.degrees(sigmas[0])),
        roll_sigma_deg=float(np.degrees(sigmas[1])),
        height_sigma_m=float(sigmas[2]),
    )
