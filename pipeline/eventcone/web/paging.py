"""Keyset pagination of the log, at a cost independent of the log size and the page offset.

A page starts after the last event of the previous page, so concurrent inserts and deletions shift nothing. Each index
range of the filter is read in order, and the scans are merged.
"""

import heapq
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Literal, NamedTuple

from eventcone_stages.errors import UsageError
from eventcone_stages.log.correction_matching import ADDED_ID_OFFSET
from eventcone_stages.log.reader import BY_SEVERITY, Log, Query, Row, Scan

SortOrder = Literal["latest", "time", "severity", "id"]

MAX_SORTED_COUNT = 20_000
"""If more events pass a severity filter, a page in time order is found sooner by time than by sorting them all."""
_NO_SEVERITY = "_none"


class Cursor(NamedTuple):
    """An event's sort key."""

    value: float
    """Of the sort column. In the order "id", which has two sequences, it is the last id among the added events."""
    event_id: int
    suffix: str = ""
    """`_NO_SEVERITY` in the second part of the order "severity", where `value` is a clock value."""

    def __str__(self) -> str:
        return f"{self.value!r}_{self.event_id}{self.suffix}"


def get_by_id(log: Log, ids: Sequence[int]) -> list[Row]:
    """Return the events of `ids` that still exist in `log`, rejected ones included, in the order of `ids`."""
    events = {event["id"]: event for event in log.events(Query(ids=ids), include_rejected=True)}
    return [events[event_id] for event_id in ids if event_id in events]


def get_page(log: Log, query: Query, sort: SortOrder, limit: int, cursor: str | None = None) -> tuple[list[Row], str | None]:
    """Return up to `limit` events that match `query` after `cursor`, and the next cursor. That is None on the last
    page, unless `sort` is "id": more events may be written later.

    In the order "severity", events with no severity follow the others, from the latest.
    """
    after = None if cursor is None else _parse_cursor(cursor)
    if sort == "id":
        return _get_page_by_id(log, query, limit, after or Cursor(0, 0))
    if sort == "severity":
        keys = list(islice(_iterate_by_severity(log, query, after, limit + 1), limit + 1))
    else:
        scans = log.plan_scans(query, use_severity_index=_is_severity_rare(log, query))
        keys = list(islice(_merge_scans(log, scans, "clock_s", sort == "latest", after, limit + 1), limit + 1))
    return get_by_id(log, [key.event_id for key in keys[:limit]]), str(keys[limit - 1]) if len(keys) > limit else None


def count_events(log: Log, query: Query) -> int:
    """Return the number of events in `log` that match `query`."""
    return log.count_events(query)


def count_by_camera_and_type(log: Log) -> Counter[tuple[str, str]]:
    """Return the number of events in `log` by camera and type."""
    counts = Counter[tuple[str, str]]()
    for group in log.list_groups():
        counts[group.camera, group.type] += log.count_scan(log.plan_group_scan(group))
    return counts


def _get_page_by_id(log: Log, query: Query, limit: int, after: Cursor) -> tuple[list[Row], str]:
    """Added events have ids above any that the cameras will write, so the cursor holds a position in each sequence."""
    where, parameters = query.to_sql_condition()
    sql = (
        f"SELECT id FROM {log.tables.select_corrected('NOT INDEXED')} WHERE id > ? AND id <= ? AND {where} ORDER BY id LIMIT ?"
    )
    stored_ids, added_ids = (
        [event_id for (event_id,) in log.db.execute(sql, [*bounds, *parameters, limit])]
        for bounds in ((after.event_id, ADDED_ID_OFFSET), (max(after.value, ADDED_ID_OFFSET), 2 * ADDED_ID_OFFSET))
    )
    del added_ids[limit - len(stored_ids) :]
    next_cursor = Cursor(int(max([after.value, *stored_ids, *added_ids])), max([after.event_id, *stored_ids]))
    return get_by_id(log, stored_ids + added_ids), str(next_cursor)


def _iterate_by_severity(log: Log, query: Query, after: Cursor | None, limit: int) -> Iterator[Cursor]:
    if not (after and after.suffix):
        scans = log.plan_scans(replace(query, min_severity=query.min_severity or 0.0))
        yield from _merge_scans(log, scans, "severity", True, after, limit)
        after = None
    if query.min_severity is None:
        scans = [scan._replace(condition=f"{scan.condition} AND severity IS NULL") for scan in log.plan_scans(query)]
        yield from (key._replace(suffix=_NO_SEVERITY) for key in _merge_scans(log, scans, "clock_s", True, after, limit))


def _is_severity_rare(log: Log, query: Query) -> bool:
    sql = f"SELECT 1 FROM events {BY_SEVERITY} WHERE severity >= ? LIMIT 1 OFFSET {MAX_SORTED_COUNT}"
    return log.db.execute(sql, [query.min_severity]).fetchone() is None


def _merge_scans(
    log: Log, scans: list[Scan], column: str, descending: bool, after: Cursor | None, limit: int
) -> Iterator[Cursor]:
    """Yield the keys of `scans` beyond `after`, sorted by `column` and id. Each scan contributes at most `limit`."""
    direction, operator = ("DESC", "<") if descending else ("ASC", ">")
    # SQLite seeks by the first bound on a column, so the cursor's bound precedes the filter's.
    bound = f"{column} {operator}= ? AND ({column}, id) {operator} (?, ?)" if after else "1"
    values = [after.value, after.value, after.event_id] if after else []
    results = (
        log.db.execute(
            f"""SELECT {column}, id FROM {log.tables.select_corrected(index)} WHERE {bound} AND {condition}
                ORDER BY {column} {direction}, id {direction} LIMIT ?""",
            [*values, *parameters, limit],
        ).fetchall()
        for index, condition, parameters in scans
    )
    return (Cursor(*row) for row in heapq.merge(*results, reverse=descending))


def _parse_cursor(cursor: str) -> Cursor:
    with suppress(ValueError):
        value, event_id = cursor.removesuffix(_NO_SEVERITY).split("_")
        if math.isfinite(float(value)) and 0 <= int(event_id) < 1 << 63:
            return Cursor(float(value), int(event_id), _NO_SEVERITY * cursor.endswith(_NO_SEVERITY))
    raise UsageError("cursor: expected the unmodified `next` value of the previous page")
