"""The size prior of a mixture of subclasses."""

import numpy as np

from eventcone_stages.core.jit import compiled

MIN_PROBABILITY = 0.06
"""Subtracted from each weight, so that a small probability of a bus does not enlarge every car."""


@compiled
def mix_priors(probabilities: np.ndarray, priors: np.ndarray, prior: np.ndarray) -> None:
    """Mix the (K, 5) subclass `priors` into the class's (5,) `prior`, which keeps the weight that `probabilities` leave.

    The spread includes the differences in height between the components.
    """
    weight = max(1 - probabilities.sum() - MIN_PROBABILITY, 0.0)
    total, second_moment = weight, weight * prior[2] ** 2 * (1 + prior[3] ** 2)
    if not len(probabilities) or probabilities.max() <= MIN_PROBABILITY:
        return
    prior *= weight
    for k in range(len(priors)):
        weight = max(probabilities[k] - MIN_PROBABILITY, 0.0)
        total, second_moment = total + weight, second_moment + weight * priors[k, 2] ** 2 * (1 + priors[k, 3] ** 2)
        for column in range(len(prior)):
            prior[column] += weight * priors[k, column]
    prior /= total
    prior[3] = np.sqrt(second_moment / (total * prior[2] ** 2) - 1)


@compiled
def mix_row_priors(probabilities: np.ndarray, subclass_priors: np.ndarray, priors: np.ndarray) -> None:
    """Apply `mix_priors` to each row of the (N, K) `probabilities` and the (N, 5) `priors`."""
    for n in range(len(priors)):
        mix_priors(probabilities[n], subclass_priors, priors[n])
