"""Tracks the road's rate, in camera heights per second, through the correlations of successive images."""

import math

import numpy as np

RATES = np.linspace(-1, 1, 241) * np.abs(np.linspace(-1, 1, 241)) * 64.0
"""The candidates, positive when the road approaches the camera. A car reaches 64 at 200 km/h with a wide lens."""
MIN_RATE = 1.2
"""Below this a peak merges with that of the opposite direction."""
NOISE_FLOOR = 0.12
"""A score is the integral over seconds of the correlation above this."""
MIN_SCORE, MAX_SCORE = 0.05, 0.25
"""A rate is reported from `MIN_SCORE`. The cap lets a score bridge 1.7 s without evidence, and no longer."""
RECEDING_WEIGHT = 0.6
"""Traffic that pulls away also recedes, and most cameras face forwards."""
MAX_RIVAL_RATIO = 0.7
SMOOTHING_S, ACCELERATION_S, MEMORY_S = 0.2, 0.6, 10.0
_CHANGE_COSTS = (8e-4 * (RATES[:, None] - RATES) ** 2).astype(np.float32)
"""In score times seconds: emergency braking costs a fifth of the noise floor."""
_WEIGHTS = np.where(RATES > 0, 1.0, RECEDING_WEIGHT) * (np.abs(RATES) > MIN_RATE)


class RateFilter:
    """Keeps the score of the best sequence of rates that ends at each of `RATES`, as in the Viterbi algorithm."""

    def __init__(self) -> None:
        self._scores = np.zeros(len(RATES), np.float32)
        self.rate: float | None = None
        """None without evidence of motion, or if two rates have similar scores."""
        self.acceleration = 0.0
        """The change in `rate` per second."""
        self.confidence = 0.0
        """The best score, as a fraction of `MAX_SCORE`."""
        self.recent_confidence = 0.0
        """Its maximum, which decays over `MEMORY_S`."""
        self.unsupported_s = math.inf
        """The time since the correlation at the best rate was above the noise floor."""

    def update(self, correlations: np.ndarray, duration_s: float) -> None:
        """Add the `correlations` at each of `RATES` for a step of `duration_s`."""
        evidence = correlations * _WEIGHTS - NOISE_FLOOR
        scores = ((self._scores - _CHANGE_COSTS / float(duration_s)).max(axis=1) + evidence * duration_s).clip(0)
        best = int(scores.argmax())
        self._scores = (scores * min(1.0, MAX_SCORE / max(scores[best], 1e-9))).astype(np.float32)
        self.confidence = min(scores[best] / MAX_SCORE, 1.0)
        self.recent_confidence = max(self.confidence, self.recent_confidence * math.exp(-duration_s / MEMORY_S))
        self.unsupported_s = 0.0 if evidence[best] > 0 else self.unsupported_s + duration_s
        tolerance = 0.25 * abs(RATES[best]) + MIN_RATE
        is_near = np.abs(RATES - RATES[best]) < tolerance
        is_peak = (scores >= np.roll(scores, 1)) & (scores >= np.roll(scores, -1))
        previous = self.rate if self.rate is not None and abs(self.rate - RATES[best]) < tolerance else None
        if scores[best] < MIN_SCORE or (
            previous is None and (scores * is_peak)[~is_near].max() > MAX_RIVAL_RATIO * scores[best]
        ):
            self.rate = None
            return
        rate = float(np.average(RATES, weights=(scores - 0.8 * scores[best]).clip(0) * is_near))
        if previous is None:
            self.rate, self.acceleration = rate, 0.0
            return
        self.rate = rate + (previous - rate) * math.exp(-duration_s / SMOOTHING_S)
        innovation = (self.rate - previous) / duration_s * (not self.unsupported_s) - self.acceleration
        self.acceleration -= innovation * math.expm1(-duration_s / ACCELERATION_S)
