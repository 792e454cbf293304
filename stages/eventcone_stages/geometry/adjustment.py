"""Least-squares adjustment of a camera's focal length, height, pitch and roll, with a Gaussian prior."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from eventcone_stages.geometry.camera import Camera

QUANTITIES = ("focal", "height", "pitch", "roll")
"""The order of the unknowns: logarithms of the first two, and the angles in radians."""
MAX_STEP = np.array([0.3, 0.4, 0.15, 0.1])
"""Larger steps are scaled down, because the linearisation does not hold over them."""
DIFFERENCE_STEP = 1e-5

ResidualFn = Callable[[Camera, np.ndarray], np.ndarray]
"""Maps a camera and the problem's extra parameters to residuals in standard deviations."""


@dataclass(frozen=True)
class Adjustment:
    """The optimal camera, with the sigmas of the fit."""

    camera: Camera
    extras: np.ndarray
    covariance: np.ndarray
    """(4, 4) of `QUANTITIES`; zero for those that were given."""
    cost: float
    """The sum of squared residuals, including those of the prior."""

    def compute_sigmas(self, floor: np.ndarray | float = 0.0) -> np.ndarray:
        """Return the (4,) sigmas, with `floor` added to those of focal length, height, horizon and roll, if free.

        The pitch sigma combines the horizon and focal length sigmas, so that `get_horizon_sigma_deg` can separate them.
        """
        floor = floor * (self.covariance.diagonal() > 0) * np.ones(4)
        std, horizon = np.hypot(get_sigmas(self.camera), floor), np.array([-get_pitch_slope(self.camera), 0, 1, 0])
        if self.covariance[2, 2]:
            std[2] = np.sqrt(horizon @ self.covariance @ horizon + floor[2] ** 2 + (horizon[0] * std[0]) ** 2)
        return std


def get_pitch_slope(camera: Camera) -> float:
    """Return d(pitch in radians) / d(log focal length) of `camera` with the horizon row held fixed."""
    return -np.sin(2 * np.radians(camera.pitch_deg)) / 2


def get_horizon_sigma_deg(camera: Camera) -> float:
    """Return the pitch sigma of `camera` conditional on its focal length.

    A fit constrains the horizon row, so most of the uncertainty of a fitted pitch is that of the focal length.
    """
    shared_deg = abs(np.degrees(get_pitch_slope(camera) * camera.focal_sigma))
    if camera.origins.get("pitch") == "assumed" or shared_deg >= camera.pitch_sigma_deg:
        return camera.pitch_sigma_deg  # This pitch does not come from a horizon.
    return float(np.sqrt(camera.pitch_sigma_deg**2 - shared_deg**2))


def has_fitted_horizon(camera: Camera) -> bool:
    """Return whether the pitch of `camera` comes from a fitted horizon row, and so depends on the focal length."""
    return get_horizon_sigma_deg(camera) < camera.pitch_sigma_deg


def adjust_camera(
    prior: Camera,
    start: Camera,
    extras: np.ndarray,
    reweight: Callable[[Camera, np.ndarray], ResidualFn],
    max_iterations: int = 30,
    tolerance: float = 1e-4,
) -> Adjustment:
    """Run Gauss-Newton from `start` and `extras`. Values whose origin in `prior` is "given" are held fixed.

    `reweight` returns the residual function anew before each iteration, so that it can down-weight outliers.
    """
    free = np.r_[[prior.origins.get(name) != "given" for name in QUANTITIES], np.ones(len(extras), bool)]
    values = np.concatenate([np.where(free[:4], _pack(start), _pack(prior)), extras])
    for _ in range(max_iterations):
        evaluate = reweight(_unpack(prior, values), values[4:])
        perturbed = values + DIFFERENCE_STEP * np.vstack([np.zeros(len(values)), np.eye(len(values))[free]])
        candidates = [(_unpack(prior, v), v[4:]) for v in perturbed]
        residuals = np.array([np.append(evaluate(*each), _compute_prior_residuals(prior, each[0])) for each in candidates])
        jacobian, step = (residuals[1:] - residuals[0]).T / DIFFERENCE_STEP, np.zeros(len(values))
        inverse = np.linalg.inv(jacobian.T @ jacobian + 1e-9 * np.eye(free.sum()))
        step[free] = -inverse @ jacobian.T @ residuals[0]
        values += step / max(1.0, np.abs(step[:4] / MAX_STEP).max())
        if np.abs(step).max() < tolerance:
            break
    covariance = np.zeros((len(values), len(values)))
    covariance[np.ix_(free, free)] = inverse
    camera = with_sigmas(
        _unpack(prior, values), np.where(free[:4], np.sqrt(np.abs(covariance.diagonal()[:4])), get_sigmas(prior))
    )
    return Adjustment(camera, values[4:], covariance[:4, :4], float(residuals[0] @ residuals[0]))


def get_sigmas(camera: Camera) -> np.ndarray:
    """Return the (4,) sigmas of `camera` for `QUANTITIES`: two relative values and two angles in radians."""
    angles = np.radians([camera.pitch_sigma_deg, camera.roll_sigma_deg])
    return np.array([camera.focal_sigma, camera.height_sigma_m / camera.height_m, *angles])


def with_sigmas(camera: Camera, std: np.ndarray) -> Camera:
    """Return `camera` with the (4,) `std`; the inverse of `get_sigmas`."""
    focal, height, pitch, roll = (std * (1, camera.height_m, np.degrees(1), np.degrees(1))).tolist()
    return replace(camera, focal_sigma=focal, height_sigma_m=height, pitch_sigma_deg=pitch, roll_sigma_deg=roll)


def compute_separation(first: Camera, second: Camera) -> float:
    """Return the largest difference between `first` and `second` over `QUANTITIES`, in combined sigmas."""
    return float(compute_separations(first, second).max())


def compute_separations(first: Camera, second: Camera) -> np.ndarray:
    """Return the (4,) absolute differences between `first` and `second` in `QUANTITIES`, in combined sigmas."""
    return np.abs(_pack(first) - _pack(second)) / (np.hypot(get_sigmas(first), get_sigmas(second)) + 1e-9)


def scale_focal_length(camera: Camera, factor: float) -> Camera:
    """Return `camera` with its focal length multiplied by `factor`."""
    return replace(camera, lens=replace(camera.lens, fx=camera.lens.fx * factor, fy=camera.lens.fy * factor))


def scale_at_horizon(camera: Camera, factor: float) -> Camera:
    """Multiply the focal length of `camera` by `factor`, and adjust the pitch to keep the horizon row."""
    pitch_rad = np.radians(camera.pitch_deg)
    pitch_deg = float(np.degrees(np.arctan2(np.sin(pitch_rad), factor * np.cos(pitch_rad))))
    return replace(scale_focal_length(camera, factor), pitch_deg=pitch_deg)


def _pack(camera: Camera) -> np.ndarray:
    return np.concatenate([np.log([camera.lens.fx, camera.height_m]), np.radians([camera.pitch_deg, camera.roll_deg])])


def _unpack(prior: Camera, values: np.ndarray) -> Camera:
    focal, height, pitch, roll = (values[:4] - _pack(prior)).tolist()
    return replace(
        scale_focal_length(prior, float(np.exp(focal))),
        height_m=prior.height_m * float(np.exp(height)),
        pitch_deg=prior.pitch_deg + float(np.degrees(pitch)),
        roll_deg=prior.roll_deg + float(np.degrees(roll)),
    )


def _compute_prior_residuals(prior: Camera, camera: Camera) -> np.ndarray:
    """Return the (4,) deviations of `camera` from `prior` in sigmas. A pitch from a horizon follows the focal length."""
    std, mean = get_sigmas(prior), _pack(prior)
    if prior.origins.get("pitch") == "estimated" and has_fitted_horizon(prior):
        std[2], mean[2] = (
            np.radians(get_horizon_sigma_deg(prior)),
            _pack(scale_at_horizon(prior, camera.lens.fx / prior.lens.fx))[2],
        )
    return (_pack(camera) - mean) / np.maximum(std, 1e-6)
