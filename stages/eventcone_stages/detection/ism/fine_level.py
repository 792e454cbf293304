"""The fine level of a two-level image pyramid: windows around small objects are described again at a higher resolution.

Both levels vote in one space. At each pixel, and for each object size, their shares of the evidence sum to 1.
"""

from itertools import pairwise
from math import ceil

import cv2
import numpy as np

from eventcone_stages.detection.ism.atlas import CELL_PX, Atlas, Window, fit_atlas, transform_votes
from eventcone_stages.detection.ism.mean_shift import find_maxima
from eventcone_stages.detection.ism.scale_selection import COARSE_RATIO
from eventcone_stages.detection.ism.vote_cache import MAX_AREA_FRACTION, compute_change_threshold
from eventcone_stages.detection.ism.votes import Model, Votes
from eventcone_stages.geometry.boxes import compute_areas
from eventcone_stages.messages import Picture

BLEND_SIDES_PX = (25.0, 60.0)
"""The fine level's share falls from 1 to 0 between these object sides (the root of the area) at the coarse level."""
PROPOSAL_DENSITY_FRACTION = 0.5
"""The fraction of a hypothesis's minimum density that proposes a window, as a very small object has few coarse votes."""
PROPOSAL_MARGIN = 0.25
"""A window extends its proposal by this fraction of its side, which covers the error of a coarse box."""
MAX_PROPOSAL_COUNT = 100
"""More windows than this do not fit in the default budget."""
FULL_CREDIT_RATIO, CACHED_CREDIT_RATIO = 1.25, 0.85
"""The fine pixels allowed for each coarse pixel of a full pass and of a cached one: what the coarse level saves on a single
scale, as measured. A cached pass saves less, as the context of its windows does not shrink."""
URGENT_PRIORITY = 0.5
"""A proposal is urgent above this product of vote density and fine share. Most others are clutter."""
SPARE_FRACTION, RESERVE_FRACTION = 0.5, 0.2
"""Deferrable windows wait until the credit exceeds the first fraction of one pass's pixels, and leave the second unspent."""
MAX_NOISE_FRACTION, MAX_CHANGE_FRACTION = 0.25, 0.6
"""Above the first fraction of changed cells in an object, its votes expire; above the second, they are discarded.
Compression and camera shake change a few cells along edges, whereas a moving object changes most of its cells."""
STRONG_CHANGE = 3
"""A cell that differs by this many thresholds counts as this many cells, as a uniform object changes only at its edges."""
SWEEP_TILE_CELLS = 20
"""The maximum side of a tile of the sweep. With its context, it is about a third of the default budget for one pass."""


class FineLevel:
    """Chooses the windows of one camera's fine level, and caches their votes."""

    def __init__(self, model: Model, frame_size: tuple[int, int], scale: float, max_pixels: float) -> None:
        """The level is the frame at `scale`. Both levels together may process `max_pixels` in one pass."""
        self._model, self._frame_size, self._max_pixels, self.scale = model, frame_size, max_pixels, scale
        columns, rows = (max(round(side * scale / CELL_PX), 1) for side in frame_size)
        self._size = (columns * CELL_PX, rows * CELL_PX)
        self._reference = np.zeros((rows, columns, 3), np.uint8)
        self._has_votes, self._is_current = np.zeros((2, rows, columns), bool)
        self._votes: Votes | None = None
        self._credit_px, self._tile_index = 0.0, 0
        self.sweep_rows = (0.0, 1.0)
        """The rows, as fractions of the height, that spare pixels search for objects that have no coarse votes."""
        self.object_boxes = np.zeros((0, 4))
        """The boxes of the previous pass, in coarse pixels. They propose windows, even without coarse votes."""

    def expire_votes(self) -> None:
        """Mark all cached votes for recomputation. They stay in use until then, or until the next call."""
        self._has_votes &= self._is_current
        self._is_current[:] = False

    def reset_votes(self) -> None:
        """Discard all cached votes."""
        self._has_votes[:] = self._is_current[:] = False

    def refine_votes(
        self, picture: Picture, coarse_bgr: np.ndarray, top: int, coarse_votes: Votes, coarse_pixel_count: int
    ) -> tuple[Votes, np.ndarray]:
        """Return the votes of both levels and their (N,) shares.

        `coarse_votes`, and the result, are in pixels of `coarse_bgr[top:]`. They cost `coarse_pixel_count` pixels.
        """
        scales = (len(coarse_bgr[0]) / self._size[0], len(coarse_bgr) / self._size[1])
        boxes, priorities = self._propose_boxes(coarse_votes, top)
        boxes, thumbnail = boxes / (scales * 2), _make_thumbnail(coarse_bgr, self._has_votes.shape[::-1])
        self._invalidate_changes(thumbnail, self._round_to_cells(boxes))
        self._update_votes(
            picture, thumbnail, self._plan_atlas(*self._find_stale_windows(boxes, priorities), coarse_pixel_count)
        )
        if self._votes is None:
            return coarse_votes, np.ones(len(coarse_votes))
        votes = Votes.concatenate([coarse_votes, transform_votes(self._votes, np.array([0, -top]), scales)])
        shares, coarse = _compute_fine_shares(votes.boxes), slice(len(coarse_votes))
        shares[coarse] = 1 - shares[coarse] * _sample_mask(self._has_votes, (coarse_votes.keypoints[:, :2] + (0, top)) / scales)
        return votes.take(shares > 0), shares[shares > 0]

    def _propose_boxes(self, votes: Votes, top: int) -> tuple[np.ndarray, np.ndarray]:
        """Return (N, 4) small boxes from the coarse `votes` and the previous pass, and their descending (N,) priorities."""
        search, masses = self._model.search, votes.weights.max(axis=1) * votes.keypoints[:, 2] ** 2
        min_density = PROPOSAL_DENSITY_FRACTION * search.least_density
        maxima = find_maxima(votes.boxes, masses, votes.precision, search.kernel, search.support, min_density)
        boxes = np.r_[maxima.boxes + np.array([0, top, 0, top]), self.object_boxes]
        densities = np.r_[maxima.density.clip(0, 1), np.ones(len(self.object_boxes))]
        priorities = _compute_fine_shares(boxes) * densities
        order = np.argsort(-priorities, kind="stable")[: min(np.count_nonzero(priorities), MAX_PROPOSAL_COUNT)]
        return boxes[order], priorities[order]

    def _round_to_cells(self, boxes: np.ndarray) -> list[Window]:
        """Return the windows for (N, 4) `boxes` in fine pixels. An empty one counts as covered."""
        return np.rint(boxes / CELL_PX).clip(0, self._has_votes.shape[::-1] * 2).astype(int).tolist()

    def _invalidate_changes(self, thumbnail: np.ndarray, objects: list[Window]) -> None:
        """Expire or discard the votes of `objects` that have changed in `thumbnail`, and discard other changed cells."""
        differences = np.maximum.reduce(cv2.split(cv2.absdiff(thumbnail, self._reference)))
        threshold = compute_change_threshold(thumbnail)
        changes = np.where(differences > STRONG_CHANGE * threshold, STRONG_CHANGE, differences > threshold) * self._has_votes
        fractions, is_object = np.zeros(changes.shape), np.zeros_like(self._has_votes)
        for x1, y1, x2, y2 in objects:
            cells = np.s_[y1:y2, x1:x2]
            fraction = changes[cells].sum() / max(np.count_nonzero(self._has_votes[cells]), 1)
            fractions[cells], is_object[cells] = np.maximum(fractions[cells], fraction), True
        self._has_votes &= np.where(is_object, fractions <= MAX_CHANGE_FRACTION, changes == 0)
        self._is_current &= self._has_votes & (fractions <= MAX_NOISE_FRACTION)

    def _find_stale_windows(self, boxes: np.ndarray, priorities: np.ndarray) -> tuple[list[Window], list[Window]]:
        """Return the urgent and the deferrable windows around those of the `boxes` that lack current votes.

        Boxes without any votes come before those with expired ones.
        """
        urgent: list[Window] = []
        deferrable: list[Window] = []
        windows = self._round_to_cells(boxes + PROPOSAL_MARGIN * np.sqrt(compute_areas(boxes))[:, None] * (-1, -1, 1, 1))
        proposals = zip(self._round_to_cells(boxes), windows, priorities, strict=True)
        for box, window, priority in sorted(proposals, key=lambda proposal: _is_covered(self._has_votes, proposal[0])):
            if not _is_covered(self._is_current, box):
                (urgent if priority > URGENT_PRIORITY else deferrable).append(window)
        return urgent, deferrable

    def _plan_atlas(self, urgent: list[Window], deferrable: list[Window], coarse_pixel_count: int) -> Atlas | None:
        """Lay out the `urgent` windows, then the `deferrable` ones, then a tile of the sweep, within the budget.

        The budget is a token bucket that the coarse level fills, so a scene with little change stays cheap.
        """
        full_px = COARSE_RATIO**2 * self._max_pixels
        coarse_px = min(coarse_pixel_count, full_px)
        credit_ratio = FULL_CREDIT_RATIO if coarse_px > MAX_AREA_FRACTION * full_px else CACHED_CREDIT_RATIO
        self._credit_px = min(self._credit_px + credit_ratio * coarse_px, self._max_pixels)
        windows, budget_px = urgent, self._credit_px
        if self._credit_px > SPARE_FRACTION * self._max_pixels:
            windows = urgent + deferrable + [tile for tile in self._get_next_tiles() if not _is_covered(self._is_current, tile)]
            budget_px -= RESERVE_FRACTION * self._max_pixels
        atlas = fit_atlas(windows, self._size, self._model.size_multiple, min(budget_px, self._max_pixels - coarse_px))
        self._credit_px -= atlas.pixel_count if atlas else 0
        return atlas

    def _get_next_tiles(self) -> list[Window]:
        """Return the next tile of `sweep_rows` in round-robin order, or none if these rows are empty."""
        row_count, column_count = self._has_votes.shape
        top, bottom = (round(row * row_count) for row in self.sweep_rows)
        tiles = [[x1, y1, x2, y2] for y1, y2 in _split_range(top, bottom) for x1, x2 in _split_range(0, column_count)]
        self._tile_index = (self._tile_index + 1) % max(len(tiles), 1)
        return tiles[self._tile_index : self._tile_index + 1]

    def _update_votes(self, picture: Picture, thumbnail: np.ndarray, atlas: Atlas | None) -> None:
        """Keep the valid cached votes outside `atlas`, and cast those inside it."""
        is_new = np.zeros_like(self._has_votes)
        for x1, y1, x2, y2 in (atlas.windows // CELL_PX).tolist() if atlas else ():
            is_new[y1:y2, x1:x2] = True
        if self._votes is not None:
            self._votes = self._votes.take(_sample_mask(self._has_votes & ~is_new, self._votes.keypoints[:, :2]))
        if atlas:
            # A copy is converted, as `picture` would hold the large image for as long as its frame is in flight.
            bgr = picture.make_compact_copy(self._frame_size[0] * self._frame_size[1]).bgr(self._size)
            votes = atlas.cast_votes(self._model, bgr)
            self._votes = votes if self._votes is None else Votes.concatenate([self._votes, votes])
            self._reference[is_new] = thumbnail[is_new]
            self._has_votes |= is_new
            self._is_current |= is_new


def _compute_fine_shares(boxes: np.ndarray) -> np.ndarray:
    """Return the fine level's (N,) share of the evidence for `boxes` in coarse pixels."""
    return np.interp(np.log(np.maximum(compute_areas(boxes), 1)) / 2, np.log(BLEND_SIDES_PX), (1, 0))


def _is_covered(mask: np.ndarray, window: Window) -> bool:
    return bool(mask[window[1] : window[3], window[0] : window[2]].all())


def _split_range(start: int, stop: int) -> list[tuple[int, int]]:
    """Split a range of cells into equal parts of at most `SWEEP_TILE_CELLS`."""
    return list(pairwise(np.linspace(start, stop, ceil((stop - start) / SWEEP_TILE_CELLS) + 1, dtype=int).tolist()))


def _sample_mask(mask: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return the (N,) values of the cell `mask` at (N, 2) `points` in fine pixels."""
    columns, rows = (points // CELL_PX).astype(int).T
    return mask[rows, columns]


def _make_thumbnail(bgr: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """Resize `bgr` to `size`, which is a half to a quarter of its own, without aliasing."""
    return cv2.resize(cv2.resize(bgr, (2 * size[0], 2 * size[1])), size)
