"""Event filters, and the groups in which events are indexed."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from eventcone_stages.core.class_filters import get_filter_names

UNDECIDED = "undecided"
"""In a filter, CLASS/undecided selects the objects of a class that have no subclass."""


def format_class_filter(label: str, subclass: str) -> str:
    """Return the name in `Query.classes` that selects exactly `subclass`, which may be empty, of the class `label`."""
    return f"{label}/{subclass or UNDECIDED}"


class EventGroup(NamedTuple):
    """The columns that events are grouped by, in the order of the index `events_by_kind`."""

    type: str
    zone: str
    label: str
    direction: str
    camera: str
    subclass: str = ""

    @property
    def class_names(self) -> set[str]:
        """The names in `Query.classes` that select it."""
        return get_filter_names(self.label, self.subclass) | {self.class_filter}

    @property
    def class_filter(self) -> str:
        """The name that selects its subclass alone."""
        return format_class_filter(self.label, self.subclass)

    def to_row(self) -> dict[str, Any]:
        return {
            "type": self.type,
            "zone": self.zone,
            "class": self.label,
            "subclass": self.subclass,
            "direction": self.direction,
        }


GROUP_COLUMNS = ("type", "zone", "class", "direction", "camera", "subclass")


@dataclass(frozen=True)
class Query:
    """An event filter. An empty list matches all. `since_s` and `until_s` are clock values; `until_s` is exclusive."""

    types: Sequence[str] = ()
    cameras: Sequence[str] = ()
    streams: Sequence[str] = ()
    zones: Sequence[str] = ()
    classes: Sequence[str] = ()
    """Classes, subclasses, CLASS/SUBCLASS or CLASS/undecided."""
    since_s: float | None = None
    until_s: float | None = None
    min_severity: float | None = None
    directions: Sequence[str] = ()
    """For `moved` events, these are the destination zones."""
    ids: Sequence[int] | None = None
    """Event ids. Here only None matches all."""
    has_speed: bool = False
    """Only events with a known speed."""

    @property
    def selects_groups(self) -> bool:
        """Whether it filters by a column of `EventGroup`."""
        return bool(self.types or self.zones or self.classes or self.directions or self.cameras)

    def matches_class(self, label: str, subclass: str) -> bool:
        """Return whether `classes` selects an object of the class `label` and `subclass`, which is empty if undecided."""
        return not self.classes or not EventGroup("", "", label, "", "", subclass).class_names.isdisjoint(self.classes)

    def matches_group(self, group: EventGroup) -> bool:
        filters = self.types, self.zones, self.cameras, self.directions
        values = group.type, group.zone, group.camera, group.direction
        is_listed = self.matches_class(group.label, group.subclass)
        return is_listed and all(value in names for names, value in zip(filters, values, strict=True) if names)

    def to_sql_condition(self, subclass_sql: str = "subclass") -> tuple[str, list[Any]]:
        """Return an SQL condition on the table `events`, and its parameters. `subclass_sql` is that of the `Log`."""
        filters = {
            "type IN ({})": self.types,
            "camera IN ({})": self.cameras,
            "stream IN (SELECT id FROM streams WHERE name IN ({}))": self.streams,
            "zone IN ({})": self.zones,
            "direction IN ({})": self.directions,
        }
        bounds = {"clock_s >= ?": self.since_s, "clock_s < ?": self.until_s, "severity >= ?": self.min_severity}
        terms = {term.format(",".join("?" * len(names))): list(names) for term, names in filters.items() if names}
        clauses: dict[str, list[Any]] = terms | {term: [bound] for term, bound in bounds.items() if bound is not None}
        if self.classes:
            placeholders, subclass = ",".join("?" * len(self.classes)), f"nullif({subclass_sql}, '')"
            names = ("class", subclass, f"class || '/' || coalesce({subclass}, '{UNDECIDED}')")
            clauses[f"({' OR '.join(f'{name} IN ({placeholders})' for name in names)})"] = [*self.classes] * len(names)
        if self.has_speed:
            clauses["speed_mps NOT NULL"] = []
        if self.ids is not None:
            clauses["id IN (SELECT value FROM json_each(?))"] = [json.dumps(list(self.ids))]
        return " AND ".join(clauses) or "1", [value for values in clauses.values() for value in values]

    def to_group_condition(self, group: EventGroup) -> tuple[str, list[Any]]:
        """Return the SQL condition, and its parameters, for the events of `group` that match the rest of this query."""
        where, parameters = replace(self, types=(), zones=(), classes=(), cameras=(), directions=()).to_sql_condition()
        return " AND ".join([*(f"{column} = ?" for column in GROUP_COLUMNS), where]), [*group, *parameters]


ALL_EVENTS = Query()
