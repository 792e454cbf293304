"""Classified counts by bin, their totals, and the peak hour."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import groupby
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from eventcone_stages.log.bins import intersect_intervals
from eventcone_stages.log.query import format_class_filter
from eventcone_stages.study.content import Cell, Column, Missing, Table
from eventcone_stages.study.sites import Site
from eventcone_stages.study.survey import Flow
from eventcone_stages.study.timeline import MIN_COMPLETE_FRACTION, Timeline

PEAK_BIN_S, PEAK_BIN_COUNT = 900, 4
"""The peak hour factor is defined on quarters of an hour, whatever the bins of the tables."""


class PeakHour(NamedTuple):
    start_s: float
    volume: int
    max_bin_count: int

    @property
    def factor(self) -> float:
        return self.volume / (PEAK_BIN_COUNT * self.max_bin_count)


def name_classes(site: Site, flows: Sequence[Flow]) -> dict[tuple[str, str], str]:
    """Return the column name for each pair of class and subclass in `flows`, in the order of the classes of `site`.

    An undecided subclass has its class's name, which is qualified where that could be taken for a subclass.
    """
    pairs = {(passage.label, passage.subclass) for flow in flows for passage in flow.passages}
    decided = {label for label, subclass in pairs if subclass}
    ranks = defaultdict(lambda: len(site.classes), {label: rank for rank, label in enumerate(site.classes)})
    return {
        (label, subclass): subclass or (f"{label}, undecided" if label in decided else label)
        for label, subclass in sorted(pairs, key=lambda pair: (ranks[pair[0]], pair[0], not pair[1], pair[1]))
    }


def group_by_name(flows: Sequence[Flow]) -> dict[str, list[Flow]]:
    """Return the adjacent `flows` of each line, or of each arm of origin."""
    return {name: list(group) for name, group in groupby(flows, lambda flow: flow.name)}


def merge_flows(flows: Sequence[Flow], name: str, direction: str) -> Flow:
    """Return the sum of `flows`, which is observed while all of them are. A movement that never is, is omitted."""
    parts = [flow for flow in flows if flow.observed or not flow.turn]
    passages = [passage for flow in parts for passage in flow.passages]
    return Flow(name, direction, passages, intersect_intervals(flow.observed for flow in parts))


def tabulate_counts(site: Site, timeline: Timeline, flows: Sequence[Flow], title: str) -> Iterator[Table]:
    """Yield a table for each line or origin of `flows` at `site`, by bin of `timeline`. `title` precedes its name."""
    class_names = name_classes(site, flows)
    for name, group in group_by_name(flows).items():
        columns: dict[Column, Sequence[Cell]] = {}
        for flow in group:
            heading = f"{flow.turn} to {flow.direction}" if flow.turn else flow.direction
            fractions = timeline.compute_fractions(flow.observed)
            for class_name, clock_s in _split_by_class(flow, class_names).items():
                columns[_make_column(class_name, class_names, heading)] = _mask_unobserved(
                    timeline.count_times(clock_s), fractions
                )
            columns[_make_column(None, class_names, heading)] = _mask_unobserved(timeline.count_times(flow.clock_s), fractions)
        total = merge_flows(group, name, "")
        fractions = timeline.compute_fractions(total.observed)
        columns[_make_column(None, class_names)] = _mask_unobserved(timeline.count_times(total.clock_s), fractions)
        yield timeline.make_table(f"{title} {name}", fractions, columns)


def tabulate_totals(site: Site, flows: Sequence[Flow], title: str) -> Table:
    """Return the table `title` with the classified total of each of `flows` at `site`."""
    class_names, has_turns = name_classes(site, flows), any(flow.turn for flow in flows)
    rows: list[list[Cell]] = []
    for flow in flows:
        counts = [*map(len, _split_by_class(flow, class_names).values()), len(flow.passages)]
        observed_min = sum(end_s - start_s for start_s, end_s in flow.observed) / 60
        cells = counts if flow.observed or flow.passages else [Missing.NOT_OBSERVED] * len(counts)
        rows.append([flow.name, flow.direction, *[flow.turn] * has_turns, *cells, observed_min])
    names = ("From", "To", "Turn") if has_turns else ("Line", "Direction")
    count_columns = (_make_column(name, class_names) for name in (*dict.fromkeys(class_names.values()), None))
    return Table(title, [*map(Column, names), *count_columns, Column("Observed, min", "decimal")], rows)


def find_peak_hours(quarters: Timeline, flow: Flow) -> dict[str, PeakHour]:
    """Return the busiest four consecutive, complete bins of `quarters` for `flow`, by period; the first if they tie.

    The periods are "overall" and, if both have a peak, "AM" and "PM" by the start of the hour.
    """
    if len(quarters.bins) < PEAK_BIN_COUNT:
        return {}
    counts = sliding_window_view(quarters.count_times(flow.clock_s), PEAK_BIN_COUNT)
    fractions = sliding_window_view(np.array(quarters.compute_fractions(flow.observed)), PEAK_BIN_COUNT)
    spans_s = np.ptp(sliding_window_view(np.array(quarters.bins)[:, 0], PEAK_BIN_COUNT), axis=1)
    is_valid = (fractions.min(axis=1) >= MIN_COMPLETE_FRACTION) & (spans_s == PEAK_BIN_S * (PEAK_BIN_COUNT - 1))
    periods: dict[str, list[PeakHour]] = {"overall": [], "AM": [], "PM": []}
    for index in np.flatnonzero(is_valid & counts.any(axis=1)):
        hour = PeakHour(quarters.bins[index][0], int(counts[index].sum()), int(counts[index].max()))
        periods["overall"].append(hour)
        if isinstance(start := quarters.to_cell(hour.start_s), datetime):
            periods["AM" if start.hour < 12 else "PM"].append(hour)
    peaks = {period: max(hours, key=lambda hour: hour.volume) for period, hours in periods.items() if hours}
    return peaks if len(peaks) == len(periods) else dict(list(peaks.items())[:1])


def tabulate_peak_hours(site: Site, flows: Sequence[Flow]) -> Table:
    """Return the peak hours of each of `flows` at `site`."""
    quarters, rows = Timeline(site, PEAK_BIN_S), list[list[Cell]]()
    for flow in flows:
        peaks = find_peak_hours(quarters, flow)
        for period, peak in peaks.items():
            times = quarters.to_cell(peak.start_s), quarters.format_zone(peak.start_s)
            rows.append([flow.name, flow.direction, period, *times, peak.volume, peak.max_bin_count, peak.factor])
        if not peaks:
            rows.append([flow.name, flow.direction, "overall", Missing.UNKNOWN, "", *[Missing.UNKNOWN] * 3])
    columns = [*map(Column, ("Where", "Direction", "Period")), Column("Start", "time"), Column("Clock")]
    columns += [Column("Vehicles", "count"), Column("Highest 15 min", "count"), Column("Peak hour factor", "ratio")]
    return Table(
        "Peak hour", columns, rows, "A peak hour needs traffic in four consecutive quarters of an hour that are complete."
    )


def _make_column(class_name: str | None, class_names: dict[tuple[str, str], str], group: str = "") -> Column:
    """Return the count column of `class_name`, or for None that of the total of `class_names`."""
    classes = tuple(format_class_filter(*pair) for pair, name in class_names.items() if class_name in (None, name))
    return Column("Total" if class_name is None else class_name, "count", group, classes)


def _split_by_class(flow: Flow, class_names: dict[tuple[str, str], str]) -> dict[str, np.ndarray]:
    times_s: dict[str, list[float]] = {name: [] for name in class_names.values()}
    for passage in flow.passages:
        times_s[class_names[passage.label, passage.subclass]].append(passage.clock_s)
    return {name: np.array(values) for name, values in times_s.items()}


def _mask_unobserved(counts: np.ndarray, fractions: Sequence[float]) -> list[Cell]:
    return [
        count if count or fraction else Missing.NOT_OBSERVED for count, fraction in zip(counts.tolist(), fractions, strict=True)
    ]
