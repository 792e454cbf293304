"""The event-cone tracker."""

import math
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from eventcone_stages.core.object_classes import CLASSES, ClassRegistry
from eventcone_stages.core.selection import select_hypotheses
from eventcone_stages.geometry.adjustment import has_fitted_horizon
from eventcone_stages.messages import Objects, TrackFrame, Tracks
from eventcone_stages.tracking.conflicts import apply_selection, build_qbp
from eventcone_stages.tracking.id_assignment import assign_identities
from eventcone_stages.tracking.identities import IdentityTable
from eventcone_stages.tracking.kalman import PREDICTION_DTYPE
from eventcone_stages.tracking.metric_state import MIN_OVERHEAD_M, UNCERTAINTY_DTYPE
from eventcone_stages.tracking.motion_models import DRIVING, MODELS, MotionModel, to_records
from eventcone_stages.tracking.pool import (
    CHILDREN_PER_OBSERVATION,
    CHILDREN_PER_SELECTED,
    extend_hypotheses,
    initiate_hypotheses,
)
from eventcone_stages.tracking.queues import QueueEstimator
from eventcone_stages.tracking.recalibration import apply_recalibration
from eventcone_stages.tracking.records import (
    HYPOTHESIS_DTYPE,
    NONE,
    SLOTS,
    TRACK_OUTPUT_DTYPE,
    VIEW_DTYPE,
    Record,
    ensure_capacity,
)
from eventcone_stages.tracking.reports import fill_outputs, predict_boxes
from eventcone_stages.tracking.shape_fit import apply_shapes
from eventcone_stages.tracking.window import Window, update_jitter

MAX_PENDING = 3 * SLOTS // 4
"""Frames are committed early if more than this many would be pending."""
FIXED_LOW_SCORE_NOISE = 2.5
"""`low_score_noise` of vehicles before a fixed camera. With no ego-motion error, a prediction is better than a weak box,
which would otherwise pull a distant trajectory into another lane."""
MIN_STEP_COUNTS = {"keep_s": 2.1, "backward_s": 3.0}
"""These durations of a `MotionModel` span at least this many frames, so that a low frame rate keeps alternative hypotheses."""
TOLERANCE_S = 1e-6
SEARCH_BUDGET = 300
"""The solver's branch limit per group of conflicting hypotheses."""
_OUTPUT_FIELDS = tuple(field.name for field in fields(TrackFrame) if field.name in (TRACK_OUTPUT_DTYPE.names or ()))


@dataclass(frozen=True)
class TrackerSettings:
    """The options of `event_cone_tracker`, which documents them."""

    lag_s: float = 1.0
    history_s: float = 3.0
    memory_s: float = 15.0
    selection: bool = True
    exclusion: bool = True
    ego_motion: bool = True
    appearance: bool = True
    shape: bool = True
    first_id: int = 1
    """Not an option: a live camera's ids continue from its previous run."""
    classes: ClassRegistry = field(default_factory=lambda: CLASSES)


class Tracker:
    """Call `update()` with each frame's objects, then `finish()`."""

    def __init__(self, settings: TrackerSettings | None = None, models: tuple[MotionModel, ...] = MODELS) -> None:
        self._settings = settings = settings or TrackerSettings()
        self._models = to_records(models)
        self._base_models = self._models.copy()
        self._models["exclusion"] *= settings.exclusion
        self._models["colour_gain"] *= settings.appearance
        self._window = Window(max(settings.history_s, settings.lag_s + 1), settings.classes)
        self._identities = IdentityTable(settings.memory_s, settings.appearance, settings.first_id)
        self._pool, self._count = np.zeros(64, HYPOTHESIS_DTYPE), 0
        self._prediction = np.zeros(1, PREDICTION_DTYPE)[0]
        self._uncommitted, self._queues = 0, QueueEstimator()

    def update(self, objects: Objects) -> Tracks:
        """Process the `objects` of the next frame."""
        window, time_s = self._window, objects.stamp.time_s
        committed = self._flush_frames() if self._is_discontinuity(objects) else []
        self._add_frame(objects)
        self._select_hypotheses()
        while self._uncommitted <= window.now and (
            time_s - window.get_message(self._uncommitted).stamp.time_s >= self._settings.lag_s - TOLERANCE_S
            or window.now - self._uncommitted >= MAX_PENDING
        ):
            committed.append(self._commit_frame())
        current = committed[-1] if self._uncommitted > window.now else self._make_frame(window.now)
        boxes, flow, labels = predict_boxes(
            self._pool, self._identities.table, window.frames, window.table, window.oldest, window.now
        )
        return Tracks(current, tuple(committed), boxes, flow, self._get_labels(labels))

    def finish(self) -> Tracks:
        """Commit the pending frames."""
        return Tracks(None, tuple(self._flush_frames()), np.empty((0, 4)), np.empty((0, 4)), np.empty(0, str))

    def _is_discontinuity(self, objects: Objects) -> bool:
        if not self._window.messages:
            return False
        return objects.pose.cut or objects.stamp.segment != self._window.messages[-1].stamp.segment

    def _flush_frames(self) -> list[TrackFrame]:
        """Commit all pending frames and reset the state: no track continues across a cut."""
        committed = [self._commit_frame() for _ in range(self._uncommitted, self._window.now + 1)]
        self._identities.end_all()
        self._window.clear_frames()
        self._count, self._queues = 0, QueueEstimator()
        return committed

    def _add_frame(self, objects: Objects) -> None:
        window, pose = self._window, objects.pose
        world_from_cam, motion = pose.world_from_cam, pose.motion
        if not self._settings.ego_motion and motion != "fixed":
            world_from_cam, motion = np.eye(4), "lost"
        if window.messages:
            apply_recalibration(window, pose, self._pool[: self._count], self._identities.table)
        window.add(objects, world_from_cam, motion, keep=self._uncommitted)
        self._adapt_models(window.frames[window.now % SLOTS])

    def _adapt_models(self, frame: Record) -> None:
        """Set the parameters that depend on the mount and the time step of `frame`."""
        noise = self._base_models["low_score_noise"][DRIVING:]
        self._models["low_score_noise"][DRIVING:] = FIXED_LOW_SCORE_NOISE if frame["fixed"] else noise
        for name, step_count in MIN_STEP_COUNTS.items():
            self._models[name] = np.maximum(self._base_models[name], step_count * frame["step_s"])

    def _select_hypotheses(self) -> None:
        """Extend and initiate hypotheses, select among them, and assign the identities."""
        window, models, revisable = self._window, self._models, self._settings.selection
        frames, table, oldest, now = window.frames, window.table, window.oldest, window.now
        size = (1 + CHILDREN_PER_SELECTED) * self._count + 2 * CHILDREN_PER_OBSERVATION * len(window.get_message(now))
        self._pool = pool = ensure_capacity(self._pool, size)
        count = extend_hypotheses(pool, self._count, frames, table, now, models, self._prediction)
        count = initiate_hypotheses(pool, count, frames, table, oldest, now, models, self._prediction, revisable)
        gains, pairs, costs = build_qbp(pool, count, frames, table, oldest, now, models)
        selected = select_hypotheses(gains, pairs, costs, SEARCH_BUDGET)
        self._count = apply_selection(pool, selected, frames, table, oldest, now, models, self._prediction, revisable)
        update_jitter(pool, self._count, table, oldest, now, window.scales)
        self._identities.reserve_rows(int(np.count_nonzero(selected)))
        assign_identities(pool, self._count, self._identities.table, frames, table, oldest, self._uncommitted, now)

    def _commit_frame(self) -> TrackFrame:
        self._uncommitted += 1
        return self._make_frame(self._uncommitted - 1)

    def _make_frame(self, tick: int) -> TrackFrame:
        window, identities, final = self._window, self._identities, tick < self._uncommitted
        objects = window.get_message(tick)
        outputs = np.empty(len(identities.table) + 1, TRACK_OUTPUT_DTYPE)
        count = fill_outputs(
            *(self._pool, identities.table, window.frames, window.table, tick, self._uncommitted, window.now),
            *(
                self._models,
                window.classes,
                window.subclasses,
                window.labels.get(window.registry.rider_label or "", NONE),
                self._get_uncertainty(objects),
                outputs,
            ),
        )
        outputs = identities.join_sections(outputs[:count], window, final)
        identities.assign_ids(outputs, self._pool, window, tick, final)
        if objects.pose.motion == "fixed":
            outputs = identities.hold_standing_vehicles(outputs, window, tick, final)
        if self._settings.shape:
            self._apply_shapes(outputs, objects, final)
        ended = identities.commit_frame(outputs, window, tick) if final else ()
        if final:
            self._queues.update(identities.table, objects)
        columns: dict[str, Any] = {name: outputs[name] for name in _OUTPUT_FIELDS}
        columns |= {"ids": outputs["id"], "labels": self._get_labels(outputs["label"])}
        columns |= {"boxes": outputs["box"], "scores": outputs["score"], "size_priors": outputs["prior"]}
        columns["subclasses"] = self._get_subclasses(outputs["subclass"], columns["labels"])
        return TrackFrame(objects.stamp, objects.pose, objects.ground, ended=ended, **columns)

    def _apply_shapes(self, outputs: np.ndarray, objects: Objects, final: bool) -> None:
        if objects.outlines is None or objects.offset_m is None or not len(outputs):
            return
        camera, pose = objects.ground.camera, objects.pose.world_from_cam
        forward = pose[:3, :3] @ camera.level_from_cam[2]
        view = objects.stamp.time_s, 1 / camera.lens.fy, camera.level_from_cam, *pose[:3:2, 3], math.atan2(*forward[::2])
        offsets = objects.offset_m / objects.size_m[:, 2:]
        apply_shapes(outputs, self._identities.table, objects.outlines, offsets, np.array([view], VIEW_DTYPE)[0], final)

    def _get_uncertainty(self, objects: Objects) -> np.void:
        pose, camera = objects.pose, objects.ground.camera
        is_lost = pose.motion == "lost" and objects.stamp.index > 0  # the first pose defines the world
        has_pose = pose.motion == "fixed" or (not is_lost and self._settings.ego_motion)
        travel = pose.speed_sigma_mps / max(abs(pose.speed_mps), 1.0)
        overhead = pose.motion == "fixed" and camera.height_m > MIN_OVERHEAD_M
        height, focal = camera.height_sigma_m / camera.height_m, camera.focal_sigma
        if overhead and has_fitted_horizon(pose.camera):
            # This height was fitted to the typical sizes, so its error scales all objects alike, as the focal length's does.
            height, focal = 0.0, math.hypot(height, focal)
        uncertainty = objects.ground.known, has_pose, overhead, height, focal, travel, self._queues.speeds_mps
        return np.array([uncertainty], UNCERTAINTY_DTYPE)[0]

    def _get_subclasses(self, indices: np.ndarray, labels: np.ndarray) -> np.ndarray:
        classes = self._settings.classes
        names, rows = list(classes.subclass_labels), zip(indices.tolist(), labels.tolist(), strict=True)
        return np.array([classes.get_implied_subclass(label) if index < 0 else names[index] for index, label in rows], str)

    def _get_labels(self, indices: np.ndarray) -> np.ndarray:
        return np.array(list(self._window.labels), str)[indices]
