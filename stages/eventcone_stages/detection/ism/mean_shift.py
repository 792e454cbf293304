"""Maxima of the voting space, by mean shift with a uniform kernel that grows with the object's scale."""

from typing import NamedTuple

import numpy as np

from eventcone_stages.core.jit import jit

MAX_MAXIMA = 1000
MAX_ITERATIONS = 12
SEED_FRACTION = 0.15
"""A maximum's votes spread over several accumulator bins, so a seed needs only this fraction of its weight."""


class Maxima(NamedTuple):
    """Hypotheses, and the votes that support each: `votes[starts[h]:starts[h + 1]]`."""

    boxes: np.ndarray
    density: np.ndarray
    """(H,) weight inside the kernel divided by the box area, to which the kernel volume is proportional."""
    starts: np.ndarray
    votes: np.ndarray


def find_maxima(
    boxes: np.ndarray,
    weights: np.ndarray,
    precision: np.ndarray,
    kernel: tuple[float, float, float],
    support: float,
    min_density: float,
) -> Maxima:
    """Find the maxima of (N, 4) voted `boxes` with (N,) `weights` and (N, 4) edge `precision`.

    `kernel`, `support` and `min_density` are as in `SearchSettings`.
    """
    columns = (np.array(column, np.float64) for column in (boxes, weights, precision))
    return Maxima(*_find_modes(*columns, np.array([*kernel, kernel[2]]), support, min_density))


@jit()
def _find_modes(
    boxes: np.ndarray, weights: np.ndarray, precision: np.ndarray, radii: np.ndarray, support: float, min_density: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    order, points = np.argsort(boxes[:, 0] + boxes[:, 2], kind="mergesort"), np.empty((len(boxes), 4))
    boxes, weights, precision = boxes[order], weights[order], precision[order]
    for i in range(len(boxes)):
        _box_to_point(boxes[i], points[i])
    seeds = _find_seeds(points, weights, radii, min_density)
    mode_boxes, density, starts, votes = _run_mean_shift(seeds, points, boxes, weights, precision, radii, support, min_density)
    return mode_boxes, density, starts, order[votes]


@jit()
def _box_to_point(box: np.ndarray, point: np.ndarray) -> None:
    """Write the voting-space coordinates of `box` to `point`: centre, log width and log height."""
    for axis in range(2):
        point[axis], point[axis + 2] = (box[axis] + box[axis + 2]) / 2, np.log(max(box[axis + 2] - box[axis], 1.0))


@jit()
def _find_seeds(points: np.ndarray, weights: np.ndarray, radii: np.ndarray, min_density: float) -> np.ndarray:
    """Return the (S, 4) means of a coarse accumulator's high-weight bins, highest first. Bins grow with scale."""
    bins = np.zeros(len(points))
    for i in range(len(points)):
        for axis in range(2):
            level = np.rint(points[i, axis + 2] / (1.5 * radii[2]))
            cell = np.floor(points[i, axis] / (1.5 * radii[axis] * np.exp(level * 1.5 * radii[2])))
            bins[i] += (cell + 1024) * 2.0 ** (14 * axis) + level * 2.0 ** (28 + 8 * axis)
    means, masses, count, last_bin = np.zeros((len(points), 4)), np.zeros(len(points)), 0, np.nan
    for index in np.argsort(bins, kind="mergesort"):
        count, last_bin = count + (bins[index] != last_bin), bins[index]
        masses[count - 1] += weights[index]
        for axis in range(4):
            means[count - 1, axis] += (
                (points[index, axis] - means[count - 1, axis]) * weights[index] / (masses[count - 1] + 1e-30)
            )
    seed_count = 0
    for k in range(count):
        masses[k] *= masses[k] > SEED_FRACTION * min_density * np.exp(means[k, 2] + means[k, 3])
        seed_count += masses[k] > 0
    return means[np.argsort(-masses[:count], kind="mergesort")[:seed_count]]


@jit(inline="always")
def _compute_distance2(point: np.ndarray, centre: np.ndarray, radius_x: float, radius_y: float, scale: float) -> float:
    """Return the squared distance in kernel radii. Log width and log height both use the radius `scale`."""
    spatial = ((point[0] - centre[0]) / radius_x) ** 2 + ((point[1] - centre[1]) / radius_y) ** 2
    return spatial + ((point[2] - centre[2]) ** 2 + (point[3] - centre[3]) ** 2) / (2 * scale**2)


@jit()
def _find_neighbours(points: np.ndarray, centre: np.ndarray, radii: np.ndarray, limit: float, indices: np.ndarray) -> int:
    """Write the indices of the `points` (sorted by x) within `limit` radii to `indices`, and return their count."""
    radius_x, radius_y = radii[0] * np.exp(centre[2]), radii[1] * np.exp(centre[3])
    count = 0
    for i in range(np.searchsorted(points[:, 0], centre[0] - limit * radius_x), len(points)):
        if points[i, 0] > centre[0] + limit * radius_x:
            break
        if _compute_distance2(points[i], centre, radius_x, radius_y, radii[2]) <= limit**2:
            indices[count] = i
            count += 1
    return count


@jit()
def _is_near_mode(centre: np.ndarray, modes: np.ndarray, radii: np.ndarray, limit: float) -> bool:
    radius_x, radius_y = radii[0] * np.exp(centre[2]), radii[1] * np.exp(centre[3])
    for mode in modes:  # noqa: SIM110, as numba has no generator expressions
        if _compute_distance2(mode, centre, radius_x, radius_y, radii[2]) < limit**2:
            return True
    return False


@jit()
def _run_mean_shift(
    seeds: np.ndarray,
    points: np.ndarray,
    boxes: np.ndarray,
    weights: np.ndarray,
    precision: np.ndarray,
    radii: np.ndarray,
    support: float,
    min_density: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    modes, mode_boxes, density = np.empty((MAX_MAXIMA, 4)), np.empty((MAX_MAXIMA, 4)), np.empty(MAX_MAXIMA)
    indices, starts, votes = np.empty(len(points), np.int64), np.zeros(MAX_MAXIMA + 1, np.int64), [0][:0]
    count = 0
    for seed in seeds:
        centre, box, mass = modes[count], mode_boxes[count], 0.0
        for axis in range(4):
            centre[axis] = seed[axis]
        if _is_near_mode(centre, modes[:count], radii, 0.7):
            continue
        for _ in range(MAX_ITERATIONS):
            members = indices[: _find_neighbours(points, centre, radii, 1.0, indices)]
            previous_mass, mass = mass, 0.0
            for i in members:
                mass += weights[i]
            if mass == previous_mass or not len(members):
                break
            for edge in range(4):
                total, moment = 0.0, 0.0
                for i in members:
                    total += weights[i] * precision[i, edge]
                    moment += weights[i] * precision[i, edge] * boxes[i, edge]
                box[edge] = moment / total
            _box_to_point(box, centre)
        density[count] = mass / np.exp(centre[2] + centre[3])
        if density[count] > min_density and not _is_near_mode(centre, modes[:count], radii, 0.5):
            for i in indices[: _find_neighbours(points, centre, radii, support, indices)]:
                votes.append(i)
            starts[count + 1] = len(votes)
            count += len(votes) > starts[count]
            if count == MAX_MAXIMA:
                break
    return mode_boxes[:count], density[:count], starts[: count + 1], np.array(votes)
