"""Gaussian estimates of a scalar."""

import math
from dataclasses import dataclass

GaussianEstimate = tuple[float, float]
"""A mean and a sigma; the sigma is infinite when there is no information."""


def fuse_estimates(*estimates: GaussianEstimate) -> GaussianEstimate:
    """Fuse independent `estimates` by inverse-variance weighting.

    >>> fuse_estimates((1.0, 3.0), (2.0, 4.0), (9.0, math.inf))
    (1.36, 2.4)
    """
    weights = [max(sigma, 1e-9) ** -2 for _, sigma in estimates]
    total = sum(weights)
    return sum(weight * mean for weight, (mean, _) in zip(weights, estimates, strict=True)) / total, total**-0.5


@dataclass
class InformationFilter:
    """A running mean of observations with a common bias, whose sigma therefore never falls below `floor`."""

    floor: float
    max_information: float = 400.0
    """The cap on the information, as a multiple of that of `floor`, so that the mean adapts to a remounted camera."""
    mean: float = 0.0
    information: float = 0.0

    def add(self, value: float, information: float) -> None:
        """Add an observation `value` with the inverse variance `information`."""
        if information > 0:
            self.mean += (value - self.mean) * information / (self.information + information)
            self.information = min(self.information + information, self.max_information / self.floor**2)

    @property
    def estimate(self) -> GaussianEstimate:
        """The mean and its sigma."""
        return self.mean, math.sqrt(self.floor**2 + 1 / self.information) if self.information else math.inf
