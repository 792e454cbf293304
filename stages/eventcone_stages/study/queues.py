"""The queue on each approach, once a second."""

import math
from typing import NamedTuple

import numpy as np

from eventcone_stages.events.samples import MAX_GAP_S
from eventcone_stages.study.arms import ArmLayout
from eventcone_stages.study.paths import MIN_TRAVEL_HEIGHTS
from eventcone_stages.study.sites import Site
from eventcone_stages.study.trajectories import Trajectories

MAX_QUEUE_SPEED_MPS = 5 / 3.6
"""A vehicle is queuing below walking speed."""
MIN_SLOW_COUNT = 4
"""Consecutive samples, a second apart."""
MAX_QUEUE_GAP_M = 10.0
"""A longer gap between two slow vehicles separates two queues."""
MIN_TRAVEL_M = 4.0
MAX_WAIT_S = 300
"""A vehicle that is never seen to travel `MIN_TRAVEL_M`, or that is slow for longer than this, is parked."""
MAX_APPROACH_RAD = math.radians(45)


class QueueSeries(NamedTuple):
    """(N,) the longest queue of an approach, on each clock second that has one."""

    seconds: np.ndarray
    lengths_m: np.ndarray
    vehicle_counts: np.ndarray


class QueueMeter:
    """Collects the slow vehicles on the approaches of `layout` at `site`. The layout must be in world axes."""

    def __init__(self, site: Site, layout: ArmLayout) -> None:
        self._site, self._layout = site, layout
        self._parts = [np.empty((0, 4))]
        """Rows of arm index, second, and the distances of a vehicle's front and rear from the centre."""
        self._second_parts = [np.empty(0)]

    def update(self, batch: Trajectories) -> None:
        """Add the trajectories of `batch`. A vehicle belongs to the approach along which it first travels."""
        self._second_parts.append(batch.metric_seconds)
        is_vehicle = np.array([not self._site.is_walking(label) for label, _ in batch.classes], bool)
        known = np.flatnonzero(np.isfinite(batch.rows["ground_m"]) & is_vehicle[batch.indices])
        indices, positions_m = batch.indices[known], batch.rows["ground_m"][known]
        origins = known[np.searchsorted(indices, indices)]
        offsets_m = positions_m - batch.rows["ground_m"][origins]
        # The ground position of a parked vehicle drifts while the camera is estimated, but its box does not.
        has_moved = abs(batch.pixels[known] - batch.pixels[origins]) > MIN_TRAVEL_HEIGHTS * batch.rows["height_px"][origins]
        travelled = np.flatnonzero(has_moved & (abs(offsets_m) > MIN_TRAVEL_M))
        first = travelled[np.diff(indices[travelled], prepend=-1) > 0]
        bearings = np.array(list(self._layout.bearings.values()))
        deviations_rad = abs(np.angle(-offsets_m[first, None] / bearings))
        approaches = np.full(len(batch.classes), -1)
        approaches[indices[first]] = np.where(deviations_rad.min(axis=1) < MAX_APPROACH_RAD, deviations_rad.argmin(axis=1), -1)

        slow = _select_slow_rows(batch, known[batch.rows["starts_second"][known]])
        approaches[np.bincount(batch.indices[slow], minlength=len(approaches)) > MAX_WAIT_S] = -1
        rows, arm_indices = batch.rows[slow], approaches[batch.indices[slow]]
        distances_m = ((rows["ground_m"] - self._layout.centre_m) / bearings[arm_indices]).real
        is_queuing = (arm_indices >= 0) & ((distances_m > 0) | (len(bearings) == 2)) & np.isfinite(rows["length_m"])
        half_lengths_m = rows["length_m"] / 2
        table = np.c_[arm_indices, np.floor(rows["clock_s"]), distances_m - half_lengths_m, distances_m + half_lengths_m]
        self._parts.append(table[is_queuing])

    def list_measured_seconds(self) -> np.ndarray:
        """Return the sorted clock seconds on which a queue could be measured."""
        return np.unique(np.concatenate(self._second_parts))

    def compute_queues(self) -> dict[str, QueueSeries]:
        """Return the queues of each arm. A queue spans all the lanes of its approach."""
        table = np.concatenate(self._parts)
        return {name: _find_longest(*table[table[:, 0] == index, 1:].T) for index, name in enumerate(self._layout.bearings)}


def _select_slow_rows(batch: Trajectories, candidates: np.ndarray) -> np.ndarray:
    """Return those of the rows `candidates`, one a second, that are in `MIN_SLOW_COUNT` consecutive slow ones.

    The tracker may take a distant vehicle for stationary while its position still changes, so both must be slow.
    """
    slow, span = candidates[batch.rows["speed_mps"][candidates] < MAX_QUEUE_SPEED_MPS], MIN_SLOW_COUNT - 1
    rows, indices = batch.rows[slow], batch.indices[slow]
    durations_s, distances_m = (abs(rows[name][span:] - rows[name][:-span]) for name in ("clock_s", "ground_m"))
    is_start = (
        (indices[span:] == indices[:-span])
        & (durations_s < span * MAX_GAP_S)
        & (distances_m < MAX_QUEUE_SPEED_MPS * durations_s)
    )
    return slow[np.unique(np.flatnonzero(is_start)[:, None] + np.arange(MIN_SLOW_COUNT))]


def _find_longest(seconds: np.ndarray, fronts_m: np.ndarray, rears_m: np.ndarray) -> QueueSeries:
    if not len(seconds):
        return QueueSeries(seconds, fronts_m, np.empty(0, int))
    order = np.lexsort((fronts_m, seconds))
    seconds, fronts_m, rears_m = seconds[order], fronts_m[order], rears_m[order]
    # Each second is shifted beyond the previous one, so that one running maximum serves them all.
    shifts_m = np.cumsum(np.diff(seconds, prepend=seconds[0]) > 0) * (rears_m.max() - fronts_m.min() + 2 * MAX_QUEUE_GAP_M)
    gaps_m = (fronts_m + shifts_m)[1:] - np.maximum.accumulate(rears_m + shifts_m)[:-1]
    starts = np.flatnonzero(np.r_[True, gaps_m > MAX_QUEUE_GAP_M])
    lengths_m, counts = np.maximum.reduceat(rears_m, starts) - fronts_m[starts], np.diff(starts, append=len(seconds))
    order = np.lexsort((lengths_m, seconds[starts]))
    longest = order[np.diff(seconds[starts][order], append=np.inf) > 0]
    return QueueSeries(seconds[starts][longest], lengths_m[longest], counts[longest])
