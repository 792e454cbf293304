"""Lines and polygons in the image that fit a bundle of paths. Points are pixels, as complex numbers."""

import cmath
from collections.abc import Sequence
from itertools import combinations

import cv2
import numpy as np

from eventcone_stages.events.shapes import is_inside
from eventcone_stages.study.arms import compute_median
from eventcone_stages.study.paths import TravelPath

Segment = tuple[complex, complex]

MARGIN_HEIGHTS = 0.4
"""An outline extends this many box heights beyond the paths, and a crossing counts if a path gets as far past the line."""
POSITION_COUNT = 19
SKEW_ANGLES_DEG = (0, -25, 25, -50, 50)
"""The candidates for a counting line: positions along the road, and angles from the perpendicular to the traffic."""
SCORE_TOLERANCE = 0.01
"""Candidates that differ by this fraction of the paths are equally good, and the middle one is taken."""
OUTLIER_PERCENT = 0.5
MAX_EXTENSION_FRACTION = 0.5
"""A line is extended to the edge of the labelled road by at most this fraction of its length at each end."""
GAP_FRACTION = 0.004
"""Of the image's longer side: the gap between adjacent polygons, which exceeds the rounding of their corners."""


class _Polylines:
    """The points of several paths in one array, and the step from each to the next of its path."""

    def __init__(self, paths: Sequence[TravelPath]) -> None:
        self.pixels, self.heights_px, self.positions_m, _ = map(np.concatenate, zip(*paths, strict=True))
        self._starts = np.cumsum([0, *(len(path.pixels) for path in paths[:-1])])
        self.steps = np.diff(self.pixels, append=self.pixels[-1])
        self.steps[self._starts - 1] = 0

    def count_clear_crossings(self, anchor: complex, normal: complex) -> int:
        """Return the number of paths that get well to both sides of the line through `anchor` with the unit `normal`."""
        offsets = ((self.pixels - anchor) * normal.conjugate()).real / np.maximum(MARGIN_HEIGHTS * self.heights_px, 1)
        return int(((np.minimum.reduceat(offsets, self._starts) < -1) & (np.maximum.reduceat(offsets, self._starts) > 1)).sum())

    def find_intersections(self, anchor: complex, normal: complex) -> tuple[np.ndarray, np.ndarray]:
        """Return the distance along that line from `anchor`, and the box height, of each intersection with it."""
        local = (self.pixels - anchor) * normal.conjugate()
        rows = np.flatnonzero((np.diff(local.real > 0)) & (self.steps[:-1] != 0))
        steps = local[rows + 1] - local[rows]
        return local[rows].imag - local[rows].real * steps.imag / steps.real, self.heights_px[rows]


def fit_counting_line(paths: Sequence[TravelPath], all_paths: Sequence[TravelPath], bearing: complex) -> Segment | None:
    """Return the segment across the road along `bearing` that most of `paths`, and least of the rest of `all_paths`, cross.

    It is None if none of `paths` clearly crosses any candidate.
    """
    own, traffic, candidates = _Polylines(paths), _Polylines(all_paths), []
    # Paths that the recording cut short would favour one end of the road.
    whole_paths = [path for path in paths if not path.is_at_break.any()]
    scored = _Polylines(whole_paths) if 2 * len(whole_paths) > len(paths) else own
    for rows in np.array_split(np.argsort((own.positions_m / bearing).real), min(POSITION_COUNT, len(own.pixels))):
        anchor, steps = compute_median(own.pixels[rows]), own.steps[rows]
        flow_rad = np.angle(np.exp(2j * np.angle(steps[steps != 0])).sum()) / 2
        for skew_deg in SKEW_ANGLES_DEG:
            normal = cmath.rect(1, flow_rad + np.radians(skew_deg))
            if count := scored.count_clear_crossings(anchor, normal):
                offsets_px, heights_px = own.find_intersections(anchor, normal)
                low = np.percentile(offsets_px - 2 * MARGIN_HEIGHTS * heights_px, OUTLIER_PERCENT)
                high = np.percentile(offsets_px + 2 * MARGIN_HEIGHTS * heights_px, 100 - OUTLIER_PERCENT)
                all_offsets_px, _ = traffic.find_intersections(anchor, normal)
                foreign_count = max(((all_offsets_px > low) & (all_offsets_px < high)).sum() - len(offsets_px), 0)
                candidates.append(
                    (count - foreign_count, abs(skew_deg), (anchor + 1j * normal * low, anchor + 1j * normal * high))
                )
    if not candidates:
        return None
    min_score = max(score for score, _, _ in candidates) - SCORE_TOLERANCE * len(paths)
    min_skew_deg = min(skew_deg for score, skew_deg, _ in candidates if score >= min_score)
    segments = [segment for score, skew_deg, segment in candidates if score >= min_score and skew_deg == min_skew_deg]
    return segments[len(segments) // 2]


def fit_centre_line(paths: Sequence[TravelPath], bearing: complex) -> Segment:
    """Return the segment along the middle of `paths`, from where they begin to where they end in the direction `bearing`."""
    pixels, _, positions_m, _ = map(np.concatenate, zip(*paths, strict=True))
    order, end_count = np.argsort((positions_m / bearing).real), max(len(pixels) // 10, 1)
    first, last = (
        np.percentile(_to_contour(pixels[rows]), [10, 90], axis=0) for rows in (order[:end_count], order[-end_count:])
    )
    return complex(*first.mean(axis=0)), complex(*last.mean(axis=0))


def extend_to_road_edges(segment: Segment, road_outlines: Sequence[Sequence[complex]]) -> Segment:
    """Return `segment` with each end moved outwards for as long as it is in one of `road_outlines`."""
    ends = []
    for end, other_end in (segment, segment[::-1]):
        points = end + (end - other_end) * np.linspace(0, MAX_EXTENSION_FRACTION, 50)
        is_road = np.any([np.zeros(len(points), bool), *(is_inside(outline, points) for outline in road_outlines)], axis=0)
        ends.append(complex(points[max(np.logical_and.accumulate(is_road).sum() - 1, 0)]))
    return ends[0], ends[1]


def clip_segment(segment: Segment, image_size: tuple[int, int]) -> Segment | None:
    """Return the part of `segment` in an image of `image_size`, in whole pixels; None if that is under two pixels long."""
    start, end = ((round(point.real), round(point.imag)) for point in segment)
    is_visible, start, end = cv2.clipLine((0, 0, image_size[0] + 1, image_size[1] + 1), start, end)
    return (complex(*start), complex(*end)) if is_visible and abs(complex(*start) - complex(*end)) >= 2 else None


def fit_polygons(bundles: Sequence[Sequence[TravelPath]], image_size: tuple[int, int]) -> list[list[complex]]:
    """Return disjoint convex polygons in an image of `image_size`, one round each of `bundles`; empty where none is left."""
    frame = np.array([0, image_size[0], complex(*image_size), 1j * image_size[1]])
    polygons = [_intersect_convex(_fit_hull(paths), frame) if paths else np.empty(0, complex) for paths in bundles]
    for first, second in combinations(range(len(polygons)), 2):
        if not (len(polygons[first]) and len(polygons[second])):
            continue
        gap_px, common = GAP_FRACTION * max(image_size), _intersect_convex(polygons[first], polygons[second])
        if len(common):
            normal = _find_separating_normal(bundles[first], bundles[second])
            half_plane = gap_px / 2 + 2 * max(image_size) * np.array([-1j, 1 - 1j, 1 + 1j, 1j])
            for index, sign in ((first, 1), (second, -1)):
                polygons[index] = _intersect_convex(polygons[index], _compute_centroid(common) + sign * normal * half_plane)
    return [polygon.tolist() for polygon in polygons]


def _find_separating_normal(first: Sequence[TravelPath], second: Sequence[TravelPath]) -> complex:
    """Return the unit vector from the points of `second` to those of `first`, by Fisher's linear discriminant."""
    points = [_to_contour(np.concatenate([path.pixels for path in paths])) for paths in (first, second)]
    covariance = sum(np.cov(group.T, bias=True) for group in points) + np.eye(2)
    return cmath.rect(1, cmath.phase(complex(*np.linalg.solve(covariance, points[0].mean(axis=0) - points[1].mean(axis=0)))))


def _fit_hull(paths: Sequence[TravelPath]) -> np.ndarray:
    """Return a convex polygon of few corners round `paths`, apart from the outliers in each of eight directions."""
    pixels, heights_px, _, _ = map(np.concatenate, zip(*paths, strict=True))
    projections = (pixels[:, None] / np.exp(0.25j * np.pi * np.arange(8))).real
    is_inlier = (projections <= np.percentile(projections, 100 - OUTLIER_PERCENT, axis=0, method="higher")).all(axis=1)
    margins_px = np.maximum(MARGIN_HEIGHTS * heights_px[is_inlier, None], 2) * np.array([1, 1j, -1, -1j])
    hull = cv2.convexHull(_to_contour((pixels[is_inlier, None] + margins_px).ravel()))
    corners = cv2.approxPolyDP(hull, float(abs(margins_px).min()) / 2, True)
    return corners.reshape(-1, 2) @ np.array([1, 1j])


def _intersect_convex(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    if min(len(first), len(second)) < 3:
        return np.empty(0, complex)
    area, contour = cv2.intersectConvexConvex(_to_contour(first), _to_contour(second))
    return contour.reshape(-1, 2) @ np.array([1, 1j]) if area > 1e-3 else np.empty(0, complex)


def _compute_centroid(polygon: np.ndarray) -> complex:
    moments = cv2.moments(_to_contour(polygon))
    return complex(moments["m10"], moments["m01"]) / moments["m00"] if moments["m00"] else complex(polygon.mean())


def _to_contour(points: np.ndarray) -> np.ndarray:
    return np.c_[points.real, points.imag].astype(np.float32)
