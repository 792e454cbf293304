"""The source stage for images that the caller supplies as arrays."""

import math
from collections.abc import Iterator
from typing import Any

from pydantic import PositiveFloat

from eventcone_stages.contract import Source
from eventcone_stages.errors import InputError, UsageError
from eventcone_stages.media.image import ArrayImage
from eventcone_stages.messages import Frame, Stamp


class FrameSequence:
    """Converts consecutive arrays to frames, with the size of the first and times since the first."""

    def __init__(self) -> None:
        self._count, self._first_s, self._last_s = 0, 0.0, -math.inf
        self._size: tuple[int, int] | None = None

    def add_array(self, time_s: float, array: Any) -> Frame:
        """Return the next frame, with a copy of `array`. An `InputError` leaves the sequence unchanged."""
        if not self._last_s < time_s < math.inf:
            raise InputError(f"image {self._count} has time_s={time_s}; timestamps must be finite and increase")
        image = ArrayImage(array, self._size)
        if self._size is None:
            self._size, self._first_s = image.size, time_s
        stamp = Stamp(self._count, time_s - self._first_s, offset_s=time_s - self._first_s)
        self._count, self._last_s = self._count + 1, time_s
        return Frame(stamp, self._size, image)


class ArraySource(Source):
    """Frames from arrays. Each is copied, so the caller may reuse its buffer."""

    pictures: Any
    """An iterator over BGR, BGRA or grey uint8 arrays, over (time_s, array) pairs, or over frames."""
    fps: PositiveFloat | None = None
    """The frame rate of arrays that have no timestamp."""

    def read(self) -> Iterator[Frame]:
        sequence = FrameSequence()
        for index, item in enumerate(self.pictures):
            yield item if isinstance(item, Frame) else sequence.add_array(*self._split_timestamp(index, item))

    def _split_timestamp(self, index: int, item: Any) -> tuple[float, Any]:
        if isinstance(item, tuple):
            return float(item[0]), item[1]
        if self.fps is None:
            raise UsageError("speeds require timestamps: pass fps=..., or each image as a (time_s, array) pair")
        return index / self.fps, item
