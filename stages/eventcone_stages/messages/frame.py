"""One frame of the stream, with its timestamp and GPS position."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from eventcone_stages.messages.base import Message


@dataclass(frozen=True)
class Fix:
    """The GPS reading at a frame's time."""

    latitude_deg: float
    longitude_deg: float
    speed_mps: float
    course_deg: float
    """Clockwise from north; NaN when stationary."""


@dataclass(frozen=True)
class Stamp:
    """Identifies the frame that a message refers to."""

    index: int
    """The tick index, from 0."""
    time_s: float
    """Time since the first frame, from the timestamps. Strictly increasing."""
    segment: int = 0
    """Incremented at each permanent timestamp discontinuity; no motion is continuous across segments."""
    source: str = ""
    """The file that contains the frame."""
    offset_s: float = 0.0
    """The playback position of the frame in that file."""
    utc_s: float | None = None
    """UTC in seconds since 1970, if the recording provides it."""
    utc_origin: str = ""
    """The origin of `utc_s`: "gps", "metadata", "file name" or "option"."""
    fix: Fix | None = None
    rate_assumed: bool = False
    """Neither the input nor the user gave a frame rate, so `time_s` supports no speed."""
    acceleration_g: float | None = None
    """The accelerometer's peak deviation from its resting vector within 0.5 s of the frame, in g; None with no sample.
    It has no direction, so a pothole and a collision differ only in size. A sensor logged at 1 Hz misses most peaks."""


class Picture(Protocol):
    """An upright image with square pixels, converted lazily at the requested sizes. Thread-safe."""

    def bgr(self, size: tuple[int, int] | None = None) -> np.ndarray:
        """Return a read-only (height, width, 3) uint8 array of `size` (width, height), by default the frame's size."""

    def grey(self, size: tuple[int, int] | None = None) -> np.ndarray:
        """Return a (height, width) array of `size`: the unscaled luma plane, so often in the range 16 to 235."""

    def make_compact_copy(self, max_pixels: int) -> Picture:
        """Return a compact copy for buffering, with no cached conversions and at most `max_pixels` pixels."""


@dataclass(frozen=True, eq=False)
class Frame(Message):
    """One tick of the source."""

    stamp: Stamp
    size: tuple[int, int]
    """Width and height, which all pixel coordinates refer to. Constant over a run: later sizes are scaled to it."""
    picture: Picture | None
    """None in a run from recorded detections with no video."""


@dataclass(frozen=True, eq=False)
class GatedFrame(Frame):
    """A frame that a `change_gate` passed."""

    is_idle: Callable[[Frame], bool]
    """Whether the gate would skip a later frame. It has no mutable state, so any thread may call it."""
