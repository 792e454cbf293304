"""Overlap of axis-aligned boxes."""

from typing import NamedTuple

MIN_OVERLAP = 0.5


class Box(NamedTuple):
    """Edges in pixels."""

    left: float
    top: float
    right: float
    bottom: float

    @property
    def height(self) -> float:
        return self.bottom - self.top

    @property
    def area(self) -> float:
        return (self.right - self.left) * self.height


def compute_intersection_area(first: Box, second: Box) -> float:
    """Return the area common to both boxes, in square pixels."""
    width = min(first.right, second.right) - max(first.left, second.left)
    height = min(first.bottom, second.bottom) - max(first.top, second.top)
    return max(width, 0) * max(height, 0)


def compute_iou(first: Box, second: Box) -> float:
    """Return the intersection over union; 0 if either box is empty."""
    area = compute_intersection_area(first, second)
    return area / (first.area + second.area - area) if area else 0.0


def compute_coverage(box: Box, region: Box) -> float:
    """Return the fraction of `box` that is inside `region`."""
    area = compute_intersection_area(box, region)
    return area / box.area if area else 0.0
