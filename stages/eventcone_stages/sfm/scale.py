"""Metric scale for monocular motion. Each cue estimates the log of the factor that converts the window to metres."""

import math

import numpy as np

from eventcone_stages.calibration.moving.gaussian import GaussianEstimate
from eventcone_stages.calibration.moving.reference_objects import ReferenceObjects
from eventcone_stages.geometry.camera import Camera
from eventcone_stages.sfm.road_homography import HALF_WIDTH, MAX_RANGE, RoadFit, RoadPatch

Cue = tuple[GaussianEstimate, float]
"""An estimate, and its weight as a fraction of an independent observation."""

DRIFT_PER_ROOT_M = 0.004
"""The scale drift in addition to the window's own covariance."""
HOMOGRAPHY_SIGMA = 0.025
POINTS_SIGMA = 0.04
"""The error floor of each road cue, from camber, suspension and pitch error, for any number of pixels."""
MISMATCH_SIGMA = 0.15
"""Added in proportion to 1 minus the homography's correlation."""
BIAS_GAIN = 0.01
"""Added to the scale sigma per sigma of the mean innovation."""
MIN_POINTS = 4
ROAD_CORRELATION_M = 2.0
"""Road errors are correlated over this distance, so its measurements count as one."""
OBJECT_CORRELATION_S = 4.0
SEARCH_STEP = 0.035
"""The log height increment of the search: the road's flow changes by about a pixel."""
TRAVEL_TILT_DEG = 0.25
MAX_TILT_DEG = 5.0
"""The sigma of the angle between the motion and the road plane; and the maximum tilt of a road surface."""


class ScaleFilter:
    """A Kalman filter whose state is folded into the window after each update, so that only its variance is kept."""

    def __init__(self, sigma: float) -> None:
        self.sigma = sigma
        self._innovation = 0.0

    def predict(self, step_sigma: float, distance_m: float) -> None:
        """Propagate the sigma over a step of `distance_m` with the relative length sigma `step_sigma`."""
        self.sigma = min(math.sqrt(self.sigma**2 + step_sigma**2 + DRIFT_PER_ROOT_M**2 * distance_m), 1.0)

    def correct(self, cues: list[Cue]) -> float:
        """Apply `cues`, and return the factor by which to scale the window."""
        total = 0.0
        for (value, sigma), weight in cues:
            residual = (value - total) / math.hypot(self.sigma, sigma)
            self._innovation += 0.3 * weight * (min(max(residual, -4.0), 4.0) - self._innovation)
            if abs(self._innovation) > 2:  # a persistent one-sided innovation means that the window's scale is wrong
                self.sigma, self._innovation = max(self.sigma, abs(value - total)), 0.0
            self.sigma = math.hypot(self.sigma, BIAS_GAIN * self._innovation * math.sqrt(weight))
            gain = self.sigma**2 / (self.sigma**2 + sigma**2 * (1 + (residual / 2) ** 2) / weight)
            total += gain * (value - total)
            self.sigma *= math.sqrt(1 - gain)
        return math.exp(total)


def get_road_normal(camera: Camera, motion: np.ndarray) -> np.ndarray:
    """Return the (3,) ground normal of `camera`, made orthogonal to the (3,) `motion` in camera axes."""
    normal = camera.ground_normal - motion * (camera.ground_normal @ motion) / (motion @ motion)
    return normal / np.linalg.norm(normal)


def fit_road(patch: RoadPatch, camera: Camera, motion: np.ndarray, height: float) -> RoadFit | None:
    """Fit the road plane to `patch`, starting from `height` and the (3,) `motion`; None if it is not road."""
    normal, axis = get_road_normal(camera, motion), motion / np.linalg.norm(motion)
    roll_sigma_deg = math.hypot(camera.roll_sigma_deg, 1.5)
    tilts = np.array([axis / math.radians(TRAVEL_TILT_DEG), np.cross(normal, axis) / math.radians(roll_sigma_deg)])
    fit = patch.fit_plane(normal / height, tilts)
    limit_deg = MAX_TILT_DEG + 2 * camera.roll_sigma_deg
    if fit is None or fit.plane @ normal < np.linalg.norm(fit.plane) * math.cos(math.radians(limit_deg)):
        return None
    return fit


def from_homography(fit: RoadFit, camera: Camera) -> GaussianEstimate:
    """Estimate the log scale at which the distance to the plane of `fit` equals the height of `camera`."""
    squared = fit.plane @ fit.plane
    sigma = math.sqrt(fit.plane @ fit.covariance @ fit.plane) / squared
    return math.log(camera.height_m * math.sqrt(squared)), math.hypot(
        sigma, MISMATCH_SIGMA * (1 - fit.correlation), HOMOGRAPHY_SIGMA
    )


def from_points(
    rays: np.ndarray, inverse_depths: np.ndarray, camera: Camera, motion: np.ndarray, patch_scale: float
) -> GaussianEstimate | None:
    """Estimate the log scale from features, (N, 3) `rays` and (N,) `inverse_depths`, that agree on a camera height.

    They are taken from a patch `patch_scale` times the size of the homography's.
    """
    normal = get_road_normal(camera, motion)
    vertical, lateral = rays @ normal, rays @ np.cross(normal, motion / np.linalg.norm(motion))
    valid = (np.abs(lateral) < patch_scale * HALF_WIDTH * vertical) & (patch_scale * MAX_RANGE * vertical > 1)
    if valid.sum() < MIN_POINTS:
        return None
    values = np.log(camera.height_m * inverse_depths[valid] / vertical[valid])
    consistent = np.abs(values[:, None] - values) < 0.05 * patch_scale
    inliers = consistent[consistent.sum(axis=1).argmax()]
    values, vertical = values[inliers], vertical[valid][inliers]
    # Points that span only a few rows may be on a wall or a bumper.
    if len(values) < max(MIN_POINTS, valid.sum() / 2) or vertical.max() < (1.1 + 0.15 * patch_scale) * vertical.min():
        return None
    return float(np.median(values)), patch_scale * math.hypot(0.06 / math.sqrt(len(values)), POINTS_SIGMA)


def from_sizes(cars: ReferenceObjects, inverse_depths: list[np.ndarray], camera: Camera) -> list[GaussianEstimate]:
    """Estimate the log scale from the heights of parked `cars`; `inverse_depths` are of each one's features.

    A moving car is triangulated at a wrong depth, which puts it off the road plane, so it is rejected.
    """
    estimates = []
    for contact, spread, features in zip(cars.locate_contacts(camera), cars.spread, inverse_depths, strict=True):
        if len(features) < 3 or (inverse := np.median(features)) <= 0:
            continue
        behind_m = 0.8  # most features are this far behind the nearest wheel
        depth = 1 / inverse - behind_m
        if abs(camera.ground_normal @ contact * depth / contact[2] / camera.height_m - 1) < 0.25:
            estimates.append((math.log(contact[2] / depth), math.hypot(spread, 0.05, behind_m / contact[2])))
    return estimates


def from_gps(speed_mps: float, gps_mps: float) -> GaussianEstimate | None:
    """Estimate the log scale from the visual `speed_mps` and `gps_mps`.

    Receivers are accurate to a few tenths of 1 m/s, and lag in hard braking.
    """
    if not (gps_mps > 2.0 and speed_mps > 0):
        return None
    return math.log(gps_mps / speed_mps), math.hypot(0.01, 0.25 / gps_mps)
