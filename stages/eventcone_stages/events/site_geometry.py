"""The lines and zones of a site, each evaluated only for the tracks that are near enough to change it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import tzinfo
from itertools import product

from eventcone_stages.events.lines import LineRule
from eventcone_stages.events.options import SiteRules
from eventcone_stages.events.rule_geometry import RuleFilter, RulePlane
from eventcone_stages.events.samples import TrackSample
from eventcone_stages.events.stitched_tracks import StitchedTrack
from eventcone_stages.events.trails import Trail
from eventcone_stages.events.transitions import ZoneTransitionRule
from eventcone_stages.events.zones import ZoneRule
from eventcone_stages.messages import Stamp
from eventcone_stages.messages.events import Event

RULES_CHANGED = "rules changed"
"""The `direction` of an `exited` event whose zone was edited or removed."""

Rule = LineRule | ZoneRule


class SiteGeometry:
    """Call `set_rules` first. Then, for each sample, call `update_view` and `update_track` for each of its tracks."""

    def __init__(self, tz: tzinfo | None, site_filter: RuleFilter) -> None:
        self._tz, self._filter, self._options = tz, site_filter, SiteRules()
        self._lines: list[LineRule] = []
        self.zones: list[ZoneRule] = []
        self._transitions = ZoneTransitionRule()
        self._rules: dict[Rule, int] = {}
        """The lines and then the zones, each with its index."""
        self._planes: dict[bool, tuple[RulePlane, list[Rule], defaultdict[StitchedTrack, Trail]]] = {}
        """By `RulePlane.metric`: the plane of one rule in those units, all such rules, and each track's path."""
        self._view_key: object = None
        self._observed: list[Rule] = []
        self._observed_names: tuple[str, ...] | None = None
        """Set unless they depend on a schedule."""

    def set_rules(
        self, options: SiteRules, sample: TrackSample, tracks: Sequence[StitchedTrack] = ()
    ) -> dict[StitchedTrack, list[Event]]:
        """Use the lines and zones of `options` from `sample` on, and return the events of `tracks` at those that end.

        A line or zone whose options are unchanged keeps its state.
        """
        old, self._options, size = self._options, options, sample.image_size
        lines = {line.name: line for line in self._lines if old.lines[line.name] == options.lines.get(line.name)}
        zones = {zone.name: zone for zone in self.zones if old.zones[zone.name] == options.zones.get(zone.name)}
        retired = [rule for rule in self._rules if rule not in (lines.get(rule.name), zones.get(rule.name))]
        events = {}
        for track in tracks:
            self._transitions.record_visits(track, self.zones)
            track.end_reason = RULES_CHANGED
            events[track] = [event for rule in retired for event in rule.end_track(track, sample.stamp)]
            track.end_reason = ""
        self._lines = [
            lines.get(name) or LineRule(name, line, RuleFilter(line, self._tz, self._filter), size)
            for name, line in options.lines.items()
        ]
        self.zones = [
            zones.get(name) or ZoneRule(name, zone, RuleFilter(zone, self._tz, self._filter), size)
            for name, zone in options.zones.items()
        ]
        all_rules: list[Rule] = [*self._lines, *self.zones]
        self._rules = {rule: index for index, rule in enumerate(all_rules)}
        old_trails, self._planes = {metric: trails for metric, (_, _, trails) in self._planes.items()}, {}
        for rule in self._rules:
            trails = old_trails.get(rule.plane.metric, defaultdict(Trail))
            self._planes.setdefault(rule.plane.metric, (rule.plane, [], trails))[1].append(rule)
        self._view_key = None
        self.update_view(sample)
        for (plane, rules, trails), track in product(self._planes.values(), tracks):
            if track not in trails:
                trails[track].add_state(track.last, plane)
            trails[track].reset_deadlines()
            # An edited line starts at the last position, so that it sees a crossing in the next step.
            for line in (rule for rule in rules if rule in self._lines and rule.name in old.lines.keys() - lines.keys()):
                events[track] += line.update(track, trails[track], 0.0)
        return events

    def update_view(self, sample: TrackSample) -> None:
        """Follow the camera's view in `sample`."""
        if (key := (sample.view, sample.ego.motion, sample.metric)) == self._view_key:
            return
        self._view_key = key
        for rule in self._rules:
            rule.plane.update_view(sample)
        self._observed = [rule for rule in self._rules if rule.plane.is_observed(sample)]
        is_scheduled = any(each.schedule for each in (*self._options.lines.values(), *self._options.zones.values()))
        self._observed_names = None if is_scheduled else tuple(rule.name for rule in self._observed)

    def list_observed_names(self, now: Stamp) -> tuple[str, ...]:
        """Return the lines and zones that are in view and active at `now`, at which the site's filter is active."""
        if self._observed_names is not None:
            return self._observed_names
        return tuple(rule.name for rule in self._rules if rule.filter.is_active(now) and rule in self._observed)

    def update_track(self, track: StitchedTrack, step_s: float) -> list[Event]:
        """Return the events of the latest state of `track`, which is `step_s` after the previous sample."""
        due: list[tuple[Rule, Trail]] = []
        for plane, rules, trails in self._planes.values():
            if trails[track].add_state(track.last, plane):
                due += trails[track].list_due_rules(rules)
        if not due:
            return []
        if len(self._planes) > 1:
            due.sort(key=lambda item: self._rules[item[0]])
        events: list[Event] = []
        has_arm = False
        for rule, trail in due:
            events += rule.update(track, trail, step_s)
            has_arm |= rule.is_arm
        if events or has_arm:
            events += self._transitions.update(track, events.copy(), self.zones)
        return events

    def end_track(self, track: StitchedTrack, now: Stamp) -> Iterator[Event]:
        """Yield the remaining events of `track`, which ended at `now`."""
        self._transitions.record_visits(track, self.zones)
        for rule in self._rules:
            yield from rule.end_track(track, now)
        yield from self._transitions.end_track(track, now)
        for _, _, trails in self._planes.values():
            trails.pop(track, None)
