"""Blurs an image, or regions of it, by reducing it to cells of one colour and interpolating between them."""

import math

import cv2
import numpy as np

MIN_CELL_PX = 4
IMAGE_CELL_COUNT = 24
"""Along the longer side of a wholly blurred image."""


class BlurMask:
    """The regions to blur in an image of `size` (width, height), each with its own strength."""

    def __init__(self, size: tuple[int, int]) -> None:
        self.octaves = np.zeros(size[::-1], np.uint8)
        """For each pixel, the base-2 logarithm of the cell size; 0 leaves it unchanged."""

    def add_boxes(self, boxes: np.ndarray, cells_px: np.ndarray | float) -> None:
        """Blur the (N, 4) `boxes` with cells of at least `cells_px`, which is (N,) or one for all."""
        corners = np.c_[np.floor(boxes[:, :2]), np.ceil(boxes[:, 2:])].clip(0, max(self.octaves.shape)).astype(int)
        for (x1, y1, x2, y2), cell_px in zip(corners.tolist(), np.broadcast_to(cells_px, len(boxes)).tolist(), strict=True):
            region = self.octaves[y1:y2, x1:x2]
            np.maximum(region, _get_octave(cell_px), out=region)

    def apply_blur(self, bgr: np.ndarray) -> np.ndarray:
        """Return a copy of `bgr` with the regions blurred."""
        result = bgr.copy()
        for octave in range(_get_octave(0), int(self.octaves.max()) + 1):
            if (selected := self.octaves == octave).any():
                cv2.copyTo(pixelate_image(bgr, 2**octave), selected.view(np.uint8), result)
        return result


def compute_silhouette_boxes(box: np.ndarray, silhouette: np.ndarray) -> np.ndarray:
    """Return (N, 4): for each row of the boolean `silhouette`, which spans `box`, the extent of its foreground."""
    xs, ys = np.linspace(box[0], box[2], silhouette.shape[1] + 1), np.linspace(box[1], box[3], len(silhouette) + 1)
    rows = np.flatnonzero(silhouette.any(axis=1))
    starts, ends = silhouette[rows].argmax(axis=1), silhouette.shape[1] - silhouette[rows, ::-1].argmax(axis=1)
    return np.c_[xs[starts], ys[rows], xs[ends], ys[rows + 1]]


def blur_image(bgr: np.ndarray) -> np.ndarray:
    """Return a copy of `bgr` in which the scene's layout is visible, but no person is recognisable."""
    return pixelate_image(bgr, max(bgr.shape[:2]) / IMAGE_CELL_COUNT)


def _get_octave(cell_px: float) -> int:
    return math.ceil(math.log2(max(cell_px, MIN_CELL_PX)))


def pixelate_image(bgr: np.ndarray, cell_px: float) -> np.ndarray:
    size = bgr.shape[1], bgr.shape[0]
    cells = cv2.resize(bgr, [math.ceil(side / cell_px) for side in size], interpolation=cv2.INTER_AREA)
    return cv2.resize(cells, size, interpolation=cv2.INTER_LINEAR)
