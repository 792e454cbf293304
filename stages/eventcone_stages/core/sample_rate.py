"""The rate at which the rules, the log and the clips sample a stream."""

import math

RATE_HZ = 10
"""Sufficient for traffic (an urban car moves about 1 m between samples), and it bounds the cost of high frame rates."""


def get_sample_index(time_s: float) -> int:
    """Return the index of the 0.1 s interval that contains `time_s`; the first frame of each interval is sampled.

    The offset ensures that timestamp jitter at 10 fps drops no frame.
    """
    return math.floor(time_s * RATE_HZ + 0.25)
