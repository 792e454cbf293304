"""The camera's rotation between two images, from the flow of the background.

Forward motion moves every point away from the focus of expansion, by an amount that depends on its unknown depth. The
rotation is what leaves only such flow.
"""

import math
from typing import NamedTuple

import cv2
import numpy as np

from eventcone_stages.core.jit import compiled
from eventcone_stages.core.linalg import add_equation, solve_normal_equations
from eventcone_stages.geometry.camera import Camera

CELL_PX = 15
"""At most one corner is tracked in each square of this side."""
MIN_CORNER_RESPONSE = 2e-5
"""Low enough for a road in headlights."""
MIN_POINT_COUNT, MAX_POINT_COUNT = 8, 80
"""Fewer points cannot outvote an outlier, and more add only cost."""
MAX_ROUND_TRIP_PX = 0.7
"""A point that is tracked forward and back must return to within this distance."""
MIN_FLOW_PX = 0.15
"""A point with less flow may be on the windscreen or in a caption, so it is evidence only if nothing else moves."""
FLOW_SIGMA_PX = 0.15
"""The error of tracking one corner."""
MAX_ERROR_SIGMAS, MIN_INLIER_COUNT, ITERATION_COUNT = 5.0, 6, 4
"""Half of the moving points, and at least this many, must fit the rotation. Across a cut they do not."""
FOCUS_SIGMA_RAD = 0.06
"""The sigma of the direction of travel that the camera's mount gives."""
DISTANT_QUANTILE = 1 / 6
"""This quantile of the expansion above the horizon stands for the most distant background."""
MIN_ZOOM_RATE = 0.35
"""Per second. If even the most distant background expands faster, it would be reached in 3 s: the video is zooming."""


class ImageMotion(NamedTuple):
    """The motion of the whole image between two frames."""

    yaw_rad: float
    """Positive to the right."""
    pitch_rad: float
    """Positive downwards."""
    zoom: float = 1.0
    """The change of magnification in an edited video."""


def estimate_image_motion(
    previous: np.ndarray, current: np.ndarray, step_s: float, boxes: np.ndarray, camera: Camera
) -> ImageMotion | None:
    """Return the motion between the small grey images `previous` and `current`, or None if they do not match.

    They are `step_s` apart. `boxes` (N, 4) are the road users in `previous`, in the pixels of `camera.lens`.
    """
    pixel_size = camera.lens.image_size[0] / previous.shape[1]
    starts, ends = _track_corners(previous, current, boxes / pixel_size)
    if len(starts) < MIN_POINT_COUNT:
        return None
    is_moving = np.hypot(*(ends - starts).T) > MIN_FLOW_PX
    if is_moving.sum() < MIN_POINT_COUNT:
        return ImageMotion(0.0, 0.0)
    starts, ends = (camera.lens.unproject((points[is_moving] + 0.5) * pixel_size)[:, :2] @ (1, 1j) for points in (starts, ends))
    focus = complex(*-np.tan(np.radians([camera.yaw_deg, camera.pitch_deg])))
    points, flow = (starts + ends) / 2, ends - starts
    yaw_rad, pitch_rad, expansions = _fit_rotation(points, flow, focus, FLOW_SIGMA_PX * pixel_size / camera.lens.fx)
    is_inlier = np.isfinite(expansions)
    if is_inlier.sum() < max(MIN_INLIER_COUNT, len(points) / 2):
        return None
    above_horizon = np.sort(expansions[is_inlier & (points.imag < focus.imag)])
    expansion = above_horizon[int(DISTANT_QUANTILE * len(above_horizon))] if len(above_horizon) >= MIN_POINT_COUNT else 0.0
    return ImageMotion(yaw_rad, pitch_rad, 1 + expansion if expansion > MIN_ZOOM_RATE * step_s else 1.0)


def _track_corners(previous: np.ndarray, current: np.ndarray, boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the (N, 2) pixels of background corners in `previous` and in `current`. Corners that changed are preferred."""
    response = cv2.cornerMinEigenVal(previous, 3)
    response[response < MIN_CORNER_RESPONSE] = 0
    response = np.sqrt(response) * (cv2.blur(cv2.absdiff(previous, current), (3, 3)) + np.float32(0.1))
    for x1, y1, x2, y2 in (boxes + np.array([-2, -2, 3, 3])).clip(0).astype(int):
        response[y1:y2, x1:x2] = 0
    rows, columns = (side // CELL_PX for side in previous.shape)
    cells = response[: rows * CELL_PX, : columns * CELL_PX].reshape(rows, CELL_PX, columns, CELL_PX)
    cells = cells.swapaxes(1, 2).reshape(rows * columns, CELL_PX**2)
    indices = np.flatnonzero(cells.any(axis=1))
    if not len(indices):
        return np.empty((0, 2)), np.empty((0, 2))
    indices = indices[np.argsort(-cells.max(axis=1)[indices])[:MAX_POINT_COUNT]]
    y, x = np.multiply(divmod(indices, columns), CELL_PX) + divmod(cells.argmax(axis=1)[indices], CELL_PX)
    starts = np.column_stack((x, y)).astype(np.float32)
    options = {"winSize": (8, 8), "maxLevel": 3, "criteria": (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 10, 0.03)}
    ends, is_tracked, _ = cv2.calcOpticalFlowPyrLK(previous, current, starts, None, **options)
    returns, has_returned, _ = cv2.calcOpticalFlowPyrLK(current, previous, ends, None, **options)
    is_valid = (is_tracked & has_returned).ravel().astype(bool) & (np.hypot(*(returns - starts).T) < MAX_ROUND_TRIP_PX)
    return starts[is_valid], ends[is_valid]


@compiled
def _fit_rotation(points: np.ndarray, flow: np.ndarray, focus: complex, sigma: float) -> tuple[float, float, np.ndarray]:
    """Return the yaw and the pitch in radians, and the relative expansion at each of `points`, NaN for an outlier.

    `points`, their `flow`, its `sigma` and the expected `focus` of expansion are normalized coordinates x + iy.
    """
    count = len(points)
    radial_flow, jacobians, radii = np.empty(count, np.complex128), np.empty((count, 3), np.complex128), np.empty(count)
    for k, point in enumerate(points):  # Real parts are along the ray from `focus`, and imaginary parts across it.
        radii[k] = abs(point - focus) + sigma
        to_radial = (point - focus).conjugate() / radii[k]
        radial_flow[k], jacobians[k, 2] = flow[k] * to_radial, 1j * point * to_radial
        jacobians[k, 0], jacobians[k, 1] = -(1 + point.real * point) * to_radial, -(1j + point.imag * point) * to_radial
    rotation, change, row, min_cost = np.zeros(3), np.zeros(3), np.empty(3), math.inf
    for index, point in enumerate(points):  # Each candidate assumes that one point is at infinity.
        change[0], change[1], cost = -flow[index].real / (1 + point.real**2), -flow[index].imag / (1 + point.imag**2), 0.0
        for k in range(count):
            _, squared_error, point_sigma = _compute_residual(radial_flow[k], jacobians[k], change, radii[k], sigma)
            cost += math.log((1 + min(squared_error, MAX_ERROR_SIGMAS**2)) * point_sigma)
        if cost < min_cost:
            rotation[0], rotation[1], min_cost = change[0], change[1], cost
    expansions = np.empty(count)
    for _ in range(ITERATION_COUNT):
        normal_matrix, rhs = np.zeros((3, 3)), np.zeros(3)
        for k in range(count):
            residual, squared_error, point_sigma = _compute_residual(radial_flow[k], jacobians[k], rotation, radii[k], sigma)
            expansions[k] = residual.real / radii[k] if squared_error < MAX_ERROR_SIGMAS**2 else math.nan
            for axis in (1j, 1 + 0j):
                if axis == 1j or residual.real < 0:
                    for i in range(3):
                        row[i] = (jacobians[k, i] / axis).real
                    add_equation(normal_matrix, rhs, row, (residual / axis).real, (point_sigma * (1 + squared_error / 4)) ** -2)
        for i in range(3):
            normal_matrix[i, i] += (MAX_ERROR_SIGMAS * sigma) ** -2
        solve_normal_equations(normal_matrix, rhs, change)
        for i in range(3):
            rotation[i] += change[i]
    return rotation[0], rotation[1], expansions


@compiled
def _compute_residual(
    flow: complex, jacobian: np.ndarray, rotation: np.ndarray, radius: float, sigma: float
) -> tuple[complex, float, float]:
    """Return the radial `flow` that yaw, pitch and roll in `rotation` leave, its squared error in sigmas, and that sigma.

    Outward flow is no error, but it raises the sigma: an error in the focus deflects fast points the most.
    """
    residual = flow - jacobian[0] * rotation[0] - jacobian[1] * rotation[1] - jacobian[2] * rotation[2]
    sigma += FOCUS_SIGMA_RAD * max(residual.real, 0.0) / (radius + FOCUS_SIGMA_RAD)
    return residual, (residual.imag**2 + min(residual.real, 0.0) ** 2) / sigma**2, sigma
