"""What a calibration implies for a bounded sample of a stream's stored tracks: their speeds and their heights."""

from typing import NamedTuple

import numpy as np

from eventcone_stages.events.path_speed import MIN_MOVING_MPS
from eventcone_stages.geometry.camera import Camera
from eventcone_stages.geometry.speed_area import compute_max_speed_range_m
from eventcone_stages.log import relifting
from eventcone_stages.log.reader import Log, Row
from eventcone_stages.log.relifting import Bodies, StoredBoxes
from eventcone_stages.log.stored_rules import load_classes
from eventcone_stages.log.track_store import unpack_columns

MAX_BATCH_COUNT, MAX_STATE_COUNT = 24, 3000
"""Batches are read from all over the stream until either limit is reached."""
MIN_STATE_COUNT = 5
"""A track with fewer usable states has no speed and no height."""
MIN_TRACK_COUNT = 5
"""The median of fewer tracks is no evidence about a calibration."""
MIN_RANGE_RATIO = 1.3
"""A track shows a trend from near to far if the median ranges of its far and near thirds differ by this factor."""
MIN_BOX_HEIGHT_FRACTION = 0.025
"""Of the image's height. The height of a smaller box is too coarse."""
GOLDEN_RATIO = (5**0.5 - 1) / 2


class SpeedSummary(NamedTuple):
    """The speeds of `count` moving vehicles in the speed area, or of all road users where no vehicle moves."""

    count: int  # type: ignore[assignment]
    mean_mps: float
    p85_mps: float


class TrafficEvidence(NamedTuple):
    """Each value is None without enough tracks."""

    speeds_before: SpeedSummary | None = None
    speeds_after: SpeedSummary | None = None
    height_ratio: float | None = None
    """The median of the implied heights of road users over their typical heights."""
    far_height_ratio: float | None = None
    """The median factor by which a road user's implied height changes when its range doubles."""


def measure_traffic(log: Log, stream: Row, camera: Camera, old_camera: Camera | None) -> TrafficEvidence:
    """Measure tracks of `stream` with `camera`, which has their image size. They were stored with `old_camera`."""
    if (states := _sample_states(log, stream)) is None:
        return TrafficEvidence()
    bodies = relifting.fit_stored_bodies(states, camera)
    values = relifting.estimate_states(states, bodies, camera)
    before = _summarize_speeds(states, states.stored, compute_max_speed_range_m(old_camera or camera))
    after = _summarize_speeds(states, values, compute_max_speed_range_m(camera))
    return TrafficEvidence(before, after, *_compare_heights(states, bodies, camera))


def _sample_states(log: Log, stream: Row) -> StoredBoxes | None:
    times_s = [time_s for (time_s,) in log.db.execute("SELECT time_s FROM tracks WHERE stream = ?", [stream["id"]])]
    blobs, description = [], f"{log.path}: the tracks of {stream['name']}"
    for index in np.argsort(np.arange(len(times_s)) * GOLDEN_RATIO % 1).tolist()[:: max(len(times_s) // MAX_BATCH_COUNT, 1)]:
        sql = "SELECT scenes FROM tracks WHERE stream = ? AND time_s = ?"
        rows = log.db.execute(sql, [stream["id"], times_s[index]])
        blobs += [unpack_columns(blob, relifting.FIELD_NAMES, description) for (blob,) in rows]
        if len(blobs) >= MAX_BATCH_COUNT or sum(len(blob.run_indices) for blob in blobs) >= MAX_STATE_COUNT:
            break
    return relifting.collect_boxes(blobs, load_classes(stream)) if any(blob.runs for blob in blobs) else None


def _group_by_track(states: StoredBoxes, is_used: np.ndarray) -> list[np.ndarray]:
    """Return the indices of the `is_used` states of each track that has enough."""
    indices = np.flatnonzero(is_used & (states.stored["observed"] > 0))
    groups = np.split(indices, np.flatnonzero(np.diff(states.track_indices[indices])) + 1)
    return [group for group in groups if len(group) >= MIN_STATE_COUNT]


def _summarize_speeds(states: StoredBoxes, values: dict[str, np.ndarray], max_range_m: float) -> SpeedSummary | None:
    speeds_mps = values["speed_mps"]
    is_moving = speeds_mps > MIN_MOVING_MPS + values["speed_sigma_mps"]
    is_used = is_moving & (values["range_m"] <= max_range_m) & ~states.truncated.any(axis=1)
    groups = _group_by_track(states, is_used & states.is_driving) or _group_by_track(states, is_used)
    medians_mps = [np.median(speeds_mps[group]) for group in groups]
    return SpeedSummary(len(groups), float(np.mean(medians_mps)), float(np.percentile(medians_mps, 85))) if groups else None


def _compare_heights(states: StoredBoxes, bodies: Bodies, camera: Camera) -> tuple[float | None, float | None]:
    """Return `height_ratio` and `far_height_ratio`. A road user above the horizon counts as very tall."""
    is_large = states.boxes[:, 3] - states.boxes[:, 1] >= MIN_BOX_HEIGHT_FRACTION * camera.lens.image_size[1]
    log_ratios = -np.log(np.maximum(bodies.inverse_scale[:, 0], 0.1))
    log_ranges = np.log(np.hypot(bodies.offsets_m[:, 0], bodies.offsets_m[:, 2]))
    levels, slopes = [], []
    for group in _group_by_track(states, is_large & np.isfinite(log_ratios) & ~states.occluded.any(axis=1)):
        levels.append(np.median(log_ratios[group]))
        # Rows, unlike fitted ranges, have no error in common with the heights.
        near, _, far = np.array_split(group[np.argsort(-states.boxes[group, 3])], 3)
        if (span := log_ranges[far].mean() - log_ranges[near].mean()) >= np.log(MIN_RANGE_RATIO):
            heights = log_ratios + np.log(states.priors[:, 2])
            slopes.append((heights[far].mean() - heights[near].mean()) / span * np.log(2))
    level, slope = (float(np.exp(np.median(each))) if len(each) >= MIN_TRACK_COUNT else None for each in (levels, slopes))
    return level, slope
