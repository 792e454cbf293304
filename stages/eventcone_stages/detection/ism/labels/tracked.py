"""Derives labels from tracks: a track that is confirmed over time labels the frames on which the detector missed its object."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from eventcone_stages.detection.ism.labels.sample import IGNORE_LABEL
from eventcone_stages.geometry.boxes import compute_areas, compute_intersections, compute_iou_matrix
from eventcone_stages.messages import Stamp
from eventcone_stages.sources.recorded.detections import DetectionFile

CONFIDENT_SCORE = 0.5
"""An object is missed on a frame that has no detection of it with this score."""
MIN_DURATION_S, CONFIRMING_SCORE, MIN_CONFIRMING_COUNT, MIN_CONFIRMING_FRACTION = 1.0, 0.65, 5, 0.1
"""A track is confirmed with this duration, and this score on this number and fraction of its observations."""
MAX_GAP_S = 0.55
"""A box that bridges a longer gap between observations may have drifted."""
MAX_COVERAGE = 0.5
"""A missed object is occluded, not a target, if a nearer track's box covers more of it than this."""
MATCH_IOU = 0.5
END_MARGIN_S = 1.0
"""An object is probably near its track's first box for this time before the track, and near its last one afterwards."""
MIN_INTERVAL_S, MAX_FRAME_COUNT = 0.5, 1000
"""One frame is selected from each interval, which is longer if the video would otherwise give more frames than this."""
BOX_COLUMNS = ["x1", "y1", "x2", "y2"]


class FrameLabels(NamedTuple):
    """The labels of one frame."""

    time_s: float
    boxes: np.ndarray
    """(N, 4) in pixels."""
    labels: np.ndarray
    """(N,) classes, or `IGNORE_LABEL`."""
    is_missed: np.ndarray
    """(N,) bool: a labelled object that has no confident detection."""


def select_labels(tracks: pd.DataFrame, detections: DetectionFile) -> dict[int, FrameLabels]:
    """Return, by frame index, the frames on which `detections` miss the most objects of `tracks`, from `read_tracks`."""
    interval_s = max(MIN_INTERVAL_S, tracks["time_s"].max() / (MAX_FRAME_COUNT - 1))
    selected: dict[int, tuple[int, FrameLabels]] = {}
    for index, labels in label_frames(tracks, detections):
        best = selected.get(key := int(labels.time_s // interval_s))
        if labels.is_missed.sum() > (best[1].is_missed.sum() if best else 0):
            selected[key] = index, labels
    ends = _find_track_ends(tracks)
    return {index: _add_track_ends(labels, ends) for index, labels in selected.values()}


def label_frames(tracks: pd.DataFrame, detections: DetectionFile) -> Iterator[tuple[int, FrameLabels]]:
    """Yield the index and labels of each frame of `tracks`. Other tracks and other `detections` are regions to ignore."""
    all_boxes, all_labels, times_s = tracks[BOX_COLUMNS].to_numpy(), _label_rows(tracks), tracks["time_s"].to_numpy()
    for index, rows in tracks.groupby("frame").indices.items():
        boxes, time_s = all_boxes[rows], float(times_s[rows[0]])
        detected = detections.get_detections(Stamp(int(index), time_s))
        is_match = compute_iou_matrix(boxes, detected.boxes) >= MATCH_IOU
        is_missed = ~(is_match & (detected.scores >= CONFIDENT_SCORE)).any(axis=1)
        is_covered = compute_intersections(boxes, boxes) > MAX_COVERAGE * compute_areas(boxes)[:, None]
        is_occluded = (is_covered & (boxes[:, 3] > boxes[:, 3:])).any(axis=1)
        labels = np.where(is_missed & is_occluded, IGNORE_LABEL, all_labels[rows])
        frame_labels = FrameLabels(time_s, boxes, labels, is_missed & (labels != IGNORE_LABEL))
        yield int(index), _add_ignored(frame_labels, detected.boxes[~is_match.any(axis=0)])


def _label_rows(tracks: pd.DataFrame) -> np.ndarray:
    """Return (N,): the final class of each row's track if the row is reliable, or else `IGNORE_LABEL`."""
    is_confirming = tracks["observed"] & (tracks["score"] >= CONFIRMING_SCORE)
    by_id = tracks.assign(confirming=is_confirming, observed_s=tracks["time_s"].where(tracks["observed"])).groupby("id")
    min_counts = (MIN_CONFIRMING_FRACTION * by_id["observed"].transform("sum")).clip(MIN_CONFIRMING_COUNT)
    is_reliable = by_id["confirming"].transform("sum") >= min_counts
    is_reliable &= by_id["time_s"].transform("max") - by_id["time_s"].transform("min") >= MIN_DURATION_S
    is_reliable &= by_id["observed_s"].bfill() - by_id["observed_s"].ffill() <= MAX_GAP_S
    return np.where(is_reliable, by_id["class"].transform("last").to_numpy(str), IGNORE_LABEL)


def _find_track_ends(tracks: pd.DataFrame) -> pd.DataFrame:
    """Return the first and last row of each track, with `start_s`: that of the `END_MARGIN_S` beside it."""
    first, last = tracks.groupby("id").head(1), tracks.groupby("id").tail(1)
    return pd.concat([first.assign(start_s=first["time_s"] - END_MARGIN_S), last.assign(start_s=last["time_s"])])


def _add_track_ends(labels: FrameLabels, ends: pd.DataFrame) -> FrameLabels:
    is_near = (labels.time_s - ends["start_s"]).between(1e-6, END_MARGIN_S - 1e-6)
    return _add_ignored(labels, ends.loc[is_near, BOX_COLUMNS].to_numpy())


def _add_ignored(labels: FrameLabels, boxes: np.ndarray) -> FrameLabels:
    columns = boxes, np.full(len(boxes), IGNORE_LABEL), np.zeros(len(boxes), bool)
    return FrameLabels(labels.time_s, *map(np.concatenate, zip(labels[1:], columns, strict=True)))
