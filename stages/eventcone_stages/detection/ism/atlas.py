"""Packs windows of an image into one small image, the atlas, which resembles the network's training crops."""

from dataclasses import dataclass, replace

import numpy as np

from eventcone_stages.core.jit import jit
from eventcone_stages.detection.ism.learned.layout import STRIDE
from eventcone_stages.detection.ism.votes import Model, Votes

CELL_PX = STRIDE
"""Windows are aligned to this grid, the stride of the learned model."""
CONTEXT_CELLS = 3
"""The margin of context around a window. Votes in the margin are discarded."""
PACKING_DENSITY = 0.9
"""The fraction of an atlas that its windows fill at best."""
PADDING_VALUE = 114

Window = list[int]
"""Left, top, right and bottom, in cells."""


@dataclass(frozen=True)
class Atlas:
    """The layout of an atlas, in pixels."""

    windows: np.ndarray
    """(N, 4) boxes in the source image."""
    crops: np.ndarray
    """(N, 4) the same boxes with their context."""
    corners: np.ndarray
    """(N, 2) the top left corner of each crop in the atlas."""
    size: tuple[int, int]

    @property
    def pixel_count(self) -> int:
        """The area of the network's input."""
        return self.size[0] * self.size[1]

    def cast_votes(self, model: Model, bgr: np.ndarray) -> Votes:
        """Return the votes of `model` in the windows of `bgr`, in its pixels. Of overlapping windows, the last votes."""
        pixels = np.full((*self.size[::-1], 3), PADDING_VALUE, np.uint8)
        for (x1, y1, x2, y2), (x, y) in zip(self.crops.tolist(), self.corners.tolist(), strict=True):
            pixels[y : y + y2 - y1, x : x + x2 - x1] = bgr[y1:y2, x1:x2]
        votes, offsets = model.cast_votes(pixels), self.crops[:, :2] - self.corners
        indices = find_window_indices(votes.keypoints, self.windows - np.tile(offsets, 2))
        votes = transform_votes(votes, offsets[indices])
        return votes.take((indices >= 0) & (indices == find_window_indices(votes.keypoints, self.windows)))


def plan_atlas(windows: list[Window], size: tuple[int, int], multiple: int) -> Atlas:
    """Lay out one or more `windows` of an image of `size` in an atlas whose sides are multiples of `multiple`."""
    windows_px = CELL_PX * np.array(windows)
    crops = (windows_px + CELL_PX * CONTEXT_CELLS * np.array([-1, -1, 1, 1])).clip(0, size * 2)
    return Atlas(windows_px, crops, *_pack_windows(crops[:, 2:] - crops[:, :2], multiple))


def fit_atlas(windows: list[Window], size: tuple[int, int], multiple: int, max_pixels: float) -> Atlas | None:
    """Lay out as many `windows`, in order of priority, as fit in `max_pixels`; return None if none does."""
    max_cells = PACKING_DENSITY * max_pixels / CELL_PX**2
    while windows and len(merged := _select_windows(np.array(windows), max_cells)):
        atlas = plan_atlas(merged.tolist(), size, multiple)
        if atlas.pixel_count <= max_pixels:
            return atlas
        max_cells *= PACKING_DENSITY
    return None


@jit()
def _select_windows(windows: np.ndarray, max_cells: float) -> np.ndarray:
    """Greedily take the (N, 4) `windows` that fit in `max_cells` with their context, merged where that is smaller."""
    selected, count = np.zeros_like(windows), 0
    for x1, y1, x2, y2 in windows:
        best_index, best_window, best_cost = count, (x1, y1, x2, y2), _count_cells(x1, y1, x2, y2)
        for index in range(count):
            left, top, right, bottom = selected[index]
            union = min(x1, left), min(y1, top), max(x2, right), max(y2, bottom)
            cost = _count_cells(*union) - _count_cells(left, top, right, bottom)
            if cost < best_cost:
                best_index, best_window, best_cost = index, union, cost
        if best_cost <= max_cells:
            for edge in range(4):
                selected[best_index, edge] = best_window[edge]
            count, max_cells = max(count, best_index + 1), max_cells - best_cost
    return selected[:count]


@jit()
def _count_cells(left: int, top: int, right: int, bottom: int) -> int:
    return (right - left + 2 * CONTEXT_CELLS) * (bottom - top + 2 * CONTEXT_CELLS)


def _pack_windows(sizes: np.ndarray, multiple: int) -> tuple[np.ndarray, tuple[int, int]]:
    """Pack rectangles of (N, 2) `sizes` into columns; return their (N, 2) corners and the atlas size."""

    def pack_columns(height: int) -> tuple[np.ndarray, tuple[int, int]]:
        corners, width = np.empty_like(sizes), 0
        columns: list[list[int]] = []
        for index, (item_width, item_height) in items:
            column = next((column for column in columns if column[1] + item_height <= height), None)
            if column is None:
                columns.append(column := [width, 0])
                width += item_width
            corners[index] = column
            column[1] += item_height
        return corners, (-(-width // multiple) * multiple, height)

    items = sorted(enumerate(sizes.tolist()), key=lambda item: -item[1][0])
    min_height = -(-int(sizes[:, 1].max()) // multiple) * multiple
    return min((pack_columns(min_height + extra) for extra in (0, 32, 64, 96)), key=lambda atlas: atlas[1][0] * atlas[1][1])


@jit()
def find_window_indices(keypoints: np.ndarray, windows: np.ndarray) -> np.ndarray:
    """Return the (N,) index of the last window, in pixels, that contains each of the `keypoints`, or -1."""
    indices = np.full(len(keypoints), -1)
    for n, k in np.ndindex(len(keypoints), len(windows)):
        if windows[k, 0] <= keypoints[n, 0] < windows[k, 2] and windows[k, 1] <= keypoints[n, 1] < windows[k, 3]:
            indices[n] = k
    return indices


def transform_votes(votes: Votes, offsets: np.ndarray, scales: tuple[float, float] = (1, 1)) -> Votes:
    """Return `votes` with their x and y multiplied by `scales`, then shifted by the (2,) or (N, 2) `offsets`."""
    keypoints = votes.keypoints * (*scales, np.sqrt(scales[0] * scales[1]))
    keypoints[:, :2] += offsets
    return replace(votes, keypoints=keypoints, boxes=votes.boxes * (scales * 2) + np.tile(offsets, 2))
