"""Determines which selected trajectories are output on a frame, and their values."""

import numpy as np

from eventcone_stages.core.jit import compiled
from eventcone_stages.lifting.truncation import compute_iou
from eventcone_stages.tracking.box_smoothing import estimate_box
from eventcone_stages.tracking.kalman import MIN_DEPTH_M, project_state
from eventcone_stages.tracking.metric_state import estimate_metric_state
from eventcone_stages.tracking.pool import MIN_MATURE_LENGTH, compute_coverage
from eventcone_stages.tracking.records import MAX_LABELS, MAX_SUBCLASSES, NONE, SLOTS, Record
from eventcone_stages.tracking.subclass_votes import add_subclass_vote, decide_subclass

CORRELATION_S = 0.1
"""Frames within this interval have correlated evidence, and share one vote."""
FULL_SUPPORT_STEP_S = 0.25
"""With frames further apart, the window holds fewer detections, so the support that lookahead requires is scaled down."""
GROUND_MEMORY_S = 10.0
"""The time constant with which size cues decay, since the camera estimate may have improved."""
PLANE_CORRELATION_M = 5.0
"""A moving camera's errors in the ground plane are independent over this distance."""
MOVED_IOU = 0.3
"""Before a fixed camera, a trajectory whose first and last boxes have a lower IoU has moved, unlike static clutter."""
MIN_COVERAGE = 0.5
"""A lost object is occluded if nearer boxes cover this fraction of its predicted box."""
MIN_RIDER_MPS, RIDER_ODDS = 2.8, 80.0
"""Riders are `RIDER_ODDS` times as likely as pedestrians to be confidently faster than `MIN_RIDER_MPS`. A runner with a
pedestrian's appearance remains a pedestrian.
"""


@compiled
def _find_neighbours(track: Record, tick: int) -> tuple[int, int]:
    """Return the ticks of the nearest observations at or before `tick`, and at or after it."""
    before, after = min(tick, track.last), tick
    while before >= track.first and track.rows[before % SLOTS] == NONE:
        before -= 1
    while after <= track.last and track.rows[after % SLOTS] == NONE:
        after += 1
    return before if before >= track.first else NONE, after if after <= track.last else NONE


@compiled
def _is_occluded(obs: Record) -> bool:
    """Return whether a nearer box covers an edge of `obs`."""
    return obs.occluded.sum() > obs.truncated.sum()


@compiled
def _is_confirmed(
    track: Record, identity: Record, frames: np.ndarray, table: np.ndarray, tick: int, now: int, model: Record
) -> bool:
    """Return whether the detections of `track` near `tick` have enough support to be output."""
    time_s, support = frames[tick % SLOTS].time_s, model.prior_support if identity.reported else 0.0
    previous_s = -np.inf
    first, last = track.first % SLOTS, track.last % SLOTS
    iou = compute_iou(table[first, track.rows[first]].box, table[last, track.rows[last]].box)
    has_moved = frames[last].fixed and iou < MOVED_IOU
    for other in range(track.first, track.last + 1):
        slot = other % SLOTS
        if track.rows[slot] != NONE:
            fraction, previous_s = min((frames[slot].time_s - previous_s) / CORRELATION_S, 1.0), frames[slot].time_s
            obs = table[slot, track.rows[slot]]
            baseline = model.occluded_baseline if has_moved and _is_occluded(obs) else model.baseline
            support += fraction * (obs.confidence - baseline)
    lookahead_s, step_s = min(frames[now % SLOTS].time_s - time_s, 1.0), frames[now % SLOTS].step_s
    rate_factor = (FULL_SUPPORT_STEP_S / max(step_s, FULL_SUPPORT_STEP_S)) ** 2
    return support >= model.support + model.lookahead_support * lookahead_s * rate_factor


@compiled
def _add_evidence(obs: Record, frame: Record, class_group: int, rider: int, votes: np.ndarray, cues: np.ndarray) -> None:
    """Add `obs` to an identity's label `votes` and to its ground-plane size `cues`, unless it is of another `class_group`."""
    if obs.class_group != class_group:
        return
    votes[obs.base_class] += obs.score * (1 - obs.rider_prob)
    if rider != NONE:
        votes[rider] += obs.score * obs.rider_prob
    cue, weight = obs.inverse_scale[0] / obs.size_m[2], (obs.size_m[2] / obs.inverse_scale[1]) ** 2
    decay = np.exp(-frame.step_s / GROUND_MEMORY_S)
    cues[0], cues[1] = decay * cues[0] + weight, decay * cues[1] + weight * cue
    cues[2] = max(decay * cues[2], weight)
    cues[3] = decay * cues[3] + (
        weight * min(frame.speed_mps * frame.step_s / PLANE_CORRELATION_M, 1.0) if frame.speed_mps > 0 else 0
    )


@compiled
def fill_outputs(
    pool: np.ndarray,
    identities: np.ndarray,
    frames: np.ndarray,
    table: np.ndarray,
    tick: int,
    uncommitted: int,
    now: int,
    models: np.ndarray,
    classes: np.ndarray,
    subclasses: np.ndarray,
    rider: int,
    uncertainty: Record,
    outputs: np.ndarray,
) -> int:
    """Fill one row of `outputs` for each identity that is output at `tick`, and return the row count.

    If `tick` is before `uncommitted`, it is being committed and updates `identities` permanently. `rider` is the index
    of that label, or NONE.
    """
    count, frame = 0, frames[tick % SLOTS]
    votes, cues = np.empty(MAX_LABELS, np.float32), np.empty(4)
    subclass_votes, subclass_scratch = np.empty(MAX_SUBCLASSES + 1), np.empty(MAX_SUBCLASSES)
    box_scratch, fit_scratch = np.empty((10, 8)), np.empty((16, 5))
    for i in range(len(identities)):
        identity, output = identities[i], outputs[count]
        if not identity.used or identity.pool_index == NONE:
            continue
        track = pool[identity.pool_index]
        model = models[track.model]
        before, after = _find_neighbours(track, tick)
        if before == NONE:
            continue
        obs, last_frame = table[before % SLOTS, track.rows[before % SLOTS]], frames[before % SLOTS]
        if before == tick and tick < uncommitted:
            _add_evidence(obs, frame, track.class_group, rider, identity.votes, identity.ground_cues)
            add_subclass_vote(obs, len(subclasses), identity.subclass_votes)
            identity.last_seen_s = frame.time_s
        is_lost, lost_s = after == NONE and frame.pass_count > last_frame.pass_count, frame.time_s - last_frame.time_s
        needs_occluder = is_lost and (lost_s > model.coast_s or tick < now)
        if (is_lost and track.length < MIN_MATURE_LENGTH) or (needs_occluder and lost_s > model.occluded_coast_s):
            continue
        if not _is_confirmed(track, identity, frames, table, tick, now, model):
            continue
        if not estimate_box(track, frames, table, tick, before, after, model, output.box, box_scratch):
            continue
        if needs_occluder and compute_coverage(output.box, frame, table[tick % SLOTS]) < MIN_COVERAGE:
            continue
        for k in range(MAX_LABELS):
            votes[k] = identity.votes[k]
        for k in range(MAX_SUBCLASSES + 1):
            subclass_votes[k] = identity.subclass_votes[k]
        for k in range(len(cues)):
            cues[k] = identity.ground_cues[k]
        for other in range(max(uncommitted, track.first), track.last + 1):
            if track.rows[other % SLOTS] != NONE:
                pending = table[other % SLOTS, track.rows[other % SLOTS]]
                _add_evidence(pending, frames[other % SLOTS], track.class_group, rider, votes, cues)
                add_subclass_vote(pending, len(subclasses), subclass_votes)
        output.identity_index, output.id, output.label = i, identity.id, obs.label
        output.score, output.observed = obs.score, before == tick
        for _ in range(2):
            for k in range(MAX_LABELS):
                if votes[k] > votes[output.label]:
                    output.label = k
            decide_subclass(subclass_votes, subclasses, classes, track.class_group == 0, output, subclass_scratch)
            estimate_metric_state(
                track, frames, table, tick, output.prior, cues, identity.parked, uncertainty, model, output, fit_scratch
            )
            if rider == NONE or not output.speed_mps - output.speed_sigma_mps > MIN_RIDER_MPS:
                break
            votes[rider] *= RIDER_ODDS
            if votes[rider] <= votes[output.label]:
                break
        is_reliable = (
            not (obs.occluded[0] or obs.occluded[1] or obs.occluded[2] or obs.occluded[3]) and obs.confidence > model.baseline
        )
        output.source_index = obs.source_index if output.observed and is_reliable else NONE
        output.is_first_frame = tick < uncommitted and not identity.reported
        if tick < uncommitted:
            identity.reported, identity.parked = True, output.parked
        count += 1
    return count


@compiled
def predict_boxes(
    pool: np.ndarray, identities: np.ndarray, frames: np.ndarray, table: np.ndarray, oldest: int, now: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the predicted boxes in view at `now` of the tracks with ids, their edge velocities, and their labels."""
    boxes, flow = np.empty((len(identities), 4)), np.empty((len(identities), 4))
    labels, earlier, count = np.empty(len(identities), np.int64), np.empty(8), 0
    frame, previous = frames[now % SLOTS], frames[max(now - 1, oldest) % SLOTS]
    for identity in identities:
        if not identity.used or identity.pool_index == NONE or not identity.id:
            continue
        track, box = pool[identity.pool_index], boxes[count]
        for k in range(8):
            earlier[k] = track.state[k] - (frame.step_s * track.state[k + 3] if k < 3 else 0.0)
        if min(project_state(track.state, frame, box), project_state(earlier, previous, flow[count])) < MIN_DEPTH_M:
            continue
        for k in range(4):
            flow[count, k] = (box[k] - flow[count, k]) / frame.step_s if frame.step_s > 0 else 0.0
        labels[count] = table[track.last % SLOTS, track.rows[track.last % SLOTS]].label
        count += max(box[0], 0.0) < min(box[2], frame.image_size[0]) and max(box[1], 0.0) < min(box[3], frame.image_size[1])
    return boxes[:count], flow[:count], labels[:count]
