"""A cache of votes: an unchanged patch casts the same vote, so only changed windows are processed again."""

import cv2
import numpy as np

from eventcone_stages.core.jit import jit
from eventcone_stages.detection.ism.atlas import CELL_PX, Window, find_window_indices, plan_atlas, transform_votes
from eventcone_stages.detection.ism.votes import Model, Votes

SAMPLE_PX = 4
"""Images are compared as means over blocks of this side, which removes most sensor noise."""
CHANGE_LEVELS, CHANGE_FRACTION = (3.0, 10.0), 0.25
"""A block has changed if it differs by this fraction of the image's standard deviation, clamped to these levels."""
MAX_AREA_FRACTION, MAX_WINDOW_COUNT = 0.7, 60
"""Above this fraction of the searched area, or this many windows, a full pass is as fast."""


class VoteCache:
    """Caches one camera's votes, with a thumbnail of each image region at the time they were cast."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._reference = np.zeros((0, 0, 3), np.uint8)
        self._votes: Votes | None = None
        self._searched_rows = slice(0, 0)
        self.object_boxes = np.zeros((0, 4))
        """The boxes of the previous pass. A box that contains any change is refreshed entirely."""
        self.pixel_count = 0
        """The number of pixels that the model processed in the previous pass."""

    def reset_votes(self) -> None:
        """Discard the cached votes, so that the next image is processed in full."""
        self._votes = None

    def cast_votes(self, bgr: np.ndarray, top: int, height: int) -> Votes:
        """Return the model's votes for `bgr[top : top + height]`. All three sizes are multiples of `CELL_PX`."""
        thumbnail, searched = _make_thumbnail(bgr), np.array([[0, top, bgr.shape[1], top + height]])
        rows, self._searched_rows = self._searched_rows, slice(top // SAMPLE_PX, (top + height) // SAMPLE_PX)
        self.pixel_count = 0
        if self._votes is not None and thumbnail.shape == self._reference.shape:
            if rows != self._searched_rows:
                self._votes = self._votes.take(find_window_indices(self._votes.keypoints, searched) >= 0)
            windows = self._find_stale_windows(thumbnail, rows)
            if len(windows) <= MAX_WINDOW_COUNT and self._refresh_windows(
                bgr, thumbnail, _merge_windows(windows), height * bgr.shape[1]
            ):
                return transform_votes(self._votes, -searched[0, :2])
        votes, self.pixel_count = self._model.cast_votes(bgr[top : top + height]), height * bgr.shape[1]
        self._votes, self._reference = transform_votes(votes, searched[0, :2]), thumbnail
        return votes

    def _find_stale_windows(self, thumbnail: np.ndarray, cached_rows: slice) -> list[Window]:
        """Return the changed windows in the searched rows. Only `cached_rows` have reusable votes."""
        rows = (cached_rows.start, cached_rows.stop), (self._searched_rows.start, self._searched_rows.stop)
        stale = _find_stale_cells(thumbnail, self._reference, *rows, self.object_boxes)
        return [[x, y, x + w, y + h] for x, y, w, h, _ in cv2.connectedComponentsWithStats(stale)[2][1:].tolist()]

    def _refresh_windows(self, bgr: np.ndarray, thumbnail: np.ndarray, windows: list[Window], searched_px: int) -> bool:
        """Replace the votes in `windows`. Return False, with no change, if the atlas exceeds `MAX_AREA_FRACTION`."""
        assert self._votes is not None
        if not windows:
            return True
        atlas = plan_atlas(windows, (bgr.shape[1], len(bgr)), self._model.size_multiple)
        if atlas.pixel_count > MAX_AREA_FRACTION * searched_px:
            return False
        for x1, y1, x2, y2 in (atlas.windows // SAMPLE_PX).tolist():
            self._reference[y1:y2, x1:x2] = thumbnail[y1:y2, x1:x2]
        valid_votes = self._votes.take(find_window_indices(self._votes.keypoints, atlas.windows) < 0)
        self._votes, self.pixel_count = Votes.concatenate([valid_votes, atlas.cast_votes(self._model, bgr)]), atlas.pixel_count
        return True


@jit()
def compute_change_threshold(thumbnail: np.ndarray) -> float:
    """Return the difference, in levels, above which a sample of `thumbnail` has changed."""
    return min(max(CHANGE_FRACTION * thumbnail[::4, ::4].std(), CHANGE_LEVELS[0]), CHANGE_LEVELS[1])


@jit()
def _find_stale_cells(
    thumbnail: np.ndarray,
    reference: np.ndarray,
    cached_rows: tuple[int, int],
    searched: tuple[int, int],
    object_boxes: np.ndarray,
) -> np.ndarray:
    """Return a mask of the cells in or next to a change, or on a changed object. Rows are thumbnail rows."""
    threshold = compute_change_threshold(thumbnail)
    side = CELL_PX // SAMPLE_PX
    changes = np.zeros((len(thumbnail) // side, thumbnail.shape[1] // side), np.uint8)
    for y in range(*searched):
        for x in range(thumbnail.shape[1]):
            changed = not cached_rows[0] <= y < cached_rows[1]
            for channel in range(3):
                changed |= abs(float(thumbnail[y, x, channel]) - float(reference[y, x, channel])) > threshold
            changes[y // side, x // side] += changed
    stale = np.zeros_like(changes)
    for y, x in np.ndindex(changes.shape):
        top, left = max(y - 1, 0), max(x - 1, 0)
        # A single block is smaller than any detectable object.
        if changes[y, x] and changes[top : y + 2, left : x + 2].sum() > 1:
            stale[top : y + 2, left : x + 2] = 1
        else:
            changes[y, x] = 0
    for box in object_boxes:
        top, left = int(max(box[1], 0) / CELL_PX), int(max(box[0], 0) / CELL_PX)
        bottom, right = int(max(box[3], 0) / CELL_PX) + 1, int(max(box[2], 0) / CELL_PX) + 1
        if changes[top:bottom, left:right].sum():
            stale[top:bottom, left:right] = 1
    stale[: searched[0] // side] = stale[searched[1] // side :] = 0
    return stale


def _make_thumbnail(bgr: np.ndarray) -> np.ndarray:
    """Halve `bgr` twice: at a factor of two, bilinear interpolation is OpenCV's fastest mean of four pixels."""
    for _ in range(2):
        bgr = cv2.resize(bgr, (max(bgr.shape[1] // 2, 2), max(len(bgr) // 2, 2)))
    return bgr


def _merge_windows(windows: list[Window]) -> list[Window]:
    """Return disjoint windows that cover all of `windows`."""
    disjoint: list[Window] = []
    while windows:
        a = windows.pop()
        b = next((b for b in disjoint if a[0] < b[2] and b[0] < a[2] and a[1] < b[3] and b[1] < a[3]), None)
        if b is None:
            disjoint.append(a)
        else:
            disjoint.remove(b)
            windows.append([min(a[0], b[0]), min(a[1], b[1]), max(a[2], b[2]), max(a[3], b[3])])
    return disjoint
