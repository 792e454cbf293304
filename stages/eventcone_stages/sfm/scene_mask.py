"""Separates the scene from static occluders (ego hood, dashboard, overlay text) and letterbox bars.

While the camera moves, the scene flows radially from the focus of expansion, so edges across the flow are transient. A
persistent edge across the flow belongs to the vehicle or the recorder. Lane lines and kerbs persist too, but are
parallel to the flow.
"""

import cv2
import numpy as np

AVERAGING_COUNT = 60
"""The number of samples in the running averages."""
MIN_SAMPLES = 6
NOISE = 2.0
"""Gradients below this many grey levels per pixel are not edges."""
HOOD_STABILITY = 0.3
"""The minimum constant fraction of the gradient energy on an ego hood's edge. On the road it is near 0."""
TEXT_STABILITY = 0.7
TEXT_CONTRAST = 5.0
TEXT_BAND = 0.16
"""Overlay text lies in this fraction of the image at the top and bottom. A lead car is static too, but between."""
BAR_BRIGHTNESS = 24
"""Black is 16 in most video."""


class SceneMask:
    """Maintains `mask`: None until an occluder is detected, then a boolean mask of half the input size."""

    def __init__(self, size: tuple[int, int]) -> None:
        self._size = (max(size[0] // 2, 1), max(size[1] // 2, 1))
        self._brightest = np.zeros(self._size[::-1], np.uint8)
        self._mean, self._energy = np.zeros((2, *self._size[::-1]), np.float32)
        self._bars, self._occluders = np.zeros((2, *self._size[::-1]), bool)
        self._sample_count = self._frame_count = 0
        self.mask: np.ndarray | None = None
        self.road_row = 0.0
        """Lane markings show down to this input row. So stable edges above it are on the windscreen, and hide nothing."""

    @property
    def converged(self) -> bool:
        """Whether the camera has moved far enough for `mask` to be reliable."""
        return self._sample_count >= 3 * MIN_SAMPLES

    def detect_letterbox(self, grey: np.ndarray) -> None:
        """Detect letterbox bars in `grey`, which requires no motion."""
        self._frame_count += 1
        if not _is_due(self._frame_count):
            return
        self._brightest = np.maximum(self._brightest, cv2.resize(grey, self._size, interpolation=cv2.INTER_AREA))
        dark = self._brightest <= BAR_BRIGHTNESS
        rows, columns = (_keep_border_runs(dark.mean(axis=axis) > 0.98) for axis in (1, 0))
        self._bars = (rows[:, None] | columns) & (not rows.all() and not columns.all())
        self._update_mask()

    def update_occluders(self, grey: np.ndarray, vanishing: np.ndarray, boxes: np.ndarray) -> None:
        """Add the image `grey`, captured after some motion since the previous one.

        `vanishing` (2,) is the focus of expansion, and the (N, 4) `boxes` are excluded; both are in its pixels.
        """
        small = cv2.resize(grey, self._size, interpolation=cv2.INTER_AREA)
        x_offsets = np.arange(self._size[0], dtype=np.float32) - np.float32(vanishing[0] / 2)
        y_offsets = np.arange(self._size[1], dtype=np.float32)[:, None] - np.float32(vanishing[1] / 2)
        dx, dy = (cv2.Sobel(small, cv2.CV_32F, x, 1 - x, scale=1 / 8) for x in (1, 0))
        radial = (dx * x_offsets + dy * y_offsets) / np.sqrt(x_offsets**2 + y_offsets**2 + 1)
        for left, top, right, bottom in (boxes / 2).clip(0).astype(int):
            radial[top : bottom + 3, left : right + 1] = 0  # with the shadow beneath
        self._sample_count += 1
        cv2.accumulateWeighted(radial, self._mean, 1 / min(self._sample_count, AVERAGING_COUNT))
        cv2.accumulateWeighted(radial * radial, self._energy, 1 / min(self._sample_count, AVERAGING_COUNT))
        if self._sample_count >= MIN_SAMPLES and _is_due(self._sample_count):
            stability = self._mean**2 / (self._energy + NOISE**2) - 1 / min(self._sample_count, AVERAGING_COUNT)
            self._occluders = _detect_hood(stability, max(vanishing[1] / 2 + 0.08 * len(small), self.road_row / 2))
            if self._sample_count >= 2 * MIN_SAMPLES:  # distant treetops are also static for a while
                self._occluders |= _detect_text(stability, self._mean, vanishing[1] / 2, self._bars)
            self._update_mask()

    def _update_mask(self) -> None:
        occluded = self._bars | self._occluders
        if self.mask is None or not np.array_equal(self.mask, ~occluded):
            self.mask = ~occluded if occluded.any() else None


def _is_due(count: int) -> bool:
    """Return whether an update is due at `count`: every 3rd at first, then every 16th."""
    return count == 1 or count % (3 if count < 30 else 16) == 0


def _keep_border_runs(flags: np.ndarray) -> np.ndarray:
    return np.logical_and.accumulate(flags) | np.logical_and.accumulate(flags[::-1])[::-1]


def _detect_text(stability: np.ndarray, mean: np.ndarray, horizon: float, bars: np.ndarray) -> np.ndarray:
    rows = np.arange(len(mean))[:, None]
    inner = np.flatnonzero(~bars.all(axis=1))
    margins = (np.abs(rows - inner.mean()) > (0.5 - TEXT_BAND) * len(inner)) & (np.abs(rows - horizon) > 0.15 * len(mean))
    strokes = margins & (stability > TEXT_STABILITY) & (np.abs(mean) > TEXT_CONTRAST)
    dense = cv2.boxFilter(strokes.view(np.uint8), -1, (15, 5), normalize=False) >= 8
    return cv2.dilate(dense.view(np.uint8), np.ones((3, 15), np.uint8)) > 0


def _detect_hood(stability: np.ndarray, min_row: float) -> np.ndarray:
    """Return the mask below the highest stable edge that spans the image below `min_row`."""
    height, width = stability.shape
    top = int(np.clip(min_row, 0.4 * height, 0.9 * height))
    strips = cv2.resize(stability[top:], (max(width // 4, 1), height - top), interpolation=cv2.INTER_AREA)
    gains = strips - HOOD_STABILITY
    edge = np.full(strips.shape[1], len(strips))
    for _ in range(3):  # the dashboard's edge may be stronger than the hood's above it
        gains[np.arange(len(strips))[:, None] > edge - 4] = -HOOD_STABILITY
        path = _find_best_path(np.vstack([gains, np.zeros(strips.shape[1])]))
        columns = np.flatnonzero(path < len(strips))
        if len(columns) < 0.4 * len(path) or np.median(gains[path[columns], columns]) <= 0:
            break
        edge = np.minimum(edge, path)
    rows = np.where(edge < len(strips), top + edge - 1, height)[np.arange(width) * len(edge) // width]
    return np.arange(height)[:, None] >= rows


def _find_best_path(gains: np.ndarray) -> np.ndarray:
    """Return the row per column of the path with the maximum sum of `gains`, moving at most two rows per column."""
    totals = gains.T.copy()
    for column in range(1, len(totals)):
        totals[column] += cv2.dilate(totals[column - 1], np.ones((5, 1), np.uint8)).ravel()
    path = [int(totals[-1].argmax())]
    for total in totals[-2::-1]:
        low = max(path[-1] - 2, 0)
        path.append(low + int(total[low : path[-1] + 3].argmax()))
    return np.array(path[::-1])
