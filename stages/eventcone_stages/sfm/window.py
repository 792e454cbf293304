"""The sliding window of keyframes, their features, and their bundle adjustment."""

import cv2
import numpy as np

from eventcone_stages.calibration.moving.intrinsics import IntrinsicsEstimator
from eventcone_stages.geometry.camera import Lens
from eventcone_stages.sfm.bundle import linearise_window
from eventcone_stages.sfm.view import View

MAX_STEPS = 4
"""Few features are tracked over more steps of a moving car."""
ACCELERATION_SIGMA_MPS2 = 4.0
"""Of a vehicle, in any direction. This prior propagates the speed when the features constrain it weakly."""
DIRECTION_SIGMA = 0.02
"""The direction of travel in camera axes changes by about one degree per step."""
OUTLIER_SIGMAS = 4.0
MIN_FEATURES = 15
"""Fewer features can be consistent by chance."""
CENTRAL_ROWS = (0.16, 0.65)
UNOBSERVED = 1e6


class Window:
    """Keyframes connected by steps. The last step ends at the newest image, which need not become a keyframe."""

    def __init__(self, view: View, pixels: np.ndarray, time_s: float) -> None:
        self._view = view
        self.pixels = np.stack([pixels, np.full_like(pixels, np.nan)], axis=1)
        """(N, K + 1, 2) in the view; NaN where a feature was not observed."""
        self.times_s = np.array([time_s, time_s], float)
        """(K + 1,)"""
        self.active = np.ones(len(pixels), bool)
        """(N,) mask of the features that constrain the motion. Depths are estimated for the others too."""
        self.rotations, self.translations = np.eye(3)[None].copy(), np.zeros((1, 3))
        """(K, 3, 3) and (K, 3): a step maps a point in one keyframe's axes to `rotation @ point + translation`."""
        self._first_inverse_depths = np.zeros(len(pixels))
        self.inverse_depths, self.inverse_depth_sigmas, self.residuals = np.zeros((3, len(pixels)))
        """(N,) each, at a feature's last observation: 1 / z, its sigma, and the residual in sigmas."""
        self._equations = np.zeros((9, 9))

    @property
    def tracked(self) -> np.ndarray:
        """(N,) mask of the features that are observed in the newest image."""
        return ~np.isnan(self.pixels[:, -1, 0])

    @property
    def durations_s(self) -> np.ndarray:
        """(K,) of the steps."""
        return self.times_s[1:] - self.times_s[:-1]

    @property
    def motion(self) -> np.ndarray:
        """(3,) the camera's translation over the last step, in the camera axes at its midpoint."""
        return -(self.translations[-1] + self.translations[-1] @ self.rotations[-1]) / 2

    def refine(self, tolerances: tuple[float, ...], intrinsics: IntrinsicsEstimator | None = None) -> float:
        """Run one Gauss-Newton iteration for each of `tolerances` (sigmas, best decreasing); return the robust cost.

        The distortion terms of `marginalize_steps` are valid only if `intrinsics` is passed.
        """
        observations, cost, points = np.zeros((*self.pixels.shape[:2], 3)), 0.0, np.zeros((0, 3))
        observations[..., :2] = (self.pixels - self._view.centre) / self._view.focal
        if intrinsics is not None and intrinsics.free:
            observations[..., 2] = intrinsics.compute_distortion_slopes(observations)
        observations[np.isnan(observations)] = UNOBSERVED
        prior, target = self._build_prior()
        for tolerance in tolerances:
            self._equations, cost, points = linearise_window(
                observations,
                self.active.astype(float),
                self._first_inverse_depths,
                self.rotations,
                self.translations,
                self._view.focal[0],
                tolerance,
            )
            state = np.concatenate([np.zeros_like(self.translations), self.translations], axis=1).ravel()
            self._equations[:-3, :-3] += prior
            self._equations[:-3, -1] += prior @ state - target
            change = -np.linalg.solve(self._equations[:-3, :-3], self._equations[:-3, -1]).reshape(-1, 2, 3)
            self.translations += change[:, 1]
            for k, delta in enumerate(change[:, 0]):
                self.rotations[k] = cv2.Rodrigues(delta)[0] @ self.rotations[k]
        self.inverse_depths, self.inverse_depth_sigmas, self.residuals = points.T.copy()
        return cost

    def _build_prior(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the quadratic and linear terms that smooth the velocity and fix the unobservable scale."""
        count = len(self.translations)
        lengths = np.linalg.norm(self.translations, axis=1)
        fixed = max(1, count - 1)
        rows = np.zeros((3 * count - 2, count, 6))
        rows[-1, :fixed, 3:] = (
            self.translations[:fixed] / (lengths[:fixed, None] + 1e-9) / (1e-3 * lengths[:fixed].sum() + 1e-6)
        )
        for k in range(1, count):
            before_s, after_s = self.durations_s[k - 1 : k + 1]
            sigma = ACCELERATION_SIGMA_MPS2 * (before_s + after_s) / 2 + DIRECTION_SIGMA * lengths[k - 1] / before_s
            for axis in range(3):
                rows[3 * k - 3 + axis, k - 1 : k + 1, 3 + axis] = -1 / (before_s * sigma), 1 / (after_s * sigma)
        flat = rows.reshape(len(rows), -1)
        return flat.T @ flat + 1e-6 * np.eye(6 * count), flat[-1] * np.sum(rows[-1, :, 3:] * self.translations)

    def marginalize_steps(self) -> tuple[float, np.ndarray, np.ndarray]:
        """Return the relative sigma of the last step's length against the earlier steps; and, with the steps
        marginalised, the (2, 2) Hessian and (2,) gradient for log focal length and distortion."""
        gradient = np.zeros(len(self._equations) - 3)
        gradient[-3:] = self.translations[-1] / (self.translations[-1] @ self.translations[-1] + 1e-12)
        solved = np.linalg.solve(self._equations[:-3, :-3], np.c_[gradient, self._equations[:-3, -3:-1]])
        lens = self._equations[-3:-1, -3:] - solved[:, 1:].T @ self._equations[:-3, -3:]
        return abs(float(gradient @ solved[:, 0])) ** 0.5, lens[:, :2], lens[:, 2]

    def rescale(self, factor: float) -> None:
        """Scale every length by `factor`."""
        self.translations *= factor
        for inverse in (self._first_inverse_depths, self.inverse_depths, self.inverse_depth_sigmas):
            inverse /= factor

    def reset_step(self, rotation: np.ndarray, translation: np.ndarray) -> None:
        """Reset the only step to `rotation` (3, 3) and `translation` (3,), and all inverse depths to 0."""
        self.rotations[0], self.translations[0], self._first_inverse_depths[:] = rotation, translation, 0.0

    def get_inverse_depths(self, column: int) -> np.ndarray:
        """Return the (N,) inverse depths in the image at index `column` of `pixels`; 0 for a new feature."""
        inverse = self._first_inverse_depths.copy()
        for k in range(column % self.pixels.shape[1]):
            depth_ratios = self._view.unproject(self.pixels[:, k]) @ self.rotations[k, 2] + inverse * self.translations[k, 2]
            inverse /= np.where(np.isnan(depth_ratios), 1.0, np.maximum(depth_ratios, 0.2))
        return inverse

    def is_triangulated(self) -> np.ndarray:
        """Return the (N,) mask of features that were observed in both of the last two keyframes."""
        return (~np.isnan(self.pixels[:, -3:-1, 0])).sum(axis=1) == 2

    def compute_flows(self) -> np.ndarray:
        """Return each feature's (N,) flow in pixels since the last keyframe; NaN if it was not tracked."""
        return np.hypot(*(self.pixels[:, -1] - self.pixels[:, -2]).T)

    def is_central(self) -> np.ndarray:
        """Return the (N,) mask of features in `CENTRAL_ROWS`, which exclude the ego hood and overlay text."""
        rows = self.pixels[:, -2, 1] / self._view.size[1]
        return (rows > CENTRAL_ROWS[0]) & (rows < CENTRAL_ROWS[1])

    def is_inlier(self) -> np.ndarray:
        """Return the (N,) mask of tracked features with a residual below `OUTLIER_SIGMAS`."""
        return self.tracked & (self.residuals < OUTLIER_SIGMAS)

    def get_inlier_ratio(self) -> float:
        """Return the fraction of inliers among the active tracked features."""
        return (self.is_inlier() & self.active).sum() / max((self.tracked & self.active).sum(), 1)

    def count_near_points(self) -> int:
        """Count the active inliers with a significant inverse depth. Only they constrain the translation."""
        return int((self.is_inlier() & self.active & (self.inverse_depths > 4 * self.inverse_depth_sigmas)).sum())

    def set_lens(self, lens: Lens) -> None:
        """Set the view's lens to `lens`, and remap the features to the new view."""
        observed = ~np.isnan(self.pixels[..., 0])
        in_frame = self._view.lens.project(self._view.unproject(self.pixels[observed]))
        self._view.set_lens(lens)
        self.pixels[observed] = self._view.project(lens.unproject(in_frame))

    def add_keyframe(self, corners: np.ndarray) -> None:
        """Make the newest image a keyframe with the (M, 2) new `corners`, and start the next step."""
        self.pixels[~self.is_inlier(), -1] = np.nan
        dropped = int(len(self.translations) == MAX_STEPS)
        inverse, pixels = self.get_inverse_depths(dropped), self.pixels[:, dropped:]
        kept = (~np.isnan(pixels[:, :, 0])).sum(axis=1) >= np.where(self.tracked, 1, 2)
        count = kept.sum()
        self.pixels = np.full((count + len(corners), pixels.shape[1] + 1, 2), np.nan)
        self.pixels[:count, :-1], self.pixels[count:, -2] = pixels[kept], corners
        self._first_inverse_depths = np.concatenate([inverse[kept], np.zeros(len(corners))])
        self.active = np.concatenate([self.active[kept], np.ones(len(corners), bool)])
        steps = [*range(dropped, len(self.translations)), -1]
        self.rotations, self.translations = self.rotations[steps], self.translations[steps]
        self.times_s = np.append(self.times_s[dropped:], self.times_s[-1])
