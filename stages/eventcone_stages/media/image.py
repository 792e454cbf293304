"""Pixels that are converted only at the sizes that stages ask for.

A decoded frame stays in its own YUV planes. Each plane is halved until it is near the target size, and the halvings are
shared between sizes; only the small result is turned into colour. At 1080p that takes half the time of a general
scaler, and brightness alone needs no conversion at all.
"""

import threading
from dataclasses import dataclass
from functools import cached_property

import av
import cv2
import numpy as np
from av.video.plane import VideoPlane
from av.video.reformatter import VideoReformatter

from eventcone_stages.errors import InputError
from eventcone_stages.messages import Picture

Size = tuple[int, int]
Rectangle = tuple[int, int, int, int]
"""Left, top, right and bottom in pixels; the last two are exclusive."""

MAX_SIDE = 8192
"""Pixels. It admits 8K video either way up, and keeps one frame within about 100 MB."""

_PLANAR_FORMATS = {f"yuv{full}{chroma}p" for full in ("", "j") for chroma in ("420", "422", "444")}


def check_size(size: Size, name: object) -> None:
    """Raise an `InputError` about the input `name` if a side of `size` exceeds `MAX_SIDE`."""
    if max(size) > MAX_SIDE:
        raise InputError(f"{name}: the image is {size[0]}x{size[1]}, and the limit is {MAX_SIDE} pixels a side")


@dataclass(frozen=True)
class Orientation:
    """The display transform of a stored image: first transpose the axes, then mirror them."""

    transpose: bool = False
    flip_x: bool = False
    flip_y: bool = False

    def swap_axes(self, size: Size) -> Size:
        """Convert a stored (width, height) `size` to the displayed one, or the reverse."""
        return (size[1], size[0]) if self.transpose else size

    def orient_pixels(self, pixels: np.ndarray) -> np.ndarray:
        """Return the stored `pixels` as they are displayed."""
        if self.transpose:
            pixels = cv2.transpose(pixels)
        if self.flip_x or self.flip_y:
            pixels = cv2.flip(pixels, -1 if self.flip_x and self.flip_y else int(self.flip_x))
        return pixels


class _Pyramid:
    """One array at any size, without aliasing."""

    def __init__(self, pixels: np.ndarray) -> None:
        self._levels, self.size = [pixels], (pixels.shape[1], pixels.shape[0])

    def get_resized(self, size: Size) -> np.ndarray:
        level = self._get_nearest_level(size)
        return level if level.shape[1::-1] == size else cv2.resize(level, size)

    def resize_into(self, target: np.ndarray) -> None:
        """Resize the array directly into `target`."""
        size = target.shape[1], target.shape[0]
        cv2.resize(self._get_nearest_level(size), size, dst=target)

    def _get_nearest_level(self, size: Size) -> np.ndarray:
        depth, level = 0, self._levels[0]
        while level.shape[1] >= 2 * size[0] and level.shape[0] >= 2 * size[1]:
            depth += 1
            if depth == len(self._levels):  # at a factor of two, bilinear is the mean of four pixels
                self._levels.append(cv2.resize(level, (level.shape[1] // 2, level.shape[0] // 2)))
            level = self._levels[depth]
        return level


class _CachedImage:
    """Converts to each size and colour mode once, whichever thread requests it first."""

    def __init__(self, size: Size) -> None:
        self.size = size
        self._cache: dict[tuple[bool, Size], np.ndarray] = {}
        self._lock = threading.Lock()

    def bgr(self, size: Size | None = None) -> np.ndarray:
        """A read-only (height, width, 3) uint8 array of `size` (width, height); by default, the frame's own."""
        return self._get_pixels(True, size)

    def grey(self, size: Size | None = None) -> np.ndarray:
        """The same as a (height, width) array of brightness."""
        return self._get_pixels(False, size)

    def make_compact_copy(self, max_pixels: int) -> _CachedImage:
        """Return a copy for buffering, with no cached conversions and at most `max_pixels` pixels."""
        raise NotImplementedError

    def _get_pixels(self, is_colour: bool, size: Size | None) -> np.ndarray:
        key = (is_colour, (int(size[0]), int(size[1])) if size else self.size)
        if key not in self._cache:
            with self._lock:
                if key not in self._cache:
                    pixels = self._convert_pixels(*key)
                    pixels.flags.writeable = False
                    self._cache[key] = pixels
        return self._cache[key]

    def _convert_pixels(self, is_colour: bool, size: Size) -> np.ndarray:
        raise NotImplementedError


class ArrayImage(_CachedImage):
    """An image over a copy of a (height, width) grey, (height, width, 3) BGR or BGRA uint8 array."""

    def __init__(self, array: np.ndarray, size: Size | None = None) -> None:
        pixels = np.asarray(array)
        if pixels.dtype != np.uint8 or pixels.shape[2:] not in ((), (1,), (3,), (4,)) or pixels.ndim < 2:
            raise InputError(f"an image must be a grey or BGR array of uint8, not {pixels.dtype} {pixels.shape}")
        if not pixels.size:
            raise InputError(f"an image of shape {pixels.shape} has no pixels")
        check_size((pixels.shape[1], pixels.shape[0]), "the array")
        super().__init__(size or (pixels.shape[1], pixels.shape[0]))
        if pixels.ndim == 3:
            pixels = pixels[..., 0] if pixels.shape[2] == 1 else pixels[..., :3]
        self._pyramid = _Pyramid(pixels.copy())

    def make_compact_copy(self, max_pixels: int) -> ArrayImage:
        return ArrayImage(self._pyramid.get_resized(_limit_size(self.size, max_pixels)), self.size)

    def _convert_pixels(self, is_colour: bool, size: Size) -> np.ndarray:
        pixels = self._pyramid.get_resized(size)
        if is_colour == (pixels.ndim == 3):
            return pixels
        return cv2.cvtColor(pixels, cv2.COLOR_GRAY2BGR if is_colour else cv2.COLOR_BGR2GRAY)


class CroppedImage(_CachedImage):
    """The `bounds` of a `source` image of `source_size`. The region `blank`, relative to `bounds`, is a uniform grey."""

    def __init__(self, source: Picture, source_size: Size, bounds: Rectangle, blank: Rectangle | None = None) -> None:
        super().__init__((bounds[2] - bounds[0], bounds[3] - bounds[1]))
        self._source, self._source_size, self._bounds, self._blank = source, source_size, bounds, blank

    def make_compact_copy(self, max_pixels: int) -> ArrayImage:
        return ArrayImage(self._convert_pixels(True, _limit_size(self.size, max_pixels)), self.size)

    def _convert_pixels(self, is_colour: bool, size: Size) -> np.ndarray:
        scale = np.divide(size, self.size)
        width, height = np.rint(scale * self._source_size).astype(int).tolist()
        left, top = np.minimum(np.rint(scale * self._bounds[:2]).astype(int), (width - size[0], height - size[1]))
        source = (self._source.bgr if is_colour else self._source.grey)((width, height))
        pixels = source[top : top + size[1], left : left + size[0]].copy()
        if self._blank:
            left, top = np.floor(scale * self._blank[:2] - 1).astype(int).clip(0)  # scaling blurs its border
            right, bottom = np.ceil(scale * self._blank[2:] + 1).astype(int)
            pixels[top:bottom, left:right] = 128
        return pixels


class ConverterCache(threading.local):
    """FFmpeg's colour converters, kept from frame to frame because setting one up costs more than running it."""

    def __init__(self) -> None:
        self._reformatters: dict[tuple[int, int, str], VideoReformatter] = {}

    def convert_frame(self, frame: av.VideoFrame, pixel_format: str, **options: str) -> av.VideoFrame:
        """Return `frame` in `pixel_format`. `options` are those of `VideoReformatter.reformat`."""
        key = (frame.width, frame.height, pixel_format)
        if key not in self._reformatters:
            if len(self._reformatters) > 16:
                self._reformatters.clear()
            self._reformatters[key] = VideoReformatter()
        return self._reformatters[key].reformat(frame, format=pixel_format, threads=1, **options)  # type: ignore[arg-type]


class _PlanarImage(_CachedImage):
    """Y, U and V planes as they are stored, shown upright at `size`."""

    _pyramids: list[_Pyramid]
    _pixel_format: tuple[str, int, int]
    """FFmpeg's 4:2:0 layout, colour space and range for them."""

    def __init__(self, size: Size, orientation: Orientation, converters: ConverterCache) -> None:
        super().__init__(size)
        self._orientation, self._converters = orientation, converters

    def make_compact_copy(self, max_pixels: int) -> _PlanarImage:
        """In NumPy's arrays. glibc does not reuse the aligned blocks of FFmpeg's frames, so the heap would grow."""
        copy = _PlanarImage(self.size, self._orientation, self._converters)
        with self._lock:
            width, height = size = _limit_size(self._get_stored_size(), max_pixels)
            sizes = size, *[((width + 1) // 2, (height + 1) // 2)] * 2
            planes = [pyramid.get_resized(size) for pyramid, size in zip(self._pyramids, sizes, strict=True)]
            copy._pyramids, copy._pixel_format = [_Pyramid(plane) for plane in planes], self._pixel_format
        return copy

    def _get_stored_size(self) -> Size:
        return self._pyramids[0].size

    def _convert_pixels(self, is_colour: bool, size: Size) -> np.ndarray:
        stored_size = self._orientation.swap_axes(size)
        if not is_colour:
            return self._orientation.orient_pixels(self._pyramids[0].get_resized(stored_size))
        bgr = self._converters.convert_frame(self._make_yuv_frame(stored_size), "bgr24").to_ndarray()
        return self._orientation.orient_pixels(bgr.copy())  # out of FFmpeg's frame, as in `kept`

    def _make_yuv_frame(self, size: Size) -> av.VideoFrame:
        frame = av.VideoFrame(*size, self._pixel_format[0])
        frame.colorspace, frame.color_range = self._pixel_format[1:]
        for pyramid, plane in zip(self._pyramids, frame.planes, strict=True):
            pyramid.resize_into(_view_plane(plane))
        return frame


class DecodedImage(_PlanarImage):
    """A decoder's frame. Of an interlaced frame it uses one field, which avoids combing."""

    def __init__(
        self, frame: av.VideoFrame, size: Size, orientation: Orientation, converters: ConverterCache, first_field: int = 0
    ) -> None:
        super().__init__(size, orientation, converters)
        self._decoded = frame
        self._rows = slice(first_field, None, 2) if frame.interlaced_frame else slice(None)

    @cached_property
    def _planar(self) -> av.VideoFrame:
        if self._decoded.format.name in _PLANAR_FORMATS:
            return self._decoded
        if self._decoded.format.name.startswith(("yuv", "nv", "p0")):
            return self._converters.convert_frame(self._decoded, "yuv420p")
        return self._converters.convert_frame(self._decoded, "yuv444p", dst_colorspace="itu601", dst_color_range="JPEG")

    @cached_property
    def _pyramids(self) -> list[_Pyramid]:  # type: ignore[override]
        return [_Pyramid(_view_plane(plane)[self._rows]) for plane in self._planar.planes]

    @cached_property
    def _pixel_format(self) -> tuple[str, int, int]:  # type: ignore[override]
        frame = self._planar
        return "yuvj420p" if frame.format.name.startswith("yuvj") else "yuv420p", frame.colorspace, frame.color_range

    def _get_stored_size(self) -> Size:
        return self._decoded.width, self._decoded.height

    def _make_yuv_frame(self, size: Size) -> av.VideoFrame:
        is_unchanged = size == self._get_stored_size() and not self._decoded.interlaced_frame
        return self._planar if is_unchanged else super()._make_yuv_frame(size)


def _limit_size(size: Size, max_pixels: int) -> Size:
    scale = (max_pixels / (size[0] * size[1])) ** 0.5
    return size if scale >= 1 else (max(int(size[0] * scale / 2) * 2, 2), max(int(size[1] * scale / 2) * 2, 2))


def _view_plane(plane: VideoPlane) -> np.ndarray:
    """Return an 8-bit `plane` as a (height, width) array, without a copy."""
    pixels = np.frombuffer(plane, np.uint8)
    return pixels.reshape(-1, plane.line_size)[: plane.height, : plane.width]


def scale_to_pixel_count(size: Size, max_pixels: int) -> Size:
    """Return the (width, height) `size`, reduced to about `max_pixels` if larger, with even sides."""
    scale = min((max_pixels / (size[0] * size[1])) ** 0.5, 1.0)
    return max(round(size[0] * scale / 2) * 2, 2), max(round(size[1] * scale / 2) * 2, 2)
