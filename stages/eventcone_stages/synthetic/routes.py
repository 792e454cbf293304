"""Actors, and scripted motion over level ground for them and for cameras. Positions are world (x, z) in metres."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from eventcone_stages.core.object_classes import CLASSES

STEP_S = 0.01
"""The integration step of `Route.driven`: speeds are accurate to 5 cm/s under the hardest braking."""


class RouteState(NamedTuple):
    """The state of a route at one time."""

    x: float
    z: float
    heading_rad: float
    speed_mps: float
    """Negative when reversing."""
    travelled_m: float
    """Decreases when reversing."""


@dataclass(frozen=True, eq=False)
class Route:
    """A sequence of straight legs. The first and the last are extrapolated without limit.

    >>> Route.driven([(0, 10, 0), (2, 0, 0)]).get_state(5.0).z.round(2)
    np.float64(10.0)
    """

    starts_s: np.ndarray
    """(N,) start time of each leg."""
    legs: np.ndarray
    """(N, 5) `RouteState` at that time."""

    @classmethod
    def straight(cls, start: tuple[float, float], heading_deg: float = 0.0, speed_mps: float = 10.0) -> Self:
        """Move at constant `speed_mps` along `heading_deg`, through `start` at time 0."""
        return cls(np.zeros(1), np.array([[*start, np.radians(heading_deg), speed_mps, 0.0]]))

    @classmethod
    def standing(cls, place: tuple[float, float], heading_deg: float = 0.0) -> Self:
        """Stay at the position `place`, facing `heading_deg`."""
        return cls.straight(place, heading_deg, 0.0)

    @classmethod
    def driven(
        cls, keys: Sequence[tuple[float, float, float]], start: tuple[float, float] = (0, 0), heading_deg: float = 0.0
    ) -> Self:
        """Interpolate `keys` of (time in s, speed in m/s, right turn rate in degrees/s) linearly, from `start`."""
        key_s, key_mps, key_turn = np.array(keys, float).T
        starts_s = key_s[0] + STEP_S * np.arange(round((key_s[-1] - key_s[0]) / STEP_S) + 1)
        speeds = np.interp(starts_s + STEP_S / 2, key_s, key_mps)
        headings = np.radians(heading_deg + _integrate(np.interp(starts_s + STEP_S / 2, key_s, key_turn)))
        x, z = start[0] + _integrate(speeds * np.sin(headings)), start[1] + _integrate(speeds * np.cos(headings))
        return cls(starts_s, np.c_[x, z, headings, speeds, _integrate(speeds)])

    @classmethod
    def through(cls, waypoints: Sequence[tuple[float, float, float]]) -> Self:
        """Pass through `waypoints` of (time in s, x, z), stationary at both ends. Repeat a position to stop there."""
        points = np.array(waypoints, float)
        points = np.vstack([points[0] - (1, 0, 0), points, points[-1] + (1, 0, 0)])
        steps = np.diff(points, axis=0)
        lengths = np.hypot(steps[:, 1], steps[:, 2])
        heading_indices = np.maximum.accumulate(np.where(lengths > 0, np.arange(len(steps)), np.argmax(lengths > 0)))
        headings = np.arctan2(steps[heading_indices, 1], steps[heading_indices, 2])
        return cls(points[:-1, 0], np.c_[points[:-1, 1:], headings, lengths / steps[:, 0], lengths.cumsum() - lengths])

    def get_state(self, time_s: float) -> RouteState:
        """Return the state at `time_s`."""
        leg = max(int(self.starts_s.searchsorted(time_s + 1e-9)) - 1, 0)
        x, z, heading, speed, travelled = self.legs[leg]
        step = speed * (time_s - self.starts_s[leg])
        return RouteState(x + step * np.sin(heading), z + step * np.cos(heading), heading, speed, travelled + step)


@dataclass(frozen=True)
class Actor:
    """A car, truck or pedestrian. Its id is its 1-based index in `Scene.actors`."""

    label: str
    route: Route
    size_m: tuple[float, float, float] | None = None
    """Length, width and height; by default, those of its subclass or class."""
    colour: tuple[int, int, int] | None = None
    """Blue, green and red of the paint or the shirt; by default, drawn from the scene's seed."""
    present_s: tuple[float, float] = (-np.inf, np.inf)
    subclass: str = ""
    """A subclass of `label`, which sets the default size and the body. Detections and tracks then carry it."""

    @property
    def dimensions_m(self) -> tuple[float, float, float]:
        """`size_m`, or its default."""
        return self.size_m or CLASSES.get_prior(self.label, self.subclass)[:3]


def _integrate(rates: np.ndarray) -> np.ndarray:
    return (rates.cumsum() - rates) * STEP_S
