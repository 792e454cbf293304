"""Two-view motion without a map: stationary, pure rotation, or translation along the vehicle's axis."""

from dataclasses import dataclass

import numpy as np

from eventcone_stages.sfm.view import View
from eventcone_stages.sfm.window import MIN_FEATURES, Window

TOLERANCES_PX = (8.0, 2.0, 0.7, 0.4)
"""Robust kernel widths, annealed from one that includes most features down to the tracker's noise."""
STATIC_PX = 0.3
PARALLAX_PX = 1.0
LARGE_FLOW_PX = 4.0
MIN_STATIC_FRACTION = 0.2
"""If this fraction of the central features is static, the camera has not rotated, regardless of the others."""
FLOW_TOLERANCE = 0.15
"""The residual allowed for a rotation, as a fraction of the flow, because the focal length may be assumed."""
MIN_AXIS_COSINE = 0.82
"""The minimum cosine between the motion and the vehicle's axis. Lateral motion indicates crossing traffic."""


@dataclass(frozen=True)
class RotationFit:
    """The best pure rotation for a window's only step."""

    rotation: np.ndarray
    """(3, 3)"""
    fits: bool
    """Most features are inliers, and a 2D shift, as of a passing planar object, does not fit clearly better."""
    exact: bool
    """Nearly all features fit within the tracker's noise."""
    parallax: bool
    """Enough features are outliers, or lost, to try a translation."""
    large_flow: bool
    """The median flow exceeds `LARGE_FLOW_PX`."""


def fit_rotation(before: np.ndarray, after: np.ndarray, focal_px: float) -> np.ndarray:
    """Robustly fit the (3, 3) rotation from the (N, 3) rays `before` to `after`; `focal_px` scales the residuals."""
    before, after = (rays / np.linalg.norm(rays, axis=1, keepdims=True) for rays in (before, after))
    residuals_px = np.linalg.norm(after - before - np.median(after - before, axis=0), axis=1) * focal_px
    for tolerance in TOLERANCES_PX:
        left, _, right = np.linalg.svd((after.T / (1 + (residuals_px / tolerance) ** 2) ** 2) @ before)
        left[:, 2] *= np.linalg.det(left @ right)
        rotation = left @ right
        residuals_px = np.linalg.norm(after - before @ rotation.T, axis=1) * focal_px
    return rotation


def fit_pure_rotation(window: Window, view: View) -> RotationFit:
    """Fit a rotation to `window`. Static features in the margins may be an ego hood or text, so they cannot veto it."""
    rows = window.tracked & window.active
    pixels, flows, central = window.pixels[rows], window.compute_flows()[rows], window.is_central()[rows]
    static = flows < STATIC_PX
    is_static = (static & central).sum() >= max(8, MIN_STATIC_FRACTION * central.sum())
    selected = static if is_static else ~static if (~static).sum() >= 8 else np.ones_like(static)
    before = view.unproject(pixels[:, 0])
    rotation = fit_rotation(before[selected], view.unproject(pixels[selected, 1]), view.focal[0])
    residuals = np.linalg.norm(view.project(before @ rotation.T) - pixels[:, 1], axis=1)
    large_flow, offsets = np.median(flows[selected]) > LARGE_FLOW_PX, (pixels[:, 1] - pixels[:, 0])[selected]
    is_2d_shift = (
        large_flow and np.median(np.hypot(*(offsets - np.median(offsets, axis=0)).T)) < np.median(residuals[selected]) / 2
    )
    return RotationFit(
        rotation,
        fits=bool(np.mean((residuals < PARALLAX_PX + FLOW_TOLERANCE * flows)[selected]) > 0.5 and not is_2d_shift),
        exact=bool(np.mean(residuals < STATIC_PX) > 0.8),
        parallax=bool(np.mean(residuals > PARALLAX_PX) > 0.1),
        large_flow=bool(large_flow),
    )


def is_longitudinal(motion: np.ndarray, axis: np.ndarray, min_cosine: float = MIN_AXIS_COSINE) -> bool:
    """Return whether the absolute cosine between `motion` (3,) and the vehicle's `axis` (3,) exceeds `min_cosine`."""
    return bool(abs(motion @ axis) > min_cosine * np.linalg.norm(motion) * np.linalg.norm(axis))


def fit_translation(window: Window, rotation: np.ndarray, guess: np.ndarray) -> bool:
    """Fit the only step of `window` from `rotation` and the (3,) motion +-`guess`; True if plausible for a vehicle."""
    attempts = []
    for sign in (1.0, -1.0):
        window.reset_step(rotation, -sign * guess)
        cost = window.refine((30.0, 10.0, 5.0, 3.0, 2.0))
        attempts.append((cost, sign, window.rotations[0].copy(), window.translations[0].copy()))
    window.reset_step(*min(attempts)[2:])
    window.refine((30.0, 3.0, 2.0))
    return bool(
        is_longitudinal(window.motion, guess) and window.get_inlier_ratio() > 0.5 and window.count_near_points() >= MIN_FEATURES
    )
