"""The extended Kalman filter of one trajectory: the state is in world coordinates, the measurement is four box edges.

Depth comes from the box size, and the base is not constrained to the ground. A wrong plane or lens therefore distorts
the world coordinates slightly but does not degrade the predictions in the image.
"""

import numpy as np

from eventcone_stages.core.jit import compiled
from eventcone_stages.core.linalg import invert_matrix
from eventcone_stages.tracking.records import HEIGHT, VX, VY, VZ, WIDTH, Record

PREDICTION_DTYPE = np.dtype(
    [
        ("box", "f8", 4),
        ("jacobian", "f8", (4, 8)),
        ("cross", "f8", (4, 8)),  # jacobian @ covariance
        ("covariance", "f8", (4, 4)),  # cross @ jacobian.T
        ("innovation", "f8", 4),  # this and the next are set by compute_log_likelihood
        ("information", "f8", (4, 4)),
    ],
    align=True,
)
MIN_DEPTH_M = 0.3
"""No measurement is predicted for an object at a smaller depth."""
PIXEL_NOISE = 0.7
"""The noise floor of an edge, independent of the box size."""
OCCLUDED_NOISE = 1.5
"""The noise multiplier for an occluded edge."""
TRUNCATED_NOISE = 0.4
"""The noise of a truncated edge, as a fraction of the box's longer side. Such an edge only bounds the object."""
HEIGHT_SIGMA = 0.05
"""The relative sigma of a new state's height. It allows a parked car of atypical size to have zero velocity."""


@compiled
def init_state(track: Record, obs: Record, frame: Record, model: Record) -> None:
    """Initialize `track` at `obs`, with zero velocity and a wide covariance."""
    depth_m = max(obs.offset_m[2] - (0.35 * obs.size_m[0] if obs.class_group == 0 else 0.0), obs.offset_m[2] / 2, 1.0)
    ray = (((obs.box[0] + obs.box[2]) / 2 - frame.lens[2]) / frame.lens[0], (obs.box[3] - frame.lens[3]) / frame.lens[1])
    pose, state, covariance = frame.world_from_cam, track.state, track.covariance
    state[:], covariance[:] = 0.0, 0.0
    for i in range(3):
        state[i] = depth_m * (pose[i, 0] * ray[0] + pose[i, 1] * ray[1] + pose[i, 2]) + pose[i, 3]
        covariance[i, i] = (depth_m / 2) ** 2
    state[WIDTH] = (obs.box[2] - obs.box[0]) * depth_m / frame.lens[0]
    state[HEIGHT] = (obs.box[3] - obs.box[1]) * depth_m / frame.lens[1]
    covariance[WIDTH, WIDTH] = (state[WIDTH] + state[HEIGHT]) ** 2
    covariance[HEIGHT, HEIGHT] = (state[HEIGHT] * (0.3 if obs.truncated[1] or obs.truncated[3] else HEIGHT_SIGMA)) ** 2
    along_mps = model.speed_along_mps * (1 + frame.speed_mps / 30 if obs.class_group == 0 else 1.0)
    along, across = along_mps**2 + frame.ego_sigma_mps**2, model.speed_across_mps**2
    if obs.class_group == 0 and frame.fixed:
        across = along
    _add_cone(covariance, np.int64(VX), np.int64(VX), pose[0, 2], pose[2, 2], 1e-9, along, across, frame.slope, 1.0)


@compiled
def _add_cone(
    covariance: np.ndarray,
    row: int,
    column: int,
    x: float,
    z: float,
    min_norm: float,
    along: float,
    across: float,
    slope: float,
    weight: float,
) -> None:
    """Add variances `along` and `across` (x, z) to a 3 x 3 block; isotropic if (x, z) is well below `min_norm`."""
    excess = weight * (along - across) / (x * x + z * z + min_norm**2)
    covariance[row, column] += weight * across + excess * x * x
    covariance[row + 2, column + 2] += weight * across + excess * z * z
    covariance[row, column + 2] += excess * x * z
    covariance[row + 2, column] += excess * x * z
    covariance[row + 1, column + 1] += weight * along * slope**2


@compiled
def predict(track: Record, frame: Record, model: Record, direction: float) -> None:
    """Propagate `track` over the time step that ends at `frame`, with `direction` 1 (forwards) or -1 (backwards)."""
    state, covariance, step_s = track.state, track.covariance, direction * frame.step_s
    range_m2 = 0.0
    for i in range(3):
        state[i] += step_s * state[i + 3]
        range_m2 += (state[i] - frame.world_from_cam[i, 3]) ** 2
        for j in range(8):
            covariance[i, j] += step_s * covariance[i + 3, j]
    for j in range(3):
        for i in range(8):
            covariance[i, j] += step_s * covariance[i, j + 3]
    along, across = (
        model.process_noise_along**2 + frame.ego_sigma_mps**2,
        model.process_noise_across**2 + frame.ego_sigma_mps**2,
    )
    for i in range(2):
        for j in range(2):
            weight = frame.noise[i, j] * (1.0 if i == j else direction)
            _add_cone(covariance, 3 * i, 3 * j, state[VX], state[VZ], 2.0, along, across, frame.slope, weight)
    for i in range(3):
        covariance[i, i] += range_m2 * frame.rotation_sigma_rad**2
    covariance[VY, VY] += (0.02 * frame.speed_mps) ** 2 * frame.step_s
    covariance[WIDTH, WIDTH] += (model.width_drift * state[WIDTH]) ** 2 * frame.step_s
    covariance[HEIGHT, HEIGHT] += (model.height_drift * state[HEIGHT]) ** 2 * frame.step_s


@compiled
def project_state(state: np.ndarray, frame: Record, box: np.ndarray) -> float:
    """Set `box` to the projection of `state` on `frame`, and return its depth in metres."""
    matrix = frame.projection
    depth_m = matrix[2, 0] * state[0] + matrix[2, 1] * state[1] + matrix[2, 2] * state[2] + matrix[2, 3]
    u = matrix[0, 0] * state[0] + matrix[0, 1] * state[1] + matrix[0, 2] * state[2] + matrix[0, 3]
    v = matrix[1, 0] * state[0] + matrix[1, 1] * state[1] + matrix[1, 2] * state[2] + matrix[1, 3]
    box[0], box[2] = (u - frame.lens[0] * state[WIDTH] / 2) / depth_m, (u + frame.lens[0] * state[WIDTH] / 2) / depth_m
    box[1], box[3] = (v - frame.lens[1] * state[HEIGHT]) / depth_m, v / depth_m
    return depth_m


@compiled
def predict_measurement(track: Record, frame: Record, prediction: Record) -> bool:
    """Linearize the measurement about the state of `track` into `prediction`. Return False if it cannot be observed."""
    depth_m = project_state(track.state, frame, prediction.box)
    if not (depth_m > MIN_DEPTH_M and track.state[WIDTH] > 0 and track.state[HEIGHT] > 0):
        return False
    jacobian = prediction.jacobian
    for e in range(4):
        for k in range(3):
            jacobian[e, k] = (frame.projection[e % 2, k] - prediction.box[e] * frame.projection[2, k]) / depth_m
    jacobian[0, WIDTH], jacobian[2, WIDTH] = -frame.lens[0] / depth_m / 2, frame.lens[0] / depth_m / 2
    jacobian[1, HEIGHT] = -frame.lens[1] / depth_m
    for e in range(4):
        for j in range(8):
            total = 0.0
            for k in (0, 1, 2, WIDTH, HEIGHT):
                total += jacobian[e, k] * track.covariance[k, j]
            prediction.cross[e, j] = total
        for f in range(4):
            total = 0.0
            for k in (0, 1, 2, WIDTH, HEIGHT):
                total += prediction.cross[e, k] * jacobian[f, k]
            prediction.covariance[e, f] = total
    return True


@compiled
def compute_log_likelihood(prediction: Record, obs: Record, model: Record) -> float:
    """Return the log likelihood of `obs` under `prediction`: 0 for an exact state and an exact, confident box."""
    width, height = obs.box[2] - obs.box[0], obs.box[3] - obs.box[1]
    information, innovation, reference = prediction.information, prediction.innovation, 1.0
    for e in range(4):
        for f in range(4):
            information[e, f] = prediction.covariance[e, f]
        innovation[e] = obs.box[e] - prediction.box[e]
        noise, side = (model.vertical_noise, height) if e % 2 else (model.lateral_noise, max(width, height / 3))
        variance = (noise**2 + (model.jitter_noise * obs.jitter[e % 2]) ** 2) * side**2 + PIXEL_NOISE**2
        if obs.truncated[e]:
            variance = (TRUNCATED_NOISE * max(width, height)) ** 2
            innovation[e] = max(innovation[e], 0.0) if e >= 2 else min(innovation[e], 0.0)
        reference *= variance
        inflation = 1 + model.low_score_noise * (1 - obs.confidence)
        information[e, e] += variance * (1.0 if obs.truncated[e] else inflation * OCCLUDED_NOISE ** obs.occluded[e]) ** 2
    determinant, distance = invert_matrix(information), 0.0
    for e in range(4):
        for f in range(4):
            distance += innovation[e] * information[e, f] * innovation[f]
    return -0.5 * np.log(determinant / reference) - (model.student_t_dof + 4) / 2 * np.log1p(distance / model.student_t_dof)


@compiled
def update(track: Record, prediction: Record) -> None:
    """Update `track` with the observation last passed to `compute_log_likelihood` with `prediction`."""
    for i in range(8):
        for e in range(4):
            gain = 0.0
            for f in range(4):
                gain += prediction.cross[f, i] * prediction.information[f, e]
            track.state[i] += gain * prediction.innovation[e]
            for j in range(i + 1):
                track.covariance[i, j] -= gain * prediction.cross[e, j]
        for j in range(i):
            track.covariance[j, i] = track.covariance[i, j]
