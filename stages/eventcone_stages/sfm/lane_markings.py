"""The width of the own lane and the period of its dashes, in camera heights, from bird's-eye rasters."""

from collections import deque

import cv2
import numpy as np

from eventcone_stages.sfm.road_flow import HALF_WIDTH, STEP, WIDTH

ROW_COUNT = 100
"""Only this many samples along the road are used: farther ones are blurred, and bend away in a curve."""
MAX_CONTRAST, MIN_CONTRAST = 12.0, 0.8
"""Of a marking over the road beside it, in the raster's units: a sample's cap, and the minimum of a line's mean."""
PROFILE_LENGTH = 8.0
"""The distance over which the lateral profile is averaged: about one period of the dashes."""
STRIP_LENGTH = 640
"""The number of samples along each line that give one period."""
PERIODS = (12, 290)
"""The shortest and the longest period, in samples."""
MIN_AUTOCORRELATION = 0.3
TOLERANCE, MIN_INLIER_FRACTION = 0.1, 0.5
"""A median counts if this fraction of the samples is within this relative tolerance of it."""


class LaneMarkings:
    """Collects samples of the two lines that enclose the camera."""

    def __init__(self) -> None:
        self._profile = np.zeros(WIDTH)
        self._strips = np.zeros((2, 2, STRIP_LENGTH + ROW_COUNT))
        """For each line, the sums of contrasts and of weights along the road. The raster covers the last samples."""
        self._pending_shift = self._unsampled_shift = 0.0
        self._widths: deque[float] = deque(maxlen=600)
        self._periods: deque[float] = deque(maxlen=60)

    def update(self, raster: np.ndarray, valid: np.ndarray, distance: float) -> None:
        """Add a `raster` and its mask `valid` from `RoadFlow`, after moving `distance` heights along it."""
        raster, valid = cv2.blur(raster[:, :ROW_COUNT], (5, 1)), valid[:, :ROW_COUNT]
        contrast = (raster - np.maximum(np.roll(raster, 3, 0), np.roll(raster, -3, 0))).clip(0, MAX_CONTRAST) * valid
        contrast[:3] = contrast[-3:] = 0
        profile = contrast.sum(axis=1) / (valid.sum(axis=1) + 20)
        self._profile += (profile - self._profile) * min(abs(distance) / PROFILE_LENGTH, 1.0)
        shift, self._pending_shift = divmod(self._pending_shift + abs(distance) / STEP, 1)
        self._strips = np.pad(self._strips, ((0, 0), (0, 0), (0, int(shift))))[..., int(shift) :]
        lines = [self._find_line(side) for side in (-1, 1)]
        for strip, line in zip(self._strips, lines, strict=True):
            if line is not None:
                columns, order = slice(max(round(line) - 3, 0), round(line) + 4), 1 if distance > 0 else -1
                strip[:, -ROW_COUNT:] += np.array([contrast[columns].max(axis=0), valid[round(line)]])[:, ::order]
        if lines[0] is not None and lines[1] is not None:
            self._widths.append((lines[1] - lines[0]) * 2 * HALF_WIDTH / (WIDTH - 1))
        self._unsampled_shift += shift
        if self._unsampled_shift > STRIP_LENGTH / 4:
            self._unsampled_shift = 0.0
            self._periods.extend(period for strip in self._strips if (period := _find_period(*strip)))

    def estimate_width(self) -> float | None:
        """Return the distance between the two lines; None if they are absent or inconsistent."""
        return _get_consensus(self._widths, 12)

    def estimate_period(self) -> float | None:
        """Return the distance from the start of one dash to the next; None if no line is regularly dashed."""
        return _get_consensus(self._periods, 2)

    def _find_line(self, side: int) -> float | None:
        """Return the fractional column of the nearest strong line to the left (`side` -1) or the right (1)."""
        values = self._profile[WIDTH // 2 :] if side > 0 else self._profile[WIDTH // 2 - 1 :: -1]
        threshold = max(0.3 * values.max(), MIN_CONTRAST, 2.5 * np.median(values))
        peaks = np.flatnonzero((values[1:-1] > threshold) & (values[1:-1] >= np.maximum(values[:-2], values[2:])))
        if not len(peaks):
            return None
        offset = peaks[0] + np.average((0, 1, 2), weights=values[peaks[0] : peaks[0] + 3])
        return (WIDTH - 1) / 2 + side * (0.5 + float(offset))


def _find_period(contrasts: np.ndarray, weights: np.ndarray) -> float | None:
    """Return the period of the summed `contrasts` along a line, whose samples were observed `weights` times."""
    if (is_observed := weights > 0).mean() < 0.5:
        return None
    signal = contrasts / np.maximum(weights, 1)
    signal = (signal - (mean := signal[is_observed].mean())) * is_observed
    if signal[is_observed].std() < 0.5 * mean:  # a solid line
        return None
    products = np.correlate(signal, signal, "full")[len(signal) - 1 :][: PERIODS[1]]
    products = products / products[0] * np.logical_or.accumulate(products < 0)
    best = int(products.argmax())
    return best * STEP if products[best] > MIN_AUTOCORRELATION and PERIODS[0] < best < PERIODS[1] - 1 else None


def _get_consensus(samples: deque[float], min_count: int) -> float | None:
    if len(samples) < min_count:
        return None
    median = float(np.quantile(samples, 0.5, method="lower"))
    return median if np.mean(np.abs(np.divide(samples, median) - 1) < TOLERANCE) > MIN_INLIER_FRACTION else None
