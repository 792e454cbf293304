"""Fits a 3D body of its class's typical size so that its projection fills a box.

The unknowns are the ray to the body's centre (x / z and y / z in camera axes), its log depth, and a width scale that
absorbs build and stride. Vehicles are fitted at several headings, and the fits are averaged by likelihood. The ground
plane is needed only if the top or bottom edge is truncated.
"""

import numpy as np

from eventcone_stages.core.jit import compiled
from eventcone_stages.core.linalg import add_equation, solve_normal_equations
from eventcone_stages.geometry.cuboids import PEDESTRIAN_PROFILE, VEHICLE_PROFILE

HEADING_COUNT = 8
"""Headings sampled over 180 degrees. A finer step moves the footprint centre by less than cars vary in length."""
ROAD_PRIOR = 12.0
"""For a vehicle camera, the prior weight of the heading parallel to the road, relative to each other heading."""
VIEW_CONCENTRATION = 2.5
"""The von Mises concentration of twice the angle: a detector's viewpoint is accurate to about 20 degrees."""
EDGE_NOISE = 0.025
"""The sigma of a box edge as a fraction of the box size, in addition to one pixel."""
OCCLUDED_EDGE_NOISE = 0.08
"""The same for an occluded edge, which detectors extrapolate."""
TRUNCATED_EDGE_NOISE = 0.7
"""The same for an edge on the image border, which is nearly uninformative."""
OVERHANG, OVERHANG_NOISE = 0.15, 0.3
"""The mean and sigma of how far an object extends below the bottom of the image, as fractions of its box height."""
VEHICLE_WIDTH_SIGMA, PEDESTRIAN_WIDTH_SIGMA = 0.1, 0.5
"""Standard deviations of the width scale."""
MIN_DEPTH_M = 0.3
"""Corners of an adjacent vehicle may be behind the camera; their depth is clamped to this."""


@compiled
def fit_bodies(
    edges: np.ndarray,
    pixel: float,
    truncated: np.ndarray,
    occluded: np.ndarray,
    sizes_m: np.ndarray,
    driving: np.ndarray,
    views_rad: np.ndarray,
    level_from_cam: np.ndarray,
    height_m: float,
    road_rad: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Fit the (N, 4) undistorted `edges`, as x / z and y / z; `pixel` is one pixel in those units.

    `road_rad` is the road direction in level axes, or NaN. Return the (N, 3) footprint centres in camera axes, the (N,
    3) standard deviations of the ray and the log depth, and the (N,) headings in level axes.
    """
    offsets_m, sigmas, headings_rad = np.empty((len(edges), 3)), np.empty((len(edges), 3)), np.empty(len(edges))
    corners, box, fit, weights = np.empty((16, 3)), np.empty(4), np.empty(4), np.empty(5)
    normal, scratch, sums = np.empty((4, 4)), np.empty((3, 4)), np.empty((3, 3))
    gravity = level_from_cam[1]
    for n in range(len(edges)):
        _compute_edge_weights(edges[n], pixel, truncated[n], occluded[n], height_m, weights)
        for e in range(4):
            box[e] = edges[n, e] + (OVERHANG * (edges[n, 3] - edges[n, 1]) if e == 3 and truncated[n, 3] else 0.0)
        target_m = height_m - sizes_m[n, 2] / 2
        fit[0], fit[1] = (edges[n, 0] + edges[n, 2]) / 2, (edges[n, 1] + edges[n, 3]) / 2
        fit[2], fit[3] = np.log(sizes_m[n, 2] / (edges[n, 3] - edges[n, 1]) + sizes_m[n, 0] / 2), 0.0
        forward = level_from_cam[2, 0] * fit[0] + level_from_cam[2, 1] * fit[1] + level_from_cam[2, 2]
        lateral = level_from_cam[0, 0] * fit[0] + level_from_cam[0, 1] * fit[1] + level_from_cam[0, 2]
        view_rad = views_rad[n] + np.arctan2(lateral, forward) + np.pi / 2
        first_rad = 0.0 if np.isnan(road_rad) else road_rad
        sums[:] = 0.0
        for step in range(HEADING_COUNT if driving[n] else 1):
            heading_rad = first_rad + step * np.pi / HEADING_COUNT
            count = _rotate_shape(
                VEHICLE_PROFILE if driving[n] else PEDESTRIAN_PROFILE, sizes_m[n], heading_rad, level_from_cam, corners
            )
            width_sigma = VEHICLE_WIDTH_SIGMA if driving[n] else PEDESTRIAN_WIDTH_SIGMA
            residual = _fit_body(box, weights, corners[:count], width_sigma, gravity, target_m, fit, normal, scratch)
            likelihood = (1 + residual / 8) ** -4.5 * (ROAD_PRIOR if step == 0 and not np.isnan(road_rad) else 1.0)
            if not np.isnan(view_rad):
                likelihood *= np.exp(VIEW_CONCENTRATION * np.cos(2 * (heading_rad - view_rad)))
            for k in range(3):
                sums[0, k] += likelihood * fit[k]
                sums[1, k] += likelihood * (fit[k] ** 2 + normal[k, k])
            sums[2, 0] += likelihood
            sums[2, 1] += likelihood * np.sin(2 * heading_rad)
            sums[2, 2] += likelihood * np.cos(2 * heading_rad)
        depth_m = np.exp(sums[0, 2] / sums[2, 0])
        for k in range(3):
            mean = sums[0, k] / sums[2, 0]
            sigmas[n, k] = np.sqrt(max(sums[1, k] / sums[2, 0] - mean**2, 1e-12))
            offsets_m[n, k] = depth_m * (mean if k < 2 else 1.0) + gravity[k] * sizes_m[n, 2] / 2
        axis_rad = np.arctan2(sums[2, 1], sums[2, 2]) / 2
        headings_rad[n] = axis_rad + (np.pi if np.cos(axis_rad - view_rad) < 0 else 0.0) if driving[n] else np.nan
    return offsets_m, sigmas, headings_rad


@compiled
def _compute_edge_weights(
    edges: np.ndarray, pixel: float, truncated: np.ndarray, occluded: np.ndarray, height_m: float, weights: np.ndarray
) -> None:
    """Set `weights` to the inverse variances of the four edges, and of ground contact if the height is truncated."""
    for e in range(4):
        noise = TRUNCATED_EDGE_NOISE if truncated[e] else OCCLUDED_EDGE_NOISE if occluded[e] else EDGE_NOISE
        noise = OVERHANG_NOISE if truncated[e] and e == 3 else noise
        weights[e] = 1 / ((noise * (edges[2 + e % 2] - edges[e % 2])) ** 2 + pixel**2)
    weights[4] = (0.1 * height_m) ** -2 if truncated[1] or truncated[3] else 0.0


@compiled
def _rotate_shape(
    shape: np.ndarray, size_m: np.ndarray, heading_rad: float, level_from_cam: np.ndarray, corners: np.ndarray
) -> int:
    """Set `corners` to the vertices of `shape` about the body's centre, in camera axes, and return their count."""
    sine, cosine = np.sin(heading_rad), np.cos(heading_rad)
    for c in range(4 * len(shape)):
        along = shape[c // 4, 0] * size_m[0] * (1 if c & 1 else -1)
        across = shape[c // 4, 1] * size_m[1] * (1 if c & 2 else -1)
        x, y, z = along * sine + across * cosine, (0.5 - shape[c // 4, 2]) * size_m[2], along * cosine - across * sine
        for k in range(3):
            corners[c, k] = level_from_cam[0, k] * x + level_from_cam[1, k] * y + level_from_cam[2, k] * z
    return 4 * len(shape)


@compiled
def _fit_body(
    edges: np.ndarray,
    weights: np.ndarray,
    corners: np.ndarray,
    width_sigma: float,
    gravity: np.ndarray,
    target_m: float,
    fit: np.ndarray,
    normal: np.ndarray,
    scratch: np.ndarray,
) -> float:
    """Refine `fit` in place by Gauss-Newton. Leave the covariance in `normal`, and return the squared residual."""
    rhs, row, delta = scratch[0], scratch[1], scratch[2]
    residual = 0.0
    for _ in range(12):
        normal[:], rhs[:] = 0.0, 0.0
        normal[2, 2], normal[3, 3], rhs[3] = 1.0, width_sigma**-2, -fit[3] * width_sigma**-2
        depth_m, residual = np.exp(fit[2]), (fit[3] / width_sigma) ** 2
        for e in range(4):
            axis, side = e % 2, -1.0 if e < 2 else 1.0
            extreme, depth_ratio = -side * np.inf, 1.0
            for c in range(len(corners)):
                inverse = 1 / max(depth_m + corners[c, 2], MIN_DEPTH_M)
                projected = (fit[axis] * depth_m + corners[c, axis]) * inverse
                if side * projected > side * extreme:
                    extreme, depth_ratio = projected, depth_m * inverse
            row[:] = 0.0
            row[axis], row[2] = depth_ratio, (fit[axis] - extreme) * depth_ratio
            row[3] = side * (edges[2] - edges[0]) / 2 if axis == 0 else 0.0
            error = edges[e] - extreme - row[3] * fit[3]
            add_equation(normal, rhs, row, error, weights[e])
            residual += weights[e] * error**2
        drop_m = depth_m * (gravity[0] * fit[0] + gravity[1] * fit[1] + gravity[2])
        row[0], row[1], row[2], row[3] = depth_m * gravity[0], depth_m * gravity[1], drop_m, 0.0
        add_equation(normal, rhs, row, target_m - drop_m, weights[4])
        solve_normal_equations(normal, rhs, delta)
        damping = 1 / max(1.0, 2 * abs(delta[2]))
        for k in range(4):
            fit[k] += damping * delta[k]
        if abs(delta[2]) + abs(delta[0]) + abs(delta[3]) < 0.02:
            break
    return residual
