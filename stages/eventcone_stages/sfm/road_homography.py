"""Direct estimation of the road plane from the homography between two images.

A plane is `normal / height`, so that a ray's inverse depth is `plane @ ray`. The residual compares intensity gradients
along the flow direction. That is invariant to exposure, and ignores kerbs and solid lines, which look the same at any
speed.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from eventcone_stages.core.jit import jit
from eventcone_stages.sfm.view import View

HALF_WIDTH = 1.7
MAX_RANGE = 9.0
"""The patch's lateral and forward extent in camera heights: one lane with its markings, near and flat."""
MAX_SAMPLES = 1500
MIN_SAMPLES = 60
MIN_CORRELATION = 0.25
"""A lower correlation can occur by chance."""
NOISE = 1.0
"""Grey levels, after smoothing."""
MAX_GRADIENT_RATIO = 2.5
"""A gradient this many times larger across the flow than along it is aliasing on a line's edge."""
CORRELATED_SAMPLES = 12.0
"""Errors of neighbouring samples are correlated: about this many count as one."""


@dataclass(frozen=True)
class RoadFit:
    """A plane in the newer image's camera axes, in the units of the step."""

    plane: np.ndarray
    """(3,) normal / height."""
    covariance: np.ndarray
    """(3, 3)"""
    correlation: float
    """The correlation of the two images under this plane."""


class RoadPatch:
    """The road patch ahead in one image, sampled for comparison with an earlier image."""

    def __init__(
        self,
        view: View,
        images: tuple[np.ndarray, np.ndarray],
        road: np.ndarray,
        step: tuple[np.ndarray, np.ndarray],
        normal: np.ndarray,
    ) -> None:
        """`images` are the earlier and the newer, `road` is non-zero where the newer may show road, `step` is the
        rotation and translation from the earlier to the newer, and `normal` is the approximate road normal."""
        rotation, translation = step
        matrix = view.matrix
        self._ray_from_pixel = np.linalg.inv(matrix)
        self._warp, self._epipole = matrix @ rotation.T @ self._ray_from_pixel, -matrix @ rotation.T @ translation
        self._before, after = (cv2.GaussianBlur(image, (3, 3), 0) for image in images)
        forward = translation - normal * (normal @ translation)
        forward *= (1 if forward[2] > 0 else -1) / (np.linalg.norm(forward) + 1e-12)
        axes = np.array([np.cross(normal, forward), normal, forward]) @ self._ray_from_pixel
        self._samples = _select_samples(after, road, axes, matrix @ translation)

    def __len__(self) -> int:
        return len(self._samples)

    def drop_static(self) -> float:
        """Drop the samples that are static in the image, and return their fraction of the contrast."""
        x, y, dx, dy, observed = self._samples.T.astype(np.float32)
        if len(observed) < MIN_SAMPLES:
            return 0.0
        before = self._before.astype(np.float32)
        forward, backward = (cv2.remap(before, x + s * dx, y + s * dy, cv2.INTER_LINEAR).ravel() for s in (1, -1))
        static = np.abs(forward - backward - observed) < 0.35 * np.abs(observed) + NOISE / 2
        contrast = np.clip(np.abs(observed) - NOISE, 0, 2 * NOISE)  # capped, so that one shadow edge cannot dominate
        rows, columns = (y // 3).astype(int), (x // 3).astype(int)
        occluders = np.zeros((len(before) // 3, before.shape[1] // 3), np.uint8)
        occluders[rows, columns] = static & (np.abs(observed) > 12 * NOISE)  # their neighbours mix with the background
        adjacent = cv2.dilate(occluders, np.ones((3, 3), np.uint8))[rows, columns] > 0
        self._samples = self._samples[~(static & (contrast > 0)) & ~adjacent]
        return float(contrast[static].sum() / (contrast.sum() + MIN_SAMPLES / 2))

    def correlate_heights(self, normal: np.ndarray, heights: np.ndarray) -> np.ndarray:
        """Return the (H,) correlations for planes with the (3,) `normal` and each of `heights` (H,)."""
        subset = self._samples[:: 1 + len(self) // 400].copy()
        return np.array([self._evaluate_plane(subset, normal / height, 0.0)[1] for height in heights])

    def fit_plane(self, plane: np.ndarray, tilts: np.ndarray) -> RoadFit | None:
        """Refine `plane` (3,). Each row of `tilts` (T, 3) is a prior: its product with the unit normal is 0 +- 1."""
        prior, damping = tilts.T @ tilts / (plane @ plane), 1e-3 * np.eye(3) / (plane @ plane)
        noise = self._evaluate_plane(self._samples[::8].copy(), plane, 0.0)[2]
        for _ in range(5):
            equations, correlation, rms = self._evaluate_plane(self._samples, plane, noise)
            equations /= CORRELATED_SAMPLES * rms**2
            covariance = np.linalg.inv(equations[:3, :3] + prior + damping)
            change = covariance @ (equations[:3, 3] + prior @ plane)
            plane, noise = plane - change, rms
            if change @ change < 1e-6 * (plane @ plane):
                break
        return RoadFit(plane, covariance, correlation) if correlation > MIN_CORRELATION else None

    def _evaluate_plane(self, samples: np.ndarray, plane: np.ndarray, noise: float) -> tuple[np.ndarray, float, float]:
        return _evaluate_plane(self._before, samples, self._warp, self._epipole, self._ray_from_pixel, plane, noise)


@jit(fastmath=True, inline="always")
def _interpolate(image: np.ndarray, x: float, y: float) -> float:
    column, row = int(x), int(y)
    dx, dy = x - column, y - row
    upper = image[row, column] * (1 - dx) + image[row, column + 1] * dx
    return upper * (1 - dy) + (image[row + 1, column] * (1 - dx) + image[row + 1, column + 1] * dx) * dy


@jit(fastmath=True)
def _select_samples(image: np.ndarray, road: np.ndarray, axes: np.ndarray, epipole: np.ndarray) -> np.ndarray:
    """Return (N, 5) samples x, y, dx, dy, change: the largest gradient along the flow in each block of the patch.

    `axes` maps a pixel to a ray in road axes.
    """
    samples, count = np.empty((image.size // 9, 5)), 0
    for top in range(3, image.shape[0] - 6, 3):
        for left in range(3, image.shape[1] - 6, 3):
            lateral = axes[0, 0] * left + axes[0, 1] * top + axes[0, 2]
            vertical = axes[1, 0] * left + axes[1, 1] * top + axes[1, 2]
            forward = axes[2, 0] * left + axes[2, 1] * top + axes[2, 2]
            if abs(lateral) > HALF_WIDTH * vertical or forward > MAX_RANGE * vertical or not road[top + 1, left + 1]:
                continue
            dx, dy = epipole[2] * left - epipole[0], epipole[2] * top - epipole[1]
            length = np.sqrt(dx * dx + dy * dy) / 1.5 + 1e-12
            dx, dy, best = dx / length, dy / length, -1.0
            for k in range(3):
                x, y = left + k, top + k
                change = _interpolate(image, x + dx, y + dy) - _interpolate(image, x - dx, y - dy)
                across = _interpolate(image, x - dy, y + dx) - _interpolate(image, x + dy, y - dx)
                if abs(change) > best and abs(across) < MAX_GRADIENT_RATIO * abs(change) + 6 * NOISE:
                    best = abs(change)
                    samples[count, 0], samples[count, 1], samples[count, 2] = x, y, dx
                    samples[count, 3], samples[count, 4] = dy, change
            count += best >= 0
    return samples[: count : 1 + count // MAX_SAMPLES].copy()


@jit(fastmath=True)
def _evaluate_plane(
    before: np.ndarray,
    samples: np.ndarray,
    homography: np.ndarray,
    epipole: np.ndarray,
    ray_from_pixel: np.ndarray,
    plane: np.ndarray,
    noise: float,
) -> tuple[np.ndarray, float, float]:
    """Return the (3, 4) normal equations for `plane` (only if the expected RMS residual `noise` is positive), the
    correlation of the gradients' square roots, so that one strong edge cannot dominate, and the RMS residual."""
    equations, ray = np.zeros((3, 4)), np.ones(4)
    aa = bb = ab = squares = weights = 1e-9
    for i in range(len(samples)):
        change = slope = 0.0
        inside = True
        for sign in (-1.0, 1.0):
            x, y = samples[i, 0] + sign * samples[i, 2], samples[i, 1] + sign * samples[i, 3]
            ray[0] = ray_from_pixel[0, 0] * x + ray_from_pixel[0, 2]
            ray[1] = ray_from_pixel[1, 1] * y + ray_from_pixel[1, 2]
            rho = plane[0] * ray[0] + plane[1] * ray[1] + plane[2]
            inv_z = 1 / max(homography[2, 0] * x + homography[2, 1] * y + homography[2, 2] + rho * epipole[2], 1e-3)
            u = (homography[0, 0] * x + homography[0, 1] * y + homography[0, 2] + rho * epipole[0]) * inv_z
            v = (homography[1, 0] * x + homography[1, 1] * y + homography[1, 2] + rho * epipole[1]) * inv_z
            if not (1 < u < before.shape[1] - 2 and 1 < v < before.shape[0] - 2):
                inside = False
                break
            change += sign * _interpolate(before, u, v)
            if noise > 0:
                du, dv = (epipole[0] - u * epipole[2]) * inv_z, (epipole[1] - v * epipole[2]) * inv_z
                rate = 2 * np.sqrt(du * du + dv * dv) + 1e-9
                du, dv = du / rate, dv / rate
                slope += sign * rate * (_interpolate(before, u + du, v + dv) - _interpolate(before, u - du, v - dv))
        if not inside:
            continue
        observed, ray[3] = samples[i, 4], change - samples[i, 4]
        aa, bb = aa + abs(observed), bb + abs(change)
        ab += np.sign(observed * change) * np.sqrt(abs(observed * change))
        weight = 1 / (1 + (ray[3] / (4 * noise + 0.3 * abs(observed))) ** 2) ** 2 if noise > 0 else 1.0
        squares, weights = squares + weight * ray[3] ** 2, weights + weight
        if noise > 0:
            ray[0] = ray_from_pixel[0, 0] * samples[i, 0] + ray_from_pixel[0, 2]
            ray[1] = ray_from_pixel[1, 1] * samples[i, 1] + ray_from_pixel[1, 2]
            for row in range(3):
                for column in range(4):
                    equations[row, column] += weight * slope * ray[row] * ray[column] * (slope if column < 3 else 1.0)
    return equations, ab / np.sqrt(aa * bb) if weights > MIN_SAMPLES / 2 else 0.0, np.sqrt(squares / weights) + 0.05
