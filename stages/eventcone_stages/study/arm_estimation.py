"""Estimates the arms of a road or junction from paths.

Wherever along an arm a track begins or ends, its path points out of the junction in the same direction. The arms are
therefore the modes of those directions.
"""

import cmath
import math
from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from eventcone_stages.study.arms import compute_median, intersect_axes
from eventcone_stages.study.paths import TravelPath

END_LENGTH_M, END_FRACTION = 6.0, 0.3
"""The direction of a path's end is measured over this length, or this fraction of its extent if that is shorter."""
KERNEL_SIGMA_RAD = math.radians(12)
MIN_SEPARATION_RAD = math.radians(45)
"""Directions that are closer are one arm. Lanes and range errors spread the directions of an arm by up to half of this."""
MAX_DEVIATION_RAD = math.radians(30)
MIN_SUPPORT_COUNT, MIN_SUPPORT_FRACTION = 2, 0.01
"""An arm needs this many paths, and this fraction of all, that lead to or from another arm."""
MAX_ARM_COUNT = 6
MIN_SETBACK_M, CLEARANCE_M = 1.5, 6.0
"""An arm begins at least this far from the centre and, if it is long enough, this far from the lanes that cross it."""


class EstimatedArm(NamedTuple):
    bearing: complex
    """The unit vector out of the junction."""
    setback_m: float
    """The distance along `bearing` from the centre to where the arm begins."""
    paths: list[TravelPath]
    """Those that begin or end in it."""


class EstimatedJunction(NamedTuple):
    """A plain road is a junction of two arms."""

    centre_m: complex
    arms: list[EstimatedArm]
    """Clockwise, from the one that points most nearly towards +z."""

    def select_points(self, arm: EstimatedArm, margin_m: float = 0.0) -> list[TravelPath]:
        """Return the parts of the paths of `arm` that lie in it, or up to `margin_m` before its beginning."""
        bearings, parts = np.array([other.bearing for other in self.arms]), []
        for path in arm.paths:
            distances_m = ((path.positions_m[:, None] - self.centre_m) / bearings).real
            is_nearest = bearings[distances_m.argmax(axis=1)] == arm.bearing
            is_in_arm = is_nearest & (distances_m.max(axis=1) > arm.setback_m - margin_m)
            if is_in_arm.any():
                parts.append(TravelPath(*(column[is_in_arm] for column in path)))
        return parts


def estimate_junction(paths: Sequence[TravelPath], max_arm_count: int = MAX_ARM_COUNT) -> EstimatedJunction:
    """Return the junction, of two to `max_arm_count` arms, that explains the non-empty `paths`."""
    ends_m = np.array([path.positions_m[[0, -1]] for path in paths])
    directions = np.array([[_measure_end_direction(path.positions_m[::step]) for step in (1, -1)] for path in paths])
    is_at_break = np.array([path.is_at_break[[0, -1]] for path in paths])
    if not is_at_break.all():
        directions[is_at_break] = np.nan
    modes = _find_modes(directions[np.isfinite(directions)])
    bearings, min_count = modes[:max_arm_count], max(MIN_SUPPORT_COUNT, MIN_SUPPORT_FRACTION * len(paths))
    while len(bearings) > 2:
        centre_m, arm_indices = _assign_ends(ends_m, directions, np.array(bearings))
        linked = arm_indices[(arm_indices >= 0).all(axis=1) & (arm_indices[:, 0] != arm_indices[:, 1])]
        supports = np.bincount(linked.ravel(), minlength=len(bearings))
        if supports.min() >= min_count:
            return _make_junction(paths, ends_m, centre_m, bearings, arm_indices)
        del bearings[len(bearings) - 1 - supports[::-1].argmin()]
    if len(bearings) < 2 or (bearings[0] / bearings[1]).real > 0:
        bearings = [modes[0], -modes[0]]
    centre_m = compute_median(np.array([path.positions_m[len(path.pixels) // 2] for path in paths]))
    return EstimatedJunction(centre_m, _sort_arms([EstimatedArm(bearing, MIN_SETBACK_M, list(paths)) for bearing in bearings]))


def _measure_end_direction(positions_m: np.ndarray) -> complex:
    """Return the unit vector that points out of the path at the first of `positions_m`."""
    offsets_m = positions_m[0] - positions_m
    length_m = min(END_LENGTH_M, END_FRACTION * abs(offsets_m).max())
    return cmath.rect(1, cmath.phase(offsets_m[(abs(offsets_m) >= length_m).argmax()]))


def _find_modes(directions: np.ndarray) -> list[complex]:
    """Return the local maxima of the density of the unit vectors `directions`, highest first."""
    grid = np.exp(1j * np.radians(np.arange(0, 360, 2)))
    density = np.exp(-0.5 * (np.angle(grid[:, None] / directions) / KERNEL_SIGMA_RAD) ** 2).sum(axis=1)
    is_peak = (density >= np.roll(density, 1)) & (density >= np.roll(density, -1)) & (density >= 0.5)
    modes: list[complex] = []
    for peak in grid[is_peak][np.argsort(-density[is_peak], kind="stable")].tolist():
        if all(abs(cmath.phase(peak / mode)) >= MIN_SEPARATION_RAD for mode in modes):
            modes.append(peak)
    return modes


def _assign_ends(ends_m: np.ndarray, directions: np.ndarray, bearings: np.ndarray) -> tuple[complex, np.ndarray]:
    """Return the centre, and the (K, 2) index into `bearings` of each of `ends_m` with its `directions`; -1 for none.

    A track that is lost before the centre points at the opposite arm, but does not lie in it.
    """
    deviations_rad = abs(np.angle(directions[..., None] / bearings))
    indices = np.where(deviations_rad.min(axis=2) < MAX_DEVIATION_RAD, deviations_rad.argmin(axis=2), -1)
    used = [index for index in range(len(bearings)) if (indices == index).any()]
    centre_m = intersect_axes([compute_median(ends_m[indices == index]) for index in used], bearings[used].tolist())
    return centre_m, np.where(((ends_m - centre_m) / bearings[indices]).real > 0, indices, -1)


def _make_junction(
    paths: Sequence[TravelPath], ends_m: np.ndarray, centre_m: complex, bearings: list[complex], arm_indices: np.ndarray
) -> EstimatedJunction:
    """Begin each arm beyond the lanes of the others, but before most of its own paths end."""
    offsets_m = [(ends_m[arm_indices == index] - centre_m) / bearing for index, bearing in enumerate(bearings)]
    edges_m = np.concatenate([1j * np.percentile(o.imag, [5, 95]) * b for o, b in zip(offsets_m, bearings, strict=True)])
    arms = []
    for index, bearing in enumerate(bearings):
        setback_m = min((edges_m / bearing).real.max() + CLEARANCE_M, 0.5 * np.median(offsets_m[index].real))
        members = list(compress(paths, (arm_indices == index).any(axis=1)))
        arms.append(EstimatedArm(bearing, max(float(setback_m), MIN_SETBACK_M), members))
    return EstimatedJunction(centre_m, _sort_arms(arms))


def _sort_arms(arms: list[EstimatedArm]) -> list[EstimatedArm]:
    first = max(arms, key=lambda arm: arm.bearing.imag)
    return sorted(arms, key=lambda arm: 0 if arm is first else cmath.phase(first.bearing / arm.bearing) % math.tau)
