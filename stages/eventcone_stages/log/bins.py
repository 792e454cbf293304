"""Time bins that are aligned to a local clock, and the fraction of each that was observed."""

import math
from bisect import bisect_right
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta, tzinfo
from itertools import accumulate, pairwise

from eventcone_stages.errors import UsageError
from eventcone_stages.log.reader import Query, is_utc_timestamp

Interval = tuple[float, float]

MAX_EMPTY_BINS = 1000
"""A longer gap between recordings is omitted, instead of being listed as not observed."""
MAX_ROW_COUNT = 2_000_000


def make_bins(recorded: list[Interval], query: Query, bin_s: int, zone: tzinfo, max_bin_count: int) -> list[Interval]:
    """Return the bins of `bin_s`, aligned to the clock of `zone`, that cover the part of `recorded` within `query`."""
    requested = [(bound, bound) for bound in (query.since_s, query.until_s) if bound is not None]
    merged = (clip_span(span, query) for span in merge_intervals(recorded + requested, MAX_EMPTY_BINS * bin_s))
    segments = [(start_s, end_s) for start_s, end_s in merged if start_s < end_s]
    if sum(end_s - start_s for start_s, end_s in segments) / bin_s > max_bin_count:
        raise UsageError(f"the counts exceed {MAX_ROW_COUNT:,} rows; increase --bin or narrow --since/--until")
    return [span for segment in segments for span in pairwise(_compute_bin_edges(*segment, bin_s, zone))]


def _compute_bin_edges(start_s: float, end_s: float, bin_s: int, zone: tzinfo) -> list[float]:
    """Align to local midnight. Bins of over an hour follow the wall clock, so a day may have 23 or 25 hours."""
    zone = zone if is_utc_timestamp(start_s) else UTC
    start = datetime.fromtimestamp(start_s, zone)
    edge, step = start.replace(hour=0, minute=0, second=0, microsecond=0), timedelta(seconds=bin_s)
    if bin_s <= 3600 or not is_utc_timestamp(start_s):
        origin_s = edge.timestamp() if is_utc_timestamp(start_s) else 0.0
        first, last = math.floor((start_s - origin_s) / bin_s), math.ceil((end_s - origin_s) / bin_s)
        return [origin_s + k * bin_s for k in range(first, last + 1)]
    edges = [edge.timestamp()]
    while edges[-1] < end_s:
        edge += step
        edges.append(edge.timestamp())
    return edges[bisect_right(edges, start_s) - 1 :]


def clip_span(span: Interval, query: Query) -> Interval:
    """Return the part of `span` within the time bounds of `query`. If there is none, its end is not after its start."""
    since_s, until_s = query.since_s, query.until_s
    return span[0] if since_s is None else max(span[0], since_s), span[1] if until_s is None else min(span[1], until_s)


def merge_intervals(intervals: Iterable[Interval], gap_s: float = 0.0) -> list[Interval]:
    """Return the union of `intervals` in order, joining those that are at most `gap_s` apart."""
    merged: list[Interval] = []
    for start_s, end_s in sorted(intervals):
        if merged and start_s <= merged[-1][1] + gap_s:
            merged[-1] = merged[-1][0], max(merged[-1][1], end_s)
        else:
            merged.append((start_s, end_s))
    return merged


def intersect_intervals(interval_sets: Iterable[Iterable[Interval]]) -> list[Interval]:
    """Return the time that each of `interval_sets` covers, in order.

    >>> intersect_intervals([[(0, 5), (8, 12)], [(3, 10)]])
    [(3, 5), (8, 10)]
    """
    unions = [merge_intervals(intervals) for intervals in interval_sets]
    edges = sorted(edge for union in unions for start_s, end_s in union for edge in ((start_s, 1), (end_s, -1)))
    depths = accumulate(step for _, step in edges)
    return [(start[0], end[0]) for (start, end), depth in zip(pairwise(edges), depths, strict=False) if depth == len(unions)]


def compute_coverage(observed: list[Interval], bins: list[Interval], clipped: list[Interval]) -> list[float]:
    """Return the fraction of each bin that is both `observed` and within `clipped`."""
    intervals = merge_intervals(observed)
    sums = [0.0, *accumulate(end_s - start_s for start_s, end_s in intervals)]

    def sum_until(clock_s: float) -> float:
        count = bisect_right(intervals, (clock_s, math.inf))
        return sums[count] - max(intervals[count - 1][1] - clock_s, 0) if count else 0.0

    return [round((sum_until(b) - sum_until(a)) / (end - start), 4) for (start, end), (a, b) in zip(bins, clipped, strict=True)]
