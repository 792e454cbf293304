"""Tests whether a vehicle is where a lost one would be, had it kept moving."""

import math

import numpy as np

from eventcone_stages.tracking.records import Record

RANGE_SIGMA = 0.15
"""The relative sigma between two ranges of one vehicle, one of which is usually from a partly occluded box."""
WIDTH_SIGMA, LENGTH_SIGMA = 0.45, 0.3
"""The sigmas of a position across and along the direction of travel, as fractions of the vehicle's size. The next lane is
over four sigmas away."""
ALONG_SIGMA, ACROSS_SIGMA = 0.2, 0.02
"""The further sigmas along and across a path, as fractions of its length."""
MAX_TURN_RAD = math.radians(60)
"""A vehicle whose direction differs by more than this is another one."""
MIN_SPEED_MPS = 0.5
"""A lower mean speed has no direction."""


def has_direction(output: Record) -> bool:
    """Return whether `output` has a velocity that is significantly different from zero."""
    return bool(output["speed_mps"] > 0 and output["heading_from_motion"])


def compute_path_error(lost: Record, output: Record, frame: Record) -> float:
    """Return the Mahalanobis distance of `output` on `frame` from the extrapolated path of the identity `lost`.

    It is inf if `output` moves in another direction, and NaN without metric values.
    """
    if not lost["travel"][3]:
        return math.nan
    velocity_mps = lost["travel"][:3:2] / lost["travel"][3]
    speed_mps = max(math.hypot(*velocity_mps), MIN_SPEED_MPS)
    direction = velocity_mps / speed_mps
    if has_direction(output):
        if speed_mps > MIN_SPEED_MPS and direction @ output["velocity_mps"][::2] < math.cos(MAX_TURN_RAD) * output["speed_mps"]:
            return math.inf
        velocity_mps = (velocity_mps + output["velocity_mps"][::2]) / 2
    path_m, position_m = velocity_mps * (frame["time_s"] - lost["output_s"]), output["position_m"][::2]
    error_m = position_m - lost["position_m"][::2] - path_m
    if not np.isfinite(error_m).all():
        return math.nan
    length_m, width_m, _ = output["size_m"]
    sight_m = position_m - frame["world_from_cam"][::2, 3]
    axes_m = np.array([RANGE_SIGMA * sight_m, ALONG_SIGMA * path_m, LENGTH_SIGMA * length_m * direction])
    covariance_m2 = axes_m.T @ axes_m + ((WIDTH_SIGMA * width_m) ** 2 + ACROSS_SIGMA**2 * path_m @ path_m) * np.eye(2)
    return math.sqrt(error_m @ np.linalg.solve(covariance_m2, error_m))
