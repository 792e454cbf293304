"""Each track's recent ground points, which tell when a line or a zone must be evaluated for it.

A rule defers itself by its clearance: the distance that the ground point can move without changing the rule's state.
A track that is far from every edge then costs one comparison, whatever the number of rules.
"""

import math
from collections import deque
from collections.abc import Hashable, Sequence

from eventcone_stages.events.rule_geometry import RulePlane
from eventcone_stages.events.stitched_tracks import StampedState

MAX_POINT_COUNT = 16
"""More than the samples of a line's smoothing window, and the one after it."""
CLEARANCE_FRACTION, CLEARANCE_MARGIN = 0.99, 1e-3
"""Both reduce a clearance, by more than the rounding errors of a distance."""

Window = deque[tuple[StampedState, complex]]


class Trail:
    """The path of one track in one plane, with the deadlines of that plane's rules."""

    __slots__ = ("_deadlines", "_distance", "_max_speed_mps", "_next_deadline", "_until_s", "point", "recent")

    def __init__(self) -> None:
        self.point: complex | None = None
        """The latest ground point; None if unknown."""
        self.recent: Window = deque(maxlen=MAX_POINT_COUNT)
        """The latest states since the last unknown point, with their points."""
        self._deadlines: dict[Hashable, float] = {}
        """For each rule, the `_distance` from which it is due. It is empty while all are due."""
        self._distance, self._next_deadline, self._until_s, self._max_speed_mps = 0.0, -math.inf, math.inf, math.inf

    def add_state(self, entry: StampedState, plane: RulePlane) -> bool:
        """Extend the path to the ground point of `entry` in `plane`, and return whether a rule may be due."""
        stamp, state = entry
        previous, point = self.point, plane.get_ground_point(state)
        self.point = point
        if point is None:
            self.recent.clear()
            self.reset_deadlines()
            return True
        self.recent.append((entry, point))
        if stamp.time_s >= self._until_s or state.speed_mps >= self._max_speed_mps:
            self.reset_deadlines()
        if previous is not None:
            self._distance += abs(point - previous)
        return self._distance >= self._next_deadline

    def list_due_rules[T: Hashable](self, rules: Sequence[T]) -> list[tuple[T, Trail]]:
        """Return those of the plane's `rules` that must be evaluated for the latest state, each with this trail."""
        if not self._deadlines:
            self._deadlines = dict.fromkeys(rules, -math.inf)
        return [(rule, self) for rule in rules if self._deadlines[rule] <= self._distance]

    def defer_rule(self, rule: Hashable, clearance: float) -> None:
        """Let `rule` skip the states until the path has grown by `clearance`, or its point is unknown."""
        if self._deadlines:
            self._deadlines[rule] = self._distance + CLEARANCE_FRACTION * clearance - CLEARANCE_MARGIN
            self._next_deadline = min(self._deadlines.values())

    def limit_deferral(self, until_s: float, max_speed_mps: float) -> None:
        """Make every rule due at the time `until_s`, or when the track reaches `max_speed_mps`."""
        self._until_s = min(self._until_s, until_s - CLEARANCE_MARGIN)
        self._max_speed_mps = min(self._max_speed_mps, max_speed_mps - CLEARANCE_MARGIN)

    def reset_deadlines(self) -> None:
        """Make every rule due."""
        self._deadlines, self._next_deadline, self._until_s, self._max_speed_mps = {}, -math.inf, math.inf, math.inf
