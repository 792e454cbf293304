"""Gives the events of a site their object's one speed."""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace

from eventcone_stages.events.path_speed import PathSpeedEstimator
from eventcone_stages.events.speeding import grade_speeding
from eventcone_stages.messages.events import Event

SPEED_EVENT_TYPES = frozenset({"crossed", "wrong_way", "exited", "left", "speeding"})
SUFFICIENT_PATH_S = 2.0
MAX_DELAY_S = 1.0
"""An event waits at most this long for a vehicle's path to reach `SUFFICIENT_PATH_S`, so that alerts stay timely."""


class SpeedQueue:
    """A first-in, first-out queue that holds an event while the path of its vehicle is short and still growing."""

    def __init__(self) -> None:
        self._entries: deque[tuple[Event, PathSpeedEstimator | None, float]] = deque()

    def add_events(
        self, events: Iterable[Event], path: PathSpeedEstimator | None = None, deadline_s: float = -math.inf
    ) -> None:
        """Append `events` of the object with `path`. They may be held until the time `deadline_s`."""
        for event in events:
            self._entries.append((event, path if event.type in SPEED_EVENT_TYPES else None, deadline_s))

    def pop_events(self, now_s: float = math.inf) -> Iterator[Event]:
        """Yield the events that are final at `now_s`; by default, all."""
        while self._entries:
            event, path, deadline_s = self._entries[0]
            if path and now_s < deadline_s and not path.speed and path.path_s < SUFFICIENT_PATH_S and path.is_measuring:
                return
            self._entries.popleft()
            if path and (speed := path.finalize_speed()):
                measurements = {**event.measurements, "speed_sigma_mps": speed.sigma_mps}
                event = replace(event, speed_mps=speed.value_mps, measurements=measurements)
            if event.type != "speeding":
                yield event
            elif graded := grade_speeding(event):
                yield graded

    def get_pending_s(self) -> list[float]:
        """Return the snapshot times of the held events."""
        return [event.stamp.time_s if event.shown_s is None else event.shown_s for event, _, _ in self._entries]
