"""The vanishing point of the road, from the radial streaks that driving leaves in a time-averaged image.

Lane lines, dashes, kerbs and wheel tracks average into lines through that point. Reflections and raindrops do not.
"""

import cv2
import numpy as np

from eventcone_stages.core.jit import jit

SLOPES = (0.25, 6.0)
"""The range of a voting line's |dx / dy|. Steeper lines are poles, and flatter ones the horizon or the ego hood."""
MIN_COHERENCE = 0.7
"""Of the structure tensor: a lower one is a corner or texture."""
MEMORY = 0.6
"""The weight that earlier votes keep at each vote, so that the point follows a change of slope or of the mount."""
FIRST_VOTE_S, VOTE_INTERVAL_S = 0.35, 1.0
CHANGE_GAIN = 2.0
"""The mean change has less contrast than the mean image, but contains nothing that is static."""
MIN_VOTES = 8.0
PRIOR_SIGMAS_PX = (40.0, 25.0)
"""Far from the expected pixel, a peak needs twice the votes."""


class VanishingPoint:
    """Averages images, and votes with their edges."""

    def __init__(self) -> None:
        self.pixel: np.ndarray | None = None
        """(2,), or None if too few lines meet."""
        self._sums: list[np.ndarray] = []
        self._votes: np.ndarray | None = None
        """(2, height, width), from lines to the left and to the right of the point."""
        self._image_count, self._remaining_s = 0, FIRST_VOTE_S

    def update(self, image: np.ndarray, change: np.ndarray, duration_s: float, expected: np.ndarray) -> None:
        """Add a float32 `image` and its `change` over `duration_s`. `expected` (2,) is the prior pixel."""
        top = len(image) // 3
        self._sums = self._sums or [np.zeros_like(image[top:]) for _ in range(2)]
        self._sums[0] += image[top:]
        self._sums[1] += np.abs(change[top:])
        self._image_count, self._remaining_s = self._image_count + 1, self._remaining_s - duration_s
        if self._remaining_s > 0:
            return
        self._votes = np.zeros((2, *image.shape), np.float32) if self._votes is None else MEMORY * self._votes
        for total, gain in zip(self._sums, (1, CHANGE_GAIN), strict=True):
            dx, dy = (cv2.Sobel(total, -1, x, 1 - x, ksize=5, scale=gain / 128 / self._image_count) for x in (1, 0))
            tensor = (cv2.GaussianBlur(cv2.pyrDown(product), (5, 5), 0) for product in (dx * dx, dx * dy, dy * dy))
            _cast_votes(*tensor, top, self._votes)
        self.pixel = _find_peak(self._votes, expected)
        self._sums, self._image_count, self._remaining_s = [], 0, FIRST_VOTE_S if self.pixel is None else VOTE_INTERVAL_S


def _find_peak(votes: np.ndarray, expected: np.ndarray) -> np.ndarray | None:
    left, right = (cv2.GaussianBlur(side, (11, 7), 2.5, sigmaY=1.5) for side in votes)
    x_prior, y_prior = (
        np.exp(-0.5 * ((np.arange(count, dtype=np.float32) - float(mean)) / sigma) ** 2)
        for count, mean, sigma in zip(left.shape[::-1], expected, PRIOR_SIGMAS_PX, strict=True)
    )
    _, peak, _, pixel = cv2.minMaxLoc(cv2.sqrt(left * right) * (0.5 + 0.5 * y_prior[:, None] * x_prior))
    return np.array(pixel, float) if peak > MIN_VOTES else None


@jit(fastmath=True)
def _cast_votes(xx: np.ndarray, xy: np.ndarray, yy: np.ndarray, top: int, votes: np.ndarray) -> None:
    """Extend each edge of the half-resolution structure tensor, which starts at row `top`, upwards through `votes`."""
    _, height, width = votes.shape
    for row in range(xx.shape[0]):
        for column in range(1, xx.shape[1] - 1):
            a, b, c = xx[row, column], xy[row, column], yy[row, column]
            anisotropy = np.sqrt((a - c) ** 2 + 4 * b * b)
            coherence = anisotropy / (a + c + 0.02)
            if coherence < MIN_COHERENCE:
                continue
            slope = -2 * b / (a - c + anisotropy + 1e-9)
            if not SLOPES[0] < abs(slope) < SLOPES[1]:
                continue
            weight, y, side = coherence**6 * min(np.sqrt(anisotropy), 2.0), top + 2 * row, votes[int(slope > 0)]
            for v in range(y - 6, max(y - height // 2, 0), -1):
                u = 2 * column + slope * (v - y)
                if not 0 <= u < width - 1:
                    break
                side[v, int(u)] += weight * (1 - u + int(u))
                side[v, int(u) + 1] += weight * (u - int(u))
