"""Recognises the sections of one vehicle that a detector boxes separately.

They are those of an articulated bus or of a truck with a trailer, or the visible parts of an occluded vehicle.
"""

import cmath

import numpy as np

from eventcone_stages.geometry.boxes import compute_areas, compute_intersections
from eventcone_stages.tracking.records import Record

MIN_LENGTH_M = 6.0
"""A vehicle of a class with at least this typical length may be articulated."""
MIN_HOST_STANDING_S = 1.0
"""An undersized track has sections only after standing for this long. Moving ones may be motorcycles side by side."""
MIN_OVERLAP_FRACTION = 0.2
"""The boxes of two sections share at least this fraction of the smaller one when they are joined."""
HYSTERESIS = 1.5
"""The factor on the distances at which two joined sections are separated again."""


def is_section(section: Record, host: Record, host_standing_s: float, was_joined: bool) -> bool:
    """Return whether the outputs `section` and `host` overlap in the image and, end to end, on the ground.

    Two vehicles cannot share ground, so their centres are farther apart than their mean length or width. Undersized
    tracks have no position, and are sections if both are undersized and the host has stood for `host_standing_s`.
    """
    boxes = np.array([section["box"], host["box"]])
    overlap_fraction = compute_intersections(boxes[:1], boxes[1:])[0, 0] / compute_areas(boxes).min()
    if overlap_fraction <= (0.0 if was_joined else MIN_OVERLAP_FRACTION):
        return False
    if section["undersized"] or host["undersized"]:
        return bool(section["undersized"] and host["undersized"] and host_standing_s >= MIN_HOST_STANDING_S)
    if section["heading_from_motion"] and host["heading_from_motion"] and section["velocity_mps"] @ host["velocity_mps"] < 0:
        return False
    heading_rad = (section if section["heading_from_motion"] else host)["heading_rad"]
    x_m, _, z_m = section["position_m"] - host["position_m"]
    offset_m = complex(z_m, x_m) * cmath.exp(-1j * heading_rad) / (HYSTERESIS if was_joined else 1.0)
    length_m, width_m, _ = (section["size_m"] + host["size_m"]) / 2
    return bool(abs(offset_m.real) < length_m and abs(offset_m.imag) < width_m)
