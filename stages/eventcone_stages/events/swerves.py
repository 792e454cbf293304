"""The `swerve` rule: a burst of the image's yaw rate, at speed."""

import math
from statistics import median

from eventcone_stages.events.conflicts import HOLD_S, SCALE_SIGMA
from eventcone_stages.events.driving_path import SampleWindow
from eventcone_stages.events.grading import CONFIDENCE_Z, grade_evasion, make_incident
from eventcone_stages.events.options import DrivingRules
from eventcone_stages.events.samples import TrackSample
from eventcone_stages.messages.events import Event

MIN_SWERVE_DPS = 8.0
"""A lower yaw rate is within the measurement error, or could be a pan in an edited video."""
SWERVE_ONSET_S = (-0.9, -0.5)
"""A swerve's yaw rate was absent at these time offsets. Steering into a bend takes longer."""
SWERVE_RELEASE_S = 1.5
"""A swerve's yaw rate halves within this time, unlike that of a turn at a junction."""
UNPROVOKED_MARGIN_MPS2 = 1.5
"""A swerve with no obstacle needs this much more lateral acceleration for the same severity."""
MAX_OBSTACLE_RANGE_M = 25.0
"""The closing speed of a more distant object is too uncertain to stand for the ego speed."""
OBSTACLE_INTERVAL_S = (-1.5, 0.5)
"""A swerve is evasive if an object has a low TTC at these time offsets."""
MAX_PEAK_RATIO = 1.25
"""A swerve's yaw rate is at most this multiple of its least sample, so that one outlier cannot raise it."""


def check_swerve(window: SampleWindow, rules: DrivingRules) -> Event | None:
    """Return the swerve in the sample of `window`, if its lateral acceleration exceeds `rules.swerve_mps2`."""
    sample, sign = window.sample, math.copysign(1, window.sample.ego.yaw_rate_dps)
    if not abs(sample.ego.yaw_rate_dps) >= MIN_SWERVE_DPS:
        return None
    before, held, after = (
        [sign * each.ego.yaw_rate_dps for each in window.get_samples(*span) if not math.isnan(each.ego.yaw_rate_dps)]
        for span in (SWERVE_ONSET_S, (0, HOLD_S), (0, SWERVE_RELEASE_S))
    )
    if len(held) < 2 or not before or min(after) > min(held) / 2:
        return None
    rate_dps = min(median(held), MAX_PEAK_RATIO * min(held))
    burst_dps, closing_mps = rate_dps - max(median(before), 0), _estimate_obstacle_closing_mps(window, rules)
    lateral_mps2 = math.radians(burst_dps) * _estimate_min_speed_mps(sample, closing_mps)
    if burst_dps < MIN_SWERVE_DPS or lateral_mps2 < rules.swerve_mps2:
        return None
    severity = grade_evasion(lateral_mps2 if closing_mps else lateral_mps2 - UNPROVOKED_MARGIN_MPS2)
    values = {"yaw_rate_dps": rate_dps, "lateral_acceleration_mps2": lateral_mps2}
    return make_incident("swerve", sample, severity, values, direction="to the right" if sign > 0 else "to the left")


def _estimate_obstacle_closing_mps(window: SampleWindow, rules: DrivingRules) -> float:
    """Return the closing speed of the objects that are under `rules.ttc_s` away around the sample of `window`, or 0."""
    speeds_mps = [
        state.closing_mps
        for sample in window.get_samples(*OBSTACLE_INTERVAL_S)
        for state in sample.states
        if state.looming_range_m < MAX_OBSTACLE_RANGE_M and state.ttc_s + CONFIDENCE_Z * state.ttc_sigma_s <= rules.ttc_s
    ]
    return median(speeds_mps) if len(speeds_mps) >= 2 else 0.0


def _estimate_min_speed_mps(sample: TrackSample, closing_mps: float) -> float:
    """Return a lower bound of the ego speed: by GPS, or else by odometry and the `closing_mps` of an obstacle."""
    if sample.stamp.fix and sample.stamp.fix.speed_mps >= 0:
        return sample.stamp.fix.speed_mps
    ego, low_mps = sample.ego, closing_mps * (1 - CONFIDENCE_Z * SCALE_SIGMA)
    margin_mps = CONFIDENCE_Z * ego.speed_sigma_mps
    if ego.motion == "lost" or math.isnan(ego.speed_mps + margin_mps):
        return low_mps
    return min(max(low_mps, ego.speed_mps - margin_mps), ego.speed_mps + margin_mps)
