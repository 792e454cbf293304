"""The rate at which the road passes, measured without features.

What defeats feature tracking is static in the image: reflections, raindrops, the dashboard and text. Subtracting a
running mean removes it. The rest is warped to a bird's-eye raster, in which driving is a pure shift, and correlated
with earlier rasters. Lengths are in camera heights.
"""

import math
from collections import deque

import cv2
import numpy as np

from eventcone_stages.sfm.rate_filter import RATES, RateFilter
from eventcone_stages.sfm.vanishing_point import VanishingPoint

MIN_INTERVAL_S = 0.075
"""Between images. A shorter interval adds little displacement."""
NEAR, STEP, LENGTH = 2.0, 0.08, 208
"""The raster's first distance, its increment, and its sample count. At the far end an image row spans a camera height."""
HALF_WIDTH, WIDTH = 2.8, 96
"""Its lateral extent and sample count: for a car, the own lane's markings wherever the car is in the lane."""
FFT_LENGTH = 432
LAGS = (1, 2, 4)
"""In rasters. The first is unambiguous on dashed lines, and the last resolves low rates."""
MAX_SHIFT = 7.0
"""For the longer lags: a larger shift would match the next dash."""
SYMMETRIC_SHIFT = 2.0
"""Flicker and vibration correlate equally at opposite shifts up to about this, so that part is subtracted."""
ONE_SIDED_RATE = 5.0
"""Below this, both halves of the lane must agree, because crossing traffic and shadows resemble slow flow in one. While
the flow is tracked with confidence, the limit is lower."""
BACKGROUND_S = 0.08
"""The time constant of the running mean: short, so that it also removes vehicles that keep pace."""
ROW_SIGMA_PX, SLOPE_SIGMA_PX = 3.0, 1.0
"""The error in the vanishing point's row, and its true variation. One pixel changes the rate by about 6%."""
NOISE = 2.0
"""In the square roots of grey levels, in which sensor noise is about constant."""
_SQUARE_ROOTS = 16 * np.sqrt(np.arange(256, dtype=np.float32))
_OFFSETS = np.arange(-FFT_LENGTH // 2, FFT_LENGTH // 2) * STEP
_ROW_WEIGHTS = 1 / (1 + np.arange(LENGTH, dtype=np.float32) / LENGTH)
"""Far samples are interpolated from few pixels."""
_LATERAL_OFFSETS = np.linspace(-HALF_WIDTH, HALF_WIDTH, WIDTH, dtype=np.float32)[:, None]
_ROAD_FROM_RASTER = np.array([[0, 2 * HALF_WIDTH / (WIDTH - 1), -HALF_WIDTH], [0, 0, 1], [STEP, 0, NEAR]])


class RoadFlow:
    """Call `update` with consecutive images, about ten times a second."""

    def __init__(self) -> None:
        self.filter, self.vanishing_point = RateFilter(), VanishingPoint()
        self.raster = np.zeros((WIDTH, LENGTH), np.float32)
        """The latest image from above, left to right and near to far."""
        self.valid = np.zeros((WIDTH, LENGTH), bool)
        """Where `raster` shows unmasked pixels."""
        self._energies = self.raster
        self._background: np.ndarray | None = None
        self._spectra: deque[tuple[float, np.ndarray]] = deque(maxlen=max(LAGS))
        self._time_s = math.nan

    def update(
        self,
        grey: np.ndarray,
        time_s: float,
        mask: np.ndarray,
        image_from_road: np.ndarray,
        row_sigma_px: float = 20.0,
        lane_width: float = 2.5,
    ) -> None:
        """Add the image `grey`, whose uint8 `mask` is 0 on vehicles.

        `image_from_road` (3, 3) maps (lateral, 1, distance) to a pixel, and its horizon has the sigma `row_sigma_px`. The
        vanishing point corrects it. What is farther to the side than `lane_width` has little weight: a barrier is nearer
        than the road behind it, and so faster.
        """
        image = cv2.LUT(cv2.GaussianBlur(grey, (3, 3), 0), _SQUARE_ROOTS)
        duration_s, self._time_s = time_s - self._time_s, time_s
        if self._background is None:
            self._background = image
            return
        change, expected, shift = image - self._background, image_from_road[:2, 2] / image_from_road[2, 2], np.eye(3)
        cv2.accumulateWeighted(image, self._background, duration_s / (duration_s + BACKGROUND_S))
        self.vanishing_point.update(image, change, duration_s, expected)
        if self.vanishing_point.pixel is not None:
            shift[:2, 2] = self.vanishing_point.pixel - expected
            shift[1, 2] *= (variance := row_sigma_px**2 + SLOPE_SIGMA_PX**2) / (variance + ROW_SIGMA_PX**2)
        warp, flags = shift @ image_from_road @ _ROAD_FROM_RASTER, cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        self.raster, change, mask = (
            cv2.warpPerspective(each, warp, (LENGTH, WIDTH), flags=flags) for each in (image, change, mask)
        )
        self.valid = cv2.erode(mask, np.ones((9, 5), np.uint8)) > 0
        self.filter.update(self._correlate_raster(change, time_s, lane_width), duration_s)

    def compute_activity(self) -> float:
        """Return the RMS of the latest change in the quieter parts of the lane, which people and shadows do not cross."""
        energies = self._energies[self.valid]
        return math.sqrt(max(float(np.quantile(energies, 0.3)), 0.0)) if len(energies) else math.inf

    def _correlate_raster(self, change: np.ndarray, time_s: float, lane_width: float) -> np.ndarray:
        """Return the correlation of the raster `change` with earlier ones at each of `RATES`, combined over `LAGS`."""
        change = cv2.blur(change, (3, 3)) - cv2.blur(change, (3, 13))  # Markings are narrow; lighting changes are not.
        change = (change - cv2.blur(change, (33, 1))) * self.valid  # A solid line that drifts sideways shows no speed.
        energies = cv2.blur(change * change, (49, 9))
        change *= _ROW_WEIGHTS / cv2.sqrt(energies + NOISE**2)
        change /= 1 + (_LATERAL_OFFSETS / float(0.85 * lane_width)) ** 6
        self._energies = energies
        spectrum = np.fft.rfft(change / (np.linalg.norm(change) + 1.0), FFT_LENGTH).reshape(2, WIDTH // 2, -1)
        sides, weights = np.zeros((2, len(RATES))), np.full(len(RATES), 1e-9)
        for lag in (lag for lag in LAGS if lag <= len(self._spectra)):
            earlier_s, earlier = self._spectra[-lag]
            shifts = RATES * (time_s - earlier_s)
            weight = 1.0 if lag == 1 else (1 - (shifts / MAX_SHIFT) ** 2).clip(0)
            correlations = np.fft.fftshift(np.fft.irfft((spectrum.conj() * earlier).sum(axis=1), FFT_LENGTH), axes=1)
            values = np.array([np.interp(shifts, _OFFSETS, side, left=0, right=0) for side in correlations])
            values -= values[:, ::-1] * np.exp(-((shifts / SYMMETRIC_SHIFT) ** 2))
            overlaps = (1 - np.abs(shifts) / (STEP * LENGTH)).clip(0.5)
            sides, weights = sides + weight * values / overlaps, weights + weight**2
        self._spectra.append((time_s, spectrum))
        min_rate = ONE_SIDED_RATE / (1 + self.filter.recent_confidence**2)
        return (sides.sum(axis=0) - np.ptp(sides, axis=0) * np.exp(-((RATES / min_rate) ** 2))) / np.sqrt(weights)
