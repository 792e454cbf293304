"""Estimation of the focal length and barrel distortion from feature motion.

Distortion has one parameter k: a point that the lens images r half-widths from the centre, a pinhole would image at
tan(r sqrt(k)) / sqrt(k). So k = 0 is a pinhole, and k = 1 a fisheye with a horizontal field of view of 115 degrees.
Translation makes k observable for any focal length. Rotation, even of the suspension, makes the focal length
observable.
"""

import math
from dataclasses import replace

import numpy as np

from eventcone_stages.calibration.moving.gaussian import GaussianEstimate
from eventcone_stages.geometry.camera import Camera, Lens

MAX_DISTORTION = 1.5
DISTORTION_SIGMA = 0.5
MIN_DISTORTION = 0.12
"""Smaller distortion is under 4% at the image border, and does not justify leaving the pinhole model."""
MIN_CHANGES = np.array([0.005, 0.03])
"""Smaller changes of log focal length and distortion are not applied: each requires new undistortion maps."""
MIN_FOCAL_SIGMA = 0.03
"""The residual error from a decentred lens and a rolling shutter, independent of the drive's length."""
WINDOW_WEIGHT = 0.08
"""The weight of one keyframe window's information: each step is in four windows, whose errors are correlated."""
STALE_DISTORTION = 0.15
"""Information that was linearised at a distortion this different is mostly discarded."""
MAX_INFORMATION = 1e6
DATA_SHEET_SIGMA = 0.02
"""A focal length with this sigma did not come from a calibration, so neither did its zero distortion."""


class IntrinsicsEstimator:
    """Accumulates information on the log focal length, relative to the initial one, and on the distortion."""

    def __init__(self, initial: Camera) -> None:
        self._initial, self._sigma = initial.lens, initial.focal_sigma
        self._free_focal = initial.origins.get("focal", "given") != "given"
        self.free = self._free_focal or initial.focal_sigma >= DATA_SHEET_SIGMA
        self.lens = initial.lens
        self.distortion = self._initial_k = _fit_distortion(initial.lens) if self.free else 0.0
        self._next_k = self.distortion
        self._information, self._rhs = np.zeros((2, 2)), np.zeros(2)

    @property
    def zoom(self) -> float:
        """The ratio of the current to the initial focal length."""
        return self.lens.fx / self._initial.fx

    def add(self, information: np.ndarray, gradient: np.ndarray) -> None:
        """Add the (2, 2) Hessian `information` and the (2,) `gradient` of a fit under the current `lens`."""
        if not self.free or np.linalg.eigvalsh(information)[0] < 0:
            return
        decay = 1 - WINDOW_WEIGHT * min(information[0, 0] / MAX_INFORMATION, 1.0)
        rhs = information @ (math.log(self.zoom), self.distortion) - gradient
        self._information = decay * self._information + WINDOW_WEIGHT * information
        self._rhs = decay * self._rhs + WINDOW_WEIGHT * rhs

    def estimate_focal(self) -> GaussianEstimate:
        """Return the posterior of the log of `zoom`, and compute the distortion for the next `update_lens`."""
        if not self.free:
            return 0.0, self._sigma
        prior = np.diag([max(self._sigma, 1e-6) ** -2, DISTORTION_SIGMA**-2])
        covariance = np.linalg.inv(self._information + prior)
        log_zoom, distortion = covariance @ (self._rhs + prior @ (0.0, self._initial_k))
        threshold = max(MIN_DISTORTION, 2 * math.sqrt(covariance[1, 1])) if self.lens.pinhole else 0.0
        self._next_k = min(distortion, MAX_DISTORTION) if distortion > threshold else 0.0
        if not self._free_focal:  # preserve the given field of view
            return math.log(_undistort(1.0, self._next_k) / _undistort(1.0, self._initial_k)), self._sigma
        return min(max(log_zoom, -1.2), 1.2), min(math.hypot(math.sqrt(covariance[0, 0]), MIN_FOCAL_SIGMA), self._sigma)

    def update_lens(self, log_zoom: float) -> Lens:
        """Set `lens` to `log_zoom` and the distortion from `estimate_focal`, and return it."""
        changes = np.abs([log_zoom - math.log(self.zoom), self._next_k - self.distortion])
        if self.free and (changes > MIN_CHANGES).any():
            decay = math.exp(-((changes[1] / STALE_DISTORTION) ** 2))
            if decay < 0.9:  # keep the mean, but reduce the information
                self._information, self._rhs = (max(decay, 0.3) * part for part in (self._information, self._rhs))
            self.distortion, self.lens = (self._next_k, make_distorted_lens(self._initial, math.exp(log_zoom), self._next_k))
        return self.lens

    def compute_distortion_slopes(self, rays: np.ndarray) -> np.ndarray:
        """Return the relative change in length of (..., 2) `rays` at z = 1 per unit of distortion."""
        squared = (rays[..., 0] ** 2 + rays[..., 1] ** 2) * (2 * self.lens.fx / self.lens.image_size[0]) ** 2
        if not self.distortion:
            return squared / 3
        tangent = np.sqrt(squared * self.distortion) + 1e-9
        return (np.arctan(tangent) * (tangent + 1 / tangent) - 1) / (2 * self.distortion)


def make_distorted_lens(lens: Lens, zoom: float, distortion: float) -> Lens:
    """Return `lens` with `zoom` times the focal length and `distortion`, in OpenCV's fisheye model unless it is 0."""
    lens = replace(lens, fx=lens.fx * zoom, fy=lens.fy * zoom, distortion=(), fisheye=False)
    if not distortion:
        return lens
    half_width = lens.image_size[0] / 2
    corner = min(math.hypot(*lens.image_size) / 2 / half_width, 1.5 / math.sqrt(distortion))
    radii = np.linspace(0.05, corner, 30)
    angles = np.arctan([_undistort(radius, distortion) * half_width / lens.fx for radius in radii])
    powers = angles[:, None] ** np.array([3, 5, 7, 9])
    # The ridge term regularises the polynomial outside the image.
    coeffs = np.linalg.solve(powers.T @ powers + 1e-6 * np.eye(4), powers.T @ (radii * half_width / lens.fx - angles))
    return replace(lens, distortion=tuple(coeffs.tolist()), fisheye=True)


def _undistort(radius: float, distortion: float) -> float:
    return math.tan(radius * math.sqrt(distortion)) / math.sqrt(distortion) if distortion > 0 else radius


def _fit_distortion(lens: Lens) -> float:
    half_width, radius = lens.image_size[0] / 2, 0.8
    undistorted = lens.unproject(np.array([lens.cx + radius * half_width, lens.cy]))[0, 0] * lens.fx / half_width
    if not undistorted > radius * 1.001:
        return 0.0
    grid = np.linspace(0, MAX_DISTORTION, 301)  # accurate to 1e-5; SciPy's root finders take 0.25 s to import
    return float(np.interp(undistorted, [_undistort(radius, distortion) for distortion in grid.tolist()], grid))
