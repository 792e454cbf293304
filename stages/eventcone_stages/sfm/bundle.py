"""The normal equations of bundle adjustment over a short chain of steps, with the points eliminated.

A step transforms points from one keyframe's axes to the next's: `rotation @ point + translation`. Each feature has one
parameter, its inverse depth at its first observation. A residual compares an observation with the prediction from the
*previous* one, because a tracker's errors are independent between steps while its positions drift.

Parameter order: for each step a small rotation (applied on the left) and the translation; last, the log focal length
and the distortion k.
"""

import numpy as np

from eventcone_stages.core.jit import jit

NOISE_PX = 0.12
"""The sigma of a feature with negligible flow."""
NOISE_PER_FLOW = 0.012
"""Added per pixel of flow, because a patch with a large flow also deforms."""
MAX_INVERSE_DEPTH = 1.0
"""In 1/m: nothing outside a vehicle is nearer than 1 m."""


@jit(fastmath=True)
def linearise_window(
    observations: np.ndarray,
    weights: np.ndarray,
    inverse_depths: np.ndarray,
    rotations: np.ndarray,
    translations: np.ndarray,
    focal_px: float,
    tolerance: float,
) -> tuple[np.ndarray, float, np.ndarray]:
    """Refit `inverse_depths` (N,) in place, and linearise about the K `rotations` and `translations`.

    `observations` is (N, K + 1, 3): x and y of the ray at z = 1, below 1e3 for one contiguous run, and the ray's
    relative change in length per unit of distortion. `weights` is (N,), and `tolerance` is the Cauchy kernel width in
    sigmas. Returns the (6K + 3, 6K + 3) matrix whose last column is the gradient and the rest the Hessian; the cost;
    and (N, 3): each feature's inverse depth at its last observation, its sigma, and the last residual in sigmas.
    """
    size = 6 * len(translations) + 3
    equations, cost, points = np.zeros((size, size)), 0.0, np.zeros((len(observations), 3))
    rows, chain, coupling = np.zeros((2, size)), np.zeros(size), np.zeros(size)
    for i in range(len(observations)):
        first = 0
        while first < len(translations) and observations[i, first, 0] > 1e3:
            first += 1
        for sweep in range(3):  # two to refit the depth, then one for the steps
            rho, rho_by_first, curvature, gradient = inverse_depths[i], 1.0, 1e-2, 0.0
            if sweep == 2:
                chain[:], coupling[:] = 0.0, 0.0
            for k in range(first, len(translations)):
                if observations[i, k + 1, 0] > 1e3:
                    break
                r, t, x, y = rotations[k], translations[k], observations[i, k, 0], observations[i, k, 1]
                px, py = r[0, 0] * x + r[0, 1] * y + r[0, 2], r[1, 0] * x + r[1, 1] * y + r[1, 2]
                pz = r[2, 0] * x + r[2, 1] * y + r[2, 2]
                inv_z = 1 / max(pz + rho * t[2], 0.2)
                u, v = (px + rho * t[0]) * inv_z, (py + rho * t[1]) * inv_z
                obs_u, obs_v = observations[i, k + 1, 0], observations[i, k + 1, 1]
                sigma = NOISE_PX / focal_px + NOISE_PER_FLOW * np.sqrt((obs_u - x) ** 2 + (obs_v - y) ** 2)
                chi2 = ((u - obs_u) ** 2 + (v - obs_v) ** 2) / sigma**2
                weight = 1 / (sigma**2 * (1 + chi2 / tolerance**2))
                u_by_rho, v_by_rho = (t[0] - u * t[2]) * inv_z, (t[1] - v * t[2]) * inv_z
                curvature += weight * (u_by_rho**2 + v_by_rho**2) * rho_by_first**2
                gradient += weight * (u_by_rho * (u - obs_u) + v_by_rho * (v - obs_v)) * rho_by_first
                if sweep == 2:
                    start, offset, dk, obs_dk = 6 * first, 6 * k, observations[i, k, 2], observations[i, k + 1, 2]
                    for j in range(start, size):
                        rows[0, j], rows[1, j] = u_by_rho * chain[j], v_by_rho * chain[j]
                        chain[j] *= inv_z * (1 - rho * inv_z * t[2])
                    derivatives = (  # of the point, by each parameter of this step and of the lens
                        (0.0, -pz, py),
                        (pz, 0.0, -px),
                        (-py, px, 0.0),
                        (rho, 0.0, 0.0),
                        (0.0, rho, 0.0),
                        (0.0, 0.0, rho),
                        (r[0, 2] - px, r[1, 2] - py, r[2, 2] - pz),
                        (dk * (px - r[0, 2]), dk * (py - r[1, 2]), dk * (pz - r[2, 2])),
                    )
                    for m in range(8):
                        j = offset + m if m < 6 else size - 9 + m
                        rows[0, j] += (derivatives[m][0] - u * derivatives[m][2]) * inv_z
                        rows[1, j] += (derivatives[m][1] - v * derivatives[m][2]) * inv_z
                        chain[j] -= rho * inv_z * inv_z * derivatives[m][2]
                    # Residuals are measured in the distorted image; otherwise shrinking it would reduce the cost.
                    radial = 2 * ((u - obs_u) * obs_u + (v - obs_v) * obs_v) / (obs_u**2 + obs_v**2 + 1e-9)
                    for axis, predicted, observed in ((0, u, obs_u), (1, v, obs_v)):
                        rows[axis, size - 3] += predicted
                        rows[axis, size - 2] -= (predicted + radial * observed) * obs_dk
                        rows[axis, size - 1] = predicted - observed
                    for j in range(start, size):
                        if j < offset + 6 or j >= size - 3:
                            along_u, along_v = weight * rows[0, j], weight * rows[1, j]
                            coupling[j] += (along_u * u_by_rho + along_v * v_by_rho) * rho_by_first
                            for m in range(start, j + 1):
                                equations[j, m] += weights[i] * (along_u * rows[0, m] + along_v * rows[1, m])
                    cost += weights[i] * np.log1p(chi2 / tolerance**2)
                    points[i, 2] = np.sqrt(chi2)
                rho, rho_by_first = rho * inv_z, rho_by_first * inv_z * (1 - rho * inv_z * t[2])
            if sweep < 2:
                inverse_depths[i] = min(max(inverse_depths[i] - gradient / curvature, 0.0), MAX_INVERSE_DEPTH)
        points[i, 0], points[i, 1] = rho, abs(rho_by_first) / np.sqrt(curvature)
        if inverse_depths[i] > 0:  # a point clamped at infinity is no longer a free parameter
            for j in range(6 * first, size):
                factor = weights[i] * coupling[j] / curvature
                for m in range(6 * first, j + 1):
                    equations[j, m] -= factor * coupling[m]
    for j in range(size):
        for m in range(j):
            equations[m, j] = equations[j, m]
    return equations, cost, points
