"""Estimates the range, velocity and size of a trajectory on one frame, with their uncertainty.

An observation gives the offset r at which an object of typical size would fill its box. If the object is k times
smaller than that (k is the inverse scale), moves at u / k, and the camera has moved by c, then r(t) = r0 + u t - k
c(t). That is linear in r0, u and k. The class and the ground plane give a prior on k; for a parked car u is 0, and the
ego motion triangulates k.
"""

import numpy as np

from eventcone_stages.core.jit import compiled
from eventcone_stages.core.linalg import add_equation, solve_normal_equations
from eventcone_stages.lifting.lift import fuse_inverse_scale
from eventcone_stages.tracking.records import NONE, SLOTS, Record

UNCERTAINTY_DTYPE = np.dtype(
    [
        ("known", "?"),
        ("has_pose", "?"),
        ("overhead", "?"),
        ("height", "f8"),
        ("focal", "f8"),
        ("travel", "f8"),
        ("queue_mps", "f8", 2),
    ],
    align=True,
)
"""Flags for a known plane, a known pose and a high fixed camera; relative sigmas of its height, focal length and speed;
and the speeds of the queues on its left and right, or 0.
"""
CORRELATION_S = 0.3
"""The correlation time of detector errors: frames within it count as one measurement."""
BOX_BIAS = 0.025
"""The systematic error of a detector's boxes of one object, as a fraction of the range."""
CENTRE_DRIFT = 0.12
"""The drift of the fitted centre over the object as the viewpoint changes, as a fraction of its length."""
RATE_BIAS = 0.07
"""The relative error of a closing speed, caused by detector bias that varies with the box size."""
STATIC_MPS2 = 0.15
"""The unmodelled acceleration in the test for a stationary vehicle."""
PARKED_NOISE_MPS = 0.25
"""The apparent speed of a parked car, caused by errors in the camera's pose."""
TRAFFIC_SIGMA_MPS = 5.0
"""The velocity sigma of vehicles that are not parked."""
MAX_PARKED_SIGMA_MPS = 4.0
"""A vehicle is classified as parked only if its velocity sigma is below this."""
MAX_PARKED_ERROR_MPS = 2.0
"""And only if the expected error of a speed of 0, given the probability that it moves, is below this."""
QUEUE_LOG_ODDS = 1.5
"""A slow queue in the ego direction resembles larger parked cars; the sigmas allow for it by these log odds."""
MAX_CREEP_SIGMA_MPS = 2.0
"""A vehicle with a less precise velocity is no evidence for or against a queue."""
MIN_PACE_MPS = 1.0
"""Above this ego speed, a parked vehicle must be distinguishable from one that keeps pace."""
TOWN_SPEED_MPS, FAST_ROAD_LOG_ODDS = 14.0, 0.4
"""Few vehicles park beside a fast road: the log odds fall by this for each m/s of ego speed above that of a town."""
MAX_INVERSE_SCALE, OUTLIER_SIGMAS = 1.65, 2.5
"""A vehicle whose inverse scale from the ground is confidently above this is misclassified, and gets no metric values.
"""
MIN_OVERHEAD_M = 3.0
"""That test needs a fixed camera this high. From a lower one, a road slope has the same effect."""
MAX_PLANE_COUNT = 4.0
"""The most independent measurements of the ground plane that count for one object."""
DEBIAS_FRACTION = 0.5
"""Lateral velocity noise biases the speed upwards. This fraction of the fit's conservative variance is subtracted."""
MAX_SIGMA_MPS = 6.0
"""A speed whose sigma exceeds both this and a third of the speed is unknown."""


@compiled
def _fuse_ground_cue(obs: Record, height_m: float, inv_scale: float) -> tuple[float, float]:
    """Return the scale factor for the offset of `obs` at class height `height_m`, and the remaining range noise.

    From a high camera, the row of the ground contact point gives the range far more precisely than the box size.
    """
    scale = height_m / obs.size_m[2]
    cue, size_variance = scale * obs.inverse_scale[0], obs.offset_noise[1] ** 2
    if not 0.5 * inv_scale < cue < 2 * inv_scale:
        return scale, obs.offset_noise[1]
    gain = size_variance / (size_variance + (obs.inverse_scale[2] / obs.inverse_scale[0]) ** 2)
    return scale * (inv_scale / cue) ** gain, np.sqrt((1 - gain) * size_variance)


@compiled
def _fit_motion(
    track: Record,
    frames: np.ndarray,
    table: np.ndarray,
    tick: int,
    height_m: float,
    sigma_mps2: float,
    inv_scale: float,
    variance: float,
    max_speed_mps: float,
    scratch: np.ndarray,
) -> float:
    """Store (r0 x, r0 z, u x, u z, k) in `scratch[5]` and their covariance in `scratch[:5]`; return r's height.

    Unmodelled acceleration, `sigma_mps2`, counts as noise that grows with the square of the time from `tick`.
    """
    normal, unknowns, rhs, row = scratch[:5], scratch[5], scratch[6], scratch[7]
    normal[:], rhs[:] = 0.0, 0.0
    normal[0, 0] = normal[1, 1] = 1e-8
    normal[2, 2] = normal[3, 3] = (max_speed_mps / 4) ** -2
    normal[4, 4], rhs[4] = 1 / variance, inv_scale / variance
    current, drop_m, drop_weight = frames[tick % SLOTS], 0.0, 1e-300
    for other in range(track.first, track.last + 1):
        slot = other % SLOTS
        if track.rows[slot] == NONE:
            continue
        frame, obs = frames[slot], table[slot, track.rows[slot]]
        pose, offset, since_s = frame.world_from_cam, obs.offset_m, frame.time_s - current.time_s
        x = pose[0, 0] * offset[0] + pose[0, 1] * offset[1] + pose[0, 2] * offset[2]
        y = pose[1, 0] * offset[0] + pose[1, 1] * offset[1] + pose[1, 2] * offset[2]
        z = pose[2, 0] * offset[0] + pose[2, 1] * offset[1] + pose[2, 2] * offset[2]
        scale, depth_noise = _fuse_ground_cue(obs, height_m, inv_scale)
        x, y, z = scale * x, scale * y, scale * z
        range_m = max(np.sqrt(x * x + z * z), 1e-3)
        moved_x, moved_z = pose[0, 3] - current.world_from_cam[0, 3], pose[2, 3] - current.world_from_cam[2, 3]
        drift_m2 = (sigma_mps2 * since_s**2 / 2) ** 2 + (3.0 * since_s) ** 2 * (frame.lost_count != current.lost_count)
        fraction = min(max(frame.step_s, 0.03) / CORRELATION_S, 1.0) * (0.5 + obs.confidence / 2) ** 2
        for along in range(2):
            row[0], row[1] = (x / range_m, z / range_m) if along else (z / range_m, -x / range_m)
            row[2], row[3], row[4] = since_s * row[0], since_s * row[1], -moved_x * row[0] - moved_z * row[1]
            noise = depth_noise if along else obs.offset_noise[0]
            weight = fraction / ((noise * range_m) ** 2 + (CENTRE_DRIFT * obs.size_m[0]) ** 2 + drift_m2)
            add_equation(normal, rhs, row, range_m * along, weight)
        weight = 1 / (0.01 + since_s**2) ** 2
        drop_m, drop_weight = drop_m + weight * y, drop_weight + weight
    solve_normal_equations(normal, rhs, unknowns)
    return drop_m / drop_weight


@compiled
def _compute_static_odds(fit: np.ndarray, noise_mps2: float) -> float:
    """Return the log odds that the velocity in `fit` is 0 rather than that of moving traffic."""
    odds, u, w = 0.0, fit[5, 2], fit[5, 3]
    for sign, extra in ((1.0, noise_mps2), (-1.0, noise_mps2 + TRAFFIC_SIGMA_MPS**2)):
        a, b, d = fit[2, 2] + extra, fit[2, 3], fit[3, 3] + extra
        odds -= sign / 2 * (np.log(a * d - b * b) + (d * u * u - 2 * b * u * w + a * w * w) / (a * d - b * b))
    return odds


@compiled
def _condition_fit(fit: np.ndarray, index: int, value: float, variance: float) -> None:
    """Condition `fit` on a measurement `value`, with `variance`, of the unknown at `index`."""
    for i in range(5):
        fit[7, i] = fit[index, i]
    total, error = fit[7, index] + variance, value - fit[5, index]
    for i in range(5):
        fit[5, i] += fit[7, i] * error / total
        for j in range(5):
            fit[i, j] -= fit[7, i] * fit[7, j] / total


@compiled
def _estimate_heading(track: Record, frames: np.ndarray, table: np.ndarray, tick: int) -> float:
    """Return the vehicle heading at `tick`, averaged over the per-frame body fits of `track`."""
    sine = cosine = sine_twice = cosine_twice = 0.0
    for other in range(track.first, track.last + 1):
        slot = other % SLOTS
        if track.rows[slot] != NONE:
            obs = table[slot, track.rows[slot]]
            weight = 1 / (obs.offset_noise[1] ** 2 * (1 + (frames[slot].time_s - frames[tick % SLOTS].time_s) ** 2))
            s, c = np.sin(obs.heading_rad), np.cos(obs.heading_rad)
            sine, cosine = sine + weight * s, cosine + weight * c
            sine_twice, cosine_twice = sine_twice + weight * 2 * s * c, cosine_twice + weight * (c * c - s * s)
    axis_rad = np.arctan2(sine_twice, cosine_twice) / 2
    return axis_rad if np.sin(axis_rad) * sine + np.cos(axis_rad) * cosine >= 0 else axis_rad - np.copysign(np.pi, axis_rad)


@compiled
def estimate_metric_state(
    track: Record,
    frames: np.ndarray,
    table: np.ndarray,
    tick: int,
    prior: np.ndarray,
    cues: np.ndarray,
    was_parked: bool,
    uncertainty: Record,
    model: Record,
    output: Record,
    scratch: np.ndarray,
) -> None:
    """Set the metric fields of `output` for `track` at `tick`.

    `prior` is the track's `SizePrior`; `cues` is `ground_cues` of `IDENTITY_DTYPE`.
    """
    output.position_m[:], output.velocity_mps[:], output.size_m[:], output.parked = np.nan, np.nan, np.nan, False
    output.range_m = output.range_sigma_m = output.speed_mps = output.speed_sigma_mps = output.heading_rad = np.nan
    output.creep_mps, output.side, output.heading_from_motion, output.undersized = np.nan, 0, False, False
    if not uncertainty.known or np.isnan(prior[3]):
        return
    spread, frame = np.hypot(prior[3], BOX_BIAS), frames[tick % SLOTS]
    cue, cue_variance = (prior[2] * cues[1] / cues[0], prior[2] ** 2 / cues[2]) if cues[0] > 0 else (1.0, 1e6)
    is_outlier = cue - 1 > OUTLIER_SIGMAS * np.sqrt(cue_variance + uncertainty.height**2 + spread**2)
    if track.class_group == 0 and uncertainty.overhead and cue > MAX_INVERSE_SCALE and is_outlier:
        output.undersized = True
        return
    _, variance = fuse_inverse_scale(spread, cue, cue_variance + uncertainty.height**2)
    # A moving camera averages several planes for the estimate. A slope is common to them, so `variance` counts one.
    plane_count = min(max(cues[3] / cues[2], 1.0), MAX_PLANE_COUNT) if cues[0] > 0 else 1.0
    inv_scale, averaged_variance = fuse_inverse_scale(spread, cue, cue_variance / plane_count + uncertainty.height**2)
    output.ground_gain = 1 - averaged_variance / spread**2
    fit, static, height_m, max_mps = scratch[:8], scratch[8:], prior[2], model.max_speed_mps
    drop_m = _fit_motion(track, frames, table, tick, height_m, model.accel_sigma_mps2, inv_scale, 1e-8, max_mps, fit)
    pose, noise_mps2 = frame.world_from_cam, PARKED_NOISE_MPS**2 + (uncertainty.travel * frame.speed_mps) ** 2
    moving_prob, speed_mps = 1.0, np.hypot(fit[5, 2], fit[5, 3]) / inv_scale
    if track.class_group == 0 and uncertainty.has_pose:
        # The focal length scales ranges and a visual ego speed alike, and so cancels. It does not scale a GPS speed.
        travel = abs(uncertainty.travel**2 - uncertainty.focal**2) + RATE_BIAS**2
        _fit_motion(track, frames, table, tick, height_m, STATIC_MPS2, inv_scale, variance + travel, max_mps, static)
        odds = _compute_static_odds(static, PARKED_NOISE_MPS**2)
        odds = min(odds, 2 + _compute_static_odds(fit, noise_mps2 + (variance + travel) * frame.speed_mps**2))
        # A vehicle that keeps its position in the image moves with the camera, whatever the scale.
        along_mps, pace_mps = fit[5, 2] * pose[0, 2] + fit[5, 3] * pose[2, 2], inv_scale * frame.speed_mps
        if frame.speed_mps > MIN_PACE_MPS:
            odds = min(odds, pace_mps * (pace_mps / 2 - along_mps) / (fit[2, 2] + fit[3, 3] + PARKED_NOISE_MPS**2))
            output.side = fit[5, 0] * pose[0, 0] + fit[5, 1] * pose[2, 0] > 0
            creep_mps, queue_mps = along_mps / inv_scale, uncertainty.queue_mps[output.side]
            creep_mps2 = (fit[2, 2] + fit[3, 3]) / inv_scale**2
            if creep_mps2 < MAX_CREEP_SIGMA_MPS**2:
                output.creep_mps = creep_mps
            if queue_mps:
                odds = min(odds, queue_mps * (queue_mps / 3 - creep_mps) / (creep_mps2 + variance * frame.speed_mps**2))
        odds -= max(frame.speed_mps - TOWN_SPEED_MPS, 0.0) * FAST_ROAD_LOG_ODDS
        moving_prob = 1 / (1 + np.exp(odds - QUEUE_LOG_ODDS))
        is_precise = fit[2, 2] + fit[3, 3] < MAX_PARKED_SIGMA_MPS**2 and moving_prob * speed_mps**2 < MAX_PARKED_ERROR_MPS**2
        output.parked = odds > (-1.0 if was_parked else 1.0) and is_precise
    if output.parked:
        for index in range(2, 4):
            _condition_fit(static, index, 0.0, PARKED_NOISE_MPS**2)
        information = max(1 / static[4, 4] - 1 / (variance + travel), 1e-6)
        triangulated = inv_scale + (static[5, 4] - inv_scale) / (static[4, 4] * information)
        motion_variance = moving_prob * (triangulated - inv_scale) ** 2
        gain = variance / (variance + 1 / information + travel + motion_variance)
        inv_scale, variance = max(inv_scale + gain * (triangulated - inv_scale), 0.3), (1 - gain) * variance
        fit = static
        _condition_fit(fit, np.int64(4), triangulated, 1e-8)
    x, z, size_variance = fit[5, 0] / inv_scale, fit[5, 1] / inv_scale, variance / inv_scale**2
    output.range_m = np.hypot(x, z)
    noise_m2 = (x * x * fit[0, 0] + 2 * x * z * fit[0, 1] + z * z * fit[1, 1]) / (output.range_m * inv_scale) ** 2
    output.range_sigma_m = np.sqrt(noise_m2 + output.range_m**2 * (size_variance + uncertainty.focal**2))
    for k in range(3):
        output.size_m[k] = prior[k] / inv_scale
    if not uncertainty.has_pose:
        return
    output.position_m[0], output.position_m[2] = pose[0, 3] + x, pose[2, 3] + z
    output.position_m[1] = pose[1, 3] + drop_m / inv_scale
    if track.class_group == 0:
        output.heading_rad = _estimate_heading(track, frames, table, tick)
    if output.parked:
        output.velocity_mps[:], output.speed_mps = 0.0, 0.0
        output.speed_sigma_mps = np.sqrt((PARKED_NOISE_MPS / 2) ** 2 + moving_prob * (speed_mps**2 + 1))
        return
    size_variance += uncertainty.focal**2 + (RATE_BIAS**2 if track.class_group == 0 else 0.0)
    _set_velocity(output, fit, inv_scale, size_variance, uncertainty.travel, frames, tick, model)


@compiled
def _set_velocity(
    output: Record,
    fit: np.ndarray,
    inv_scale: float,
    size_variance: float,
    travel_sigma: float,
    frames: np.ndarray,
    tick: int,
    model: Record,
) -> None:
    """Set the velocity of `output`. Its sigma includes the size error on the relative velocity and the ego error."""
    frame, u, w = frames[tick % SLOTS], fit[5, 2] / inv_scale, fit[5, 3] / inv_scale
    speed_mps = max(np.hypot(u, w), 1e-9)
    x, z = u / speed_mps, w / speed_mps
    noise = (x * x * fit[2, 2] + 2 * x * z * fit[2, 3] + z * z * fit[3, 3]) / inv_scale**2
    lateral = (fit[2, 2] + fit[3, 3]) / inv_scale**2 - noise
    shrink = np.sqrt(max(1 - DEBIAS_FRACTION * lateral / speed_mps**2, 0.25))
    u, w, speed_mps = shrink * u, shrink * w, shrink * speed_mps
    if speed_mps**2 < fit[2, 2] + fit[3, 3]:
        noise = max(noise, (fit[2, 2] + fit[3, 3]) / 2)
    ego_mps = frame.speed_mps * (x * frame.world_from_cam[0, 2] + z * frame.world_from_cam[2, 2])
    sigma_mps = np.sqrt(noise + size_variance * (speed_mps - ego_mps) ** 2 + (travel_sigma * ego_mps) ** 2)
    if speed_mps > model.max_speed_mps or np.sqrt(noise) > max(min(MAX_SIGMA_MPS, model.max_speed_mps / 6), speed_mps / 3):
        return
    output.velocity_mps[0], output.velocity_mps[1], output.velocity_mps[2] = u, 0.0, w
    output.speed_mps, output.speed_sigma_mps = speed_mps, sigma_mps
    if speed_mps**2 > 2 * (fit[2, 2] + fit[3, 3]):
        output.heading_rad, output.heading_from_motion = np.arctan2(u, w), True
