"""Corner detection on a grid, and Lucas-Kanade tracking between images."""

import cv2
import numpy as np

from eventcone_stages.core.jit import jit

CELL_COUNT = 200
"""Grid cells per image; each gets at most one new corner, so that no single object dominates the estimate."""
MIN_EIGENVALUE = 4.0
"""Of the structure tensor, in squared grey levels per pixel: above the compression noise."""
WINDOW = (9, 9)
"""Small, because patches scale as the camera approaches and Lucas-Kanade models only a translation."""
MAX_ROUND_TRIP_PX = 0.5
"""The maximum forward-backward tracking error."""
_CRITERIA = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 10, 0.02)
_MARGIN_PX = 5


def detect_corners(grey: np.ndarray, mask: np.ndarray, existing: np.ndarray) -> np.ndarray:
    """Return (N, 2): the best corner of `grey` within `mask` in each grid cell without any of `existing` (M, 2)."""
    cell = max(8, round((grey.size / CELL_COUNT) ** 0.5))
    free = np.ones((grey.shape[0] // cell + 1, grey.shape[1] // cell + 1), np.bool_)
    free[(existing[:, 1] // cell).astype(int), (existing[:, 0] // cell).astype(int)] = False
    return _select_corners(grey, mask, free, cell)


def track_features(before: np.ndarray, after: np.ndarray, pixels: np.ndarray, guesses: np.ndarray, levels: int) -> np.ndarray:
    """Track (N, 2) `pixels` from `before` to `after` from `guesses`, over pyramid `levels`; NaN for lost features."""
    tracked = np.full(pixels.shape, np.nan)
    rows = np.flatnonzero(_is_inside(guesses, after))
    if not len(rows):
        return tracked
    start = pixels[rows].astype(np.float32)
    end, forward_ok = _run_lucas_kanade(before, after, start, guesses[rows].astype(np.float32), levels)
    back, backward_ok = _run_lucas_kanade(after, before, end, start.copy(), 0)
    valid = forward_ok & backward_ok & _is_inside(end, after) & (np.abs(back - start).max(axis=1) < MAX_ROUND_TRIP_PX)
    valid &= _is_similar(before, after, start, end)
    tracked[rows[valid]] = end[valid]
    return tracked


def correlate_images(before: np.ndarray, after: np.ndarray) -> float:
    """Return the normalised correlation of the thumbnails of `before` and `after`."""
    first, second = (cv2.resize(image, (32, 16), interpolation=cv2.INTER_AREA) for image in (before, after))
    return float(cv2.matchTemplate(first, second, cv2.TM_CCOEFF_NORMED)[0, 0])


def _run_lucas_kanade(
    before: np.ndarray, after: np.ndarray, pixels: np.ndarray, guesses: np.ndarray, levels: int
) -> tuple[np.ndarray, np.ndarray]:
    tracked, status, _ = cv2.calcOpticalFlowPyrLK(
        before, after, pixels, guesses, None, None, WINDOW, levels, _CRITERIA, cv2.OPTFLOW_USE_INITIAL_FLOW, 1e-5
    )
    return tracked, status.ravel() > 0


def _is_inside(pixels: np.ndarray, image: np.ndarray) -> np.ndarray:
    limits = (image.shape[1] - 1 - _MARGIN_PX, image.shape[0] - 1 - _MARGIN_PX)
    return np.asarray(((pixels >= _MARGIN_PX) & (pixels <= limits)).all(axis=1))


@jit()
def _is_similar(before: np.ndarray, after: np.ndarray, start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """Return which patches have a correlation above 0.6. Lucas-Kanade converges even across a scene cut."""
    similar = np.zeros(len(start), np.bool_)
    for i in range(len(start)):
        x, y, u, v = int(start[i, 0] + 0.5), int(start[i, 1] + 0.5), int(end[i, 0] + 0.5), int(end[i, 1] + 0.5)
        if min(x, y, u, v) < 4 or max(x, u) + 4 >= after.shape[1] or max(y, v) + 4 >= after.shape[0]:
            continue
        sum_a = sum_b = aa = bb = ab = 0.0
        for row in range(-4, 5):
            for column in range(-4, 5):
                a, b = float(before[y + row, x + column]), float(after[v + row, u + column])
                sum_a, sum_b, aa, bb, ab = sum_a + a, sum_b + b, aa + a * a, bb + b * b, ab + a * b
        similar[i] = 81 * ab - sum_a * sum_b > 0.6 * np.sqrt((81 * aa - sum_a**2) * (81 * bb - sum_b**2))
    return similar


@jit(fastmath=True)
def _select_corners(grey: np.ndarray, mask: np.ndarray, free: np.ndarray, cell: int) -> np.ndarray:
    """Maximise the Shi-Tomasi score over 6x6 pixels, at every third pixel of the `free` cells only."""
    corners, count = np.empty((free.size, 2)), 0
    blocks = cell // 3 + 1
    sums = np.empty((blocks, blocks, 3), np.int32)
    for index in range(free.size):
        if not free[index // free.shape[1], index % free.shape[1]]:
            continue
        top, left = max(index // free.shape[1] * cell - 1, 3), max(index % free.shape[1] * cell - 1, 3)
        best = MIN_EIGENVALUE * 36 * 4
        found = False
        for row in range(min(blocks, (grey.shape[0] - 3 - top) // 3)):
            for column in range(min(blocks, (grey.shape[1] - 3 - left) // 3)):
                y, x = top + 3 * row, left + 3 * column
                xx = xy = yy = np.int32(0)
                for v in range(y, y + 3):
                    for u in range(x, x + 3):
                        dx = np.int32(grey[v, u + 1]) - np.int32(grey[v, u - 1])
                        dy = np.int32(grey[v + 1, u]) - np.int32(grey[v - 1, u])
                        xx, xy, yy = xx + dx * dx, xy + dx * dy, yy + dy * dy
                sums[row, column, 0], sums[row, column, 1], sums[row, column, 2] = xx, xy, yy
                if row == 0 or column == 0 or not mask[y, x]:
                    continue
                a = b = c = 0.0
                for v in range(row - 1, row + 1):
                    for u in range(column - 1, column + 1):
                        a, b, c = a + sums[v, u, 0], b + sums[v, u, 1], c + sums[v, u, 2]
                eigenvalue = (a + c - np.sqrt((a - c) ** 2 + 4 * b * b)) / 2
                if eigenvalue > best and eigenvalue > 0.04 * (a + c):  # reject edges (aperture problem)
                    best, found, corners[count, 0], corners[count, 1] = eigenvalue, True, x, y
        count += found
    return corners[:count]
