"""The streams of a log, grouped into sites that each have one view and one clock."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import tzinfo
from functools import cached_property
from typing import Any

from eventcone_stages.core.class_filters import get_filter_names
from eventcone_stages.core.object_classes import CLASSES, ClassRegistry, ObjectClass
from eventcone_stages.errors import UsageError
from eventcone_stages.events.options import Line, Zone
from eventcone_stages.events.stage import DECLARED_CLASSES_KEY
from eventcone_stages.events.superseded import collect_entries
from eventcone_stages.log.bins import Interval, clip_span, intersect_intervals, merge_intervals
from eventcone_stages.log.reader import BY_STREAM, EventGroup, Log, Query, Row, is_utc_timestamp
from eventcone_stages.log.run_summary import index_stream_metadata, read_run_summary, select_time_zone

MAX_UNOBSERVED_S = 7 * 86400
"""A longer time with no observation is not part of the period of a study."""


@dataclass
class Site:
    """The dated streams of one camera, oldest first, or one undated stream. All times are clock values."""

    log: Log
    streams: list[Row]
    metadata: list[dict[str, Any]]
    """The summary of each stream."""
    query: Query
    """Selects its events: its camera, its streams unless it has all of that camera's, and the time bounds."""
    requested_zone: tzinfo | None = None
    _observed: dict[str, list[Interval]] = field(default_factory=dict)

    @property
    def name(self) -> str:
        """The name of its camera, unless it is a single file or trip."""
        is_live = self.is_dated and self.streams[0]["name"].startswith(f"{self.streams[0]['camera']} ")
        return str(self.streams[0]["camera" if len(self.streams) > 1 or is_live else "name"])

    @property
    def rules(self) -> Row:
        """The stored rules of the latest stream."""
        return dict(self.streams[-1]["rules"])

    @property
    def is_dated(self) -> bool:
        return is_utc_timestamp(self.streams[0]["start_s"])

    @cached_property
    def time_zone(self) -> tuple[tzinfo, bool]:
        """The display time zone, and whether the clock values are unconverted readings of the camera's clock."""
        zone, is_assumed = select_time_zone(self.metadata[-1], self.rules)
        if is_assumed and self.requested_zone:
            raise UsageError(f"--time-zone: {self.name} was run with no --time-zone, so its camera times cannot be converted")
        return self.requested_zone or zone, is_assumed

    @cached_property
    def lines(self) -> dict[str, Line]:
        """The drawn lines of every stream, in their latest form."""
        return {name: Line(**options) for name, options in self._merge_rules("lines").items()}

    @cached_property
    def zones(self) -> dict[str, Zone]:
        """The drawn zones, likewise."""
        return {name: Zone(**options) for name, options in self._merge_rules("zones").items()}

    @cached_property
    def classes(self) -> ClassRegistry:
        declared = self._merge_rules(DECLARED_CLASSES_KEY)
        return CLASSES.add_classes({name: ObjectClass(**options) for name, options in declared.items()})

    @cached_property
    def recorded(self) -> list[Interval]:
        """The intervals that the streams span, within the time bounds, apart from the jumps of a camera's clock."""
        ends = [(stream[name], stream[name] + 1e-3) for stream in self.streams for name in ("start_s", "end_s")]
        # An observed interval ends one sample after its stream, which must not add a bin.
        last_s = max(end_s for _, end_s in ends)
        observed = [(start_s, min(end_s, last_s)) for start_s, end_s in self.list_observed_intervals("")]
        return self._clip_intervals(merge_intervals(ends + observed, MAX_UNOBSERVED_S))

    def is_walking(self, class_name: str) -> bool:
        """Return whether the class, subclass or CLASS/SUBCLASS `class_name` is counted with pedestrians."""
        return class_name in self._walking_names

    def is_for_pedestrians(self, geometry: Line | Zone) -> bool:
        """Return whether the class filters exclude every vehicle from `geometry`."""
        return any(names and all(map(self.is_walking, names)) for names in (geometry.classes, self.rules.get("classes")))

    def is_for_vehicles(self, geometry: Line | Zone) -> bool:
        """Return whether the class filters exclude every pedestrian from `geometry`."""
        return any(names and not any(map(self.is_walking, names)) for names in (geometry.classes, self.rules.get("classes")))

    def list_observed_intervals(self, *names: str) -> list[Interval]:
        """Return the time in which all the lines and zones `names` were observed; "" is the whole view."""
        sql = "SELECT start_s, end_s FROM watched WHERE stream = ? AND zone = ?"
        for name in set(names) - self._observed.keys():
            rows = [row for stream in self.streams for row in self.log.db.execute(sql, [stream["id"], name])]
            self._observed[name] = self._clip_intervals(rows)
        return intersect_intervals(self._observed[name] for name in names)

    def is_in_bounds(self, clock_s: float) -> bool:
        """Return whether `clock_s` is within the time bounds."""
        since_s, until_s = self.query.since_s, self.query.until_s
        return (since_s is None or since_s <= clock_s) and (until_s is None or clock_s < until_s)

    def select_events(self, event_type: str) -> Iterator[tuple[EventGroup, list[tuple[float, float | None]]]]:
        """Yield each group of `event_type`, with the clock value and the speed of its events within the time bounds."""
        for group in self.log.list_groups(replace(self.query, types=[event_type])):
            index, condition, parameters = self.log.plan_group_scan(group, self.query)
            source = self.log.tables.select_corrected(BY_STREAM if self.query.streams else index)
            yield (
                group,
                self.log.db.execute(f"SELECT clock_s, speed_mps FROM {source} WHERE {condition}", parameters).fetchall(),
            )

    @cached_property
    def _walking_names(self) -> set[str]:
        specs = {label: spec for label, spec in self.classes.items() if spec.motion == "walking" and spec.group != "vehicle"}
        pairs = ((label, subclass) for label, spec in specs.items() for subclass in ("", *spec.subclasses))
        return {name for pair in pairs for name in get_filter_names(*pair)}

    def _merge_rules(self, section: str) -> dict[str, Row]:
        return {name: options for stream in self.streams for name, options in collect_entries(stream["rules"], section).items()}

    def _clip_intervals(self, intervals: list[Interval]) -> list[Interval]:
        clipped = (clip_span(interval, self.query) for interval in merge_intervals(intervals))
        return [(start_s, end_s) for start_s, end_s in clipped if start_s < end_s]


def list_sites(log: Log, query: Query, zone: tzinfo | None = None) -> list[Site]:
    """Return the sites of the fixed cameras in `log` that match the cameras and time bounds of `query`.

    The clock of each undated stream starts at 0, so two of them cannot share bins. `zone` overrides the time zone.
    """
    metadata, groups = index_stream_metadata(read_run_summary(log.directory)), defaultdict(list)
    for stream in log.list_streams():
        is_selected = stream["camera"] in query.cameras or not query.cameras
        if is_selected and stream["kind"] == "site" and stream["start_s"] is not None:
            groups[stream["camera"], "" if is_utc_timestamp(stream["start_s"]) else stream["name"]].append(stream)
    site_counts, sites = Counter(camera for camera, _ in groups), []
    for (camera, _), streams in sorted(groups.items()):
        names = [stream["name"] for stream in streams] if site_counts[camera] > 1 else ()
        site_query = Query(cameras=[camera], streams=names, since_s=query.since_s, until_s=query.until_s)
        sites.append(Site(log, streams, [metadata[stream["name"]] for stream in streams], site_query, zone))
    return [site for site in sites if site.recorded]
