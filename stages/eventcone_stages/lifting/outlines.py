"""The convex outline of a detection: the four edges of its box, and how far its mask reaches towards each corner."""

import numpy as np

from eventcone_stages.core.jit import compiled

CORNER_SIGNS = np.array([(-1.0, -1.0), (1.0, -1.0), (-1.0, 1.0), (1.0, 1.0)])
"""Top left, top right, bottom left and bottom right."""
MIN_FOREGROUND = 0.5
MIN_MASK_EXTENT = 0.75
"""A mask that spans less of its box's width or height is incomplete, and is not used."""


@compiled
def measure_corner_extents(masks: np.ndarray, driving: np.ndarray) -> np.ndarray:
    """Return the (N, 4) maxima of ±x ± y over each of the (N, rows, columns) `masks`, in a box from -1 to 1.

    A mask that fills a corner gives 2. The row is NaN for an incomplete mask, or if the object is not `driving`.
    """
    extents, (row_count, column_count) = np.full((len(masks), 4), np.nan), masks.shape[1:]
    for n in np.flatnonzero(driving):
        left, top, right, bottom = 1.0, 1.0, -1.0, -1.0
        extents[n] = -2.0
        for row in range(row_count):
            first, last = column_count, -1
            for column in range(column_count):
                if masks[n, row, column] > MIN_FOREGROUND:
                    first, last = min(first, column), column
            if last < 0:
                continue
            x1, x2 = 2 * first / column_count - 1, 2 * (last + 1) / column_count - 1
            y1, y2 = 2 * row / row_count - 1, 2 * (row + 1) / row_count - 1
            left, top, right, bottom = min(left, x1), min(top, y1), max(right, x2), y2
            for corner, extent in enumerate((-x1 - y1, x2 - y1, y2 - x1, x2 + y2)):
                # A sample's corner lies beyond the contour, by half a sample on average.
                extents[n, corner] = max(extents[n, corner], extent - 1 / row_count)
        if min(right - left, bottom - top) < 2 * MIN_MASK_EXTENT:
            extents[n] = np.nan
    return extents
