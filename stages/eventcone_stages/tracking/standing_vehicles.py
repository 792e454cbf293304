"""Keeps the box and the id of a vehicle that stands in front of a fixed camera, however weakly it is detected.

Each identity has an anchor: the robust mean of its boxes since it stopped.
"""

import numpy as np

from eventcone_stages.core.jit import compiled
from eventcone_stages.lifting.truncation import compute_iou
from eventcone_stages.tracking.pool import compute_coverage
from eventcone_stages.tracking.records import NONE, Record

MIN_STANDING_S = 3.0
"""A vehicle that has been at its anchor for this long is standing, and is reported there."""
MIN_ANCHOR_IOU, MIN_SHIFT_FRACTION, MAX_SHIFT_FRACTION = 0.4, 0.04, 0.15
"""A box is at an anchor if it has this IoU, unless opposite edges have both shifted. The tolerated shift, as a fraction of
the size, grows with the anchor's noise between these limits."""
UNPARKED_WEIGHT = 0.5
"""Time at the anchor counts by this while the vehicle is not classified as parked: its boxes are noisy, or it is distant."""
AVERAGING_S = 30.0
"""The time constant of an anchor."""
MAX_DISPLACED_S = 5.0
"""An anchor is discarded when its track has been elsewhere for this long. A passing vehicle displaces a box briefly."""
MAX_MISSING_S = 2.0
"""How long an unoccluded vehicle is reported with no detection at its anchor."""
MIN_CONFIDENCE = 0.1
"""A detection at an anchor with a lower confidence is no evidence."""
MIN_COVERAGE = 0.3
"""An anchor is occluded if nearer boxes cover this fraction of it."""


@compiled
def is_at_anchor(box: np.ndarray, anchor: Record) -> bool:
    """Return whether `box` is at `anchor`. Occlusion moves one edge of an axis, and motion moves both."""
    max_shift = min(MIN_SHIFT_FRACTION + anchor.noise, MAX_SHIFT_FRACTION)
    for axis in range(2):
        first, second = box[axis] - anchor.box[axis], box[axis + 2] - anchor.box[axis + 2]
        if first * second > 0 and min(abs(first), abs(second)) > max_shift * (anchor.box[axis + 2] - anchor.box[axis]):
            return False
    return compute_iou(box, anchor.box) > MIN_ANCHOR_IOU


def turn_anchors(anchors: np.ndarray, previous: Record, frame: Record) -> None:
    """Move `anchors` from the view of `previous` to that of `frame`, and discard those that are not wholly inside it."""
    homography = frame["projection"][:, :3] @ np.linalg.pinv(previous["projection"][:, :3])
    corners = anchors["box"].reshape(-1, 2) @ homography[:, :2].T + homography[:, 2]
    anchors["box"] = boxes = (corners[:, :2] / corners[:, 2:]).reshape(-1, 4)
    is_inside = (boxes[:, :2] >= 0) & (boxes[:, :2] < boxes[:, 2:]) & (boxes[:, 2:] <= frame["image_size"])
    anchors["standing_s"] *= is_inside.all(axis=1)
    anchors["box"][anchors["standing_s"] == 0] = 0.0


@compiled
def _update_anchor(anchor: Record, output: Record, frame: Record) -> None:
    """Add the committed `output` of `frame` to `anchor`, or restart the anchor at it.

    A weak detection usually covers only a part of its vehicle, so its edges inside the anchor have less weight.
    """
    is_standing = anchor.standing_s >= MIN_STANDING_S
    step_s = frame.step_s * (1.0 if is_standing or output.parked else UNPARKED_WEIGHT)
    if anchor.standing_s > 0 and is_at_anchor(output.box, anchor):
        anchor.standing_s += step_s
        anchor.displaced_s, anchor.missing_s, anchor.seen_s = 0.0, 0.0, frame.time_s
        for k in range(4):
            size = anchor.box[k % 2 + 2] - anchor.box[k % 2]
            error = min(max((output.box[k] - anchor.box[k]) / size, -MAX_SHIFT_FRACTION), MAX_SHIFT_FRACTION)
            weight_s = frame.step_s * (1.0 if (error > 0) == (k >= 2) else output.score**2)
            anchor.weights_s[k] = anchor.weights_s[k] * np.exp(-frame.step_s / AVERAGING_S) + weight_s
            rate = weight_s / anchor.weights_s[k]
            anchor.box[k] += rate * size * error
            anchor.noise += rate * (abs(error) - anchor.noise) / 4
    elif is_standing and anchor.displaced_s < MAX_DISPLACED_S:
        anchor.displaced_s, anchor.missing_s = anchor.displaced_s + frame.step_s, np.inf
    else:
        anchor.standing_s, anchor.noise = step_s, MIN_SHIFT_FRACTION
        for k in range(4):
            anchor.box[k], anchor.weights_s[k] = output.box[k], step_s


@compiled
def _update_evidence(anchor: Record, index: int, identities: np.ndarray, frame: Record, row: np.ndarray) -> None:
    """Search `row` for a detection at the `anchor` of the identity at `index` that belongs to no other reported one."""
    for n in range(frame.row_count):
        obs, owner = row[n], row[n].identity_index
        is_free = owner in (NONE, index) or not identities[owner].reported
        if is_free and obs.class_group == 0 and obs.confidence > MIN_CONFIDENCE and is_at_anchor(obs.box, anchor):
            anchor.missing_s, anchor.seen_s = 0.0, frame.time_s
            return
    if frame.detector_ran:
        anchor.is_occluded = compute_coverage(anchor.box, frame, row) > MIN_COVERAGE
    anchor.missing_s += 0.0 if anchor.is_occluded else frame.step_s


@compiled
def hold_standing_vehicles(
    outputs: np.ndarray,
    count: int,
    identities: np.ndarray,
    anchors: np.ndarray,
    parked_outputs: np.ndarray,
    frame: Record,
    row: np.ndarray,
    memory_s: float,
    final: bool,
) -> int:
    """Move the standing vehicles in `outputs[:count]` to their anchors, append the undetected ones, and return the count.

    `anchors` and `parked_outputs`, each identity's last output as a parked vehicle, have the rows of `identities`. They
    are updated if `frame`, whose observations are `row`, is `final`. An occluded vehicle is held for as long as it has
    stood, up to `memory_s`.
    """
    is_output, tracked_count = np.zeros(len(identities), np.bool_), count
    for n in range(count):
        output, index = outputs[n], outputs[n].identity_index
        anchor, is_output[index] = anchors[index], True
        if final and identities[index].class_group == 0:
            _update_anchor(anchor, output, frame)
            if output.parked or anchor.standing_s < MIN_STANDING_S or not parked_outputs[index].parked:
                parked_outputs[index] = outputs[n]
        if anchor.standing_s >= MIN_STANDING_S and is_at_anchor(output.box, anchor):
            for k in range(4):
                output.box[k] = anchor.box[k]
    for index in range(len(identities)):
        anchor = anchors[index]
        if is_output[index] or anchor.standing_s < MIN_STANDING_S:
            continue
        if final:
            _update_evidence(anchor, index, identities, frame, row)
        is_held = anchor.missing_s < MAX_MISSING_S and frame.time_s - anchor.seen_s < min(anchor.standing_s, memory_s)
        for n in range(tracked_count):
            is_held = is_held and not is_at_anchor(outputs[n].box, anchor)
        if is_held:
            outputs[count] = parked_outputs[index]
            output, count = outputs[count], count + 1
            output.identity_index, output.source_index, output.observed = index, NONE, False
            if not output.parked:
                output.velocity_mps[:], output.speed_mps, output.speed_sigma_mps = np.nan, np.nan, np.nan
            for k in range(4):
                output.box[k] = anchor.box[k]
    return count
