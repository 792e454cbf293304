"""Grades the collision courses that looming shows. It needs no odometry and no ground plane."""

import math
from collections.abc import Iterator
from statistics import median
from typing import NamedTuple

from eventcone_stages.events.driving_path import AFTER_S, SampleWindow
from eventcone_stages.events.grading import (
    CONFIDENCE_Z,
    MIN_EVASION_MPS2,
    PEDESTRIAN_MARGIN_M,
    compute_severity,
    grade_evasion,
    make_incident,
)
from eventcone_stages.events.options import DrivingRules
from eventcone_stages.events.samples import TrackSample, TrackState
from eventcone_stages.events.trends import HALF_WINDOW_S
from eventcone_stages.messages.events import Event

SCALE_SIGMA = 0.15
"""The relative error of a distance that comes from the typical size of a class."""
MIN_CLOSING_MPS = 2.0
"""A slower approach is parking or queueing."""
STANDING_MPS = 1.0
"""The GPS speed of a standing vehicle is noise below this."""
MIN_GAP_FRACTION = 0.5
"""The gap to the bumper is at least this fraction of the distance to the camera, since both are approximate."""
STEERING_LAG_S, MIN_STEERING_S = 0.2, 0.5
"""A car's response to the wheel takes the first. The second limits what an error in a small overlap can amount to."""
HOLD_S = 0.25
"""A conflict or a swerve must last for the samples within this time: three at 10 frames a second, and two at 5."""
NEAR_RANGE_M = 12.0
"""A collision course counts only if it lasts until this range. Farther away, a road user may still yield normally."""


class Conflict(NamedTuple):
    """An object on a collision course with the ego vehicle."""

    contact_s: float
    """The predicted `time_s` of the contact."""
    state: TrackState
    severity: float
    """0 if normal braking or normal steering avoids it."""
    ttc_s: float
    """To the bumper."""
    ttc_sigma_s: float


def find_conflicts(sample: TrackSample, rules: DrivingRules) -> Iterator[Conflict]:
    """Yield the objects in `sample` that are on a collision course, graded by the easier of braking and steering."""
    for state in sample.states:
        overlap_m = rules.width_m / 2 - state.clearance_m + (0 if state.is_vehicle else PEDESTRIAN_MARGIN_M)
        if not (overlap_m > 0 and state.closing_mps > MIN_CLOSING_MPS and state.ttc_s > 0):
            continue
        gap_fraction = max(1 - rules.front_m / state.looming_range_m, MIN_GAP_FRACTION)
        ttc_s, sigma_s = gap_fraction * state.ttc_s, gap_fraction * state.ttc_sigma_s
        high_s = ttc_s + CONFIDENCE_Z * sigma_s
        low_mps = state.closing_mps * ttc_s / high_s * (1 - CONFIDENCE_Z * SCALE_SIGMA)
        braking_mps2, steering_mps2 = low_mps / (2 * high_s), 2 * overlap_m / max(high_s - STEERING_LAG_S, MIN_STEERING_S) ** 2
        max_ttc_s = rules.ttc_s if state.is_vehicle else rules.pedestrian_s
        is_incident = high_s <= max_ttc_s and min(braking_mps2, steering_mps2) >= MIN_EVASION_MPS2
        severity = min(compute_severity(high_s, low_mps), grade_evasion(steering_mps2)) if is_incident else 0.0
        yield Conflict(sample.stamp.time_s + ttc_s, state, severity, ttc_s, sigma_s)


def is_refuted_by_looming(window: SampleWindow, track_id: int) -> bool:
    """Return whether the images around the sample of `window` were measured, and show no collision course of `track_id`."""
    samples = window.get_samples(-HALF_WINDOW_S, HALF_WINDOW_S)
    is_looming = any(state.id == track_id and state.ttc_s >= 0 for sample in samples for state in sample.states)
    return not is_looming and not math.isnan(window.sample.ego.yaw_rate_dps)


def confirm_conflict(window: SampleWindow, conflict: Conflict, rules: DrivingRules) -> Event | None:
    """Return an event with the median severity of `conflict` over `HOLD_S` in `window`, if it lasts and comes near.

    A standing vehicle has none: traffic that turns in front of it is briefly on a collision course.
    """
    state, fix = conflict.state, window.sample.stamp.fix
    if not conflict.severity or (
        fix.speed_mps < STANDING_MPS if fix and fix.speed_mps >= 0 else window.sample.ego.motion == "still"
    ):
        return None

    def find_later_conflicts(until_s: float) -> list[Conflict]:
        conflicts = (each for sample in window.get_samples(0, until_s) for each in find_conflicts(sample, rules))
        return [each for each in conflicts if each.state.id == state.id and each.severity]

    severities = [each.severity for each in find_later_conflicts(HOLD_S)]
    if len(severities) < max(len(window.get_samples(0, HOLD_S)), 2):
        return None
    if not any(each.state.looming_range_m < NEAR_RANGE_M for each in find_later_conflicts(AFTER_S)):
        return None
    event_type = "low_ttc" if state.is_vehicle else "pedestrian_in_path"
    values = {"ttc_s": conflict.ttc_s, "ttc_sigma_s": conflict.ttc_sigma_s, "closing_mps": state.closing_mps}
    return make_incident(event_type, window.sample, median(severities), values, state)
