"""Colours, text and lines. Colours are (blue, green, red)."""

import threading
from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache
from typing import Any

import cv2
import numpy as np

Colour = tuple[int, int, int]

DARK: Colour = (28, 22, 18)
WHITE: Colour = (245, 243, 240)
MUTED: Colour = (165, 152, 140)
ALERT: Colour = (70, 70, 255)
PALETTE: tuple[Colour, ...] = (
    *((255, 205, 60), (60, 190, 255), (140, 235, 90), (215, 130, 255), (90, 240, 245)),
    *((255, 160, 170), (120, 145, 255), (215, 240, 80), (70, 235, 185), (255, 215, 175)),
)
"""All light, so that dark text is legible on them and they contrast with asphalt. Neighbours differ in hue."""
TEXT_PX = 13
_SUBPIXEL_BITS = 3
_MAX_COORDINATE_PX = 1e5


class _ThreadFont(threading.local):
    """A `FontFace` holds its current size, so threads that share one draw glyphs at each other's sizes."""

    @cached_property
    def face(self) -> Any:
        return cv2.FontFace("sans")


_FONT = _ThreadFont()


def get_track_colour(track_id: int) -> Colour:
    """Return the colour of `track_id`, which is the same in every image."""
    return PALETTE[(track_id - 1) % len(PALETTE)]


def blend_colours(colour: Colour, other: Colour, fraction: float) -> Colour:
    """Return `colour` blended with this `fraction` of `other`."""
    blue, green, red = (round(a + fraction * (b - a)) for a, b in zip(colour, other, strict=True))
    return blue, green, red


def draw_text(bgr: np.ndarray, text: str, origin: tuple[float, float], colour: Colour, size_px: int = TEXT_PX) -> None:
    """Draw one line of `text` into `bgr`, with its baseline starting at the pixel `origin`."""
    cv2.putText(bgr, text, (int(origin[0]), int(origin[1])), colour, _FONT.face, size_px, 500)


@lru_cache(maxsize=4096)
def measure_text_width(text: str, size_px: int = TEXT_PX) -> int:
    """Return the width of `text` in pixels."""
    return cv2.getTextSize((0, 0), text, (0, 0), _FONT.face, size_px, 500)[2]


def draw_polylines(bgr: np.ndarray, lines: Iterable[np.ndarray], colour: Colour, width: int = 1, closed: bool = False) -> None:
    """Draw antialiased `lines` into `bgr`, each through (N, 2) pixels."""
    cv2.polylines(bgr, [to_fixed_point(line) for line in lines], closed, colour, width, cv2.LINE_AA, _SUBPIXEL_BITS)


def fill_polygon(bgr: np.ndarray, polygon: np.ndarray, colour: Colour) -> None:
    """Fill a convex `polygon` of (N, 2) pixels in `bgr`."""
    cv2.fillConvexPoly(bgr, to_fixed_point(polygon), colour, cv2.LINE_AA, _SUBPIXEL_BITS)


def blend_polygon(bgr: np.ndarray, polygon: np.ndarray, colour: Colour, opacity: float) -> None:
    """Blend `colour` at `opacity` over a convex `polygon` of (N, 2) pixels in `bgr`."""
    polygon = to_fixed_point(polygon)
    left, top, width, height = (side >> _SUBPIXEL_BITS for side in cv2.boundingRect(polygon))
    x, y = max(left, 0), max(top, 0)
    patch = bgr[y : max(top + height + 2, 0), x : max(left + width + 2, 0)]
    if patch.size:
        overlay, corner = patch.copy(), np.array([x, y], np.int32) << _SUBPIXEL_BITS
        cv2.fillConvexPoly(overlay, polygon - corner, colour, cv2.LINE_8, _SUBPIXEL_BITS)
        cv2.addWeighted(overlay, opacity, patch, 1 - opacity, 0, dst=patch)


def draw_caption(bgr: np.ndarray, text: str, origin: tuple[int, int], size_px: int = TEXT_PX) -> None:
    """Draw white `text` into `bgr` on a dark rectangle whose top left pixel is `origin`."""
    x, y = origin
    background = bgr[y : y + size_px + 12, x : x + measure_text_width(text, size_px) + 16]
    background >>= 2
    draw_text(bgr, text, (x + 8, y + size_px + 4), WHITE, size_px)


def draw_track_marks(bgr: np.ndarray, marks: Iterable[tuple[Sequence[float], int | None]], scale: float, width: int) -> None:
    """Draw each (box, track id) of `marks` into `bgr` in the track's colour, with lines of `width` pixels.

    Boxes are x1, y1, x2, y2, and are multiplied by `scale`. An id goes at the corner where it covers the least of the others.
    """
    labels, size_px, occupied = [], 8 + 4 * width, np.zeros(bgr.shape[:2], bool)
    for box, track_id in marks:
        corners = np.nan_to_num(np.multiply(box, scale)) + width * np.array([-1, -1, 1, 1])
        x1, y1, x2, y2 = np.rint(corners).clip(-9, _MAX_COORDINATE_PX).astype(int).tolist()
        cv2.rectangle(bgr, (x1, y1), (x2, y2), WHITE if track_id is None else get_track_colour(track_id), width)
        labels += [] if track_id is None else [(track_id, x1, y1, x2, y2)]
    for track_id, x1, y1, x2, y2 in labels:
        columns, rows = measure_text_width(str(track_id), size_px) + 5, size_px + 2
        origins = np.array([(x, y) for y in (y1 - rows + 1, y2) for x in (x1, x2 - columns + 1)])
        origins = np.minimum(origins, (bgr.shape[1] - columns, bgr.shape[0] - rows)).clip(0)
        areas = [np.s_[y : y + rows, x : x + columns] for x, y in origins.tolist()]
        area = min(areas, key=lambda each: occupied[each].sum())
        bgr[area], occupied[area] = get_track_colour(track_id), True
        draw_text(bgr, str(track_id), (area[1].start + 2, area[0].start + 0.9 * size_px), DARK, size_px)


def to_fixed_point(pixels: np.ndarray) -> np.ndarray:
    """Convert (..., 2) `pixels` to OpenCV's fixed-point form, which the drawing functions also accept."""
    if pixels.dtype == np.int32:
        return pixels
    return (np.fmin(np.fmax(pixels, -_MAX_COORDINATE_PX), _MAX_COORDINATE_PX) * (1 << _SUBPIXEL_BITS)).astype(np.int32)
