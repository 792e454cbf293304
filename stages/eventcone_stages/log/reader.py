"""Read access to an event log."""

import json
import sqlite3
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import chain, islice
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

from eventcone_stages.log import schema
from eventcone_stages.log.event_tables import CHANGES_TABLE, EventTables
from eventcone_stages.log.query import ALL_EVENTS as ALL_EVENTS
from eventcone_stages.log.query import GROUP_COLUMNS
from eventcone_stages.log.query import EventGroup as EventGroup
from eventcone_stages.log.query import Query as Query

Row = dict[str, Any]
Order = Literal["time", "latest", "severity"]

LEVELS = {"minor": 0.0, "moderate": 0.4, "severe": 0.7}
"""The minimum severity of each level."""
DRIVING_TYPES = ("short_headway", "low_ttc", "cut_in", "pedestrian_in_path", "hard_braking", "collision", "swerve")
SITE_TYPES = (
    *("appeared", "left", "crossed", "entered", "exited", "moved", "parked", "departed", "camera_moved"),
    *("loitered", "speeding", "wrong_way", "near_miss"),
)
LIVE_TYPES = ("outage", "restored")
MIN_UTC_S = 1e8
"""No recording is three years long, or older than 1973."""
COLUMNS = (
    *("id", "stream", "camera", "type", "utc_s", "time_s", "frame", "source", "offset_s", "duration_s", "track"),
    *("other_track", "class", "zone", "direction", "severity", "speed_mps", "x_m", "z_m", "latitude_deg"),
    *("longitude_deg", "measurements", "snapshot", "clip", "clip_offset_s", "subclass"),
)
BY_CLOCK, BY_KIND, BY_SEVERITY, BY_STREAM = (f"INDEXED BY events_by_{key}" for key in ("clock", "kind", "severity", "stream"))
_LATEST, _SEVEREST = "clock_s DESC, id DESC", "severity DESC, id DESC"
_ORDER_PARTS = {
    "time": [("", "1", "clock_s, id")],
    "latest": [("", "1", _LATEST)],
    "severity": [
        (BY_KIND, "type = 'collision'", _SEVEREST),
        ("", "type != 'collision' AND severity NOT NULL", _SEVEREST),
        ("", "type != 'collision' AND severity IS NULL", _LATEST),
    ],
}
"""The index, condition and sort key of each statement of an order. One statement for all could use no index."""


def get_severity_level(severity: float | None) -> str:
    """Return the name of the level of `severity`.

    >>> get_severity_level(0.75), get_severity_level(None)
    ('severe', '')
    """
    return "" if severity is None else [name for name, minimum in LEVELS.items() if severity >= minimum][-1]


def is_utc_timestamp(clock_s: float) -> bool:
    """Return whether `clock_s` is a UTC timestamp."""
    return clock_s > MIN_UTC_S


class Scan(NamedTuple):
    """An index range: an INDEXED BY clause, and an SQL condition with its parameters."""

    index_clause: str
    condition: str
    parameters: list[Any]


class Log:
    """An event log, open for reading. Rows are dictionaries with the columns of the schema.

    A reviewer's corrections are applied, unless `corrected` is False. SQL on the table `events` of `db` never sees them:
    select from `tables.select_corrected()` instead.
    """

    def __init__(self, path: Path | str, corrected: bool = True) -> None:
        self.path, self.corrected = schema.resolve_log_path(path), corrected
        self.directory = self.path.parent
        """The directory that the paths of snapshots and clips are relative to."""
        self.db = schema.open_to_read(self.path)
        has_subclass = schema.read_version(self.db) > 1
        self.subclass_sql = "subclass" if has_subclass else "''"
        """The SQL expression for the subclass in the table `events`. A log of version 1 has no such column."""
        self.tables = EventTables(self.db, self.path, has_subclass, corrected)
        self._indexed_columns = GROUP_COLUMNS if has_subclass else GROUP_COLUMNS[:-1]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        self.db.close()
        if isinstance(error, sqlite3.DatabaseError):
            with schema.translate_errors(self.path):
                raise error

    def query_rows(self, sql: str, parameters: Sequence[Any] = ()) -> Iterator[Row]:
        """Execute `sql` with `parameters`, and yield each row as a dictionary."""
        cursor = self.db.execute(sql, parameters)
        names = [column[0] for column in cursor.description]
        return (dict(zip(names, values, strict=True)) for values in cursor)

    def list_streams(self) -> list[Row]:
        """Return the streams (trips, files and live intervals), oldest first."""
        rows = list(self.query_rows("SELECT * FROM streams"))  # Sorting here does not copy each stream's rules.
        parse_rules = cache(json.loads)  # A live log has thousands of streams with the same rules.
        for row in rows:
            row["rules"] = parse_rules(row["rules"])
        return sorted(rows, key=lambda row: (row["start_s"] is not None, row["start_s"], row["name"]))

    def list_rules(self) -> list[tuple[str, Row]]:
        """Return each distinct pair of a camera and its stored rules."""
        return [(camera, json.loads(rules)) for camera, rules in self.db.execute("SELECT DISTINCT camera, rules FROM streams")]

    def events(
        self, query: Query = ALL_EVENTS, order: Order = "time", limit: int | None = None, include_rejected: bool = False
    ) -> Iterator[Row]:
        """Yield up to `limit` events that match `query`, with `stream` as a name and `measurements` as a dictionary.

        The `order` "severity" puts collisions first, and events with no severity last, from the latest.
        """
        names = dict(self.db.execute("SELECT id, name FROM streams"))
        where, parameters = query.to_sql_condition()
        statements = (
            f"""SELECT {", ".join(COLUMNS)}, review, clock_s FROM {self.tables.select_corrected(index, include_rejected)}
                WHERE {condition} AND {where} ORDER BY {sort_key} LIMIT ?"""
            for index, condition, sort_key in _ORDER_PARTS[order][: None if query.min_severity is None else 2]
        )
        results = (self.query_rows(sql, [*parameters, -1 if limit is None else limit]) for sql in statements)
        for row in islice(chain.from_iterable(results), limit):
            row["stream"], row["measurements"] = names.get(row["stream"], ""), json.loads(row["measurements"])
            del row["clock_s"]  # SQLite merges the parts of a union by index only if the sort key is selected.
            yield row

    def count_events(self, query: Query = ALL_EVENTS) -> int:
        """Return the number of events that match `query`."""
        return sum(map(self.count_scan, self.plan_scans(query)))

    def count_scan(self, scan: Scan) -> int:
        """Return the number of events in `scan`."""
        where = f"WHERE {scan.condition}" * (scan.condition != "1")  # With no WHERE, SQLite counts by pages.
        sql = f"SELECT count(*) FROM {self.tables.select_stored(scan.index_clause) if where else 'events'} {where}"
        return int(self.db.execute(sql, scan.parameters).fetchone()[0] + sum(row[1] for row in self.list_changes(scan)))

    def list_changes(self, scan: Scan, expression: str = "NULL") -> list[tuple[Any, int]]:
        """Return each value of the SQL `expression` in `scan`, with the number of events that corrections add to it."""
        sql = f"SELECT {expression}, sum(weight) FROM {CHANGES_TABLE} WHERE {scan.condition} GROUP BY 1"
        return self.db.execute(sql, scan.parameters).fetchall() if self.tables.has_changes else []

    def plan_scans(self, query: Query, use_severity_index: bool = True) -> list[Scan]:
        """Return the disjoint index ranges that contain the events of `query`.

        SQLite's planner either sorts every match of a common filter or scans the whole log for a rare one.
        """
        if query.ids is not None:
            index = "NOT INDEXED"
        elif query.min_severity is not None and use_severity_index:
            index = BY_SEVERITY
        elif query.streams:
            index = BY_STREAM
        elif query.selects_groups:
            return [self.plan_group_scan(group, query) for group in self.list_groups(query)]
        else:
            index = BY_CLOCK
        return [Scan(index, *query.to_sql_condition())]

    def plan_group_scan(self, group: EventGroup, query: Query = ALL_EVENTS) -> Scan:
        """Return the index range of the events of `group` that match the rest of `query`."""
        return Scan(BY_KIND, *query.to_group_condition(group))

    def list_groups(self, query: Query = ALL_EVENTS) -> list[EventGroup]:
        """Return the event groups that match the lists of `query`, by a skip scan of the index."""
        columns, groups, lower_bound = ", ".join(self._indexed_columns), set(), [""] * len(self._indexed_columns)
        placeholders = ",".join("?" * len(lower_bound))
        sql = f"SELECT {columns} FROM events WHERE ({columns}) >= ({placeholders}) ORDER BY {columns} LIMIT 1"
        while row := self.db.execute(sql, lower_bound).fetchone():
            groups.add(EventGroup(*row))
            lower_bound = [*row[:-1], row[-1] + "\0"]
        changed = self.tables.changed_groups
        groups -= changed.keys()
        groups |= {group for group, max_weight in changed.items() if max_weight > 0 or self._has_events(group)}
        return sorted(filter(query.matches_group, groups))

    def _has_events(self, group: EventGroup) -> bool:
        index, condition, parameters = self.plan_group_scan(group)
        sql = f"SELECT 1 FROM {self.tables.select_corrected(index)} WHERE {condition} LIMIT 1"
        return self.db.execute(sql, parameters).fetchone() is not None

    def list_observed_intervals(self, stream: str | None = None) -> list[Row]:
        """Return the observed intervals of `stream`, or of all, for the whole view (zone "") and each line and zone."""
        sql = """SELECT name AS stream, camera, zone, w.start_s, w.end_s FROM watched w JOIN streams s ON s.id = stream
                 WHERE coalesce(?, name) = name ORDER BY w.start_s, zone"""
        return list(self.query_rows(sql, [stream]))
