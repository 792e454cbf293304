"""The line-crossing rule."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field

from eventcone_stages.events.options import Line
from eventcone_stages.events.rule_geometry import RuleFilter, RulePlane
from eventcone_stages.events.shapes import compute_crossing, compute_offset
from eventcone_stages.events.stitched_tracks import StampedState, StitchedTrack
from eventcone_stages.events.trails import CLEARANCE_MARGIN, Trail, Window
from eventcone_stages.messages import Stamp
from eventcone_stages.messages.events import Event

MIN_SIDE_SAMPLES = 2
"""The number of consecutive samples beyond the dead band that confirm a side; a single one may be an outlier."""
SMOOTHING_S = 0.65
"""The smoothing window: about one stride, which averages out a pedestrian's leg motion."""
WRONG_WAY_SEVERITY = 0.7


@dataclass(slots=True)
class _CrossingState:
    point: complex
    side: int
    """The confirmed side: -1 left, 1 right."""
    left_dead_band: bool = False
    """Whether the point has ever been outside the dead band."""
    opposite_count: int = 0
    net_count: int = 0
    """The signed count of intersections with the segment since the side was confirmed."""
    intersection: StampedState | None = None
    recent: Window = field(default_factory=deque)
    """The smoothing window. It is empty while all its points are on the confirmed side, since nothing can change then."""


class LineRule:
    """Reports a crossing when a track is confirmed on the opposite side after passing between the line's endpoints."""

    is_arm = False

    def __init__(self, name: str, line: Line, rule_filter: RuleFilter, image_size: tuple[int, int]) -> None:
        self.name, self.filter, self.plane, self._line = name, rule_filter, RulePlane(line, image_size), line
        self._start, self._end = map(self.plane.to_plane, line.points)
        self._inverse_rotation = (self._end - self._start).conjugate()
        self._crossings: dict[StitchedTrack, _CrossingState] = {}

    def update(self, track: StitchedTrack, trail: Trail, step_s: float) -> Iterator[Event]:
        """Evaluate the latest state of `track`, whose path in this line's plane is `trail`."""
        crossing, point = self._crossings.get(track), trail.point
        if point is None:
            self._crossings.pop(track, None)
            return
        offset = compute_offset(self._start, self._end, point)
        if crossing is None:
            crossing = self._crossings[track] = _CrossingState(point, 1 if offset > 0 else -1)
        elif not crossing.recent:
            if offset * crossing.side > CLEARANCE_MARGIN:
                trail.defer_rule(self, abs(offset))
                return
            crossing.recent.extend(trail.recent)
            crossing.recent.pop()
            crossing.point = self._smooth_points(_trim_window(crossing.recent))
        crossing.recent.append(trail.recent[-1])
        _trim_window(crossing.recent)
        yield from self._advance_point(track, crossing, track.last.stamp)
        is_settled = crossing.left_dead_band and not crossing.net_count and not crossing.opposite_count
        offsets = (compute_offset(self._start, self._end, each) * crossing.side for _, each in crossing.recent)
        if is_settled and offset * crossing.side > 0 and all(each > CLEARANCE_MARGIN for each in offsets):
            crossing.recent.clear()
            trail.defer_rule(self, abs(offset))

    def end_track(self, track: StitchedTrack, now: Stamp) -> Iterator[Event]:
        """Finalize `track` at `now`. If it ends in the dead band, as at the image border, its last side counts."""
        crossing = self._crossings.pop(track, None)
        while crossing and len(crossing.recent) > 1:
            crossing.recent.popleft()
            yield from self._advance_point(track, crossing, now)
        if crossing and crossing.left_dead_band:
            yield from self._confirm_crossing(track, crossing, now)

    def _smooth_points(self, window: Window) -> complex:
        """Return the trimmed mean of the points of `window`, which excludes the outermost point on each side."""
        points = [point for _, point in window]
        if len(points) >= 3:
            points = sorted(points, key=lambda point: (point * self._inverse_rotation).imag)[1:-1]
        return sum(points) / len(points)

    def _advance_point(self, track: StitchedTrack, crossing: _CrossingState, now: Stamp) -> Iterator[Event]:
        entry, point = crossing.recent[len(crossing.recent) // 2][0], self._smooth_points(crossing.recent)
        distance = compute_offset(self._start, self._end, point)
        side, outside_band = 1 if distance > 0 else -1, abs(distance) > self.plane.get_dead_band(entry.state)
        if sign := compute_crossing(self._start, self._end, crossing.point, point):
            crossing.net_count += sign
            if sign != crossing.side:
                crossing.intersection = entry
        crossing.point, crossing.left_dead_band = point, crossing.left_dead_band or outside_band
        crossing.opposite_count = crossing.opposite_count + 1 if outside_band and side != crossing.side else 0
        if crossing.opposite_count >= MIN_SIDE_SAMPLES:
            yield from self._confirm_crossing(track, crossing, now)
        elif outside_band and side == crossing.side:
            crossing.net_count = 0

    def _confirm_crossing(self, track: StitchedTrack, crossing: _CrossingState, now: Stamp) -> Iterator[Event]:
        net_count, intersection = crossing.net_count, crossing.intersection
        crossing.side, crossing.net_count, crossing.opposite_count = -crossing.side, 0, 0
        if (
            intersection is None
            or net_count * crossing.side <= 0
            or not self.filter.accepts(track.last.state, intersection.stamp)
        ):
            return
        direction = self._line.direction_names[crossing.side > 0]
        details = {"zone": self.name, "direction": direction}
        yield track.make_event("crossed", intersection, now, **details)
        if self._line.one_way is not None and self._line.one_way.lower() != direction.lower():
            yield track.make_event("wrong_way", intersection, now, severity=WRONG_WAY_SEVERITY, **details)


def _trim_window(window: Window) -> Window:
    """Remove the entries of `window` that are over `SMOOTHING_S` older than its last, and return it."""
    now_s = window[-1][0].stamp.time_s
    while now_s - window[0][0].stamp.time_s > SMOOTHING_S:
        window.popleft()
    return window
