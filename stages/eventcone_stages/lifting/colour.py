"""Colour histograms of objects, weighted by their foreground masks."""

import numpy as np

from eventcone_stages.core.jit import compiled

LEVEL_COUNT = 4
"""Levels of luma and of each chroma channel. Samples are interpolated between adjacent levels, so few suffice."""
BIN_COUNT = 2 * LEVEL_COUNT**3
"""One histogram for the upper half of the box and one for the lower, such as a coat and trousers."""
MAX_CHROMA = 20.0
"""The chroma of the outermost levels. Clothes and paint are rarely more saturated on video."""
ROW_COUNT, COLUMN_COUNT = 20, 10
"""The sampling grid in a box."""


def make_oval_mask() -> np.ndarray:
    """Return the default (1, rows, columns) mask, for a detector that provides none."""
    y, x = np.ogrid[-1 : 1 : ROW_COUNT * 1j, -1 : 1 : COLUMN_COUNT * 1j]
    return np.clip(1 - 1.5 * x**2 - y**4, 0, 1).astype(np.float32)[None]


@compiled
def compute_histograms(bgr: np.ndarray, boxes: np.ndarray, masks: np.ndarray) -> np.ndarray:
    """Return (N, BIN_COUNT) square roots of histograms, whose dot product is the Bhattacharyya coefficient.

    `boxes` are in the pixels of `bgr`. `masks` is (N, rows, columns), or (1, rows, columns) for all boxes.
    """
    counts = np.zeros((len(boxes), BIN_COUNT), np.float32)
    for n in range(len(boxes)):
        mask, total = masks[min(n, len(masks) - 1)], 1e-9
        for sample in range(ROW_COUNT * COLUMN_COUNT):
            v, u = (sample // COLUMN_COUNT + 0.5) / ROW_COUNT, (sample % COLUMN_COUNT + 0.5) / COLUMN_COUNT
            y = int(boxes[n, 1] + v * (boxes[n, 3] - boxes[n, 1]))
            x = int(boxes[n, 0] + u * (boxes[n, 2] - boxes[n, 0]))
            weight = mask[int(v * mask.shape[0]), int(u * mask.shape[1])]
            if weight > 0.05 and 0 <= y < bgr.shape[0] and 0 <= x < bgr.shape[1]:
                _add_bgr(counts[n], int(2 * v), float(bgr[y, x, 0]), float(bgr[y, x, 1]), float(bgr[y, x, 2]), weight)
                total += weight
        for b in range(BIN_COUNT):
            counts[n, b] = np.sqrt(counts[n, b] / total)
    return counts


@compiled
def _add_bgr(counts: np.ndarray, half: int, blue: float, green: float, red: float, weight: float) -> None:
    luma = 0.114 * blue + 0.587 * green + 0.299 * red
    coordinates = ((luma - 20) / 180, 0.5 + (blue - luma) / (2 * MAX_CHROMA), 0.5 + (red - luma) / (2 * MAX_CHROMA))
    for corner in range(8):
        index, fraction = half, weight
        for k in range(3):
            level = min(max(coordinates[k], 0.0), 0.999) * (LEVEL_COUNT - 1)
            upper = corner >> k & 1
            index = index * LEVEL_COUNT + int(level) + upper
            fraction *= level - int(level) if upper else 1 - level + int(level)
        counts[index] += fraction
