"""Counts, movements and speeds.

Each is computed for one event group at a time, from a range of a covering index.
"""

import json
import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, tzinfo
from itertools import accumulate

import orjson

from eventcone_stages.events.superseded import collect_entries
from eventcone_stages.log.bins import MAX_ROW_COUNT, Interval, clip_span, compute_coverage, intersect_intervals, make_bins
from eventcone_stages.log.export import format_iso_time
from eventcone_stages.log.reader import ALL_EVENTS, EventGroup, Log, Query, Row

UNCOUNTED_TYPES = ("left", "exited", "departed", "moved")
"""Unless requested, the counterparts of `appeared`, `entered` and `parked` are not counted again."""
COUNT_COLUMNS = ("camera", "start", "start_s", "type", "zone", "class", "direction", "count", "observed", "subclass")
MOVEMENT_COLUMNS = ("camera", "from", "to", "class", "count", "subclass")
BINNED_MOVEMENT_COLUMNS = ("camera", "start", "start_s", "from", "to", "class", "count", "observed", "subclass")
SPEED_COLUMNS = ("camera", "zone", "direction", "class", "count", "mean_kmh", "p85_kmh", "subclass")


def compute_counts(log: Log, query: Query = ALL_EVENTS, bin_s: int = 900, zone: tzinfo = UTC) -> list[Row]:
    """Count the events of `query` by camera, bin (`bin_s`, in the time `zone`), type, zone, class, subclass and direction.

    `observed` is the fraction of the bin in which that line or zone was observed; if it is 0, `count` is None.
    """
    groups = [group for group in log.list_groups(query) if query.types or group.type not in UNCOUNTED_TYPES]
    return _count_groups(log, query, sorted({*groups, *_find_unused_geometries(log, query, groups)}), bin_s, zone)


def _count_groups(log: Log, query: Query, groups: list[EventGroup], bin_s: int, zone: tzinfo) -> list[Row]:
    all_streams = list(log.query_rows("SELECT name, camera, start_s, end_s FROM streams WHERE start_s NOT NULL"))
    streams = [stream for stream in all_streams if stream["name"] in query.streams or not query.streams]
    partial_cameras = {stream["camera"] for stream in all_streams if stream["name"] not in query.streams}
    stream_names, observed, rows = {stream["name"] for stream in streams}, defaultdict(list), []
    for span in log.list_observed_intervals():
        if span["stream"] in stream_names:
            observed[span["camera"], span["zone"]].append((span["start_s"], span["end_s"]))
    for camera in sorted({group.camera for group in groups}):
        subset = [group for group in groups if group.camera == camera]
        recorded = [(s["start_s"], s["end_s"] + 1e-3) for s in streams if s["camera"] == camera]
        bins = make_bins(recorded, query, bin_s, zone, MAX_ROW_COUNT // len(groups))
        clipped = [clip_span(span, query) for span in bins]
        coverage = {
            names: compute_coverage(intersect_intervals(observed[camera, name] for name in names), bins, clipped)
            for names in set(map(_get_geometry_names, subset))
        }
        scanned = query if camera in partial_cameras else replace(query, streams=())  # The index has no stream column.
        columns = [(g.to_row(), _count_per_bin(log, scanned, g, bins), coverage[_get_geometry_names(g)]) for g in subset]
        for k, (start_s, _) in enumerate(bins):
            header = {"camera": camera, "start": format_iso_time(start_s, zone, "seconds"), "start_s": int(start_s)}
            for labels, sums, ratios in columns:
                rows.append({**header, **labels, "count": sums[k] if sums[k] or ratios[k] else None, "observed": ratios[k]})
    return rows


def count_movements(log: Log, query: Query = ALL_EVENTS) -> list[Row]:
    """Count the movements of each subclass between each pair of zones. The zones of `query` match either end."""
    rows = []
    for group in _list_movement_groups(log, query):
        if count := log.count_scan(log.plan_group_scan(group, query)):
            rows.append((group.camera, group.zone, group.direction, group.label, group.subclass, count))
    return [dict(zip(("camera", "from", "to", "class", "subclass", "count"), row, strict=True)) for row in sorted(rows)]


def count_binned_movements(log: Log, query: Query, bin_s: int, zone: tzinfo = UTC) -> list[Row]:
    """Like `count_movements`, by bin as in `compute_counts`. `observed` is the fraction with both zones observed."""
    groups = sorted(_list_movement_groups(log, query), key=lambda g: (g.zone, g.direction, g.label, g.subclass))
    rows = (row | {"from": row["zone"], "to": row["direction"]} for row in _count_groups(log, query, groups, bin_s, zone))
    names = (*BINNED_MOVEMENT_COLUMNS[:6], "subclass", "count", "observed")
    return [{name: row[name] for name in names} for row in rows]


def _list_movement_groups(log: Log, query: Query) -> list[EventGroup]:
    groups = log.list_groups(replace(query, types=["moved"], zones=()))
    return [group for group in groups if not query.zones or group.zone in query.zones or group.direction in query.zones]


def _get_geometry_names(group: EventGroup) -> tuple[str, ...]:
    """Return the lines or zones that must be observed for an event of `group` to be reported."""
    return (group.zone, group.direction) if group.type == "moved" else (group.zone,)


def compute_speeds(log: Log, query: Query = ALL_EVENTS) -> list[Row]:
    """Return the mean and 85th percentile speed for `query`, with one value per vehicle: by view, line and zone.

    Percentiles cannot be added, so a row covers a whole class, unless `query` names a subclass.
    """
    histograms: dict[tuple[str, ...], Counter[int]] = defaultdict(Counter)
    types = [name for name in ("left", "crossed", "exited") if name in query.types or not query.types]
    for group in log.list_groups(replace(query, types=types)) if types else ():
        direction = group.direction if group.type == "crossed" else ""
        values = _count_speeds(log, query, group)
        key = (group.camera, group.zone, direction, group.label)
        if not query.classes or group.label in query.classes:
            histograms[*key, ""].update(values)
        if (group.class_names - {group.label}).intersection(query.classes) and (
            group.subclass or group.label not in query.classes
        ):
            histograms[*key, group.subclass].update(values)
    rows = ((*key, *_summarize_speeds(histogram)) for key, histogram in sorted(histograms.items()) if histogram)
    names = (*SPEED_COLUMNS[:4], "subclass", *SPEED_COLUMNS[4:-1])
    return [dict(zip(names, row, strict=True)) for row in rows]


def _summarize_speeds(histogram: Counter[int]) -> tuple[int, float, float]:
    """`histogram` is in 0.1 km/h. The percentile is the lowest speed that 85% do not exceed."""
    total, values = histogram.total(), sorted(histogram)
    p85 = values[bisect_left(list(accumulate(map(histogram.__getitem__, values))), total * 85 / 100)]
    mean = sum(value * count for value, count in histogram.items()) / total
    return total, round(mean / 10, 1), p85 / 10


def _count_speeds(log: Log, query: Query, group: EventGroup) -> Counter[int]:
    """Return the histogram of the speeds in `group`, in 0.1 km/h."""
    scan, expression = log.plan_group_scan(group, query), "CAST(speed_mps * 36 + 0.5 AS INTEGER)"
    sql = f"SELECT json_group_array({expression}) FROM {log.tables.select_stored(scan.index_clause)} WHERE {scan.condition}"
    histogram = Counter(orjson.loads(log.db.execute(sql, scan.parameters).fetchone()[0]))
    histogram.update(dict(log.list_changes(scan, expression)))
    del histogram[None]
    return +histogram


def _count_per_bin(log: Log, query: Query, group: EventGroup, bins: list[Interval]) -> list[int]:
    scan = log.plan_group_scan(group, query)
    # SQLite seeks by the first bound on a column, so the bin's bounds precede the filter's.
    sql = f"""WITH bins (start_s, end_s) AS (SELECT value ->> 0, value ->> 1 FROM json_each(?))
              SELECT (SELECT count(*) FROM {log.tables.select_stored(scan.index_clause)}
                      WHERE clock_s >= start_s AND clock_s < end_s AND {scan.condition}) FROM bins"""
    counts = [count for (count,) in log.db.execute(sql, [json.dumps(bins), *scan.parameters])]
    for clock_s, change in log.list_changes(scan, "clock_s"):
        if (index := bisect_left(bins, (clock_s, math.inf)) - 1) >= 0 and clock_s < bins[index][1]:
            counts[index] += change
    return counts


def _find_unused_geometries(log: Log, query: Query, groups: list[EventGroup]) -> Iterator[EventGroup]:
    """A line with no crossings gets a count of zero instead of no row."""
    used = {(group.type, group.zone, group.camera) for group in groups}
    for camera, rules in log.list_rules():
        for section, event_type in (("lines", "crossed"), ("zones", "entered")):
            for name in collect_entries(rules, section):
                group = EventGroup(event_type, name, "", "", camera)
                if (event_type, name, group.camera) not in used and replace(query, classes=()).matches_group(group):
                    yield group
