"""Aligns consecutive clips of a trip in time.

Cameras repeat about a second at each cut, or lose a little, and their clocks count whole seconds. So the images decide,
and the clocks are used only when nothing moves or much time has passed.
"""

from collections import deque
from dataclasses import dataclass

import numpy as np

from eventcone_stages.messages import Picture

MAX_OVERLAP_S = 6.0
"""Cameras offer overlaps of up to 5 s."""
CLOCK_TOLERANCE_S = 2.5
"""Two clocks that count whole seconds, and a moment to open the next file."""
THUMBNAIL_SIZE = (64, 36)
COMPRESSION_NOISE = 1.5
"""The mean squared difference between thumbnails of one image, compressed twice."""
_STRIDE = 3  # frames; a cut that changes the image more than these do has lost some


@dataclass(frozen=True)
class ClipBoundary:
    """Where the next clip's first frame belongs."""

    time_s: float
    """On the trip's time line. If that is not after the last frame shown, the clip starts with repeats."""
    continuous: bool


class ClipConcatenator:
    """Stores the end of a clip, to align the start of the next."""

    def __init__(self) -> None:
        self._tail: deque[tuple[float, np.ndarray]] = deque()
        self._overlap_s: float | None = None

    def add_tail_frame(self, time_s: float, image: Picture) -> None:
        """Store the `image` at `time_s`, which may be among the last of its clip."""
        self._tail.append((time_s, image.grey(THUMBNAIL_SIZE).astype(np.float32)))
        while time_s - self._tail[0][0] > MAX_OVERLAP_S:
            self._tail.popleft()

    def find_boundary(
        self, first_image: Picture, next_s: float, clock_gap_s: float | None, has_missing_clip: bool
    ) -> ClipBoundary:
        """Align a clip by its `first_image`, which an exact cut would put at `next_s`.

        The clocks put it `clock_gap_s` later. `has_missing_clip` means that a clip between the two could not be read.
        """
        tail, self._tail = list(self._tail), deque()
        gap_s = clock_gap_s or 0.0
        discontinuity = ClipBoundary(next_s + max(gap_s, 0.0), False)
        if len(tail) <= _STRIDE:
            return discontinuity if gap_s > CLOCK_TOLERANCE_S or has_missing_clip or not tail else ClipBoundary(next_s, True)
        thumbnails = np.array([thumbnail for _, thumbnail in tail])
        distances = _compute_distance(thumbnails, first_image.grey(THUMBNAIL_SIZE))
        moving = _compute_distance(thumbnails, thumbnails[-1]).max() > COMPRESSION_NOISE
        if gap_s > CLOCK_TOLERANCE_S and not (moving and is_clock_change(gap_s)):
            return discontinuity
        if (repeat_index := _find_repeated_frame(thumbnails, distances)) is not None:
            self._overlap_s = next_s - tail[repeat_index][0]
            return ClipBoundary(tail[repeat_index][0], True)
        has_lost_frames = distances[-1] > COMPRESSION_NOISE + 1.5 * _compute_distance(thumbnails[-1], thumbnails[-1 - _STRIDE])
        if has_lost_frames or (has_missing_clip and (clock_gap_s is None or gap_s > 0.5)):
            return discontinuity
        if moving:
            self._overlap_s = 0.0
        elif self._overlap_s is None and -MAX_OVERLAP_S < gap_s < 0:
            return ClipBoundary(next_s + round(gap_s), True)
        return ClipBoundary(next_s - (self._overlap_s or 0.0), True)


def is_clock_change(difference_s: float) -> bool:
    """Whether `difference_s` between two times at a cut is the hour of daylight saving."""
    return abs(difference_s - 3600) <= MAX_OVERLAP_S


def _compute_distance(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.square(first - second).mean(axis=(-2, -1))


def _find_repeated_frame(thumbnails: np.ndarray, distances: np.ndarray) -> int | None:
    """Return the index of the thumbnail that the new frame repeats, being much closer than a successor would be."""
    best = len(distances) - 1 - int(distances[::-1].argmin())
    step = _compute_distance(thumbnails[best], thumbnails[best - 1 if best else 1])
    if distances[best] < step / 4:
        return best
    return best if distances[best] < min(COMPRESSION_NOISE, distances[-1] / 2) else None
