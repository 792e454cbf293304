"""Crops an object so that no face or plate shows. Descriptors, colours and thumbnails come only from such views."""

import math

import cv2
import numpy as np

from eventcone_stages.media.blur import MIN_CELL_PX, pixelate_image

VIEW_PX = 64
"""The maximum side of a view. A car's plate is then about 20 pixels wide and 4 tall, and its driver's face 6 wide."""
TRUNCATED_VIEW_PX = 20
"""The same for an object that is cut by the image border, whose box may hold little more than a plate or a face."""
HEAD_FRACTIONS, HEAD_HEIGHT_PER_WIDTH = (0.2, 0.4), 0.5
"""A head's rows, as limits on their fraction of the box's height, and relative to its width: the legs may be hidden."""
HEAD_CELL_COUNT = 6
"""Across a person's box, of which a face spans a third."""
BLURRED_ROW_COUNT = 6
"""The height of a thumbnail with `blur_people`: as many cells as redaction leaves over a person."""
MIN_FRAME_BRIGHTNESS, MIN_FRAME_CHROMA = 50, 2
JPEG_PARAMS = (cv2.IMWRITE_JPEG_QUALITY, 80, cv2.IMWRITE_JPEG_OPTIMIZE, 1)


def crop_view(bgr: np.ndarray, box: np.ndarray, people: np.ndarray, is_truncated: bool = False) -> np.ndarray:
    """Return the reduced crop of `box` in `bgr`, with the heads of the (N, 4) boxes `people` blurred."""
    size = np.array(bgr.shape[1::-1])
    start = np.clip(np.rint(box[:2]), 0, size - 1).astype(int)
    end = np.clip(np.rint(box[2:]), start + 1, size).astype(int)
    view = resize_to_fit(bgr[start[1] : end[1], start[0] : end[0]], TRUNCATED_VIEW_PX if is_truncated else VIEW_PX)
    for x1, y1, x2, y2 in ((people - np.tile(start, 2)) * np.tile(view.shape[1::-1] / (end - start), 2)).tolist():
        (min_fraction, max_fraction), width, height = HEAD_FRACTIONS, x2 - x1, y2 - y1
        y2 = y1 + min(max(HEAD_HEIGHT_PER_WIDTH * width, min_fraction * height), max_fraction * height)
        head = view[max(math.floor(y1), 0) : max(math.ceil(y2), 0), max(math.floor(x1), 0) : max(math.ceil(x2), 0)]
        if head.size:
            head[:] = pixelate_image(head, max(width / HEAD_CELL_COUNT, MIN_CELL_PX))
    return view


def has_colours(bgr: np.ndarray) -> bool:
    """Return False for a monochrome or dark frame `bgr`, in which every object would be white, gray or black."""
    pixels = bgr[::16, ::16]
    return bool(pixels.mean() >= MIN_FRAME_BRIGHTNESS and np.ptp(pixels, axis=2).mean() >= MIN_FRAME_CHROMA)


def resize_to_fit(bgr: np.ndarray, max_side_px: float) -> np.ndarray:
    """Return a copy of `bgr`, reduced if necessary so that no side exceeds `max_side_px`."""
    scale = min(max_side_px / max(bgr.shape[:2]), 1.0)
    return cv2.resize(bgr, [max(round(side * scale), 1) for side in bgr.shape[1::-1]], interpolation=cv2.INTER_AREA)


def encode_thumbnail(view: np.ndarray, blur_people: bool) -> bytes:
    """Return `view` as a JPEG. With `blur_people` all of it is reduced, since it may show a person who was not tracked."""
    if blur_people:
        view = resize_to_fit(view, BLURRED_ROW_COUNT * max(view.shape[:2]) / len(view))
    return cv2.imencode(".jpg", view, JPEG_PARAMS)[1].tobytes()
