"""Plane geometry with points as complex numbers, which is fast for the few objects of one sample."""

import cmath
import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

MASK_SIZE_PX = 1024
"""The resolution at which `is_inside` rasterizes a polygon."""


def compute_crossing(start: complex, end: complex, before: complex, after: complex) -> int:
    """Return the direction in which the step from `before` to `after` crosses the segment from `start` to `end`.

    It is 1 towards the side where `compute_offset` is positive, -1 towards the other, and 0 without an intersection.

    >>> compute_crossing(0, 2, 1 - 1j, 1 + 1j), compute_crossing(0, 2, 3 - 1j, 3 + 1j)
    (1, 0)
    """
    first, second = (before - start) / (end - start), (after - start) / (end - start)
    if (first.imag > 0) == (second.imag > 0):
        return 0
    intersection = first.real + (second.real - first.real) * first.imag / (first.imag - second.imag)
    return (1 if second.imag > 0 else -1) if 0 <= intersection <= 1 else 0


def compute_offset(start: complex, end: complex, point: complex) -> float:
    """Return the signed distance of `point` from the line from `start` to `end`.

    It is positive on the right if the imaginary axis points down.
    """
    return ((point - start) / (end - start)).imag * abs(end - start)


def is_self_intersecting(corners: Sequence[complex]) -> bool:
    """Return whether two non-adjacent edges of the polygon with vertices `corners` intersect."""
    edges = [(a, b) for a, b in zip(corners, [*corners[1:], corners[0]], strict=True) if a != b]
    pairs = ((edge, other_edge) for k, edge in enumerate(edges) for other_edge in edges[k + 2 :])
    return any(compute_crossing(*edge, *other_edge) for edge, other_edge in pairs if not set(edge) & set(other_edge))


def is_inside(corners: Sequence[complex], points: np.ndarray) -> np.ndarray:
    """Return whether each of the complex `points` is in the polygon `corners`, to about 0.1% of its width and height.

    >>> is_inside([0, 4, 4j], np.array([1 + 1j, 3 + 3j, np.nan])).tolist()
    [True, False, False]
    """
    outline = np.array([(corner.real, corner.imag) for corner in corners], float)
    low, scale = outline.min(axis=0), (MASK_SIZE_PX - 1) / np.ptp(outline, axis=0)
    mask = np.zeros((MASK_SIZE_PX, MASK_SIZE_PX), np.uint8)
    cv2.fillPoly(mask, [np.rint((outline - low) * scale).astype(np.int32)], 1)
    columns, rows = np.rint((points.real - low[0]) * scale[0]), np.rint((points.imag - low[1]) * scale[1])
    result = (np.minimum(columns, rows) >= 0) & (np.maximum(columns, rows) < MASK_SIZE_PX)
    result[result] = mask[rows[result].astype(int), columns[result].astype(int)]
    return result


def is_overlapping(first: Sequence[complex], second: Sequence[complex]) -> bool:
    """Return whether the polygons `first` and `second` have an area in common. A shared edge is not one.

    >>> is_overlapping([0, 4, 4j], [4, 4j, 4 + 4j]), is_overlapping([0, 4, 4j], [1 + 1j, 4j, 4 + 4j])
    (False, True)
    """
    bounds = [(max(map(min, parts)), min(map(max, parts))) for parts in zip(*map(_split_axes, (first, second)), strict=True)]
    if any(low >= high for low, high in bounds):
        return False
    x, y = (np.linspace(low, high, 100) for low, high in bounds)
    common = is_inside(first, x + 1j * y[:, None]) & is_inside(second, x + 1j * y[:, None])
    return bool(cv2.erode(common.astype(np.uint8), np.ones((3, 3), np.uint8), borderValue=0).any())


def _split_axes(corners: Sequence[complex]) -> tuple[list[float], list[float]]:
    return [corner.real for corner in corners], [corner.imag for corner in corners]


class Polygon:
    """A simple polygon."""

    def __init__(self, corners: Sequence[complex]) -> None:
        self._origin = corners[0]
        self._contour = np.array([((c - corners[0]).real, (c - corners[0]).imag) for c in corners], np.float32)
        self.thickness = 2 * cv2.contourArea(self._contour) / max(cv2.arcLength(self._contour, True), 1e-9)
        """Twice the area over the perimeter: about the width of a thin polygon, and half that of a square."""
        self.max_error = 1e-5 * float(abs(self._contour).max())
        """A bound on the rounding error of `compute_depth` near the polygon, which has single precision."""

    def compute_depth(self, point: complex) -> float:
        """Return the signed distance of `point` from the boundary, positive inside."""
        point -= self._origin
        return float(cv2.pointPolygonTest(self._contour, (point.real, point.imag), True))


class Footprint(NamedTuple):
    """A rectangle on the ground, in metres."""

    centre: complex
    heading_rad: float
    length_m: float
    width_m: float

    def get_extent_m(self, axis: complex) -> float:
        """Return the half-extent along the unit vector `axis`."""
        direction = cmath.rect(1, self.heading_rad) / axis
        return (abs(direction.real) * self.length_m + abs(direction.imag) * self.width_m) / 2


def compute_ttc_s(first: Footprint, second: Footprint, velocity: complex) -> float:
    """Return the time to collision of `first` and `second` at the constant `velocity` of `second` relative to `first`.

    It is 0 if they overlap and inf if they never do, by the separating axis test on their four axes.

    >>> compute_ttc_s(Footprint(0, 0, 4, 2), Footprint(14, 0, 4, 2), -5)
    2.0
    """
    start_s, end_s = 0.0, math.inf
    for axis in (cmath.rect(1, box.heading_rad) * rotation for box in (first, second) for rotation in (1, 1j)):
        distance, speed = ((second.centre - first.centre) / axis).real, (velocity / axis).real
        extent = first.get_extent_m(axis) + second.get_extent_m(axis)
        if abs(speed) > 1e-9:
            entry_s, exit_s = sorted(((-extent - distance) / speed, (extent - distance) / speed))
            start_s, end_s = max(start_s, entry_s), min(end_s, exit_s)
        elif abs(distance) > extent:
            return math.inf
    return start_s if start_s <= end_s else math.inf
