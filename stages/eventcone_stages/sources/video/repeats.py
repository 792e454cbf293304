"""Drops the frames that only repeat a moving camera's image: padding to a higher frame rate, and a frozen image.

An empty scene and a standing vehicle repeat their image too, and those frames are kept. The difference is that a
repeat interrupts motion across the whole image, whereas a vehicle decelerates and traffic leaves a known background.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from math import inf

import cv2
import numpy as np

from eventcone_stages.media.timestamps import MAX_GAP_S
from eventcone_stages.messages import Frame

THUMBNAIL_SIZE = (64, 36)
MAX_REPEAT_RATIO = 0.15
"""A repeat's mean difference, which is compression noise, relative to that of the preceding step."""
MAX_NOISE_LEVELS, MAX_OUTLIER_FRACTION = 4, 0.003
"""A repeat differs by more grey levels in at most this fraction of the thumbnail: a burnt-in clock."""
MIN_CHANGE_LEVELS, MIN_CHANGED_FRACTION = 2, 0.03
STRIP_COUNT, MIN_CHANGED_STRIP_COUNT = 8, 6
"""Camera motion changes that fraction of the thumbnail by more than these grey levels, in most vertical strips."""
MAX_BUFFERED_COUNT = 12
"""The repeats that are buffered until the next image shows whether the motion continues: 5 images a second at 60 fps."""
STEADY_STEP_COUNT, MIN_STEADY_RATIO = 3, 0.6
"""An image is frozen only after these steps of motion, the last of which is at least this fraction of the largest."""


@dataclass(frozen=True)
class _Difference:
    """The absolute difference between two thumbnails, in grey levels."""

    levels: np.ndarray

    @property
    def mean(self) -> float:
        return cv2.mean(self.levels)[0]

    @property
    def is_motion(self) -> bool:
        counts = (self.levels > MIN_CHANGE_LEVELS).sum(axis=0).reshape(STRIP_COUNT, -1).sum(axis=1)
        is_widespread = np.count_nonzero(counts) >= MIN_CHANGED_STRIP_COUNT
        return bool(is_widespread and counts.sum() >= MIN_CHANGED_FRACTION * self.levels.size)

    def is_repeat(self, step_mean: float) -> bool:
        max_outlier_count = MAX_OUTLIER_FRACTION * self.levels.size
        return self.mean <= MAX_REPEAT_RATIO * step_mean and int((self.levels > MAX_NOISE_LEVELS).sum()) <= max_outlier_count


class RepeatFilter:
    """Filters one stream of frames. The remaining frames keep their indices and times."""

    def __init__(self) -> None:
        self.dropped_count = 0
        self._reference: np.ndarray | None = None
        """The thumbnail of the last distinct image."""
        self._background: np.ndarray | None = None
        """The thumbnail of the last image that did not result from motion."""
        self._step_means: deque[float] = deque(maxlen=STEADY_STEP_COUNT)
        """The mean differences of the latest consecutive steps of motion."""
        self._distinct_count = 0
        """The consecutive images without a repeat."""
        self._buffer: list[Frame] = []
        self._is_frozen = False

    def filter_frames(self, frames: Iterable[Frame]) -> Iterator[Frame]:
        """Yield `frames` without the repeats. A new segment starts after an image was frozen for over `MAX_GAP_S`."""
        added_segment_count, previous, previous_dropped_count = 0, None, 0
        for frame in self._drop_repeats(frames):
            if previous and previous.segment == frame.stamp.segment and self.dropped_count > previous_dropped_count:
                added_segment_count += frame.stamp.time_s - previous.time_s > MAX_GAP_S
            previous, previous_dropped_count = frame.stamp, self.dropped_count
            if added_segment_count:
                frame = replace(frame, stamp=replace(previous, segment=previous.segment + added_segment_count))
            yield frame

    def _drop_repeats(self, frames: Iterable[Frame]) -> Iterator[Frame]:
        for frame in frames:
            assert frame.picture is not None
            thumbnail = frame.picture.grey(THUMBNAIL_SIZE)
            if self._reference is None:
                self._reference = thumbnail
                yield frame
                continue
            difference = _Difference(cv2.absdiff(thumbnail, self._reference))
            if self._is_repeat(difference):
                yield from self._add_repeat(frame)
                continue
            is_motion = difference.is_motion
            yield from self._flush_buffer(is_motion and difference.mean * MAX_REPEAT_RATIO >= self._get_noise_mean())
            self._reference, self._is_frozen = thumbnail, False
            if is_motion:
                self._step_means.append(difference.mean)
            else:
                self._mark_static()
            yield frame
        yield from self._flush_buffer(self.dropped_count > 0)

    def _is_repeat(self, difference: _Difference) -> bool:
        """Only an image that resulted from motion, or the very first, has repeats."""
        if self._step_means:
            return difference.is_repeat(self._step_means[-1])
        return self._background is None and difference.is_repeat(inf)

    def _get_noise_mean(self) -> float:
        """Return the mean difference between the last buffered repeat and its original."""
        if not self._buffer or (image := self._buffer[-1].picture) is None or self._reference is None:
            return 0.0
        return _Difference(cv2.absdiff(image.grey(THUMBNAIL_SIZE), self._reference)).mean

    def _add_repeat(self, frame: Frame) -> list[Frame]:
        """Buffer or drop `frame`, and return the buffered frames if they turn out to show a static scene."""
        if self._is_frozen:
            self.dropped_count += 1
            return []
        self._buffer.append(frame)
        if len(self._buffer) <= MAX_BUFFERED_COUNT:
            return []
        self._is_frozen = self._has_steady_motion()
        if not self._is_frozen:
            self._mark_static()
        return self._flush_buffer(self._is_frozen)

    def _has_steady_motion(self) -> bool:
        means = self._step_means
        if len(means) < STEADY_STEP_COUNT or means[-1] < MIN_STEADY_RATIO * max(means) or self._reference is None:
            return False
        return self._background is None or _Difference(cv2.absdiff(self._reference, self._background)).is_motion

    def _mark_static(self) -> None:
        self._step_means.clear()
        self._background = self._reference

    def _flush_buffer(self, should_drop: bool) -> list[Frame]:
        """Empty the buffer, and return its frames unless `should_drop`.

        An isolated repeat, as from a conversion of 25 to 30 fps, is kept: without it the time steps are as uneven.
        """
        frames, self._buffer = self._buffer, []
        is_isolated = len(frames) == 1 and self._distinct_count > 1
        self._distinct_count = 0 if frames else self._distinct_count + 1
        if not should_drop or is_isolated:
            return frames
        self.dropped_count += len(frames)
        return []
