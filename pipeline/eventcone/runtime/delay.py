"""When the values on a delayed edge are due. Shared by the threaded and the serial runner."""

import math
from collections import deque

from eventcone.runtime.graph import Edge

MAX_DELAY = 1000
"""The maximum number of messages that a delayed edge buffers; older feedback belongs in a stage's own state."""


class DelaySchedule:
    """Depends only on the frames' timestamps, so that a file gives the same result on every run."""

    def __init__(self, edge: Edge) -> None:
        self._edge = edge
        self._times_s: deque[float] = deque()
        """Of the ticks whose values are still on the edge."""

    def count_due_values(self, time_s: float = math.nan) -> int:
        """Advance to the next tick, at `time_s`, and return how many values to take. The consumer gets the last one.

        If `time_s` is NaN, only the delay in ticks applies.
        """
        times_s, count = self._times_s, 0
        times_s.append(time_s)
        while len(times_s) > self._edge.delay:
            if 0 <= time_s - times_s[0] < self._edge.delay_s and len(times_s) <= MAX_DELAY:
                break
            times_s.popleft()
            count += 1
        return count
