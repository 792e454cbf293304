"""Measures stored boxes again, with another calibration of their fixed camera.

The stored positions are not used. They come from a camera estimate that changed during the run, and partly from typical
sizes, so no single mapping of the ground corrects them.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from eventcone_stages.core.object_classes import ClassRegistry
from eventcone_stages.geometry.adjustment import get_horizon_sigma_deg, has_fitted_horizon
from eventcone_stages.geometry.camera import Camera
from eventcone_stages.geometry.homography import transform_boxes
from eventcone_stages.lifting.body_fit import fit_bodies
from eventcone_stages.lifting.lift import VARYING_FRACTION, fuse_inverse_scale, measure_inverse_scale, undistort_edges
from eventcone_stages.lifting.truncation import find_unreliable_edges
from eventcone_stages.log.track_store import TrackColumns
from eventcone_stages.tracking.metric_state import (
    BOX_BIAS,
    CENTRE_DRIFT,
    CORRELATION_S,
    MAX_SIGMA_MPS,
    MIN_OVERHEAD_M,
    RATE_BIAS,
)

FIELD_NAMES = ("x1", "y1", "x2", "y2", "score", "speed_mps", "speed_sigma_mps", "range_m", "parked", "observed")
"""The fields to request from `unpack_columns`."""
MAX_NEIGHBOUR_COUNT, MAX_NEIGHBOUR_S = 8, 0.85
"""A velocity is fitted to the states within both limits on each side, which is about the tracker's window."""
ACCELERATION_SIGMA_MPS2 = 1.5
"""Unmodelled acceleration, which lowers the weight of states that are further apart in time."""


@dataclass(frozen=True)
class StoredBoxes:
    """N track states of several blobs, sorted by track and time. Each array has N rows."""

    order: np.ndarray
    """The index of each state in the concatenation of the blobs."""
    track_indices: np.ndarray
    """From 0, in the order of `track_ids`."""
    track_ids: np.ndarray
    time_s: np.ndarray
    boxes: np.ndarray
    """In the pixels of the camera's first view; NaN where the view has no known relation to it."""
    truncated: np.ndarray
    occluded: np.ndarray
    """As from `find_unreliable_edges`."""
    priors: np.ndarray
    """Rows of `SizePrior`."""
    is_driving: np.ndarray
    max_speed_mps: np.ndarray
    stored: dict[str, np.ndarray]
    """The stored values of `FIELD_NAMES`."""


class Bodies(NamedTuple):
    """The body of typical size that fills each of N boxes."""

    offsets_m: np.ndarray
    """(N, 3) its footprint centre in level axes."""
    noise: np.ndarray
    headings_rad: np.ndarray
    """Both as from `fit_bodies`."""
    inverse_scale: np.ndarray
    """(N, 3) typical size over the size that puts it on the ground; its sigma; the part of that which varies in a track."""


def collect_boxes(blobs: Sequence[TrackColumns], classes: ClassRegistry) -> StoredBoxes:
    """Join the states of `blobs`, which have the fields `FIELD_NAMES`. `classes` provides the size priors."""
    parts = [_read_blob(blob, classes) for blob in blobs]
    ids, time_s, *columns = map(np.concatenate, zip(*parts, strict=True))
    order = np.lexsort((time_s, ids))
    boxes, truncated, occluded, table, values = (column[order] for column in columns)
    track_ids, track_indices = np.unique(ids[order], return_inverse=True)
    class_columns, stored = (table[:, :5], table[:, 5] > 0, table[:, 6]), dict(zip(FIELD_NAMES, values.T, strict=True))
    return StoredBoxes(order, track_indices, track_ids, time_s[order], boxes, truncated, occluded, *class_columns, stored)


def fit_stored_bodies(states: StoredBoxes, camera: Camera) -> Bodies:
    """Fit a body to each box of `states` for `camera`. Its values are NaN without a box or a typical size."""
    is_valid = np.isfinite(states.priors[:, 3]) & (states.boxes[:, 2:] - states.boxes[:, :2] >= 1).all(axis=1)
    truncated, mount = states.truncated[is_valid], (camera.level_from_cam, float(camera.height_m))
    offsets_m, noise, headings_rad = fit_bodies(
        *(undistort_edges(states.boxes[is_valid], camera.lens), 1 / camera.lens.fy, truncated, states.occluded[is_valid]),
        *(states.priors[is_valid, :3], states.is_driving[is_valid], np.full(is_valid.sum(), np.nan), *mount, np.nan),
    )
    sigmas = np.r_[0.0, 0.0, np.radians((get_horizon_sigma_deg(camera), camera.roll_sigma_deg))]
    inverse_scale = measure_inverse_scale(offsets_m, noise, truncated, *mount, sigmas, VARYING_FRACTION)
    table = np.full((len(is_valid), 10), np.nan)
    table[is_valid] = np.column_stack((offsets_m @ camera.level_from_cam.T, noise, headings_rad, inverse_scale))
    return Bodies(table[:, :3], table[:, 3:6], table[:, 6], table[:, 7:])


def estimate_states(states: StoredBoxes, bodies: Bodies, camera: Camera) -> dict[str, np.ndarray]:
    """Return the metric `TrackState` fields of `states`, with the ground beneath `camera` as origin and z ahead of it."""
    height_sigma, focal_sigma = camera.height_sigma_m / camera.height_m, camera.focal_sigma
    if camera.height_m > MIN_OVERHEAD_M and has_fitted_horizon(camera):
        height_sigma, focal_sigma = 0.0, np.hypot(height_sigma, focal_sigma)  # As in the tracker: it scales all objects alike.
    scale, size_variance = _estimate_scales(states, bodies, height_sigma)
    cue, cue_sigma = bodies.inverse_scale[:, 0] * scale, bodies.inverse_scale[:, 2] * scale
    # As in the tracker, the ground contact point and the box size share the range by their precision.
    is_plausible, depth_variance = (cue > 0.5) & (cue < 2), bodies.noise[:, 2] ** 2
    gain = np.where(is_plausible, depth_variance / (depth_variance + (cue_sigma / cue) ** 2), 0.0)
    positions_m = (bodies.offsets_m[:, 2] + 1j * bodies.offsets_m[:, 0]) * scale / np.where(is_plausible, cue, 1.0) ** gain
    drift_m2, range_m2 = (CENTRE_DRIFT * states.priors[:, 0]) ** 2, abs(positions_m) ** 2
    along_m2, across_m2 = (1 - gain) * depth_variance * range_m2 + drift_m2, bodies.noise[:, 0] ** 2 * range_m2 + drift_m2
    positions_m, velocities_mps, position_factor, velocity_factor = _fit_motion(states, positions_m, along_m2)
    cosine2 = np.cos(np.angle(velocities_mps) - np.angle(positions_m)) ** 2
    noise_mps = np.sqrt(velocity_factor * (cosine2 + (1 - cosine2) * across_m2 / along_m2))
    speed_mps, range_m, scale_variance = abs(velocities_mps), abs(positions_m), size_variance + focal_sigma**2
    is_known = noise_mps <= np.maximum(np.minimum(MAX_SIGMA_MPS, states.max_speed_mps / 6), speed_mps / 3)
    velocities_mps[~(is_known & (speed_mps <= states.max_speed_mps))] = complex(np.nan, np.nan)
    velocities_mps[(states.stored["parked"] > 0) & np.isfinite(range_m)] = 0
    speed_mps = abs(velocities_mps)
    return {
        "x_m": positions_m.imag,
        "z_m": positions_m.real,
        "vx_mps": velocities_mps.imag,
        "vz_mps": velocities_mps.real,
        "speed_mps": speed_mps,
        "speed_sigma_mps": np.sqrt(noise_mps**2 + (scale_variance + RATE_BIAS**2 * states.is_driving) * speed_mps**2),
        "range_m": range_m,
        "range_sigma_m": np.sqrt(position_factor + scale_variance * range_m**2),
        "heading_rad": np.where(speed_mps > 2 * noise_mps, np.angle(velocities_mps), bodies.headings_rad),
        "length_m": states.priors[:, 0] * scale + 0 * range_m,
        "width_m": states.priors[:, 1] * scale + 0 * range_m,
    }


def _read_blob(blob: TrackColumns, classes: ClassRegistry) -> tuple[np.ndarray, ...]:
    boxes, scores, samples = blob.values[:4].T.copy(), blob.values[4], blob.sample_indices
    truncated, occluded = np.zeros((2, len(boxes), 4), bool)
    for rows in np.split(np.argsort(samples), np.bincount(samples).cumsum()[:-1]):
        truncated[rows], occluded[rows] = find_unreliable_edges(boxes[rows], scores[rows], *blob.image_size)
    for start, end, view in blob.views:
        rows = np.flatnonzero((samples >= start) & (samples < end))
        boxes[rows] = transform_boxes(np.reshape(view.reference_from_image, (3, 3)), boxes[rows]) if view.is_known else np.nan
    boxes[blob.is_lost[samples]] = np.nan
    table = np.zeros((len(blob.runs), 7))
    for index, (_, label, subclass) in enumerate(blob.runs):
        is_driving = label in classes and classes[label].motion == "driving"
        table[index] = *classes.get_prior(label, subclass), is_driving, classes.get_max_speed_mps(label)
    ids = np.array([track_id for track_id, _, _ in blob.runs], int)[blob.run_indices]
    return ids, blob.time_s[samples], boxes, truncated, occluded, table[blob.run_indices], blob.values.T


def _estimate_scales(states: StoredBoxes, bodies: Bodies, height_sigma: float) -> tuple[np.ndarray, np.ndarray]:
    """Return each state's size over its typical size, and the relative variance of that. A track has one height."""
    heights_m, tracks = states.priors[:, 2], states.track_indices
    weights = np.nan_to_num((heights_m / bodies.inverse_scale[:, 1]) ** 2) + 1e-9
    cues = np.bincount(tracks, weights * np.nan_to_num(bodies.inverse_scale[:, 0] / heights_m)) / np.bincount(tracks, weights)
    np.maximum.at(max_weights := np.zeros(len(cues)), tracks, weights)
    variances = heights_m**2 / max_weights[tracks] + height_sigma**2
    is_start = np.diff(np.c_[tracks, states.priors], axis=0, prepend=np.nan).any(axis=1)
    runs = np.c_[np.hypot(states.priors[:, 3], BOX_BIAS), cues[tracks] * heights_m, variances][is_start]
    fused = np.reshape([fuse_inverse_scale(*run) for run in runs.tolist()], (-1, 2))[is_start.cumsum() - 1]
    return 1 / fused[:, 0], fused[:, 1] / fused[:, 0] ** 2


def _fit_motion(states: StoredBoxes, positions_m: np.ndarray, variances_m2: np.ndarray) -> tuple[np.ndarray, ...]:
    """Fit a line in time through the complex `positions_m` around each state.

    Return the positions, the velocities, and the variances of both for position errors of `variances_m2`.
    """
    indices, is_valid = np.arange(len(positions_m)), np.isfinite(positions_m)
    steps_s = np.diff(states.time_s, prepend=-np.inf)
    fractions = np.where(steps_s > 0, np.minimum(steps_s / CORRELATION_S, 1.0), 1.0)
    fractions *= (0.5 + states.stored["score"].clip(0, 1) / 2) ** 2
    moments, sums = np.zeros((3, len(indices))), np.zeros((2, len(indices)), complex)
    for shift in range(-MAX_NEIGHBOUR_COUNT, MAX_NEIGHBOUR_COUNT + 1):
        others = (indices + shift).clip(0, max(len(indices) - 1, 0))
        since_s = states.time_s[others] - states.time_s
        is_near = (states.track_indices[others] == states.track_indices) & (abs(since_s) <= MAX_NEIGHBOUR_S)
        is_used = is_near & is_valid[others] & (others == indices + shift)
        weights = fractions[others] / (variances_m2[others] + (ACCELERATION_SIGMA_MPS2 * since_s**2 / 2) ** 2)
        weights, values = np.where(is_used, weights, 0), np.where(is_used, positions_m[others], 0)
        moments += weights, weights * since_s, weights * since_s**2
        sums += weights * values, weights * since_s * values
    moments[2] += (states.max_speed_mps / 4) ** -2
    determinants = np.where(is_valid, moments[0] * moments[2] - moments[1] ** 2, np.nan)
    position_sums, velocity_sums = moments[2] * sums[0] - moments[1] * sums[1], moments[0] * sums[1] - moments[1] * sums[0]
    return tuple(each * (1 / determinants) for each in (position_sums, velocity_sums, moments[2], moments[0]))
