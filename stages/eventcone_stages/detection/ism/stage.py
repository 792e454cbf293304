"""The `ism_detector` stage."""

from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import Field

from eventcone_stages.contract import Run, Stage
from eventcone_stages.core.object_classes import ClassRegistry
from eventcone_stages.detection.ism.duplicates import merge_nested_boxes
from eventcone_stages.detection.ism.fine_level import FineLevel
from eventcone_stages.detection.ism.learned.voter import LearnedModel
from eventcone_stages.detection.ism.model_file import BUILT_IN_PATH, load_model, resolve_model_path
from eventcone_stages.detection.ism.people import find_people
from eventcone_stages.detection.ism.scale_selection import ScaleSelector, compute_scale
from eventcone_stages.detection.ism.scanning import (
    DEFAULT_MEGAPIXELS,
    compute_prior_log_odds,
    is_person,
    scan_image,
)
from eventcone_stages.detection.ism.small_people import SmallPeopleScanner
from eventcone_stages.detection.ism.vote_cache import VoteCache
from eventcone_stages.detection.ism.votes import Model, expit
from eventcone_stages.detection.regions.search_rows import compute_far_rows
from eventcone_stages.detection.subclass_classifier import SubclassClassifier
from eventcone_stages.errors import UsageError
from eventcone_stages.messages import Detections, Frame, Regions
from eventcone_stages.messages.detections import get_people_mask

MAX_INTERVAL_S = {"full": 0.0, "auto": 0.11, "fast": 0.3}
"""The maximum time between detector passes, if the frame rate allows. 0.1 s is enough to track road traffic."""
INTERVAL_CAP_S = 0.19
"""A longer interval saves little additional time."""
FAST_PIXEL_FRACTION = 0.7
SWEEP_HEIGHTS_PX = (10.0, 14.0)
"""An object is swept for if it is above the first height at the fine level, where it is detectable, and below the second
at the coarse level, where it may get no vote."""
TRACK_MARGIN = 0.25
"""The margin searched above a tracked object, as a fraction of its height."""


class IsmDetector(Stage):
    """Finds objects by the votes of image patches, with a mask and a view for each."""

    model: Literal["commercial"] | Path | None = None
    """A file from `eventcone train`, or `commercial`, whose data allows commercial use. By default, the built-in one."""
    subclasses: bool | None = None
    """Give vehicles and riders a subclass with the built-in classifier. By default, only with the built-in model."""
    classes: list[str] | None = None
    """The classes to report. By default, all of the model's."""
    megapixels: float = Field(DEFAULT_MEGAPIXELS, gt=0.005, le=16)
    """The searched rows are scaled to this size. A larger value finds smaller objects, in proportionally more time."""
    pyramid: bool = True
    """Where objects are small, spend part of `megapixels` on enlarged windows around them. Learned models only."""
    pace: Literal["full", "auto", "fast"] = "auto"
    """`auto` runs about ten times a second, on changed regions only; `fast` about five times, at 70% of `megapixels`;
    `full` on all of every frame. The tracker reports every frame in any case."""
    min_score: float = Field(0.05, ge=0, le=1)
    """Detections with a lower score are dropped. The tracker uses low-score detections."""
    full_scan_s: float = Field(2.0, ge=0)
    """The interval between uncached scans of all rows, which keep a wrong ground plane from confirming itself."""
    threads: int = Field(1, ge=1, le=256)
    """The number of inference threads."""

    _model: Model
    _classifier: SubclassClassifier | None
    _requested_labels: list[str]
    _candidate_labels: list[str]
    _is_person: np.ndarray | None
    _small_people: SmallPeopleScanner | None
    _last_full_scan_s: float
    _last_pass_s: float
    _last_frame_s: float
    _registry: ClassRegistry
    _cache: VoteCache | None
    _fine_level: FineLevel | None
    _scale_selector: ScaleSelector

    def open(self, run: Run) -> None:
        self._model = load_model(path := resolve_model_path(self.model), self.threads)
        uses_classifier = path == BUILT_IN_PATH if self.subclasses is None else self.subclasses
        self._classifier = SubclassClassifier() if uses_classifier else None
        self._last_full_scan_s = self._last_pass_s = self._last_frame_s = -np.inf
        valid_names, self._registry = self._model.classes, run.classes
        requested = [name.lower() for name in self.classes] if self.classes else valid_names
        if unknown := [name for name in requested if name not in valid_names]:
            raise UsageError(f'the model has no class "{unknown[0]}"; it has {", ".join(valid_names)}')
        self._requested_labels, self._candidate_labels = list(requested), list(requested)
        if self._classifier and run.classes.rider_label in requested:  # It relabels a vehicle that is a two-wheeler.
            self._candidate_labels += [name for name in valid_names if run.classes.get_group(name) == "vehicle"]
        self._is_person = get_people_mask(valid_names, run.classes) if run.blur_people else None
        is_learned = isinstance(self._model, LearnedModel)
        self._small_people = (
            SmallPeopleScanner(self._model, self._is_person) if is_learned and self._is_person is not None else None
        )
        self._cache = VoteCache(self._model) if is_learned and self.pace != "full" else None
        self._fine_level, self._scale_selector = None, ScaleSelector()

    def process(self, frame: Frame, regions: Regions | None = None) -> Detections | None:
        if frame.picture is None or not self._is_pass_due(frame.stamp.time_s):
            return None
        megapixels = self.megapixels * (FAST_PIXEL_FRACTION if self.pace == "fast" else 1)
        single_scale = compute_scale(frame.size, regions.rows if regions else (0, 1), megapixels)
        scale = self._prepare_levels(frame, regions, single_scale, megapixels)
        cache = None if regions and regions.moving else self._cache
        search_rows = self._select_rows(frame, regions)
        result = scan_image(self._model, frame.picture, frame.size, scale, search_rows, cache, self._fine_level)
        hypotheses = result.hypotheses
        people = (
            () if self._is_person is None else find_people(self._model, frame, result, search_rows, megapixels, self._is_person)
        )
        if self._small_people:
            people += tuple(map(tuple, self._small_people.update(frame, regions).tolist()))
        labels, log_odds = np.array(self._model.classes)[hypotheses.classes], result.log_odds
        boxes = hypotheses.boxes.clip(0, frame.size * 2)
        if regions:
            log_odds = log_odds + compute_prior_log_odds(boxes, labels, frame.size, regions, self._registry)
        person_mask = is_person(labels, self._registry)
        scores, views_rad = expit(log_odds), np.where(person_mask, np.nan, hypotheses.views_rad)
        keep = hypotheses.selected & (scores >= self.min_score) & np.isin(labels, self._candidate_labels)
        rows = np.argsort(-log_odds)
        rows = rows[(keep & (boxes[:, 2:] > boxes[:, :2]).all(1))[rows]]
        boxes[rows], is_kept = merge_nested_boxes(boxes[rows], scores[rows], person_mask[rows])
        rows = rows[is_kept]
        if self.pyramid and isinstance(self._model, LearnedModel):
            heights_px = single_scale * (boxes[rows, 3] - boxes[rows, 1])
            self._scale_selector.add_detections(heights_px, scores[rows], frame.stamp.time_s)
        riding = _compute_rider_probability(hypotheses.class_weights, self._model.classes, self._registry)
        columns = (boxes, scores, labels, hypotheses.masks, views_rad, hypotheses.descriptors)
        subclasses = (hypotheses.subclasses if self._model.subclasses else None, self._model.subclasses)
        detections = Detections(frame.stamp, *columns, people, result.size, riding, *subclasses).take(rows)
        if self._classifier:
            detections = self._classifier.update(frame.picture, frame.size, detections, self._registry)
        return detections.take(np.isin(detections.labels, self._requested_labels)) if self.classes else detections

    def _is_pass_due(self, time_s: float) -> bool:
        """Return whether skipping the frame at `time_s` would exceed the maximum interval between passes."""
        next_s, self._last_frame_s = 2 * time_s - self._last_frame_s, time_s
        if 0 < time_s - self._last_pass_s < INTERVAL_CAP_S and next_s - self._last_pass_s <= MAX_INTERVAL_S[self.pace]:
            return False
        self._last_pass_s = time_s
        return True

    def _prepare_levels(self, frame: Frame, regions: Regions | None, single_scale: float, megapixels: float) -> float:
        """Create, update or remove the fine level, and return the scale of the searched rows."""
        camera = regions.ground.camera if regions and regions.ground else None
        scale, fine_scale = self._scale_selector.select_scales(single_scale, camera)
        if fine_scale is None:
            self._fine_level = None
            return scale
        if self._fine_level is None or self._fine_level.scale != fine_scale:
            self._fine_level = FineLevel(self._model, frame.size, fine_scale, 1e6 * megapixels)
        if camera:
            self._fine_level.sweep_rows = compute_far_rows(camera, *np.divide(SWEEP_HEIGHTS_PX, (fine_scale, scale)))
        else:
            self._fine_level.sweep_rows = regions.rows if regions else (0.0, 1.0)
        return scale

    def _select_rows(self, frame: Frame, regions: Regions | None) -> tuple[float, float]:
        is_full_scan = frame.stamp.time_s - self._last_full_scan_s >= self.full_scan_s
        if is_full_scan:
            self._last_full_scan_s = frame.stamp.time_s
        if self._cache and (is_full_scan or (regions and regions.moving)):
            self._cache.reset_votes()
        if self._fine_level and (self._cache is None or (regions and regions.moving)):
            self._fine_level.reset_votes()
        elif self._fine_level and is_full_scan:
            self._fine_level.expire_votes()
        if is_full_scan or regions is None:
            return 0.0, 1.0
        tops, bottoms = regions.expected_boxes[:, [1, 3]].T / frame.size[1]
        min_top = np.nanmin(tops - TRACK_MARGIN * (bottoms - tops), initial=regions.rows[0])
        return max(float(min_top), 0.0), regions.rows[1]


def _compute_rider_probability(weights: np.ndarray, names: tuple[str, ...], classes: ClassRegistry) -> np.ndarray | None:
    """Compute `Detections.riding`. With the focal loss, a vote's weight is about the cube root of its probability."""
    pair = (classes.get_base_label(classes.rider_label or ""), classes.rider_label)
    if not set(pair) <= set(names):
        return None
    pedestrian, rider = weights[:, [names.index(label) for label in pair]].T.astype(float) ** 3
    return rider / (pedestrian + rider + 1e-12)
