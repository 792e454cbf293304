"""Identifies clips by a thumbnail of their first frame."""

from contextlib import closing
from pathlib import Path

import numpy as np

from eventcone_stages.media.probe import open_recording
from eventcone_stages.messages import Picture

THUMBNAIL_SIZE = (32, 18)
MAX_THUMBNAIL_ERROR = 4.0
"""The mean squared difference, in grey levels, between thumbnails of one frame that was encoded twice."""


def make_thumbnail(image: Picture) -> bytes:
    """Return the grey levels of `image` at `THUMBNAIL_SIZE`, row by row."""
    return image.grey(THUMBNAIL_SIZE).tobytes()


def is_same_frame(first_thumbnail: bytes, second_thumbnail: bytes) -> bool:
    """Whether two thumbnails show one frame. A featureless frame, such as a black one, matches nothing."""
    first, second = (np.frombuffer(each, np.uint8).astype(float) for each in (first_thumbnail, second_thumbnail))
    return bool(np.square(first - second).mean() < min(MAX_THUMBNAIL_ERROR, first.var() / 10))


def contains_frame(path: Path, thumbnail: bytes, start_s: float, end_s: float) -> bool:
    """Whether the clip at `path` shows the frame of `thumbnail` between the offsets `start_s` and `end_s`."""
    with closing(open_recording(path)) as recording:
        for frame_index, (offset_s, image) in enumerate(recording.read_images(recording.size, max(start_s, 0.0))):
            if is_same_frame(make_thumbnail(image), thumbnail):
                return True
            if (offset_s or frame_index / recording.fps) > end_s:
                break
    return False
