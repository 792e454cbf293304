"""The arms of a junction: where they point, and the turn from one to another."""

import cmath
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from eventcone_stages.events.options import Zone
from eventcone_stages.events.rule_geometry import RulePlane
from eventcone_stages.events.shapes import is_inside
from eventcone_stages.study.paths import PathSample

TURNS = LEFT, THROUGH, RIGHT, U_TURN = ("left", "through", "right", "U-turn")
MAX_THROUGH_RAD = math.radians(45)


@dataclass(frozen=True)
class ArmLayout:
    """Seen from above, as complex numbers whose phase increases counter-clockwise."""

    bearings: dict[str, complex]
    """The unit vector that points out of the junction along each arm."""
    centre_m: complex | None
    """As x + iz. It is None if `bearings` are not in world axes, because they were taken from the image."""

    def classify_turns(self, origin: str) -> dict[str, str]:
        """Return the turn from the arm `origin` to each arm, in order from the left, with the U-turn last.

        >>> ArmLayout({"south": -1j, "west": -1, "north": 0.2 + 1j}, None).classify_turns("south")
        {'west': 'left', 'north': 'through', 'south': 'U-turn'}
        """
        angles = {
            name: cmath.phase(bearing / -self.bearings[origin]) for name, bearing in self.bearings.items() if name != origin
        }
        names = sorted(angles, key=lambda name: -angles[name])
        if len(names) == 3:  # Perspective changes angles, but not the order of the arms of a crossroads.
            return dict(zip([*names, origin], TURNS, strict=True))
        turns = {name: LEFT if angles[name] > 0 else RIGHT for name in names}
        if candidates := [name for name in names if len(names) == 1 or abs(angles[name]) < MAX_THROUGH_RAD]:
            turns[min(candidates, key=lambda name: abs(angles[name]))] = THROUGH
        return turns | {origin: U_TURN}


def measure_layout(arms: Mapping[str, Zone], sample: PathSample, image_size: tuple[int, int]) -> ArmLayout:
    """Return the layout of the drawn `arms`: from the vehicle paths of `sample` if each has some, else from the polygons."""
    outlines = {name: list(map(RulePlane(zone, image_size).to_plane, zone.points)) for name, zone in arms.items()}
    pixels, positions_m, steps_m = (
        np.concatenate([np.empty(0, complex), *columns])
        for columns in (
            (path.pixels[1:] for path in sample.vehicles),
            (path.positions_m[1:] for path in sample.vehicles),
            (np.diff(path.positions_m) for path in sample.vehicles),
        )
    )
    masks = {name: is_inside(outlines[name], positions_m.conj() if zone.metric else pixels) for name, zone in arms.items()}
    if not all(masks[name].any() and (sample.is_metric or not zone.metric) for name, zone in arms.items()):
        centres = {name: complex(np.mean(outline)).conjugate() for name, outline in outlines.items()}
        centre = sum(centres.values()) / len(centres)
        return ArmLayout({name: cmath.rect(1, cmath.phase(point - centre)) for name, point in centres.items()}, None)
    centres = {name: compute_median(positions_m[mask]) for name, mask in masks.items()}
    # Doubling the angles makes traffic in both directions add up.
    axes = {name: cmath.rect(1, np.angle(np.exp(2j * np.angle(steps_m[mask])).sum()) / 2) for name, mask in masks.items()}
    centre = intersect_axes(list(centres.values()), list(axes.values()))
    bearings = {name: axis if ((centres[name] - centre) / axis).real > 0 else -axis for name, axis in axes.items()}
    return ArmLayout(bearings, centre if sample.is_metric else None)


def compute_median(points: np.ndarray) -> complex:
    """Return the median of each coordinate of the complex `points`."""
    return complex(np.median(points.real), np.median(points.imag))


def intersect_axes(points: Sequence[complex], axes: Sequence[complex], mean_weight: float = 0.1) -> complex:
    """Return the point nearest to the lines through `points` along the unit vectors `axes`.

    It is drawn to the mean of `points` with `mean_weight`, which decides along parallel lines.

    >>> intersect_axes([-10 + 2j, 3 + 9j], [1, 1j], 0)
    (3+2j)
    """
    mean = complex(np.mean(points))
    normals = np.array([(-axis.imag, axis.real) for axis in axes])
    offsets = np.array([((point - mean) / axis).imag for point, axis in zip(points, axes, strict=True)])
    return mean + complex(*np.linalg.solve(normals.T @ normals + mean_weight * np.eye(2), normals.T @ offsets))
