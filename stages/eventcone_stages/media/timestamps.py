"""Repairs a file's timestamps, so that time strictly increases."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import groupby, islice
from math import floor
from statistics import median

from eventcone_stages.messages import Frame

MAX_GAP_S = 2.0
"""Dropped frames leave shorter gaps. Nothing that moves can be tracked across a longer one."""
MAX_GAP_STEPS = 5
"""The same for recordings of a frame a second or less."""
LOOKAHEAD_FRAME_COUNT = 3
"""A timestamp error that lasts for more frames than this is a discontinuity, and not an outlier."""


def repair_timestamps[T](items: Iterable[tuple[float | None, T]], step_s: float) -> Iterator[tuple[float, bool, T]]:
    """For each (timestamp, item) of `items`, yield (time, whether a discontinuity precedes it, item).

    Time starts at the first timestamp. A forward jump is kept, since the recorder may have paused. A missing timestamp
    or a backward jump advances by the median step, which is `step_s` until some steps have been measured.

    >>> [(t, jump) for t, jump, _ in repair_timestamps([(t, None) for t in (5, 6, 900, 8, 0, 1, 2, 3)], 1)]
    [(5, False), (6, False), (7.0, False), (8.0, False), (9.0, True), (10.0, False), (11.0, False), (12.0, False)]
    """
    steps = deque([step_s], maxlen=9)
    previous: float | None = None
    time_s = 0.0
    for timestamp, item, upcoming in _add_lookahead(items):
        median_step_s = median(steps)
        max_gap_s = max(MAX_GAP_S, MAX_GAP_STEPS * median_step_s)
        jumped = False
        if previous is None:
            previous = time_s = _estimate_first_timestamp(timestamp, upcoming, median_step_s, max_gap_s)
        else:
            timestamp = _interpolate_timestamp(timestamp, previous, upcoming, median_step_s, max_gap_s)
            step = timestamp - previous
            jumped = not 0 <= step <= max_gap_s
            time_s += step if step > 0 else median_step_s
            steps.append(step if step > 0 else median_step_s)
            previous = timestamp
        yield time_s, jumped, item


def decimate_frames(frames: Iterable[Frame], max_fps: float) -> Iterator[Frame]:
    """Yield the first of `frames` in each interval of `1 / max_fps` seconds, with consecutive indices."""
    groups = groupby(frames, lambda frame: floor(frame.stamp.time_s * max_fps + 0.01))  # timestamps are rounded
    for index, frame in enumerate(next(group) for _, group in groups):
        yield replace(frame, stamp=replace(frame.stamp, index=index))


def _add_lookahead[T](items: Iterable[tuple[float | None, T]]) -> Iterator[tuple[float | None, T, list[float]]]:
    source = iter(items)
    window = deque(islice(source, LOOKAHEAD_FRAME_COUNT))
    while window:
        window.extend(islice(source, 1))
        timestamp, item = window.popleft()
        yield timestamp, item, [later for later, _ in window if later is not None]


def _estimate_first_timestamp(timestamp: float | None, upcoming: list[float], median_step_s: float, max_gap_s: float) -> float:
    if timestamp is None:
        return upcoming[0] - median_step_s if upcoming else 0.0
    is_outlier = (
        len(upcoming) > 1
        and not any(0 <= later - timestamp <= max_gap_s for later in upcoming[:2])
        and 0 < upcoming[1] - upcoming[0] <= max_gap_s / 2
    )
    return 2 * upcoming[0] - upcoming[1] if is_outlier else timestamp


def _interpolate_timestamp(
    timestamp: float | None, previous: float, upcoming: list[float], median_step_s: float, max_gap_s: float
) -> float:
    """Return `timestamp`, unless the `upcoming` ones continue from `previous`: then a time between them."""
    if timestamp is None:
        return previous + median_step_s
    for count, later in enumerate(upcoming, 2):
        if 0 < later - previous <= max_gap_s:
            return timestamp if previous < timestamp < later else previous + (later - previous) / count
    return timestamp
