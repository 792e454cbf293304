"""Builds the quadratic Boolean problem (QBP) of one tick, and applies its solution to the hypothesis pool."""

import numpy as np

from eventcone_stages.core.jit import compiled
from eventcone_stages.tracking.pool import branch_hypothesis, refilter_track
from eventcone_stages.tracking.records import NONE, SLOTS, Record

BEAM_WIDTH = 6
"""An unselected hypothesis is pruned when this many better ones end on the same observation."""
MIN_GAIN = 0.1
"""A visible hypothesis gains up to this regardless of its costs, so a new object without conflicts is not delayed."""


@compiled
def build_qbp(
    pool: np.ndarray, count: int, frames: np.ndarray, table: np.ndarray, oldest: int, now: int, models: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the gains, conflicting pairs and pair costs of the first `count` hypotheses of `pool`, for `select`.

    Duplicate and dominated hypotheses are marked as pruned.
    """
    discounts, bases = np.empty(SLOTS), np.zeros(SLOTS, np.int64)
    total = 0
    for tick in range(oldest, now + 1):
        slot = tick % SLOTS
        discounts[slot] = np.exp((frames[slot].time_s - frames[now % SLOTS].time_s) / models[0].memory_s)
        bases[slot], total = total, total + frames[slot].row_count
    gains, starts = np.zeros(count), np.zeros(total + 2, np.int64)
    for h in range(count):
        track = pool[h]
        track.first, track.length = max(track.first, oldest), 0
        for tick in range(track.first, track.last + 1):
            slot = tick % SLOTS
            if track.rows[slot] != NONE:
                gains[h] += discounts[slot] * track.llrs[slot]
                starts[bases[slot] + track.rows[slot] + 2] += 1
                track.length += 1
        gains[h] -= models[track.model].cost
        if gains[h] < MIN_GAIN and frames[track.last % SLOTS].pass_count == frames[now % SLOTS].pass_count:
            gains[h] = MIN_GAIN / (1 + MIN_GAIN - gains[h])
        track.pruned = track.length == 0
    for n in range(total):
        starts[n + 2] += starts[n + 1]
    members, llrs = np.empty(starts[-1], np.int64), np.empty(starts[-1])
    for h in range(count):
        track = pool[h]
        for tick in range(track.first, track.last + 1):
            slot = tick % SLOTS
            if track.rows[slot] != NONE:
                n = bases[slot] + track.rows[slot] + 1
                members[starts[n]], llrs[starts[n]] = h, max(track.llrs[slot], 0.0)
                starts[n] += 1

    pairs, costs, pair_count = np.empty((16 * count, 2), np.int64), np.empty(16 * count), np.int64(0)
    pair_costs, shared, conflicts = np.zeros(count), np.zeros(count, np.int64), np.empty(count, np.int64)
    dominated = np.zeros(count, np.int64)
    for h in range(count):
        track, model, conflict_count = pool[h], models[pool[h].model], np.int64(0)
        for tick in range(track.first, track.last + 1):
            slot = tick % SLOTS
            if track.rows[slot] == NONE:
                continue
            obs, llr = table[slot, track.rows[slot]], max(track.llrs[slot], 0.0)
            for overlapping in range(1 if obs.overlap_index == NONE else 2):
                n = bases[slot] + (obs.overlap_index if overlapping else track.rows[slot])
                fraction = model.exclusion * obs.overlap if overlapping else 1.0
                extra = fraction * MIN_GAIN + 1e-9 if overlapping else model.sharing_cost
                for k in range(starts[n + 1] - 1, starts[n] - 1, -1):
                    other = members[k]
                    if other <= h:
                        break
                    if pair_costs[other] == 0:
                        conflicts[conflict_count], conflict_count = other, conflict_count + 1
                    pair_costs[other] += discounts[slot] * (fraction * min(llr, llrs[k]) + extra)
                    shared[other] += 1 - overlapping
        if pair_count + conflict_count > len(costs):
            pairs, costs = _grow_pairs(pairs, costs, pair_count, conflict_count)
        for k in range(conflict_count):
            other = conflicts[k]
            _prune_pair(pool, h, other, gains, shared[other], dominated)
            pairs[pair_count, 0], pairs[pair_count, 1], costs[pair_count] = h, other, pair_costs[other]
            pair_costs[other], shared[other], pair_count = 0.0, 0, pair_count + 1
    for h in range(count):
        if pool[h].pruned:
            gains[h] = 0.0
    return gains, pairs[:pair_count], costs[:pair_count]


@compiled
def _grow_pairs(pairs: np.ndarray, costs: np.ndarray, count: int, extra: int) -> tuple[np.ndarray, np.ndarray]:
    new_pairs, new_costs = (np.empty((2 * (count + extra), 2), np.int64), np.empty(2 * (count + extra)))
    for p in range(count):
        new_pairs[p, 0], new_pairs[p, 1], new_costs[p] = pairs[p, 0], pairs[p, 1], costs[p]
    return new_pairs, new_costs


@compiled
def _prune_pair(pool: np.ndarray, h: int, other: int, gains: np.ndarray, shared: int, dominated: np.ndarray) -> None:
    """Of two hypotheses that end on one observation, prune the worse if it is a duplicate or outside the beam."""
    worse, better = (other, h) if gains[other] <= gains[h] else (h, other)
    loser, winner = pool[worse], pool[better]
    if loser.last == winner.last and loser.rows[loser.last % SLOTS] == winner.rows[loser.last % SLOTS]:
        dominated[worse] += 1
        duplicate = shared == loser.length == winner.length and loser.model == winner.model
        loser.pruned |= duplicate or (dominated[worse] >= BEAM_WIDTH and not loser.selected and loser.length > 2)


@compiled
def apply_selection(
    pool: np.ndarray,
    selected: np.ndarray,
    frames: np.ndarray,
    table: np.ndarray,
    oldest: int,
    now: int,
    models: np.ndarray,
    prediction: Record,
    revisable: bool,
) -> int:
    """Assign each observation to one `selected` hypothesis, drop stale hypotheses, and return the new pool size.

    A hypothesis that loses observations is refiltered without them, and its previous version remains a candidate.
    """
    time_s, count = frames[now % SLOTS].time_s, NONE + 1
    for h in range(len(selected)):
        track = pool[h]
        track.selected = selected[h]
        if selected[h]:
            track.selected_s = time_s
        if selected[h] or (revisable and not track.pruned and time_s - track.selected_s < models[track.model].keep_s):
            if count < h:
                pool[count] = pool[h]
            count += 1
    for tick in range(oldest, now + 1):
        for n in range(frames[tick % SLOTS].row_count):
            table[tick % SLOTS, n].pool_index = NONE
    for h in range(count):
        track = pool[h]
        for tick in range(track.first, track.last + 1 if track.selected else 0):
            slot = tick % SLOTS
            if track.rows[slot] != NONE:
                obs = table[slot, track.rows[slot]]
                if obs.pool_index == NONE or pool[obs.pool_index].llrs[slot] < track.llrs[slot]:
                    obs.pool_index = h
    for h in range(count):
        track, first_changed = pool[h], NONE
        for tick in range(track.first, track.last + 1 if track.selected else 0):
            slot = tick % SLOTS
            if track.rows[slot] != NONE and table[slot, track.rows[slot]].pool_index != h:
                if first_changed == NONE and revisable:
                    branch_hypothesis(pool, h, count, time_s)
                    count += 1
                first_changed = tick if first_changed == NONE else first_changed
                track.rows[slot] = NONE
                track.length -= 1
        if first_changed != NONE:
            refilter_track(track, first_changed, frames, table, now, models[track.model], prediction)
            track.selected = track.length > 0
        while track.selected and track.rows[track.first % SLOTS] == NONE:
            track.first += 1
    return count
