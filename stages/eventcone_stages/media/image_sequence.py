"""A directory of numbered images, read like a video file."""

from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from eventcone_stages.errors import InputError
from eventcone_stages.media.image import ArrayImage, Size, check_size
from eventcone_stages.media.names import find_numbered_images, parse_clock_s, parse_numbers
from eventcone_stages.messages import Picture

DEFAULT_FPS = 10.0
"""Images state no rate. This is KITTI's, the commonest among such directories."""


class ImageSequence:
    """The same attributes and methods as `VideoFile`."""

    stream_count = 1
    seekable = True
    has_telemetry = False
    has_valid_fps = True
    has_monotonic_timestamps = True

    def __init__(self, path: Path, fps: float | None = None) -> None:
        self.path, self.fps = path, fps or DEFAULT_FPS
        self.metadata: dict[str, str] = {}
        self._files = find_numbered_images(path)
        self._unreadable: set[str] = set()
        if not self._files:
            raise InputError(f"{path}: this directory is not a sequence of numbered images, such as 0001.png, 0002.png")
        first = next((pixels for pixels in map(self._read_image, self._files) if pixels is not None), None)
        if first is None:
            raise InputError(f"{path}: none of its {len(self._files)} images can be read")
        self.size: Size = (first.shape[1], first.shape[0])
        self._times_s = _compute_frame_numbers(self._files) / self.fps
        self.frame_count, self.duration_s = len(self._files), float(self._times_s[-1]) + 1 / self.fps

    def read_images(self, size: Size, start_s: float = 0.0) -> Iterator[tuple[float | None, Picture]]:
        """Yield (time, image of (width, height) `size`) from `start_s` on."""
        for index in range(int(np.searchsorted(self._times_s, start_s - 1e-6)), len(self._files)):
            if (pixels := self._read_image(self._files[index])) is not None:
                yield float(self._times_s[index]), ArrayImage(pixels, size)

    def peek_first_image(self) -> Picture | None:
        """Return the first image that can be read."""
        return next((image for _, image in self.read_images(self.size)), None)

    def get_warning(self) -> str | None:
        """Describe the errors that reading found, or return None."""
        if not self._unreadable:
            return None
        return f"{len(self._unreadable)} of its images cannot be read, first {min(self._unreadable)}"

    def close(self) -> None:
        """Nothing is held open."""

    def _read_image(self, file: Path) -> np.ndarray | None:
        try:
            pixels = cv2.imdecode(np.fromfile(file, np.uint8), cv2.IMREAD_COLOR)
        except OSError, cv2.error:
            pixels = None
        if pixels is None:
            self._unreadable.add(file.name)
        else:
            check_size((pixels.shape[1], pixels.shape[0]), file)
        return pixels


def _compute_frame_numbers(files: list[Path]) -> np.ndarray:
    """Return the (N,) frame numbers of `files`. Among consecutive names, a missing number is a dropped frame."""
    steps = np.diff([float(parse_numbers(file)[-1]) for file in files])
    if len(steps) and np.median(steps) == 1 and steps.min() > 0 and parse_clock_s(files[0]) is None:
        return np.r_[0, steps.cumsum()]
    return np.arange(len(files), dtype=float)
