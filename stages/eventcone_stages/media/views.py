"""Separates several cameras' views in one frame: stacked, side by side, in a grid, or as an inset in a corner.

A seam between two views is an edge that is straight to the pixel and stays in position while both views change, each
independently of the other. A bar, a logo or a dashboard does not change, and a translucent overlay changes with the view.
"""

from contextlib import closing
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice, product
from pathlib import Path

import cv2
import numpy as np

from eventcone_stages.media.image import CroppedImage, Rectangle, Size, scale_to_pixel_count
from eventcone_stages.media.probe import Recording, open_recording
from eventcone_stages.messages import Picture

MAX_ANALYSIS_PIXELS = 960 * 540
MIN_SIDE = 64
MIN_EDGE_FRACTION = 0.6
"""A seam is an edge over this fraction of its length. Elsewhere the two views may have the same grey level."""
MIN_CANDIDATE_FRACTION = 0.45
"""The same for an inset's sides in a single frame, which shows less of them."""
MAX_PEAK_COUNT = 8
ASPECT_RANGE = (0.85, 2.05)
"""Of the first view: from half of a 16:9 frame to 2:1."""
MIN_SPLIT_FRACTION = 0.3
INSET_SIZE_RANGE, MAX_INSET_MARGIN = (0.12, 0.52), 0.06
"""An inset's sides, and its distance from the frame's borders, as fractions of the frame's sides."""
BURST_COUNT, BURST_LENGTH, SAMPLE_INTERVAL_S = 3, 4, 0.2
MIN_TEMPORAL_SIGMA = 3.0
"""The grey levels by which a pixel varies over time if it shows motion, and not only noise."""
MIN_CHANGING_FRACTION, MIN_CHANGING_FRACTION_OF_HALF = 0.1, 0.005
"""Of each view's pixels. A seam at exactly half of the frame is no coincidence, so fixed cameras' views suffice."""
MAX_SEAM_CORRELATION = 0.4


@dataclass(frozen=True)
class View:
    """One camera's part of the frame, in pixels."""

    bounds: Rectangle
    inset: Rectangle | None = None
    """A region that another view covers, relative to `bounds`."""

    @property
    def size(self) -> Size:
        """Width and height."""
        return self.bounds[2] - self.bounds[0], self.bounds[3] - self.bounds[1]

    def crop_image(self, image: Picture, frame_size: Size) -> Picture:
        """Return this view of `image`, whose (width, height) is `frame_size`."""
        is_whole_frame = self.size == frame_size and self.inset is None
        return image if is_whole_frame else CroppedImage(image, frame_size, self.bounds, self.inset)


def find_views(recording: Recording, stream: int | None = None) -> tuple[View, ...]:
    """Return the views of `recording`, which was opened with `stream`: the main one first, then in reading order.

    Further frames are decoded only if the first has a straight edge where a seam could be.
    """
    whole_frame = (View((0, 0, *recording.size)),)
    size = scale_to_pixel_count(recording.size, MAX_ANALYSIS_PIXELS)
    if min(size) < MIN_SIDE or (image := recording.peek_first_image()) is None:
        return whole_frame
    rows, columns = _find_edges(image.grey(size)[None]), _find_edges(image.grey(size).T[None])
    is_tall = _is_plausible_grid((None, size[1] // 2), size)  # at night, one frame may not show the seam
    if not (is_tall or _find_grids(rows, columns) or _find_insets(rows, columns, MIN_CANDIDATE_FRACTION)):
        return whole_frame
    images = _sample_images(recording.path, stream, size, recording.path.stat().st_mtime_ns)
    return _detect_views(images, recording.size) or whole_frame


def _detect_views(images: np.ndarray, frame_size: Size) -> tuple[View, ...]:
    """Return the views in the (N, H, W) grey `images`, scaled to `frame_size`; empty if they show only one."""
    size, transposed = (images.shape[2], images.shape[1]), images.transpose(0, 2, 1)
    rows, columns = _find_edges(images), _find_edges(transposed)
    is_changing = images.std(axis=0, dtype=np.float32) >= MIN_TEMPORAL_SIGMA

    def scale_rectangle(rectangle: Rectangle) -> Rectangle:
        left, top, right, bottom = (round(value * frame_size[k % 2] / size[k % 2]) for k, value in enumerate(rectangle))
        return left, top, right, bottom

    def has_motion(rectangle: Rectangle, min_fraction: float = MIN_CHANGING_FRACTION) -> bool:
        left, top, right, bottom = rectangle
        return bool(is_changing[top:bottom, left:right].mean() >= min_fraction)

    for x, y in _find_grids(rows, columns):
        xs, ys = ([(0, at), (at, side)] if at else [(0, side)] for at, side in zip((x, y), size, strict=True))
        cells = [(left, top, right, bottom) for top, bottom in ys for left, right in xs]
        is_halved = x in (None, size[0] // 2) and y in (None, size[1] // 2)
        min_fraction = MIN_CHANGING_FRACTION_OF_HALF if is_halved else MIN_CHANGING_FRACTION
        is_independent = (x is None or _is_independent(transposed, x)) and (y is None or _is_independent(images, y))
        if is_independent and sum(has_motion(cell, min_fraction) for cell in cells) > 1:
            return tuple(View(scale_rectangle(cell)) for cell in cells)
    for inset, x, y in _find_insets(rows, columns, MIN_EDGE_FRACTION):
        left, top, right, bottom = inset
        is_independent = _is_independent(images[:, :, left:right], y) and _is_independent(transposed[:, :, top:bottom], x)
        if is_independent and has_motion(inset) and has_motion((0, 0, *size), 2 * MIN_CHANGING_FRACTION):
            return View((0, 0, *frame_size), scale_rectangle(inset)), View(scale_rectangle(inset))
    return ()


def _find_edges(images: np.ndarray) -> np.ndarray:
    """Return (H, W): whether a pixel of the (N, H, W) `images` differs from the one above by more than its neighbours."""
    steps = np.mean([cv2.absdiff(image[1:], image[:-1]) for image in map(np.ascontiguousarray, images)], 0, np.float32)
    edges = np.zeros(images.shape[1:], bool)
    edges[3:-2] = steps[2:-2] > 1.5 * np.maximum(steps[:-4], steps[4:]) + 1
    return edges


def _find_peaks(fractions: np.ndarray, start: float, stop: float, min_fraction: float) -> list[int]:
    """Return the indices of the highest local maxima of edge `fractions` between the relative `start` and `stop`."""
    indices = np.arange(max(int(start * len(fractions)), 2), min(int(stop * len(fractions)), len(fractions) - 2))
    values = fractions[indices]
    peaks = indices[(values >= min_fraction) & (values > fractions[indices - 1]) & (values >= fractions[indices + 1])]
    return sorted(peaks.tolist(), key=lambda index: -fractions[index])[:MAX_PEAK_COUNT]


def _find_grids(rows: np.ndarray, columns: np.ndarray) -> list[tuple[int | None, int | None]]:
    """Return the (x, y) at which the edges `rows` (H, W) and `columns` (W, H) may divide the frame; None for neither."""
    grids = product((*_find_splits(columns), None), (*_find_splits(rows), None))
    return [grid for grid in grids if _is_plausible_grid(grid, (len(columns), len(rows)))]


def _find_splits(edges: np.ndarray) -> list[int]:
    """Return the rows of `edges` that may divide the frame. One beside the middle row is taken to be that row."""
    rows = _find_peaks(edges.mean(axis=1), MIN_SPLIT_FRACTION, 1 - MIN_SPLIT_FRACTION / 2, MIN_EDGE_FRACTION)
    return [len(edges) // 2 if abs(row - len(edges) // 2) <= 1 else row for row in rows]


def _is_plausible_grid(grid: tuple[int | None, int | None], size: Size) -> bool:
    return any(grid) and ASPECT_RANGE[0] <= (grid[0] or size[0]) / (grid[1] or size[1]) <= ASPECT_RANGE[1]


def _find_insets(rows: np.ndarray, columns: np.ndarray, min_fraction: float) -> list[tuple[Rectangle, int, int]]:
    """Return the rectangles near a corner that the edges `rows` (H, W) and `columns` (W, H) outline.

    Each comes with the x and the y of its two sides that face the centre of the frame. The longest complete outline is first.
    """
    (height, width), insets = rows.shape, {}
    for is_right, is_bottom in product((False, True), repeat=2):
        corner_rows, corner_columns = _mirror_edges(rows, is_bottom, is_right), _mirror_edges(columns, is_right, is_bottom)
        for y, x in product(_find_inset_sides(corner_rows), _find_inset_sides(corner_columns)):
            left, top = _find_margin(corner_columns, y), _find_margin(corner_rows, x)
            left, top = (left, top) if left and top else (0, 0)
            side_fractions = corner_rows[y, left:x].mean(), corner_columns[x, top:y].mean()
            if min(side_fractions) >= min_fraction:
                xs = (width - x, width - left) if is_right else (left, x)
                ys = (height - y, height - top) if is_bottom else (top, y)
                score = side_fractions[0] * (x - left) + side_fractions[1] * (y - top)
                insets[(xs[0], ys[0], xs[1], ys[1]), xs[not is_right], ys[not is_bottom]] = score * min(side_fractions) ** 2
    return sorted(insets, key=insets.__getitem__, reverse=True)


def _mirror_edges(edges: np.ndarray, flip_rows: bool, flip_columns: bool) -> np.ndarray:
    """Return the `edges` of the mirrored image. An edge lies above its pixel, so flipping the rows shifts it by one."""
    return (np.roll(edges[::-1], 1, axis=0) if flip_rows else edges)[:, :: -1 if flip_columns else 1]


def _find_inset_sides(edges: np.ndarray) -> list[int]:
    """Return the rows of `edges` that may be the lower side of an inset at the top left."""
    start, stop = (round(fraction * edges.shape[1]) for fraction in (MAX_INSET_MARGIN, MAX_INSET_MARGIN + INSET_SIZE_RANGE[0]))
    return _find_peaks(edges[:, start:stop].mean(axis=1), *INSET_SIZE_RANGE, MIN_EDGE_FRACTION / 2)


def _find_margin(edges: np.ndarray, length: int) -> int:
    """Return the row of the upper side of an inset at the top left that ends at the column `length`; else 0."""
    fractions = np.count_nonzero(edges[: round(MAX_INSET_MARGIN * len(edges)) + 1, :length], axis=1) / length
    return int(fractions.argmax()) if fractions.max() >= MIN_EDGE_FRACTION else 0


@lru_cache(1)
def _sample_images(path: Path, stream: int | None, size: Size, modified_ns: int) -> np.ndarray:
    """Return (N, H, W) grey images of `size` from all over the recording at `path`. `modified_ns` is a cache key."""
    images = []
    with closing(open_recording(path, stream)) as recording:
        step = min(max(round(SAMPLE_INTERVAL_S * recording.fps), 1), 12)
        for burst_index in range(BURST_COUNT if recording.seekable else 1):
            timed_images = recording.read_images(recording.size, (recording.duration_s or 0.0) * burst_index / BURST_COUNT)
            images += [image.grey(size).copy() for _, image in islice(timed_images, 0, (BURST_LENGTH - 1) * step + 1, step)]
    return np.array(images)


def _is_independent(images: np.ndarray, row: int) -> bool:
    """Whether the pixels to either side of `row` in the (N, H, W) `images` are uncorrelated over time."""
    lines = images[:, [row - 2, row + 1]].astype(np.float32)  # compression and scaling blur the adjacent rows
    lines -= lines.mean(axis=0)
    scores = lines / np.maximum(lines.std(axis=0), MIN_TEMPORAL_SIGMA)
    return bool(scores.prod(axis=1).mean() <= MAX_SEAM_CORRELATION)
