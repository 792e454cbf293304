"""Aligns an object's patch between two images, which measures its growth far more precisely than its boxes do."""

import math
from typing import NamedTuple

import numpy as np

from eventcone_stages.core.jit import compiled
from eventcone_stages.core.linalg import add_equation, solve_normal_equations

GRID_SIDE = 20
"""A patch has this many samples along each side, whatever its size, which bounds the cost."""
INSET = 0.85
"""The fraction of a box's sides that is sampled; the rest is mostly background."""
ITERATION_COUNT, MAX_CHANGE = 6, 0.25
"""Iterations on each of two pyramid levels, and the limit of one, as a fraction of the half-sides."""
CAUCHY_SCALE = 1.5
"""A sample whose error is this multiple of the mean has half the weight."""
ISOTROPY_WEIGHT = 0.1
"""How strongly the height's scale is tied to the width's. At night two tail lights show only a width."""
STATIC_FLOW_PX = 0.3
"""An edge that moves less may be on the windscreen, so its weight is reduced."""
MIN_CORRELATION = 0.7
"""Below this, the patch was occluded, for example by a wiper, or has only noise."""
_VALUE, _WEIGHT = 4, 5


class PatchMotion(NamedTuple):
    """The motion of a patch between two images."""

    shift_x: float
    """Of its centre, in pixels of the finest pyramid level."""
    scale: float
    """Of its height. Its width also changes with the viewing angle."""


def align_patch(
    previous: list[np.ndarray], current: list[np.ndarray], previous_box: np.ndarray, current_box: np.ndarray
) -> PatchMotion | None:
    """Return the motion of `previous_box` between the image pyramids `previous` and `current`, or None without a match.

    The search starts at `current_box`. Boxes are x1, y1, x2, y2 in pixels of the finest level.
    """
    sides, current_sides = previous_box[2:] - previous_box[:2], current_box[2:] - current_box[:2]
    source = np.concatenate([previous_box[:2] + sides / 2, INSET * sides / 2])
    scale = current_sides[1] / sides[1]
    target = np.concatenate([current_box[:2] + current_sides / 2, scale * source[2:]])
    finest = min(max(round(math.log2(math.sqrt(sides.prod()) / GRID_SIDE) - 0.5), 0), len(previous) - 2)
    for level in (finest + 1, finest):
        scaled = target / 2**level
        correlation = _refine_target(previous[level], current[level], source / 2**level, scaled)
        target = scaled * 2**level
    return PatchMotion(target[0] - source[0], target[3] / source[3]) if correlation > MIN_CORRELATION else None


@compiled
def _refine_target(previous: np.ndarray, current: np.ndarray, source: np.ndarray, target: np.ndarray) -> float:
    """Move `target` in `current` to match `source` in `previous`, by robust Gauss-Newton; return their correlation.

    Both are centre x, centre y, half-width and half-height. Patches are normalized, so the exposure may change.
    """
    template, patch = np.empty((GRID_SIDE**2, 6)), np.empty((GRID_SIDE**2, 6))
    _sample_patch(previous, current, source, template)
    row, change, correlation = np.empty(4), np.empty(4), 0.0
    for _ in range(ITERATION_COUNT):
        _sample_patch(current, previous, target, patch)
        mean_error = correlation = 0.0
        for k in range(len(patch)):
            mean_error += abs(template[k, _VALUE] - patch[k, _VALUE]) / len(patch)
            correlation += template[k, _VALUE] * patch[k, _VALUE] / len(patch)
        normal_matrix, rhs = np.zeros((4, 4)), np.zeros(4)
        for k in range(len(patch)):
            for i in range(4):
                row[i] = (template[k, i] + patch[k, i]) / 2
            error = template[k, _VALUE] - patch[k, _VALUE]
            weight = template[k, _WEIGHT] * patch[k, _WEIGHT] / (1 + (error / (CAUCHY_SCALE * mean_error + 1e-6)) ** 2)
            add_equation(normal_matrix, rhs, row, error, weight)
        row[0], row[1], row[2], row[3] = 0, 0, 1, -1
        aspect_change = math.log(target[2] / source[2] * source[3] / target[3])
        add_equation(normal_matrix, rhs, row, -aspect_change, ISOTROPY_WEIGHT * normal_matrix[2, 2])
        for i in range(4):
            normal_matrix[i, i] += 1e-6
        solve_normal_equations(normal_matrix, rhs, change)
        for i in range(4):
            target[i] += min(max(change[i], -MAX_CHANGE), MAX_CHANGE) * target[2 + i % 2]
    return correlation


@compiled
def _sample_patch(image: np.ndarray, other: np.ndarray, region: np.ndarray, patch: np.ndarray) -> None:
    """Fill each row of `patch` with a sample's derivatives by the four relative changes of `region`, its value and its weight.

    The weight is low where `image` has an edge that is unchanged in the `other` image.
    """
    height, width = image.shape
    total = squared_total = 0.0
    for k in range(len(patch)):
        u, v = (2 * (k % GRID_SIDE) + 1) / GRID_SIDE - 1, (2 * (k // GRID_SIDE) + 1) / GRID_SIDE - 1
        x = min(max(region[0] + u * region[2] - 0.5, 0.0), width - 1.001)
        y = min(max(region[1] + v * region[3] - 0.5, 0.0), height - 1.001)
        column, row = int(x), int(y)
        a, b = np.float64(image[row, column]), np.float64(image[row, column + 1])
        c, d = np.float64(image[row + 1, column]), np.float64(image[row + 1, column + 1])
        top, bottom = a + (b - a) * (x - column), c + (d - c) * (x - column)
        dx, dy = (b - a + (d - c - b + a) * (y - row)) * region[2], (bottom - top) * region[3]
        value = top + (bottom - top) * (y - row)
        patch[k, 0], patch[k, 1], patch[k, 2], patch[k, 3], patch[k, _VALUE] = dx, dy, dx * u, dy * v, value
        change = 1.0
        for i in range(4):
            change += abs(np.float64(image[row + i // 2, column + i % 2]) - other[row + i // 2, column + i % 2])
        patch[k, _WEIGHT] = change**2 / (
            change**2 + (STATIC_FLOW_PX * 2 * (abs(b - a) + abs(d - c) + abs(c - a) + abs(d - b))) ** 2
        )
        total, squared_total = total + value, squared_total + value * value
    mean = total / len(patch)
    gain = 1 / math.sqrt(squared_total / len(patch) - mean * mean + 1e-3)
    for k in range(len(patch)):
        patch[k, _VALUE] -= mean
        for i in range(_WEIGHT):
            patch[k, i] *= gain
