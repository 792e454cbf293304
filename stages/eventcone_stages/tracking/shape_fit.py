"""Fits each vehicle's shape over its whole track, and corrects its size, footprint and heading with it.

Each view contributes normal equations for the shape. Errors recur while the viewpoint stays the same, so the equations are
averaged within each sector of viewpoints, and only the sectors are added.
"""

import numpy as np

from eventcone_stages.core.jit import compiled
from eventcone_stages.core.linalg import solve_normal_equations
from eventcone_stages.tracking.records import NONE, SECTOR_COUNT, Record
from eventcone_stages.tracking.shape_model import fit_view

MIN_LENGTH_SIGMA, LENGTH_SIGMA_GAIN = 0.1, 1.3
"""The prior sigma of the log ratio of length to height: at least the first, else this multiple of the size spread."""
WIDTH_SIGMA, ROOF_SIGMA, ROOF_SHIFT_SIGMA = 0.07, 0.12, 0.08
"""The prior sigmas of the other components."""
ROOF_SETBACK = 0.2
"""The mean shift of the roof towards the rear, as a fraction of the length that it leaves uncovered."""
MOVING_HEADING_SIGMA_RAD, HEADING_SIGMA_RAD = 0.05, 0.2
"""The sigma of a heading from the velocity, and of one from the boxes and the detector's viewpoints."""
MIN_INTERVAL_S = 0.09
"""A track is fitted at most ten times a second."""
CORRELATION_S = 0.5
"""A sector has its full weight after this time, which is also the time constant of the corrections."""
OUTLIER_RESIDUAL = 16.0
"""A view with this squared residual has half the weight."""


@compiled
def _solve_shape(state: Record, prior: np.ndarray, shape: np.ndarray, scratch: np.ndarray) -> None:
    """Set `shape` to its posterior mean, from the sectors of `state` and the `SizePrior` in `prior`."""
    normal, rhs = scratch[:4, :4], scratch[4, :4]
    means = (np.log(prior[0] / prior[2]), np.log(prior[1] / prior[2]), prior[4], -ROOF_SETBACK * (1 - prior[4]))
    sigmas = (max(MIN_LENGTH_SIGMA, LENGTH_SIGMA_GAIN * prior[3]), WIDTH_SIGMA, ROOF_SIGMA, ROOF_SHIFT_SIGMA)
    normal[:] = 0.0
    for i in range(4):
        normal[i, i], rhs[i] = sigmas[i] ** -2, means[i] * sigmas[i] ** -2
    for sector in range(SECTOR_COUNT):
        if state.shape_weights[sector] > 0:
            scale = 1 / max(state.shape_weights[sector], 1.0)
            for i in range(4):
                rhs[i] += scale * state.shape_information[sector, i, 4]
                for j in range(4):
                    normal[i, j] += scale * state.shape_information[sector, i, j]
    solve_normal_equations(normal, rhs, shape)
    shape[2] = min(max(shape[2], 0.1), 0.96)
    shape[3] = min(max(shape[3], shape[2] / 2 - 0.48), 0.48 - shape[2] / 2)


@compiled
def _add_view(
    state: Record,
    output: Record,
    shape: np.ndarray,
    outline: np.ndarray,
    offset: np.ndarray,
    view: Record,
    scratch: np.ndarray,
) -> None:
    """Fit `shape` to `outline`, and update the sectors and corrections of `state`.

    `offset` is the footprint centre that lifting found, in camera axes and vehicle heights.
    """
    lifted, pose, information = scratch[28, :3], scratch[29, :4], scratch[30:34, :5]
    for i in range(3):
        lifted[i] = 0.0
        for k in range(3):
            lifted[i] += view.level_from_cam[i, k] * offset[k]
        pose[i] = lifted[i]
    pose[3] = output.heading_rad - view.heading_rad
    sigma_rad = MOVING_HEADING_SIGMA_RAD if output.heading_from_motion else HEADING_SIGMA_RAD
    residual = fit_view(outline, view.pixel, view.level_from_cam, shape, sigma_rad, pose, information, scratch)
    if not (np.isfinite(residual) and 0.5 < pose[2] / lifted[2] < 2):
        return
    weight = min((view.time_s - state.shape_s) / CORRELATION_S, 0.5) / (1 + residual / OUTLIER_RESIDUAL)
    viewpoint_rad = np.arccos(np.cos(pose[3] - np.arctan2(pose[0], pose[2])))
    sector = min(int(viewpoint_rad / np.pi * SECTOR_COUNT), SECTOR_COUNT - 1)
    state.shape_s = view.time_s
    state.shape_weights[sector] += weight
    for i in range(4):
        for j in range(5):
            state.shape_information[sector, i, j] += weight * information[i, j]
    # To the extent that the ground plane gave the size, the corrected footprint must stay on it.
    scale = min(max(lifted[1] / pose[1], 0.5), 2.0) ** output.ground_gain
    x, z = scale * pose[0] - lifted[0], scale * pose[2] - lifted[2]
    sine, cosine = np.sin(view.heading_rad), np.cos(view.heading_rad)
    # Without a mask, the view has no evidence on the heading that lifting has not used.
    turn_rad = 0.0 if output.heading_from_motion or np.isnan(outline[4]) else pose[3] + view.heading_rad - output.heading_rad
    for k, correction in enumerate((x * cosine + z * sine, z * cosine - x * sine, np.log(scale), turn_rad)):
        state.shape_correction[k] += weight * (correction - state.shape_correction[k])


@compiled
def apply_shapes(
    outputs: np.ndarray, identities: np.ndarray, outlines: np.ndarray, offsets: np.ndarray, view: Record, is_final: bool
) -> None:
    """Correct the vehicles among `outputs` by their shapes. If `is_final`, first add this frame to their `identities`.

    `outlines` and `offsets` have a row for each of the frame's objects, and `view` is of `VIEW_DTYPE`.
    """
    scratch, shape = np.empty((34, 8)), np.empty(4)
    for output in outputs:
        state, row = identities[output.identity_index], output.source_index
        if state.class_group != 0 or np.isnan(output.heading_rad):
            continue
        _solve_shape(state, output.prior, shape, scratch)
        if is_final and row != NONE and view.time_s - state.shape_s >= MIN_INTERVAL_S:
            _add_view(state, output, shape, outlines[row], offsets[row], view, scratch)
        correction, height_m = state.shape_correction, output.size_m[2]
        output.position_m[0] += height_m * correction[0]
        output.position_m[2] += height_m * correction[1]
        output.range_m = np.hypot(output.position_m[0] - view.x_m, output.position_m[2] - view.z_m)
        height_m *= np.exp(correction[2])
        output.size_m[0], output.size_m[1], output.size_m[2] = (
            height_m * np.exp(shape[0]),
            height_m * np.exp(shape[1]),
            height_m,
        )
        if not output.heading_from_motion:
            output.heading_rad = (output.heading_rad + correction[3] + np.pi) % (2 * np.pi) - np.pi
