"""The stages that convert committed tracks to events."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from eventcone_stages.contract import Run, Stage
from eventcone_stages.core.object_classes import CLASSES, ClassRegistry
from eventcone_stages.events.driving import DrivingRuleEngine
from eventcone_stages.events.options import DrivingRules, SiteRules, SupersededGeometry
from eventcone_stages.events.samples import TrackSample, TrackSampler
from eventcone_stages.events.site import SiteRuleEngine
from eventcone_stages.events.stabilization import Stabilizer
from eventcone_stages.events.superseded import SECTIONS, SUPERSEDED_KEY, compute_difference
from eventcone_stages.geometry.geodesy import to_degrees
from eventcone_stages.messages import Events, Tracks
from eventcone_stages.messages.events import Event, Rulebook, Watch

DECLARED_CLASSES_KEY = "declared_classes"
"""In a stream's stored rules: the classes that differ from the built-in ones, which a replay needs."""


class RuleStage(Stage):
    """The base of the driving and site rule stages, for a run and for a replay of stored samples."""

    kind: ClassVar[Literal["driving", "site"]]

    _engine: DrivingRuleEngine | SiteRuleEngine
    _rulebook: Rulebook
    _classes: ClassRegistry | None
    _sampler: TrackSampler
    _stabilizer: Stabilizer
    _last_sample: TrackSample | None = None
    _counts: Counter[str]
    _final: Events

    def open(self, run: Run) -> None:
        self._engine, self._stabilizer = self._make_engine(), Stabilizer()
        declared = {name: spec.model_dump(mode="json") for name, spec in run.classes.items() if spec != CLASSES.get(name)}
        self._classes = run.classes if declared else None
        self._rulebook = Rulebook(
            self.kind, self.model_dump(mode="json") | ({DECLARED_CLASSES_KEY: declared} if declared else {})
        )
        self._sampler, self._counts, self._final = TrackSampler(), Counter(), Events()

    def process(self, tracks: Tracks) -> Events:
        results = self.evaluate_samples(self._sampler.update(tracks.committed))
        self._final = results if tracks.current is None else Events()
        return results

    def evaluate_samples(self, samples: Iterable[TrackSample]) -> Events:
        """Apply the rules to `samples`, and return the events that become final."""
        if self._classes:
            samples = (replace(s, states=tuple(t._replace(classes=self._classes) for t in s.states)) for s in samples)
        return self._make_message([item for sample in samples for item in self._evaluate_sample(sample)])

    def finish(self) -> Events:
        """Return the remaining events, with those from `process()` on the final tick, which has only one output."""
        tail = self._make_message(list(self._engine.finish()))
        return Events(self._final.events + tail.events, self._final.watches + tail.watches, (), self._rulebook)

    def summary(self) -> dict[str, Any]:
        return {"events": dict(self._counts.most_common())}

    def _make_engine(self) -> DrivingRuleEngine | SiteRuleEngine:
        raise NotImplementedError

    def _evaluate_sample(self, sample: TrackSample) -> Iterator[Event | Watch]:
        self._last_sample = sample
        return self._engine.update(self._stabilizer.stabilize_sample(sample))

    def _complete_event(self, event: Event) -> Event:
        """Return `event` with its boxes in its snapshot's pixels and, for a georeferenced camera, with its location."""
        event, sample = self._stabilizer.restore_boxes(event), self._last_sample
        if sample is None or sample.origin_deg is None:
            return event
        view = self._stabilizer.get_view(event.stamp.time_s)
        position_m = event.position_m if event.position_m and (view is None or view.is_known) else sample.ego[:2]
        return replace(event, location_deg=tuple(to_degrees(sample.origin_deg, np.array([position_m]))[0].round(7).tolist()))

    def _make_message(self, results: list[Event | Watch]) -> Events:
        events = tuple(self._complete_event(item) for item in results if isinstance(item, Event))
        if events:
            self._counts.update(event.type for event in events)
        watches = tuple(item for item in results if isinstance(item, Watch))
        return Events(events, watches, tuple(self._engine.get_pending_s()), self._rulebook)


class DrivingIncidents(RuleStage, DrivingRules):
    """Collisions, swerves, short headway, low time to collision, cut-ins, pedestrians in the path and hard braking."""

    kind = "driving"

    def _make_engine(self) -> DrivingRuleEngine:
        return DrivingRuleEngine(self)


class SiteEvents(RuleStage, SiteRules):
    """Events at a fixed camera: arrivals, line crossings, zone entries, parking, speeding and near misses."""

    kind = "site"

    superseded: tuple[SupersededGeometry, ...] = Field(default=(), exclude_if=lambda value: not value)
    """Earlier lines and zones, each until a time. The log of a live camera stores its changes here, for a replay."""

    _requests: deque[SiteRules]
    _scheduled: deque[tuple[float, SiteRules]]
    """Each entry's rules apply to the samples after its time."""
    _latest_rules: SiteRules

    def validate_classes(self, classes: ClassRegistry) -> None:
        self.check_class_names(classes)

    def request_geometry(self, rules: SiteRules) -> None:
        """Use the lines and zones of `rules` after the frame that is being tracked. Any thread may call it after `open()`."""
        self._requests.append(rules)

    def process(self, tracks: Tracks) -> Events:
        while self._requests and tracks.current is not None:
            self._schedule_change(self._requests.popleft(), tracks.current.stamp.time_s)
        return super().process(tracks)

    def _make_engine(self) -> SiteRuleEngine:
        self._requests, self._scheduled = deque(), deque()
        rules: SiteRules = self
        self._latest_rules = self
        for earlier in reversed(self.superseded):
            self._scheduled.appendleft((earlier.until_s, rules))
            rules = earlier.revert_change(rules)
        return SiteRuleEngine(rules)

    def _schedule_change(self, rules: SiteRules, until_s: float) -> None:
        earlier = {key: compute_difference(getattr(rules, key), getattr(self._latest_rules, key)) for key in SECTIONS}
        if any(earlier.values()):
            self._latest_rules = self.model_copy(update={key: getattr(rules, key) for key in SECTIONS})
            self._scheduled.append((until_s, self._latest_rules))
            options = {**self._rulebook.options, **rules.model_dump(mode="json", include=set(SECTIONS))}
            entry = SupersededGeometry(until_s=until_s, **earlier).model_dump(mode="json")
            self._rulebook = Rulebook(self.kind, options | {SUPERSEDED_KEY: [*options.get(SUPERSEDED_KEY, ()), entry]})

    def _evaluate_sample(self, sample: TrackSample) -> Iterator[Event | Watch]:
        while self._scheduled and sample.stamp.time_s > self._scheduled[0][0]:
            assert isinstance(self._engine, SiteRuleEngine)
            self._engine.replace_geometry(self._scheduled.popleft()[1], self._last_sample)
        return super()._evaluate_sample(sample)
