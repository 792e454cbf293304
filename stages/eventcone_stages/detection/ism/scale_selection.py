"""Chooses between one scale and a two-level pyramid, from the ground plane and the sizes of recent detections.

For the same number of pixels, one scale is as accurate on objects of medium size, and the pyramid is better on small ones.
"""

import numpy as np

from eventcone_stages.detection.regions.search_rows import compute_far_fraction
from eventcone_stages.geometry.camera import Camera

MAX_SCALE = 2.0
"""The upscaling limit. Small images are upscaled so that small objects still cover several patches."""
COARSE_RATIO = 0.65
"""The coarse level's scale relative to the single scale. It leaves 58% of the pixels for the fine level."""
FINE_RATIOS = (1.4, 1.8)
"""The range of the same ratio for the fine level. Within it, the fine level has the frame's own resolution."""
SMALL_HEIGHT_PX = 24.0
"""An object is small below this height at the single scale: three cells, under which recall falls quickly."""
MIN_SCORE = 0.3
"""Weaker detections are not counted, as most are false positives."""
SMALL_FRACTIONS = (0.07, 0.14)
"""The pyramid is switched off below the first fraction of small detections, and on above the second."""
FAR_FRACTIONS = (0.18, 0.22)
"""The same limits for the fraction of the image in which the ground plane predicts small objects. Either criterion
suffices, so neither a wrong plane nor undetected small objects can hold the single scale in place."""
TIME_CONSTANT_S = 20.0
"""The counts decay slowly, as each switch discards the cached votes."""
MIN_DETECTION_COUNT = 0.5
"""Below this decayed count the pyramid is used, as the view may hold only objects too small for the single scale."""


def compute_scale(size: tuple[int, int], rows: tuple[float, float], megapixels: float) -> float:
    """Return the scale at which `rows` (fractions of the height) of an image of `size` cover `megapixels`."""
    return min(MAX_SCALE, float(np.sqrt(1e6 * megapixels / (size[0] * size[1] * (rows[1] - rows[0])))))


class ScaleSelector:
    """Keeps exponentially decayed counts of one camera's detections."""

    def __init__(self) -> None:
        self._counts, self._uses_pyramid = np.zeros(2), False
        self._time_s: float | None = None

    def add_detections(self, heights_px: np.ndarray, scores: np.ndarray, time_s: float) -> None:
        """Count the detections at `time_s`, with (N,) `heights_px` at the single scale and (N,) `scores`."""
        is_small = heights_px[scores >= MIN_SCORE] < SMALL_HEIGHT_PX
        decay = 0.0 if self._time_s is None else np.exp(-abs(time_s - self._time_s) / TIME_CONSTANT_S)
        self._counts = decay * self._counts + np.array([is_small.sum(), len(is_small)])
        self._time_s = time_s

    def select_scales(self, scale: float, camera: Camera | None) -> tuple[float, float | None]:
        """Return the coarse and the fine scale that replace the single `scale`, or `scale` and None, as before any pass.

        `camera` is None if the ground plane is unknown.
        """
        (small_count, count), limit_index = self._counts, 0 if self._uses_pyramid else 1
        self._uses_pyramid = self._time_s is not None and bool(
            count < MIN_DETECTION_COUNT
            or small_count > SMALL_FRACTIONS[limit_index] * count
            or (camera and compute_far_fraction(camera, SMALL_HEIGHT_PX / scale) > FAR_FRACTIONS[limit_index])
        )
        if not self._uses_pyramid or FINE_RATIOS[0] * scale > MAX_SCALE:
            return scale, None
        return COARSE_RATIO * scale, min(max(1.0, FINE_RATIOS[0] * scale), FINE_RATIOS[1] * scale)
