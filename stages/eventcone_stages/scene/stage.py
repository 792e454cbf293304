"""The stages that label the scene, and that rescore detections with it."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from pydantic import Field, PositiveFloat

from eventcone_stages.contract import Run, Stage
from eventcone_stages.core.object_classes import ClassRegistry
from eventcone_stages.messages import Detections, Frame, Pose, SceneLabels, Tracks
from eventcone_stages.messages.scene import SCENE_LABELS
from eventcone_stages.scene.prior import compute_log_likelihoods

if TYPE_CHECKING:
    from eventcone_stages.scene.estimator import SceneEstimator
    from eventcone_stages.scene.network import SceneNetwork


class SceneLabeler(Stage):
    """Labels road, pavement, sky and the own vehicle, and predicts where and at what scale objects occur."""

    interval_s: PositiveFloat = 3.0
    """The time between labelled frames. The frames in between get the previous result."""
    cues: tuple[Literal["colour", "travel"], ...] = ("travel",)
    """What refines the network's labels: this camera's colours, and where tracks travel under a fixed camera."""

    _classes: ClassRegistry
    _network: SceneNetwork
    _estimator: SceneEstimator | None
    _scene: SceneLabels | None
    _is_turning: bool = False

    def open(self, run: Run) -> None:
        from eventcone_stages.scene.network import SceneNetwork

        self._classes, self._network, self._estimator, self._scene = run.classes, SceneNetwork(), None, None

    def process(self, frame: Frame, pose: Pose | None = None, tracks: Tracks | None = None) -> SceneLabels | None:
        """The camera is taken as moving unless `pose` is a fixed camera's."""
        has_new_view = pose is not None and (pose.cut or (self._is_turning and not pose.turning))
        if self._estimator is None or has_new_view:
            from eventcone_stages.scene.estimator import SceneEstimator

            is_fixed = pose is not None and pose.motion == "fixed"
            self._estimator, self._scene = SceneEstimator(self._network, self._classes, self.cues, is_fixed), None
        self._is_turning = pose is not None and pose.turning
        if tracks is not None and tracks.current is not None and self._estimator.travel:
            self._estimator.travel.add_tracks(tracks.current)
        previous, stamp = self._scene.stamp if self._scene else None, frame.stamp
        is_due = previous is None or stamp.segment != previous.segment or stamp.time_s - previous.time_s >= self.interval_s
        if is_due and frame.picture is not None:
            self._scene = self._estimator.update(frame.picture, stamp, frame.size)
        return self._scene

    def summary(self) -> dict[str, Any]:
        from eventcone_stages.scene.outlines import find_outlines

        if self._scene is None:
            return {}
        return {"scene_outlines": {label: find_outlines(self._scene.get_mask(label)) for label in SCENE_LABELS[1:]}}


class ScenePrior(Stage):
    """Lowers the scores of detections that are improbable in the scene. It removes none."""

    cues: tuple[Literal["labels", "position", "scale"], ...] = Field(default=("labels", "position", "scale"), min_length=1)
    """The evidence: a box that stands in the sky or lies on the own vehicle; its position; its height at that position."""

    _classes: ClassRegistry

    def open(self, run: Run) -> None:
        self._classes = run.classes

    def process(self, detections: Detections, scene: SceneLabels | None) -> Detections:
        if scene is None or not len(detections):
            return detections
        scaled_scores = detections.scores * np.exp(compute_log_likelihoods(detections, scene, self._classes, self.cues))
        return replace(detections, scores=scaled_scores / (scaled_scores + 1 - detections.scores))
