"""Maps a camera's timestamps to the local clock."""

MAX_JUMP_S = 2.0
"""A timestamp step that exceeds the arrival interval by this much is a discontinuity of the camera's clock."""
MAX_AHEAD_S = 5.0
"""Servers may begin with a burst of the frames since the last keyframe, which puts time at most this far ahead."""
SLEW_RATE = 0.002
"""The rate of correction towards the local clock: 40 times the drift of quartz, and negligible for speeds."""
MIN_STEP_S = 0.001


class LiveClock:
    """Frame times for one connection: monotonic, spaced as the camera's timestamps, and near the arrival times.

    >>> clock = LiveClock()
    >>> [round(clock.map_timestamp(*pair), 2) for pair in [(7, 50), (7.1, 50.18), (0, 50.28), (0.1, 50.3)]]
    [50, 50.1, 50.2, 50.3]
    """

    def __init__(self) -> None:
        self.backlog_s = 0.0
        """The delay of the latest frame beyond the minimum delay: the backlog before the decoder."""
        self._previous: tuple[float | None, float] | None = None
        self._time_s = self._min_delay_s = 0.0

    def map_timestamp(self, timestamp_s: float | None, arrival_s: float) -> float:
        """Return the time of the frame with the camera's `timestamp_s`, on the clock of `arrival_s`."""
        previous, self._previous = self._previous, (timestamp_s, arrival_s)
        if previous is None:
            self._time_s = arrival_s
            return arrival_s
        elapsed_s = max(arrival_s - previous[1], MIN_STEP_S)
        step_s = elapsed_s if timestamp_s is None or previous[0] is None else timestamp_s - previous[0]
        if not 0 < step_s <= elapsed_s + self.backlog_s + MAX_JUMP_S or self._time_s + step_s > arrival_s + MAX_AHEAD_S:
            step_s = elapsed_s
        delay_s, slew_s = arrival_s - self._time_s - step_s, SLEW_RATE * step_s
        self._time_s += step_s + min(max(delay_s, -slew_s), slew_s)
        self._min_delay_s = min(self._min_delay_s + slew_s, arrival_s - self._time_s, 0.0)
        self.backlog_s = arrival_s - self._time_s - self._min_delay_s
        return self._time_s

    def reset_backlog(self) -> None:
        """Assume an empty backlog regardless of the timestamps, so that the next frame is timed by its arrival."""
        if self._previous:
            self._previous = None, self._previous[1] - self.backlog_s
