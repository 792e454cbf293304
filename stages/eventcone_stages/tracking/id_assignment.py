"""Assigns identities to the selected hypotheses, which may change on every tick, by their shared observations."""

import numpy as np

from eventcone_stages.core.jit import compiled
from eventcone_stages.tracking.records import NONE, SLOTS

PROVISIONAL_VOTE = 0.02
"""The vote weight of an observation on an uncommitted frame, whose id may still change."""
VOTE_DECAY_S = 0.5
"""The time constant with which an unobserved hypothesis's votes decay, so that a visible object keeps its id."""


@compiled
def assign_identities(
    pool: np.ndarray,
    count: int,
    identities: np.ndarray,
    frames: np.ndarray,
    table: np.ndarray,
    oldest: int,
    uncommitted: int,
    now: int,
) -> None:
    """Assign each selected hypothesis in `pool` the available identity with the most votes, or a new one.

    `identities` must have a free row for each selected hypothesis.
    """
    time_s, votes = frames[now % SLOTS].time_s, np.zeros(len(identities))
    assignments, best_votes = np.full(count, NONE), np.zeros(len(identities))
    for identity in identities:
        identity.pool_index = NONE
    for first in range(count):
        h = first if pool[first].selected else NONE
        while h != NONE:
            track, best, best_vote = pool[h], NONE, 0.0
            recency = np.exp((frames[track.last % SLOTS].time_s - time_s) / VOTE_DECAY_S)
            for counting in (True, False):
                for tick in range(track.first, track.last + 1):
                    n = track.rows[tick % SLOTS]
                    index = NONE if n == NONE else table[tick % SLOTS, n].identity_index
                    if index == NONE or not identities[index].used or identities[index].class_group != track.class_group:
                        continue
                    if counting:
                        weight = 1.0 if tick < uncommitted and identities[index].reported else PROVISIONAL_VOTE
                        votes[index] += recency * weight * (1.0 if identities[index].id else PROVISIONAL_VOTE)
                        continue
                    if votes[index] > best_votes[index] and votes[index] > best_vote:
                        best, best_vote = index, votes[index]
                    votes[index] = 0.0
            assignments[h], displaced = best, NONE
            if best != NONE:
                displaced, identities[best].pool_index, best_votes[best] = (identities[best].pool_index, h, best_vote)
            h = displaced
    free = 0
    for h in range(count):
        track = pool[h]
        if track.selected:
            if assignments[h] == NONE:
                while identities[free].used:
                    free += 1
                assignments[h], new = free, identities[free]
                new.used, new.reported, new.parked, new.id, new.pool_index = True, False, False, 0, h
                new.votes[:], new.ground_cues[:], new.class_group, new.last_seen_s = 0.0, 0.0, track.class_group, time_s
                new.subclass_votes[:], new.shape_s, new.travel[:], new.host_id = 0.0, -np.inf, 0.0, 0
                new.creep_mps, new.output_s = np.nan, time_s
                new.shape_weights[:], new.shape_information[:], new.shape_correction[:] = 0.0, 0.0, 0.0
            identity = identities[assignments[h]]
            if track.last == now or identity.last_seen_s == time_s:
                identity.state_s = frames[track.last % SLOTS].time_s
                for k in range(8):
                    identity.state[k] = track.state[k]
    for tick in range(oldest, now + 1):
        for n in range(frames[tick % SLOTS].row_count):
            obs = table[tick % SLOTS, n]
            if obs.identity_index != NONE and not identities[obs.identity_index].used:
                obs.identity_index = NONE
            if tick >= uncommitted or obs.identity_index == NONE or not identities[obs.identity_index].reported:
                obs.identity_index = NONE if obs.pool_index == NONE else assignments[obs.pool_index]
