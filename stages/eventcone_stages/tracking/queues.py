"""Recognises a queue that creeps beside a moving camera.

One creeping car projects like a larger one that is parked, but a row of cars is not all oversized. The test is decisive only
at a low ego speed, so its result is kept while the row continues.
"""

import math

import numpy as np

from eventcone_stages.messages import Objects
from eventcone_stages.tracking.identities import SAMPLE_INTERVAL_S
from eventcone_stages.tracking.metric_state import MIN_PACE_MPS

MIN_VEHICLE_COUNT = 3
"""The number of slow vehicles on one side from which a queue is inferred."""
MEMORY_S = 3.0
"""A vehicle counts for this long after its last output."""
MAX_CREEP_FRACTION = 0.5
"""A vehicle whose speed is above this fraction of the ego speed is in neither a queue nor a row of parked cars."""
SIZE_SIGMA, SHARED_SIGMA = 0.1, 0.07
"""The sigmas of a parked car's apparent speed over the ego speed: from its own size, and from what all cars share."""
MIN_SIGMAS, PERSISTENT_SIGMAS, PERSISTENCE_S = 2.0, 3.0, 60.0
"""A row is a queue while its median apparent speed has the first significance. After the second, it remains one for this
time, or until no slow vehicle is left on its side."""


class QueueEstimator:
    """Estimates `speeds_mps`, the (2,) speeds of the queues on the left and the right of the camera; 0 for none."""

    def __init__(self) -> None:
        self.speeds_mps, self._confirmed_s, self._updated_s = np.zeros(2), np.full(2, -math.inf), -math.inf

    def update(self, identities: np.ndarray, objects: Objects) -> None:
        """Add the table `identities`, whose latest outputs are those of the committed frame of `objects`."""
        pose, time_s = objects.pose, objects.stamp.time_s
        if time_s - self._updated_s < SAMPLE_INTERVAL_S:
            return
        self._updated_s = time_s
        self.speeds_mps[time_s - self._confirmed_s > PERSISTENCE_S] = 0.0
        if pose.motion != "moving" or not pose.speed_mps > MIN_PACE_MPS:
            return
        # The focal length scales ranges and a visual ego speed alike, and so cancels.
        scale_variance = abs((pose.speed_sigma_mps / pose.speed_mps) ** 2 - objects.ground.camera.focal_sigma**2)
        is_recent = identities["used"] & identities["reported"] & (identities["output_s"] > time_s - MEMORY_S)
        is_slow = is_recent & (abs(identities["creep_mps"]) < MAX_CREEP_FRACTION * pose.speed_mps)
        for side in range(2):
            samples_mps = identities["creep_mps"][is_slow & (identities["side"] == side)]
            if not len(samples_mps):
                self.speeds_mps[side], self._confirmed_s[side] = 0.0, -math.inf
            elif len(samples_mps) >= MIN_VEHICLE_COUNT:
                sample_variance = max(np.var(samples_mps / pose.speed_mps, ddof=1), SIZE_SIGMA**2)
                sigma_mps = pose.speed_mps * math.sqrt(sample_variance / len(samples_mps) + SHARED_SIGMA**2 + scale_variance)
                if (median_mps := np.median(samples_mps)) > MIN_SIGMAS * sigma_mps:
                    self.speeds_mps[side] = median_mps
                if median_mps > PERSISTENT_SIGMAS * sigma_mps:
                    self._confirmed_s[side] = time_s
