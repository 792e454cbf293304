"""Camera resection from ground measurements: control points, and line segments of known length."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from eventcone_stages.errors import UsageError
from eventcone_stages.geometry import adjustment, cuboids
from eventcone_stages.geometry.adjustment import QUANTITIES, Adjustment
from eventcone_stages.geometry.camera import Camera, Origin

PIXEL_SIGMA = 0.0012
"""The sigma of a control point's pixel, as a fraction of the image diagonal: under 2 pixels at 720p."""
MAX_RESIDUAL = 0.02
"""As a fraction of the image diagonal. A point with a larger residual is an outlier."""
LENGTH_SIGMA = 0.01
"""The relative sigma of a measured length."""
MIN_AXIS_RATIO = 0.03
"""Points whose minor extent is below this fraction of their major extent are collinear, and determine no plane."""
MAX_HORIZON_SIGMA_DEG = 2.0
"""A fit to lengths with a larger horizon sigma is rejected."""
INITIAL_GUESSES = tuple(product((1.0, 0.45, 2.5), (12.0, 45.0)))
"""Initial focal length factors and pitches, because the cost has local minima."""


@dataclass(frozen=True)
class CameraResection:
    """A camera with its position and heading on a site."""

    camera: Camera
    position_m: tuple[float, float]
    heading_deg: float
    residuals_px: np.ndarray
    """(N,) the reprojection error of each control point."""


def resect_camera(
    prior: Camera, pixels: np.ndarray, ground_m: np.ndarray, list_corrections: Callable[[], dict[str, np.ndarray]]
) -> CameraResection:
    """Fit `prior` to (N, 2) `pixels` and their world x and z, `ground_m` (N, 2). All origins become "given".

    If no camera fits, `list_corrections` gives alternatives to `ground_m`, by error message. The first that fits is raised.
    """
    centroid_m = ground_m.mean(axis=0)
    for points, where in ((ground_m, "on the ground"), (pixels, "in the image")):
        if len(np.unique(points, axis=0)) < 4 or compute_axis_ratio(points) <= MIN_AXIS_RATIO:
            raise UsageError(f"the ground points lie on one line {where}, or repeat: spread at least 4 over an area")
    diagonal = np.hypot(*prior.lens.image_size)
    fit, residuals_px = _fit_pnp(prior, pixels, ground_m - centroid_m, PIXEL_SIGMA * diagonal)
    if residuals_px.max() > MAX_RESIDUAL * diagonal:
        raise UsageError(_diagnose_failure(prior, pixels, ground_m - centroid_m, residuals_px, list_corrections()))
    # Residuals above `PIXEL_SIGMA` show that the pixel noise is larger than assumed.
    inflation = max(1.0, np.sqrt((residuals_px**2).sum() / max(2 * len(pixels) - 7, 2)) / (PIXEL_SIGMA * diagonal))
    if inflation > 1:
        fit, residuals_px = _fit_pnp(prior, pixels, ground_m - centroid_m, inflation * PIXEL_SIGMA * diagonal)
    x, z = (centroid_m + fit.extras[:2] * ground_m.std(axis=0).max()).tolist()
    camera = replace(
        adjustment.with_sigmas(fit.camera, fit.compute_sigmas()), yaw_deg=0.0, origins=dict.fromkeys(QUANTITIES, "given")
    )
    return CameraResection(camera, (x, z), float(np.degrees(fit.extras[2]) % 360), residuals_px)


def compute_axis_ratio(points: np.ndarray) -> float:
    """Return the minor over the major extent of the (N, 2) `points`, which must not all be equal."""
    extent, minor_extent = np.linalg.svd(points - points.mean(axis=0), compute_uv=False)
    return float(minor_extent / extent)


def measure_lengths(camera: Camera, endpoints: np.ndarray) -> np.ndarray:
    """Return the (N,) ground lengths in metres between (N, 2, 2) pixel `endpoints`; NaN above the horizon."""
    return np.linalg.norm(np.diff(camera.project_to_ground(endpoints).reshape(-1, 2, 3), axis=1)[:, 0], axis=1)


def fit_to_lengths(prior: Camera, endpoints: np.ndarray, lengths_m: np.ndarray) -> Camera:
    """Fit `prior` to segments with (N, 2, 2) pixel `endpoints` and (N,) `lengths_m`.

    One segment mainly constrains the height; several can constrain the pitch too.
    """
    start, is_pitch_assumed = prior, prior.origins["pitch"] == "assumed"
    if is_pitch_assumed:
        highest_deg = -np.degrees(np.arctan(prior.lens.unproject(endpoints)[:, 1].min()))
        start = replace(prior, pitch_deg=max(prior.pitch_deg, highest_deg + 5))
    if np.isnan(measured_m := measure_lengths(start, endpoints)).any():
        raise UsageError(f"length {np.isnan(measured_m).argmax() + 1} has an endpoint above the horizon: mark it on the ground")
    deltas = PIXEL_SIGMA * np.hypot(*prior.lens.image_size) * np.eye(4).reshape(4, 2, 2)

    def reweight(camera: Camera, _: np.ndarray) -> adjustment.ResidualFn:
        log_ratios = [
            np.log(measure_lengths(camera, endpoints + delta) / measure_lengths(camera, endpoints)) for delta in deltas
        ]
        sigmas = np.sqrt(LENGTH_SIGMA**2 + np.nansum(np.square(log_ratios), axis=0))
        return lambda camera, _: np.nan_to_num(np.log(measure_lengths(camera, endpoints) / lengths_m), nan=10) / sigmas

    fit = adjustment.adjust_camera(prior, start, np.zeros(0), reweight)
    camera = adjustment.with_sigmas(fit.camera, fit.compute_sigmas())
    if is_pitch_assumed and (len(endpoints) < 3 or adjustment.get_horizon_sigma_deg(camera) > MAX_HORIZON_SIGMA_DEG):
        return prior
    updates: dict[str, Origin] = {name: "estimated" for name in ("height", "pitch") if prior.origins[name] == "assumed"}
    return replace(camera, origins={**prior.origins, **updates})


def _fit_pnp(prior: Camera, pixels: np.ndarray, ground_m: np.ndarray, sigma_px: float) -> tuple[Adjustment, np.ndarray]:
    """The extra parameters are the camera's position, in units of the points' extent, and its heading."""
    points, extent_m = np.insert(ground_m, 1, 0, axis=1), ground_m.std(axis=0).max()

    def evaluate(camera: Camera, extras: np.ndarray) -> np.ndarray:
        world_from_cam = cuboids.make_camera_pose(camera, tuple(extras[:2] * extent_m), extras[2])
        return (
            cuboids.project_clamped(cuboids.to_camera_axes(points, world_from_cam), camera.lens) - pixels
        ).ravel() / sigma_px

    fits = []
    for zoom, pitch_deg in INITIAL_GUESSES:
        start = adjustment.scale_focal_length(prior, 1.0 if prior.origins["focal"] == "given" else zoom)
        start, offset_m, heading_rad = _align_camera(replace(start, pitch_deg=pitch_deg), pixels, ground_m)
        fits.append(adjustment.adjust_camera(prior, start, np.r_[offset_m / extent_m, heading_rad], lambda *_: evaluate))
    best = min(fits, key=lambda fit: fit.cost)
    return best, sigma_px * np.hypot(*evaluate(best.camera, best.extras).reshape(-1, 2).T)


def _align_camera(camera: Camera, pixels: np.ndarray, ground_m: np.ndarray) -> tuple[Camera, np.ndarray, float]:
    """Find the height, position and heading that best align the back-projected `pixels` with `ground_m`."""
    rays = camera.lens.unproject(pixels) @ camera.level_from_cam.T
    source, target = (rays[:, 0] + 1j * rays[:, 2]) / np.maximum(rays[:, 1], 0.02), ground_m @ (1, 1j)
    factor = np.vdot(source - source.mean(), target) / np.vdot(source - source.mean(), source - source.mean())
    offset = target.mean() - factor * source.mean()
    return replace(camera, height_m=max(abs(factor), 0.05)), np.array([offset.real, offset.imag]), -np.angle(factor)


def _diagnose_failure(
    prior: Camera, pixels: np.ndarray, ground_m: np.ndarray, residuals_px: np.ndarray, corrections: dict[str, np.ndarray]
) -> str:
    diagonal = np.hypot(*prior.lens.image_size)

    def get_error(rows: np.ndarray, positions_m: np.ndarray) -> float:
        return _fit_pnp(prior, pixels[rows], positions_m[rows], PIXEL_SIGMA * diagonal)[1].max() / diagonal

    indices = np.arange(len(pixels))
    for message, positions_m in corrections.items():
        if get_error(indices, positions_m - positions_m.mean(axis=0)) < MAX_RESIDUAL:
            return message
    if len(pixels) > 4:
        residual, outlier = min((get_error(np.delete(indices, k), ground_m), k) for k in np.argsort(-residuals_px)[:6])
        if residual < MAX_RESIDUAL / 2:
            u, v = pixels[outlier]
            return f"ground point {outlier + 1}, at pixel {u:.0f}, {v:.0f}, disagrees with the others: check it"
    return (
        f"no camera fits the ground points (maximum residual {residuals_px.max():.0f} px): check their order and "
        "units, the camera's configured values, and that the ground is flat"
    )
