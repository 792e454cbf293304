"""The stored track samples of a time span, and their boxes on the frames between them."""

import math
import zlib
from bisect import bisect_left, bisect_right

import numpy as np

from eventcone_stages.errors import InputError
from eventcone_stages.events.samples import TrackSample, TrackState, is_continuous
from eventcone_stages.log.reader import Log
from eventcone_stages.log.track_store import unpack_samples

MAX_HOLD_S = 0.1
"""A track that is in only one of two adjacent samples keeps its box for this long."""


class StoredTracks:
    """The samples of `stream` from the last at or before `start_s` to the first after `end_s`."""

    def __init__(self, log: Log, stream: str, start_s: float, end_s: float) -> None:
        sql = """WITH blobs AS NOT MATERIALIZED (SELECT * FROM tracks WHERE stream = (SELECT id FROM streams WHERE name = ?1))
                 SELECT scenes FROM blobs WHERE time_s >= coalesce((SELECT max(time_s) FROM blobs WHERE time_s <= ?2), ?2)
                 AND time_s <= coalesce((SELECT min(time_s) FROM blobs WHERE time_s > ?3), ?3) ORDER BY time_s"""
        try:
            samples = [sample for (blob,) in log.db.execute(sql, [stream, start_s, end_s]) for sample in unpack_samples(blob)]
        except zlib.error as error:
            raise InputError(f"{log.path}: the tracks of {stream} are corrupt near {start_s:.0f} s") from error
        first_index = max(bisect_right(samples, start_s, key=_get_time_s) - 1, 0)
        self.samples = samples[first_index : bisect_right(samples, end_s, key=_get_time_s) + 1]

    def interpolate_states(self, time_s: float) -> list[TrackState]:
        """Return the tracks at `time_s`, with their boxes interpolated between the adjacent samples."""
        index = bisect_left(self.samples, time_s - 1e-6, key=_get_time_s)
        adjacent = self.samples[max(index - 1, 0) : index + 1]
        nearest_last = sorted(adjacent, key=lambda sample: -abs(sample.stamp.time_s - time_s))
        held = (sample for sample in nearest_last if abs(sample.stamp.time_s - time_s) < MAX_HOLD_S - 1e-3)
        states = {state.id: state for sample in held for state in sample.states}
        if len(adjacent) == 2 and is_continuous(adjacent[0].stamp, adjacent[1].stamp):
            fraction = np.interp(time_s, list(map(_get_time_s, adjacent)), (0, 1))
            earlier_boxes = {state.id: np.array(state.box) for state in adjacent[0].states}
            for state in (state for state in adjacent[1].states if state.id in earlier_boxes):
                x1, y1, x2, y2 = (earlier_boxes[state.id] * (1 - fraction) + np.array(state.box) * fraction).tolist()
                states[state.id] = state._replace(x1=x1, y1=y1, x2=x2, y2=y2)
        return list(states.values())


def _get_time_s(sample: TrackSample) -> float:
    return sample.stamp.time_s


def convert_clock_to_stream_time(log: Log, stream: str, clock_s: float) -> float:
    """Return the `time_s` in `stream` of the UTC time `clock_s`, by the nearest earlier batch of its samples."""
    sql = """SELECT time_s + ?2 - start_s FROM tracks WHERE stream = (SELECT id FROM streams WHERE name = ?1)
             ORDER BY start_s > ?2, abs(start_s - ?2) LIMIT 1"""
    row = log.db.execute(sql, [stream, clock_s]).fetchone()
    return round(row[0], 3) if row else math.nan
