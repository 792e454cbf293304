"""A sample of the paths that moving objects took, from which the layout of a site is estimated."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from eventcone_stages.study.sites import Site
from eventcone_stages.study.trajectories import Trajectories, TrajectoryReader

MAX_PATH_COUNT = 1000
"""Of vehicles, and of pedestrians. A movement with 1% of the traffic then has about ten paths."""
MIN_POINT_COUNT, MAX_POINT_COUNT = 3, 60
MIN_HEIGHT_FRACTION = 0.25
"""Boxes under this fraction of the height of the large ones are omitted. They are too distant for a direction on the ground."""
MIN_TRAVEL_HEIGHTS = 1.0
"""A path that spans less than this many heights of its box is that of a stationary object."""
BREAK_MARGIN_S = 1.0
TYPICAL_HEIGHT_M = 1.6
"""Of a car or a person. Without a ground plane, it gives the image a nominal scale."""


class TravelPath(NamedTuple):
    """(N,) arrays along one trajectory, with no two consecutive points at the same position."""

    pixels: np.ndarray
    """The bottom centres of the boxes, as x + iy."""
    heights_px: np.ndarray
    positions_m: np.ndarray
    """As x + iz on the ground, seen from above."""
    is_at_break: np.ndarray
    """Near the start or end of the recording, where a path may begin or end anywhere in the view."""


class PathSample(NamedTuple):
    vehicles: list[TravelPath]
    pedestrians: list[TravelPath]
    is_metric: bool
    """If false, `positions_m` are image positions at a nominal scale, with the same handedness as the ground."""


def sample_paths(site: Site, reader: TrajectoryReader) -> PathSample:
    """Return a bounded sample of the paths that `reader` reads at `site`."""
    paths = [entry for batch in reader.iterate_sample() for entry in _iterate_paths(site, batch)]
    is_metric = 2 * sum(np.isfinite(path.positions_m).mean() for _, path in paths) > len(paths)
    groups: tuple[list[TravelPath], list[TravelPath]] = [], []
    scale_m = TYPICAL_HEIGHT_M / np.median([np.median(path.heights_px) for _, path in paths] or [1])
    min_height_px = MIN_HEIGHT_FRACTION * np.percentile(
        np.concatenate([path.heights_px for _, path in paths] or [np.zeros(1)]), 90
    )
    for is_walking, path in paths:
        path = path if is_metric else path._replace(positions_m=path.pixels.conj() * scale_m)
        if (is_usable := np.isfinite(path.positions_m) & (path.heights_px >= min_height_px)).sum() >= MIN_POINT_COUNT:
            groups[is_walking].append(TravelPath(*(column[is_usable] for column in path)))
    vehicles, pedestrians = (group[:: -(-len(group) // MAX_PATH_COUNT) or 1] for group in groups)
    return PathSample(vehicles, pedestrians, bool(is_metric))


def _iterate_paths(site: Site, batch: Trajectories) -> Iterator[tuple[bool, TravelPath]]:
    """Yield whether each moving object of `batch` walks, and its path, resampled evenly along its length in the image."""
    for (label, _), (start, end) in zip(batch.classes, pairwise(batch.starts.tolist()), strict=True):
        pixels, rows = batch.pixels[start:end], batch.rows[start:end]
        if abs(pixels - pixels[0]).max() > MIN_TRAVEL_HEIGHTS * np.median(rows["height_px"]):
            lengths = np.r_[0, np.cumsum(abs(np.diff(pixels)))]
            selected = np.unique(np.searchsorted(lengths, np.linspace(0, lengths[-1], MAX_POINT_COUNT)).clip(0, len(rows) - 1))
            columns = pixels[selected].astype(complex), rows["height_px"][selected], rows["ground_m"][selected].astype(complex)
            before, after = np.searchsorted(batch.breaks_s, rows["clock_s"][selected] + [[-BREAK_MARGIN_S], [BREAK_MARGIN_S]])
            yield site.is_walking(label), TravelPath(*columns, after > before)
