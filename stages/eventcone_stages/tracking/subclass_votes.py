"""Votes on the subclass of a track, which also give its size prior."""

import numpy as np

from eventcone_stages.core.jit import compiled
from eventcone_stages.lifting.size_priors import mix_priors
from eventcone_stages.tracking.records import MAX_SUBCLASSES, NONE, Record

FULL_WEIGHT_SIDE_PX = 96.0
"""A vote's weight grows with the area of its box up to a square of this side, above which no more detail is visible."""
OCCLUDED_WEIGHT = 0.3
"""The factor on the weight of a truncated or occluded box."""
MIN_VOTE_FRACTION = 0.4
"""A subclass with a smaller fraction of the track's votes is undecided."""


@compiled
def add_subclass_vote(obs: Record, subclass_count: int, votes: np.ndarray) -> None:
    """Add `obs` to `votes`, which has the weight of each subclass and, at `MAX_SUBCLASSES`, the total weight."""
    weight = obs.score * min((obs.box[2] - obs.box[0]) * (obs.box[3] - obs.box[1]) / FULL_WEIGHT_SIDE_PX**2, 1.0)
    weight *= OCCLUDED_WEIGHT if obs.occluded[0] or obs.occluded[1] or obs.occluded[2] or obs.occluded[3] else 1.0
    votes[MAX_SUBCLASSES] += weight
    for k in range(subclass_count):
        votes[k] += weight * obs.subclass_probs[k]


@compiled
def decide_subclass(
    votes: np.ndarray, subclasses: np.ndarray, classes: np.ndarray, is_vehicle: bool, output: Record, scratch: np.ndarray
) -> None:
    """Set the subclass and the size prior of `output` from `votes`, for the table `subclasses` of `SUBCLASS_DTYPE`.

    A vehicle whose votes have a majority in another vehicle class takes that label, so a van is never a truck.
    """
    fractions, best = scratch[: len(subclasses)], NONE
    for k in range(len(subclasses)):
        is_compatible = subclasses[k].driving if is_vehicle else subclasses[k].label == output.label
        fractions[k] = votes[k] / votes[MAX_SUBCLASSES] if is_compatible and votes[k] > 0 else 0.0
    for k in range(len(subclasses)):
        class_fraction = 0.0
        for other in range(len(subclasses)):
            class_fraction += fractions[other] * (subclasses[other].label == subclasses[k].label)
        if class_fraction > 0.5:
            output.label = subclasses[k].label
    for k in range(len(subclasses)):
        is_candidate = subclasses[k].label == output.label and fractions[k] >= MIN_VOTE_FRACTION
        if is_candidate and (best == NONE or fractions[k] > fractions[best]):
            best = k
    output.subclass = best
    for column in range(len(output.prior)):
        output.prior[column] = classes[output.label, column]
    mix_priors(fractions, subclasses["prior"], output.prior)
