"""Calibration of a fixed camera from its tracks, lane dashes and vertical segments, with a test that they determine it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from eventcone_stages.calibration import track_residuals, vertical_segments
from eventcone_stages.calibration.box_pairs import BoxPairs
from eventcone_stages.calibration.lane_dashes import LaneDashes, list_dash_hypotheses
from eventcone_stages.geometry import adjustment
from eventcone_stages.geometry.adjustment import QUANTITIES, Adjustment, ResidualFn
from eventcone_stages.geometry.camera import Camera, Origin

MODEL_SIGMAS = np.array([0.08, 0.02, np.radians(0.4), np.radians(0.8)])
"""Of focal length, height, horizon and roll: the model error from a decentred lens and pedestrian behaviour."""
MAX_HORIZON_FLOOR = 0.01
"""The horizon's model error is at most this fraction of the image diagonal, a much smaller angle through a long lens."""
MIN_TRACKS, MIN_PAIRS = 2, 6
MAX_HEIGHT_SIGMA, MAX_HORIZON_SIGMA_DEG, SIGMA_PER_PITCH = 0.2, 3.0, 0.1
"""A fit with larger sigmas is rejected. The horizon limit grows with the pitch, since it then matters less."""
MAX_OUTLIERS = 0.4
"""A fit with a larger fraction of boxes off the plane is rejected."""
MAX_SIGMA_RATIO = 0.75
"""The focal length and the roll count as estimated once their sigma is below this fraction of the prior's."""
FOCAL_TAIL_DEGREES = 3
"""The prior of an assumed focal length has a Student's t tail towards long lenses: traffic cameras are often zoomed in."""
RIVAL_COST = 6.0
"""A fit whose cost is within this of the best has over 5% of its probability, and is kept within three sigmas."""
_BIAS_COUNT = len(track_residuals.BIAS_SIGMAS)


class _Cue(NamedTuple):
    reweight: Callable[[Camera, np.ndarray], ResidualFn]
    biases: slice
    """The cue's own part of the extra parameters."""


@np.errstate(all="ignore")  # The search can diverge on inconsistent boxes; the final test rejects that.
def estimate_camera(
    pairs: BoxPairs,
    prior: Camera,
    segments: vertical_segments.VerticalSegments | None = None,
    dashed_lines: Sequence[np.ndarray] = (),
) -> Camera | None:
    """Fit the camera to `pairs`, `segments` and `dashed_lines` with the given values of `prior` fixed; None if undetermined."""
    pairs = pairs.drop_distant_vehicles()
    if len(pairs.tracks) < MIN_PAIRS or pairs.tracks[-1] + 1 < MIN_TRACKS:
        return None
    model = track_residuals.TrackResiduals(pairs, prior.lens.image_size)
    coarse = adjustment.adjust_camera(
        prior, prior, np.zeros(_BIAS_COUNT), model.reweight_coarse, max_iterations=8, tolerance=0.03
    )
    cues = [_Cue(model.reweight, slice(_BIAS_COUNT))]
    fit = _adjust_jointly(prior, coarse.camera, coarse.extras, cues, tolerance=0.01)
    segments = segments and segments.drop_road_lines(pairs.get_vehicle_paths(), fit.camera)
    # Boxes favour too long a lens, so the search covers an assumed focal length's whole prior.
    search_sigma = prior.focal_sigma if prior.origins.get("focal") == "assumed" else 0.0
    if segments and (consensus := segments.find_consensus(_add_model_sigmas(fit, prior, search_sigma))):
        cues.append(_Cue(segments.reweight, slice(_BIAS_COUNT, None)))
        fit = _adjust_jointly(prior, consensus[0], np.r_[fit.extras, consensus[1]], cues, tolerance=0.004)
    camera = _add_model_sigmas(fit, prior)
    if hypotheses := list_dash_hypotheses(dashed_lines, pairs, camera):
        camera = _fit_dashes(prior, fit, cues, hypotheses)
    horizon_limit_deg = MAX_HORIZON_SIGMA_DEG + SIGMA_PER_PITCH * abs(camera.pitch_deg)
    valid = adjustment.get_sigmas(camera)[1] < MAX_HEIGHT_SIGMA and adjustment.get_horizon_sigma_deg(camera) < horizon_limit_deg
    return camera if valid and model.outlier_ratio < MAX_OUTLIERS and abs(camera.pitch_deg) < 90 else None


def _fit_dashes(prior: Camera, start: Adjustment, cues: list[_Cue], hypotheses: list[LaneDashes]) -> Camera:
    """Refit `start` to `cues` and each of `hypotheses`. Return the best camera, with sigmas that cover its close rivals."""
    fits, focal_variance = [], start.covariance[0, 0]
    for dashes in hypotheses:
        gain = focal_variance / (focal_variance + dashes.prior.relative_sigma**2)
        camera = adjustment.scale_at_horizon(start.camera, np.exp(-gain * dashes.compute_scale_error(start.camera)))
        fit = _adjust_jointly(prior, camera, start.extras, [*cues, _Cue(dashes.reweight, slice(0))], tolerance=0.01)
        # The standard's probability, and the Occam factor of the scale that it leaves free.
        volume = np.sqrt(fit.covariance[0, 0]) or 1.0
        fits.append((fit.cost - 2 * np.log(dashes.prior.probability * volume / dashes.prior.relative_sigma), fit))
    best_cost, best = min(fits, key=lambda entry: entry[0])
    focal_errors = [abs(fit.camera.lens.fx / best.camera.lens.fx - 1) for cost, fit in fits if cost < best_cost + RIVAL_COST]
    return _add_model_sigmas(best, prior, max(focal_errors, default=0.0) / 3)


def _adjust_jointly(prior: Camera, start: Camera, extras: np.ndarray, cues: list[_Cue], tolerance: float) -> Adjustment:
    """Fit all `cues`, from `start` and `extras`."""
    is_assumed = prior.origins.get("focal") == "assumed"

    def get_focal_residual(camera: Camera) -> float:
        deviation = np.log(camera.lens.fx / prior.lens.fx) / prior.focal_sigma if is_assumed else 0.0
        return deviation if deviation < 0 else np.sqrt(FOCAL_TAIL_DEGREES * np.log1p(deviation**2 / FOCAL_TAIL_DEGREES))

    def reweight(camera: Camera, extras: np.ndarray) -> ResidualFn:
        terms = [(cue.reweight(camera, extras[cue.biases]), cue.biases) for cue in cues]
        return lambda camera, extras: np.concatenate(
            [*(evaluate(camera, extras[biases]) for evaluate, biases in terms), [get_focal_residual(camera)]]
        )

    gaussian_prior = replace(prior, focal_sigma=np.inf) if is_assumed else prior
    return adjustment.adjust_camera(gaussian_prior, start, extras, reweight, max_iterations=10, tolerance=tolerance)


def _add_model_sigmas(fit: Adjustment, prior: Camera, focal_sigma: float = 0.0) -> Camera:
    """Return the camera of `fit` with its origins, and with sigmas that include `MODEL_SIGMAS`, or a larger `focal_sigma`."""
    free = np.array([prior.origins.get(name) != "given" for name in QUANTITIES])
    floor = np.maximum(MODEL_SIGMAS, (focal_sigma, 0, 0, 0))
    floor[2] = min(floor[2], MAX_HORIZON_FLOOR * np.hypot(*prior.lens.image_size) / fit.camera.lens.fy)
    sigmas = fit.compute_sigmas(floor)
    estimated = free & ((sigmas < MAX_SIGMA_RATIO * adjustment.get_sigmas(prior)) | (False, True, True, False))
    origins: dict[str, Origin] = {name: "estimated" for name, new in zip(QUANTITIES, estimated, strict=True) if new}
    return replace(adjustment.with_sigmas(fit.camera, sigmas), origins={**prior.origins, **origins})
