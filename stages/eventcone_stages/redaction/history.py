"""Stores recent detections and tracks, and selects those that apply to an image of any recent time."""

from bisect import bisect_left
from collections import OrderedDict, deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

import numpy as np

from eventcone_stages.core.object_classes import ClassRegistry
from eventcone_stages.geometry.boxes import compute_iou_matrix
from eventcone_stages.messages import Batch, Detections, Frame, TrackFrame, Tracks
from eventcone_stages.redaction.motion_mask import BASELINE_S, MotionDetector

BLUR_WINDOW_S = 1.0
"""How long before and after its detection a person is blurred. Images should be saved at least this late."""
VEHICLE_WINDOW_S = 0.15
"""The same for a vehicle, which the detector misses less often."""
UNREPORTED_WINDOW_S, ISOLATED_WINDOW_S = 0.5, 0.15
"""The same for a box that is only in `Detections.people`, and for such a box that no other pass has: usually background."""
MAX_CHANGED_FRACTION = 0.3
"""With a fixed camera, an object has left its box once this much of the box has changed."""
HISTORY_S = 60.0
"""How long detections are stored. An older image is blurred entirely."""
MAX_PASS_OFFSET_S = 0.5
"""An image further than this from every detector pass is blurred entirely."""
IDLE_INTERVAL_S = 0.25
"""While a fixed camera's detector is idle, its last pass is repeated at this interval, with all change since."""
SUCCESSOR_IOU, SUCCESSOR_PASS_COUNT = 0.4, 3
"""A detection is superseded by one with this overlap in one of this many adjacent passes."""
MIN_VEHICLE_SCORE, CONFIRMED_VEHICLE_SCORE = 0.1, 0.8
"""A `vehicle` between these scores may be a rider."""
RIDER_IOU, MIN_RIDER_PASS_COUNT, MIN_RIDER_FRACTION = 0.7, 3, 0.25
"""A `vehicle` track is a rider if a person's box has this overlap with it on this number and fraction of its passes."""
MOTION_SCORES = (0.1, 0.4)
"""From these scores, a person and a vehicle account for the motion in their boxes."""
MIN_MASK_SCORE, MIN_FOREGROUND = 0.5, 0.3
"""A weaker detection's mask is unreliable. The foreground threshold errs towards the object."""


@dataclass(frozen=True, eq=False)
class Candidates(Batch):
    """Objects that may be or contain something to hide."""

    boxes: np.ndarray
    labels: np.ndarray
    is_person: np.ndarray
    """Every class outside the vehicle group counts, as one with no group may be people."""
    scores: np.ndarray
    """For a track, its highest so far."""
    times_s: np.ndarray
    views_rad: np.ndarray
    silhouettes: np.ndarray
    """(N,) objects: the boolean mask over the box, or None."""


@dataclass(frozen=True)
class Selection:
    """What applies to one image, in pixels of a frame of `frame_size`."""

    detections: Candidates
    tracks: Candidates
    motion_boxes: np.ndarray
    frame_size: tuple[int, int]
    is_fixed: bool


@dataclass(frozen=True)
class _Pass:
    time_s: float
    candidates: Candidates
    intervals_s: np.ndarray
    """(N, 2) the open interval in which each candidate applies. Later passes shorten it."""
    motion_boxes: np.ndarray


@dataclass
class _TrackEvidence:
    max_score: float = 0.0
    was_person: bool = False
    last_seen_s: float = 0.0
    pass_count: int = 0
    person_count: int = 0
    """The number of detector passes on which a person's box coincided with the track's."""

    @property
    def is_person(self) -> bool:
        return self.was_person or self.person_count >= max(MIN_RIDER_PASS_COUNT, MIN_RIDER_FRACTION * self.pass_count)


class ObjectHistory:
    """The last `HISTORY_S` of one stream."""

    def __init__(self, classes: ClassRegistry) -> None:
        self._classes, self._motion_detector = classes, MotionDetector(BLUR_WINDOW_S)
        self._passes: deque[_Pass] = deque()
        self._track_boxes: OrderedDict[float, list[tuple[np.ndarray, np.ndarray, np.ndarray]]] = OrderedDict()
        """By time: the ids, boxes and labels of the current, expected and committed tracks. An expected one has id 0."""
        self._evidence: OrderedDict[int, _TrackEvidence] = OrderedDict()
        self._frame_size, self._is_fixed, self._can_repeat_pass = (1, 1), False, False

    def update(self, frame: Frame | None, detections: Detections | None, tracks: Tracks | None) -> None:
        """Record the `frame`, `detections` and `tracks` of one tick."""
        self._frame_size = frame.size if frame else self._frame_size
        if tracks is not None:
            self._record_tracks(tracks)
        fixed_frame = frame if frame and frame.picture and self._is_fixed else None
        if detections is not None:
            candidates, motion_boxes = self._convert_detections(detections), np.zeros((0, 4))
            if fixed_frame:
                is_explained = candidates.scores >= np.where(candidates.is_person, *MOTION_SCORES)
                motion_boxes = self._motion_detector.update(fixed_frame, candidates.boxes[is_explained])
            self._record_pass(detections.stamp.time_s, candidates, motion_boxes)
            self._can_repeat_pass = fixed_frame is not None
            if tracks is not None and tracks.current is not None:
                self._count_person_overlaps(tracks.current, candidates.boxes[candidates.is_person])
        elif fixed_frame and self._can_repeat_pass and fixed_frame.stamp.time_s - self._passes[-1].time_s > IDLE_INTERVAL_S:
            changes = self._motion_detector.find_changes(fixed_frame)
            self._record_pass(fixed_frame.stamp.time_s, self._passes[-1].candidates, changes)

    def select_objects(self, time_s: float) -> Selection | None:
        """Return what applies at `time_s`, or None if the detector did not run near that time."""
        start, split, end = (
            bisect_left(self._passes, time_s + offset_s, key=lambda entry: entry.time_s)
            for offset_s in (-BLUR_WINDOW_S, 0, BLUR_WINDOW_S)
        )
        adjacent = [self._passes[index] for index in (split - 1, split) if start <= index < end]
        if not any(abs(entry.time_s - time_s) <= MAX_PASS_OFFSET_S for entry in adjacent):
            return None
        passes = [self._passes[index] for index in range(start, end)]
        starts_s, ends_s = np.vstack([entry.intervals_s for entry in passes]).T
        detections = Candidates.concatenate([entry.candidates for entry in passes])
        is_isolated = np.isclose(ends_s - starts_s, 2 * BLUR_WINDOW_S)
        windows_s = np.where(is_isolated, ISOLATED_WINDOW_S, UNREPORTED_WINDOW_S)
        is_expired = (detections.scores == 0) & (abs(detections.times_s - time_s) > windows_s)
        detections = detections.take((starts_s < time_s) & (time_s < ends_s) & ~is_expired)
        motion_boxes = np.vstack([entry.motion_boxes for entry in adjacent])
        return Selection(detections, self._select_tracks(time_s), motion_boxes, self._frame_size, self._is_fixed)

    def _make_candidates(self, boxes: np.ndarray, labels: Sequence[str], scores: np.ndarray, time_s: float) -> Candidates:
        is_person, count = np.array([self._classes.get_group(label) != "vehicle" for label in labels], bool), len(boxes)
        columns = np.full(count, time_s), np.full(count, np.nan), np.full(count, None)
        return Candidates(np.array(boxes, float).reshape(-1, 4), np.array(labels, str), is_person, np.array(scores), *columns)

    def _convert_detections(self, detections: Detections) -> Candidates:
        reported = self._make_candidates(
            detections.boxes, detections.labels.tolist(), detections.scores, detections.stamp.time_s
        )
        if detections.views_rad is not None:
            reported = replace(reported, views_rad=detections.views_rad)
        if detections.masks is not None:
            silhouettes = reported.silhouettes.copy()
            for row in np.flatnonzero(reported.scores >= MIN_MASK_SCORE):
                silhouettes[row] = detections.masks[row] >= MIN_FOREGROUND
            reported = replace(reported, silhouettes=silhouettes)
        boxes = np.array(detections.people, float).reshape(-1, 4)
        boxes = boxes[~(compute_iou_matrix(boxes, reported.boxes[reported.is_person]) > 0.7).any(axis=1)]
        unreported = self._make_candidates(boxes, [""] * len(boxes), np.zeros(len(boxes)), detections.stamp.time_s)
        merged = Candidates.concatenate([reported, unreported])
        return merged.take(np.isfinite(merged.boxes).all(axis=1) & (merged.is_person | (merged.scores >= MIN_VEHICLE_SCORE)))

    def _record_pass(self, time_s: float, candidates: Candidates, motion_boxes: np.ndarray) -> None:
        """Store a pass. A candidate applies up to the next pass, either way, that has its successor or shows that it left."""
        candidates = replace(candidates, times_s=np.full(len(candidates), time_s))
        intervals_s = time_s + np.where(candidates.is_person, BLUR_WINDOW_S, VEHICLE_WINDOW_S)[:, None] * (-1, 1)
        for age, earlier in enumerate(takewhile(lambda entry: entry.time_s > time_s - BLUR_WINDOW_S, reversed(self._passes))):
            boxes = np.vstack([earlier.candidates.boxes, candidates.boxes])
            has_left = self._motion_detector.compute_changed_fractions(earlier.time_s, boxes) > MAX_CHANGED_FRACTION
            is_ending, is_starting = np.split(has_left & (time_s - earlier.time_s > BASELINE_S), [len(earlier.candidates)])
            if age < SUCCESSOR_PASS_COUNT:
                is_linked = compute_iou_matrix(earlier.candidates.boxes, candidates.boxes) > SUCCESSOR_IOU
                is_linked &= earlier.candidates.is_person[:, None] == candidates.is_person
                is_ending, is_starting = is_ending | is_linked.any(axis=1), is_starting | is_linked.any(axis=0)
            ends_s, starts_s = earlier.intervals_s[:, 1], intervals_s[:, 0]
            np.minimum(ends_s, time_s, out=ends_s, where=is_ending)
            np.maximum(starts_s, earlier.time_s, out=starts_s, where=is_starting)
        self._passes.append(_Pass(time_s, candidates, intervals_s, motion_boxes))
        while self._passes[0].time_s < time_s - HISTORY_S:
            self._passes.popleft()

    def _record_tracks(self, tracks: Tracks) -> None:
        for track_frame in tracks.committed:
            self._record_track_frame(track_frame)
        if tracks.current is None:
            return
        self._record_track_frame(tracks.current)
        time_s, self._is_fixed = tracks.current.stamp.time_s, tracks.current.pose.motion == "fixed"
        self._track_boxes[time_s].append(
            (np.zeros(len(tracks.expected_boxes), int), tracks.expected_boxes, tracks.expected_labels)
        )
        while next(iter(self._track_boxes)) < time_s - HISTORY_S:
            self._track_boxes.popitem(last=False)
        while self._evidence and next(iter(self._evidence.values())).last_seen_s < time_s - 2 * HISTORY_S:
            self._evidence.popitem(last=False)

    def _record_track_frame(self, tracks: TrackFrame) -> None:
        self._track_boxes.setdefault(tracks.stamp.time_s, []).append((tracks.ids, tracks.boxes, tracks.labels))
        for track_id, label, score in zip(tracks.ids.tolist(), tracks.labels.tolist(), tracks.scores.tolist(), strict=True):
            evidence = self._evidence.setdefault(track_id, _TrackEvidence())
            evidence.max_score, evidence.last_seen_s = max(evidence.max_score, score), tracks.stamp.time_s
            evidence.was_person |= self._classes.get_group(label) != "vehicle"
            self._evidence.move_to_end(track_id)

    def _count_person_overlaps(self, tracks: TrackFrame, person_boxes: np.ndarray) -> None:
        overlaps = (compute_iou_matrix(tracks.boxes, person_boxes) > RIDER_IOU).any(axis=1)
        for track_id, has_overlap in zip(tracks.ids.tolist(), overlaps.tolist(), strict=True):
            self._evidence[track_id].pass_count += 1
            self._evidence[track_id].person_count += has_overlap

    def _select_tracks(self, time_s: float) -> Candidates:
        """Return the tracks at `time_s`, each judged by all of its frames so far."""
        batches = [self._make_candidates(np.zeros((0, 4)), [], np.zeros(0), time_s)]
        for ids, boxes, labels in self._track_boxes.get(time_s, []):
            evidence = [self._evidence.get(track_id, _TrackEvidence()) for track_id in ids.tolist()]
            batch = self._make_candidates(boxes, labels.tolist(), np.array([e.max_score for e in evidence]), time_s)
            batch = replace(batch, is_person=batch.is_person | np.array([e.is_person for e in evidence], bool))
            batches.append(batch.take(np.isfinite(boxes).all(axis=1) & (batch.is_person | (ids > 0))))
        return Candidates.concatenate(batches)
