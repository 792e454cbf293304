"""Estimates a trajectory's box on one frame from the preceding and following observations."""

import numpy as np

from eventcone_stages.core.jit import compiled
from eventcone_stages.tracking.kalman import MIN_DEPTH_M, project_state
from eventcone_stages.tracking.records import HEIGHT, NONE, SLOTS, WIDTH, Record

GAP_SMOOTH_S = 0.15
"""The minimum smoothing time at the ends of a gap: the last boxes before an occlusion are the least accurate."""


@compiled
def _back_project(obs: Record, frame: Record, height_m: float, state: np.ndarray) -> None:
    """Set `state` to the world position and size of an upright rectangle of `height_m` that fills the box of `obs`."""
    depth_m = frame.lens[1] * height_m / (obs.box[3] - obs.box[1])
    x, y = (obs.box[0] + obs.box[2]) / 2 - frame.lens[2], obs.box[3] - frame.lens[3]
    pose = frame.world_from_cam
    for i in range(3):
        state[i] = depth_m * (pose[i, 0] * x / frame.lens[0] + pose[i, 1] * y / frame.lens[1] + pose[i, 2]) + pose[i, 3]
    state[WIDTH], state[HEIGHT] = (obs.box[2] - obs.box[0]) * depth_m / frame.lens[0], height_m


@compiled
def smooth_state(
    track: Record,
    frames: np.ndarray,
    table: np.ndarray,
    tick: int,
    centre_s: float,
    shape_s: float,
    state: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Set `state` at an observed `tick` by weighted linear regression in world coordinates over nearby frames."""
    time_s, height_m, current = (
        frames[tick % SLOTS].time_s,
        track.state[HEIGHT],
        table[tick % SLOTS, track.rows[tick % SLOTS]],
    )
    sums[:] = 0.0
    for other in range(track.first, track.last + 1):
        slot = other % SLOTS
        since_s = frames[slot].time_s - time_s
        if track.rows[slot] == NONE or abs(since_s) > 2.5 * max(centre_s, shape_s):
            continue
        obs = table[slot, track.rows[slot]]
        if other != tick and (_is_truncated(obs) or _is_truncated(current)):
            continue
        _back_project(obs, frames[slot], height_m, state)
        for k in (0, 1, 2, WIDTH):
            weight = (0.2 + obs.confidence) ** 2 * np.exp(-0.5 * (since_s / (shape_s if k == WIDTH else centre_s)) ** 2)
            for term, value in enumerate((1.0, since_s, since_s**2, state[k], state[k] * since_s)):
                sums[k, term] += weight * value
    for k in (0, 1, 2, WIDTH):
        total, moment, moment2 = sums[k, 0], sums[k, 1], sums[k, 2] + sums[k, 0] * (shape_s**2 if k == WIDTH else 1e-9)
        state[k] = (moment2 * sums[k, 3] - moment * sums[k, 4]) / (total * moment2 - moment**2)


@compiled
def _is_truncated(obs: Record) -> bool:
    return obs.truncated[0] or obs.truncated[1] or obs.truncated[2] or obs.truncated[3]


@compiled
def estimate_box(
    track: Record,
    frames: np.ndarray,
    table: np.ndarray,
    tick: int,
    before: int,
    after: int,
    model: Record,
    box: np.ndarray,
    scratch: np.ndarray,
) -> bool:
    """Set `box` at `tick` from the nearest observations, at `before` and `after`. Return False if it is out of view.

    A gap is interpolated linearly in world coordinates; without `after`, the filter's velocity is extrapolated.
    """
    obs = table[before % SLOTS, track.rows[before % SLOTS]]
    state, other, sums = scratch[0], scratch[1], scratch[2:]
    frame, centre_s = frames[tick % SLOTS], model.smooth_s if before == tick else max(model.smooth_s, GAP_SMOOTH_S)
    centre_s += model.smooth_jitter_s * obs.jitter[1]
    shape_s = model.smooth_shape_s + model.smooth_jitter_s * obs.jitter[0]
    smooth_state(track, frames, table, before, centre_s, shape_s, state, sums)
    since_s = frame.time_s - frames[before % SLOTS].time_s
    if after == NONE:
        for k in range(3):
            state[k] += since_s * track.state[k + 3]
    elif before != tick:
        smooth_state(track, frames, table, after, centre_s, shape_s, other, sums)
        fraction = since_s / (frames[after % SLOTS].time_s - frames[before % SLOTS].time_s)
        for k in (0, 1, 2, WIDTH):
            state[k] += fraction * (other[k] - state[k])
    if not project_state(state, frame, box) > (0.0 if before == tick else MIN_DEPTH_M):
        return False
    area = (box[2] - box[0]) * (box[3] - box[1])
    inside = 1.0
    for axis in range(2):
        inside *= max(min(box[axis + 2], frame.image_size[axis]) - max(box[axis], 0.0), 0.0)
        if obs.truncated[axis] or obs.box[axis] >= 0:
            box[axis] = max(box[axis], 0.0)
        if obs.truncated[axis + 2] or obs.box[axis + 2] <= frame.image_size[axis]:
            box[axis + 2] = min(box[axis + 2], frame.image_size[axis])
    return box[2] > box[0] and box[3] > box[1] and (before == tick or inside > 0.6 * area)
