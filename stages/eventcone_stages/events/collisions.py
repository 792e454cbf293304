"""The `collision` rule: a jolt of the whole image, when a looming object is due or beside a vehicle."""

import math
from dataclasses import replace

import numpy as np

from eventcone_stages.events.conflicts import NEAR_RANGE_M, Conflict
from eventcone_stages.events.grading import make_incident
from eventcone_stages.events.samples import TrackSample, is_continuous
from eventcone_stages.messages.events import Event

CONTACT_INTERVAL_S = (-0.25, 0.6)
"""The time of a collision's jolt, from that of the predicted contact. Braking delays it."""
CONTACT_TTCS_S, CONTACT_JOLTS_DPS = (0.25, 0.6), (12.0, 25.0)
"""The change of the camera's rotation rate that confirms a contact, by the last measured TTC. After the first, no driver
can stop; after the second, the jolt must exceed that of a pothole or of braking."""
MIN_CONTACT_SEVERITY = 0.7
"""A jolt after a less severe conflict, such as a close pass, is a pothole."""
SIDE_JOLT_DPS = 60.0
"""The change that is a collision without looming, next to a vehicle: far more than suspension or steering can cause."""
MIN_PITCH_FRACTION = 1 / 3
"""Of a jolt. Steering, and a bus that crosses the whole view, move the image only horizontally."""
NEAR_BOX_FRACTION = 0.3
"""A vehicle is within a few metres if its box has this fraction of the image height."""


class CollisionRule:
    """Its state outlasts a cut, which a crash can resemble."""

    def __init__(self) -> None:
        self._previous: TrackSample | None = None
        self._conflicts: dict[int, Conflict] = {}
        """By track id: its latest conflict, until the contact is overdue."""
        self._near_vehicle_s = -math.inf

    def update(self, sample: TrackSample, conflicts: list[Conflict]) -> Event | None:
        """Return the collision in `sample`, if any. Its `conflicts` serve later samples, as a jolt may corrupt them."""
        time_s, previous, self._previous = sample.stamp.time_s, self._previous, sample
        if previous and not is_continuous(previous.stamp, sample.stamp):
            previous, self._conflicts, self._near_vehicle_s = None, {}, -math.inf
        if any(state.is_vehicle and state.y2 - state.y1 > NEAR_BOX_FRACTION * sample.image_size[1] for state in sample.states):
            self._near_vehicle_s = time_s
        pending = [each for each in self._conflicts.values() if time_s <= each.contact_s + CONTACT_INTERVAL_S[1]]
        self._conflicts = {each.state.id: each for each in (*pending, *conflicts)}
        jolt_dps = _compute_jolt_dps(previous, sample) if previous else math.nan
        for conflict in sorted(pending, key=lambda each: each.ttc_s):
            is_severe = conflict.severity >= MIN_CONTACT_SEVERITY and conflict.state.looming_range_m < NEAR_RANGE_M
            is_due = is_severe and time_s >= conflict.contact_s + CONTACT_INTERVAL_S[0]
            if is_due and jolt_dps >= np.interp(conflict.ttc_s, CONTACT_TTCS_S, CONTACT_JOLTS_DPS, right=math.inf):
                state = next((state for state in sample.states if state.id == conflict.state.id), None)
                values = {"jolt_dps": jolt_dps, "closing_mps": conflict.state.closing_mps}
                event = make_incident("collision", sample, 1.0, values, state)
                return replace(event, label=conflict.state.label, subclass=conflict.state.subclass)
        if jolt_dps >= SIDE_JOLT_DPS and time_s - self._near_vehicle_s <= CONTACT_INTERVAL_S[1]:
            return make_incident("collision", sample, 1.0, {"jolt_dps": jolt_dps})
        return None


def _compute_jolt_dps(previous: TrackSample, sample: TrackSample) -> float:
    """Return the change of the camera's rotation rate from `previous` to `sample`; NaN if either is unknown."""
    pitch_dps = abs(sample.ego.pitch_rate_dps - previous.ego.pitch_rate_dps)
    return min(math.hypot(sample.ego.yaw_rate_dps - previous.ego.yaw_rate_dps, pitch_dps), pitch_dps / MIN_PITCH_FRACTION)
