"""A morphable vehicle of unit height, and its fit to the outline of one detection.

The shape has four components: the logarithms of length and of width, the roof's length, and its shift towards the front,
both as fractions of the length. A view adds four unknowns, its pose: the footprint's centre in level axes, and the heading.
"""

import numpy as np

from eventcone_stages.core.jit import compiled
from eventcone_stages.core.linalg import add_equation, solve_normal_equations
from eventcone_stages.geometry.cuboids import VEHICLE_PROFILE
from eventcone_stages.lifting.body_fit import EDGE_NOISE
from eventcone_stages.lifting.outlines import CORNER_SIGNS

ROOF_WIDTH_GAIN = 0.2
"""The increase in the roof's half width with its length: a bus is as wide at the top as below."""
CORNER_NOISE = 0.12
"""The sigma of a mask's extent towards a corner, in a box from -1 to 1."""
ROUNDING, ROUNDING_SIGMA = 0.1, 0.2
"""How far all four extents fall short together, since bodies are round and masks are blurred. Each view estimates it."""
MIN_DEPTH = 0.5
"""In vehicle heights. A view with a nearer vertex is not fitted."""
ITERATION_COUNT = 3


@compiled
def _add_outline_equations(
    outline: np.ndarray,
    pixel: float,
    level_from_cam: np.ndarray,
    pose: np.ndarray,
    shape: np.ndarray,
    normal: np.ndarray,
    rhs: np.ndarray,
    scratch: np.ndarray,
) -> float:
    """Add an equation in pose and shape for each value of `outline`, and return their squared residual; NaN if too near."""
    vertices, row, corner_row = scratch[:16], scratch[16], scratch[27]
    corner_row[:], corner_error, corner_weight = 0.0, 0.0, ROUNDING_SIGMA**-2
    length, width, sine, cosine = np.exp(shape[0]), np.exp(shape[1]), np.sin(pose[3]), np.cos(pose[3])
    for v in range(16):
        (along, across, up), front, side = VEHICLE_PROFILE[v // 4], 1.0 if v & 1 else -1.0, 1.0 if v & 2 else -1.0
        along *= front
        if v >= 12:
            along, across = front * shape[2] / 2 + shape[3], across + ROOF_WIDTH_GAIN * (shape[2] - 2 * abs(along))
        along, across = along * length, across * side * width
        x, y, z = pose[0] + along * sine + across * cosine, pose[1] - up, pose[2] + along * cosine - across * sine
        for k in range(3):
            vertices[v, k] = level_from_cam[0, k] * x + level_from_cam[1, k] * y + level_from_cam[2, k] * z
        if vertices[v, 2] < MIN_DEPTH:
            return np.nan
        vertices[v, 0] /= vertices[v, 2]
        vertices[v, 1] /= vertices[v, 2]
        vertices[v, 3], vertices[v, 4] = along, across
    half_width, half_height, residual = (outline[2] - outline[0]) / 2, (outline[3] - outline[1]) / 2, 0.0
    for e in range(8):
        if e < 4:
            sign = -1.0 if e < 2 else 1.0
            dx, dy, extent = sign * (1 - e % 2), sign * (e % 2), sign * outline[e]
            variance = (2 * EDGE_NOISE * (half_height if e % 2 else half_width)) ** 2 + pixel**2
        else:
            dx, dy = CORNER_SIGNS[e - 4, 0] / half_width, CORNER_SIGNS[e - 4, 1] / half_height
            extent = outline[e] + ROUNDING + dx * (outline[0] + half_width) + dy * (outline[1] + half_height)
            variance = CORNER_NOISE**2 + (2 * pixel / half_height) ** 2
        if np.isnan(extent):
            continue
        best, predicted = 0, -np.inf
        for v in range(16):
            value = dx * vertices[v, 0] + dy * vertices[v, 1]
            if value > predicted:
                best, predicted = v, value
        for k in range(3):
            row[k] = (level_from_cam[k, 0] * dx + level_from_cam[k, 1] * dy - level_from_cam[k, 2] * predicted) / vertices[
                best, 2
            ]
        by_along, by_across = row[0] * sine + row[2] * cosine, row[0] * cosine - row[2] * sine
        along, across, is_roof = vertices[best, 3], vertices[best, 4], best >= 12
        row[3], row[4], row[5] = by_across * along - by_along * across, by_along * along, by_across * across
        row[6] = is_roof * (by_along * length * ((best & 1) - 0.5) + by_across * width * ROOF_WIDTH_GAIN * np.sign(across))
        row[7] = is_roof * by_along * length
        add_equation(normal, rhs, row, extent - predicted, 1 / variance)
        residual += (extent - predicted) ** 2 / variance
        if e >= 4:
            corner_error, corner_weight = corner_error + (extent - predicted) / variance, corner_weight + 1 / variance
            for k in range(8):
                corner_row[k] += row[k] / variance
    add_equation(normal, rhs, corner_row, corner_error, -1 / corner_weight)  # This eliminates the unknown rounding.
    return residual - corner_error**2 / corner_weight


@compiled
def fit_view(
    outline: np.ndarray,
    pixel: float,
    level_from_cam: np.ndarray,
    shape: np.ndarray,
    heading_sigma_rad: float,
    pose: np.ndarray,
    information: np.ndarray,
    scratch: np.ndarray,
) -> float:
    """Refine the (4,) `pose` of `shape` to match `outline`, a row of `Objects.outlines`, in whose units `pixel` is.

    The initial heading is a prior with `heading_sigma_rad`. Set the (4, 5) `information` to the normal equations for the
    shape with the pose eliminated. Return the squared residual, or NaN without a fit. `scratch` is (28, 8).
    """
    normal, rhs, delta, heading_rad, residual = scratch[17:25], scratch[25], scratch[26, :4], pose[3], 0.0
    for _ in range(ITERATION_COUNT):
        normal[:], rhs[:] = 0.0, 0.0
        normal[3, 3], rhs[3] = heading_sigma_rad**-2, (heading_rad - pose[3]) * heading_sigma_rad**-2
        residual = _add_outline_equations(outline, pixel, level_from_cam, pose, shape, normal, rhs, scratch)
        if np.isnan(residual):
            return residual
        solve_normal_equations(normal[:4, :4], rhs[:4], delta)
        for k in range(4):
            pose[k] += delta[k]
    for i in range(4):
        information[i, 4] = rhs[4 + i]
        for k in range(4):
            information[i, 4] -= normal[4 + i, k] * delta[k]
        for j in range(4):
            information[i, j] = normal[4 + i, 4 + j]
            for k in range(4):
                for m in range(4):
                    information[i, j] -= normal[4 + i, k] * normal[k, m] * normal[m, 4 + j]
            information[i, 4] += information[i, j] * shape[j]
    return residual
