"""Dashed lane lines as a calibration cue.

Their even spacing gives the horizon. Their cycle, a dash and a gap, is set by road standards, and so gives the scale
along the road, which neither object sizes nor vertical edges determine through a long lens.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from eventcone_stages.calibration.box_pairs import BoxPairs
from eventcone_stages.calibration.robust_weights import TrackWeights
from eventcone_stages.geometry.adjustment import ResidualFn
from eventcone_stages.geometry.camera import Camera


class CyclePrior(NamedTuple):
    """A group of road standards with similar dashes."""

    duty_range: tuple[float, float]
    """The dash's fraction of the cycle."""
    cycle_m: float
    relative_sigma: float
    probability: float
    """Among the groups with this `duty_range`."""


CYCLE_PRIORS = (
    # 10 + 30 ft in the USA and 12 + 36 ft in California; 3 + 9 m in Australia and much of Europe; 3 + 10 m in France.
    CyclePrior((0.18, 0.30), 12.2, 0.12, 0.8),
    # 1 + 3 m in some towns, 3 + 9 ft beside American exit lanes, 1.5 + 4.5 m in India, 2 + 7 m on British motorways.
    CyclePrior((0.18, 0.30), 5.5, 0.45, 0.2),
    # Mostly from 3 + 5 m to 6 + 9 m, by country and speed limit; 2 + 4 m and 8 + 12 m are two sigmas away.
    CyclePrior((0.30, 0.45), 11.0, 0.3, 1.0),
)
NO_STANDARD = CyclePrior((0.0, 1.0), 3.0, 100.0, 1.0)
"""For other dashes, such as the guide lines in a junction. Only their spacing counts."""
MAX_HEADING_ERROR_RAD, MAX_OFFSET_M = np.radians(15), 5.0
"""A line is a lane line if a vehicle drives along it within these limits."""
MAX_DASH_COUNT = 5
"""Only the nearest dashes of a line count, since speeds are measured there and the far road may leave the plane."""
MAX_CYCLE_SCATTER = 0.2
"""The maximum relative sigma of the cycles within a line. Other rows of marks are not on the ground, or not regular."""
CYCLE_NOISE, CENTRE_SIGMA_PX = 0.04, 0.7
"""The relative sigma of one cycle, from the painting and from uneven ground, and the sigma of a dash's centre."""
SLOPE_SIGMA = 0.01
"""Of the road's slope about the plane. At a grazing angle it changes the apparent cycle much more than the painting does."""
OUTLIER_SIGMAS = 2.0


@dataclass(frozen=True)
class LaneDashes:
    """The dashed lines along which vehicles drive."""

    lines: list[np.ndarray]
    """The (K, 2, 2) pixel endpoints of the consecutive dashes of each line."""
    prior: CyclePrior
    """The assumed standard of the first line, which has the most dashes."""

    def compute_scale_error(self, camera: Camera) -> float:
        """Return the log ratio of the cycle through `camera` to that of the standard."""
        return float(_measure_log_cycles(camera, self.lines[0]).mean() - np.log(self.prior.cycle_m))

    def reweight(self, camera: Camera, _: np.ndarray) -> ResidualFn:
        """Return a residual function for the spacing and the cycle, weighted at `camera`."""
        line_indices = np.repeat(np.arange(len(self.lines)), [len(line) - 1 for line in self.lines])
        spacings_px = np.concatenate([np.hypot(*np.diff(line.mean(axis=1), axis=0).T) for line in self.lines])
        ranges_m = np.concatenate([np.abs(_project_points(camera, line[1:, 0])) for line in self.lines])
        relief = np.nan_to_num(SLOPE_SIGMA * ranges_m / camera.height_m, nan=1.0)
        noise = np.sqrt(CYCLE_NOISE**2 + relief**2 + 2 * (CENTRE_SIGMA_PX / spacings_px) ** 2)

        def get_cycles(camera: Camera) -> np.ndarray:
            return np.nan_to_num(np.concatenate([_measure_log_cycles(camera, line) for line in self.lines]))

        weights = TrackWeights(get_cycles(camera), line_indices, noise, np.full(len(noise), np.inf), OUTLIER_SIGMAS)
        # Parallel lines cross the same unevenness, so together they count as one.
        scale, sigma = len(self.lines) ** -0.5, self.prior.relative_sigma
        return lambda camera, _: np.r_[
            weights.get_residuals(get_cycles(camera), scale), np.nan_to_num(self.compute_scale_error(camera)) / sigma
        ]


def list_dash_hypotheses(lines: Sequence[np.ndarray], pairs: BoxPairs, camera: Camera) -> list[LaneDashes]:
    """Return those of the dashed `lines` that the vehicles of `pairs` follow by `camera`, once for each possible standard."""
    paths = _project_points(camera, pairs.get_vehicle_paths()).reshape(-1, 2)
    near_lines = (line[:MAX_DASH_COUNT] for line in sorted(lines, key=len, reverse=True))
    lane_lines = [line for line in near_lines if _is_lane_line(camera, line, paths)]
    return [LaneDashes(lane_lines, prior) for prior in _list_priors(camera, lane_lines[0])] if lane_lines else []


def _is_lane_line(camera: Camera, line: np.ndarray, paths: np.ndarray) -> bool:
    start, end = _project_points(camera, line[[0, -1]].mean(axis=1))
    aligned = (paths - start) / (end - start) * abs(end - start)
    steps = aligned[:, 1] - aligned[:, 0]
    is_beside = (np.abs(aligned.imag).max(axis=1) < MAX_OFFSET_M) & (np.abs(aligned.real / abs(end - start) - 0.5) < 1).any(
        axis=1
    )
    is_parallel = np.abs(steps.imag) < np.sin(MAX_HEADING_ERROR_RAD) * np.abs(steps)
    return bool((is_beside & is_parallel).any() and _measure_log_cycles(camera, line).std() < MAX_CYCLE_SCATTER)


def _list_priors(camera: Camera, line: np.ndarray) -> list[CyclePrior]:
    """Return the standards that match the duty of `line`, which depends on the horizon of `camera` but not on its scale."""
    ends = _project_points(camera, line).reshape(-1, 2)
    # Blur lengthens a dash of a few pixels, so the nearer half is used.
    duty = np.median(np.abs(ends[:, 1] - ends[:, 0])[: (len(line) + 1) // 2]) / np.exp(_measure_log_cycles(camera, line).mean())
    return [prior for prior in CYCLE_PRIORS if prior.duty_range[0] <= duty < prior.duty_range[1]] or [NO_STANDARD]


def _measure_log_cycles(camera: Camera, line: np.ndarray) -> np.ndarray:
    return np.log(np.abs(np.diff(_project_points(camera, line).reshape(-1, 2).mean(axis=1))))


def _project_points(camera: Camera, pixels: np.ndarray) -> np.ndarray:
    """Return the ground positions of (..., 2) `pixels` as a flat complex array; NaN above the horizon."""
    points = camera.project_to_ground(pixels) @ camera.level_from_cam.T
    return points[:, 0] + 1j * points[:, 2]
