"""Tables of speeds, headways and queue lengths."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from statistics import fmean, median

import numpy as np

from eventcone_stages.core.units import Unit
from eventcone_stages.log.bins import merge_intervals
from eventcone_stages.study.content import Cell, Column, Missing, Table
from eventcone_stages.study.counts import group_by_name, name_classes
from eventcone_stages.study.passages import Passage
from eventcone_stages.study.queues import QueueMeter
from eventcone_stages.study.survey import Flow, Survey, locate_times
from eventcone_stages.study.timeline import Timeline

WHOLE_VIEW = "whole view"
HISTOGRAM_STEP = 5
"""In km/h or mph."""
SHORT_HEADWAY_S = 2.0
_SPEED_NAMES = ("Measured", "Mean", "85th percentile")


def tabulate_speeds(survey: Survey, unit: Unit, by_class: bool) -> Table:
    """Return the speeds in `unit` of each flow of vehicles in `survey`, and of the whole view; optionally `by_class`."""
    flows, rows = [*survey.vehicle_flows, survey.whole_view], list[list[Cell]]()
    class_names = name_classes(survey.site, flows)
    for flow in flows:
        groups: dict[str, list[Passage]] = {name: [] for name in class_names.values()} if by_class else {"": flow.passages}
        for passage in flow.passages if by_class else ():
            groups[class_names[passage.label, passage.subclass]].append(passage)
        for name, passages in groups.items():
            if passages or not by_class:
                count = len(passages) if passages or flow.observed else Missing.NOT_OBSERVED
                labels = flow.name or WHOLE_VIEW, flow.direction, *[name] * by_class
                rows.append([*labels, count, *_summarize_speeds(_convert_speeds(passages, unit))])
    columns = [
        *map(Column, ("Where", "Direction", *["Class"] * by_class)),
        Column("Vehicles", "count"),
        *_make_speed_columns(unit),
    ]
    return Table("Speeds by class" if by_class else "Speeds", columns, rows)


def tabulate_speed_histograms(survey: Survey, unit: Unit) -> Iterator[Table]:
    """Yield a histogram in `unit` for each line of `survey` that has speeds, or else for the whole view."""
    has_speeds = any(passage.speed_mps is not None for flow in survey.vehicle_flows for passage in flow.passages)
    for name, flows in group_by_name(survey.vehicle_flows if has_speeds else [survey.whole_view]).items():
        speeds = [values[np.isfinite(values)] for values in (_convert_speeds(flow.passages, unit) for flow in flows)]
        if len(all_speeds := np.concatenate(speeds)):
            edges = HISTOGRAM_STEP * np.arange(math.floor(all_speeds.max() / HISTOGRAM_STEP) + 2)
            labels = [f"{low} to {high}" for low, high in pairwise(edges)]
            rows = list(map(list, zip(labels, *(np.histogram(values, edges)[0].tolist() for values in speeds), strict=True)))
            columns = [Column(f"Speed, {unit.symbol}"), *(Column(flow.direction or "Vehicles", "count") for flow in flows)]
            title = f"Speed histogram, {unit.symbol}: {name or WHOLE_VIEW}"
            yield Table(title, columns, rows, f"{len(all_speeds):,} vehicles measured.", histogram_edges=edges.tolist())


def tabulate_binned_speeds(survey: Survey, timeline: Timeline, unit: Unit) -> Iterator[Table]:
    """Yield the speeds in `unit` by bin of `timeline`, for each line of `survey`."""
    for name, flows in group_by_name(survey.vehicle_flows).items():
        fractions, columns = timeline.compute_fractions(flows[0].observed), dict[Column, Sequence[Cell]]()
        for flow in flows:
            bins = timeline.split_values(flow.clock_s, _convert_speeds(flow.passages, unit))
            rows = _mask_unobserved_rows(list(map(_summarize_speeds, bins)), fractions)
            columns |= zip(_make_speed_columns(unit, flow.direction), zip(*rows, strict=True), strict=True)
        yield timeline.make_table(f"Speeds at {name}", fractions, columns)


def tabulate_headways(survey: Survey, timeline: Timeline) -> Iterator[Table]:
    """Yield the headways of each flow of vehicles in `survey`: in all, then by bin of `timeline` for each line."""
    totals: list[list[Cell]] = []
    tables = []
    for name, flows in group_by_name(survey.vehicle_flows).items():
        fractions, columns = timeline.compute_fractions(flows[0].observed), dict[Column, Sequence[Cell]]()
        for flow in flows:
            clock_s, headways_s = compute_headways(flow)
            [total] = _mask_unobserved_rows([_summarize_headways(headways_s)], [len(flow.observed)])
            totals.append([name, flow.direction, *total])
            rows = _mask_unobserved_rows(list(map(_summarize_headways, timeline.split_values(clock_s, headways_s))), fractions)
            columns |= zip(_make_headway_columns(flow.direction), zip(*rows, strict=True), strict=True)
        tables.append(timeline.make_table(f"Headways at {name}", fractions, columns))
    if totals:
        note = "Between consecutive vehicles in one direction, over all lanes. Draw a line for each lane to separate them."
        yield Table("Headways", [Column("Line"), Column("Direction"), *_make_headway_columns()], totals, note)
    yield from tables


def compute_headways(flow: Flow) -> tuple[np.ndarray, np.ndarray]:
    """Return the time and the headway of each passage of `flow` that follows another with no unobserved time between."""
    intervals = locate_times(flow.clock_s, merge_intervals(flow.observed, gap_s=1e-3))
    is_valid = (intervals[1:] == intervals[:-1]) & (intervals[1:] >= 0)
    return flow.clock_s[1:][is_valid], np.diff(flow.clock_s)[is_valid]


def tabulate_queues(survey: Survey, meter: QueueMeter, timeline: Timeline, unit: Unit) -> Iterator[Table]:
    """Yield the queues of `meter` in `unit`, while the view of `survey` was observed: in all, then by bin of `timeline`."""
    observed, seconds = survey.site.list_observed_intervals(""), meter.list_measured_seconds()
    seconds = seconds[locate_times(seconds + 0.5, observed) >= 0]
    fractions = timeline.compute_fractions(merge_intervals((second, second + 1) for second in seconds.tolist()))
    totals: list[list[Cell]] = []
    columns: dict[Column, Sequence[Cell]] = {}
    for name, queues in meter.compute_queues().items():
        values, is_measured = np.zeros((len(seconds), 2)), np.isin(queues.seconds, seconds)
        rows = np.searchsorted(seconds, queues.seconds[is_measured])
        values[rows] = np.c_[queues.lengths_m * unit.factor, queues.vehicle_counts][is_measured]
        totals.append([name, *_summarize_queues(values)])
        bin_rows = map(_summarize_queues, timeline.split_values(seconds, values))
        columns |= zip(_make_queue_columns(unit, name), zip(*bin_rows, strict=True), strict=True)
    note = "Measured once a second. Only the part of a queue that is in view and detected counts, so these are lower bounds."
    yield Table("Queues", [Column("Approach"), *_make_queue_columns(unit)], totals, note)
    yield timeline.make_table("Queues by bin", fractions, columns)


def _convert_speeds(passages: Sequence[Passage], unit: Unit) -> np.ndarray:
    """Return the speed of each of `passages` in `unit`, or NaN. Rounding keeps 60 km/h from becoming 59.999."""
    return (np.array([passage.speed_mps for passage in passages], float) * unit.factor).round(2)


def _make_speed_columns(unit: Unit, group: str = "") -> list[Column]:
    return [
        Column("Measured", "count", group),
        *(Column(f"{name}, {unit.symbol}", "decimal", group) for name in _SPEED_NAMES[1:]),
    ]


def _summarize_speeds(speeds: np.ndarray) -> list[Cell]:
    """The percentile is the lowest speed that 85% do not exceed, as in `eventcone events --speeds`."""
    if not (values := speeds[np.isfinite(speeds)].tolist()):
        return [0, Missing.UNKNOWN, Missing.UNKNOWN]
    return [len(values), fmean(values), _compute_percentile(values, 85)]


def _compute_percentile(values: list[float], percent: int) -> float:
    """Return the lowest of `values` that `percent` of them do not exceed. NumPy's overhead dominates on one bin."""
    return sorted(values)[math.ceil(len(values) * percent / 100) - 1]


def _make_headway_columns(group: str = "") -> list[Column]:
    columns = [Column("Headways", "count", group), *(Column(name, "decimal", group) for name in ("Mean, s", "Median, s"))]
    return [*columns, Column(f"Under {SHORT_HEADWAY_S:g} s", "percent", group)]


def _summarize_headways(headways_s: np.ndarray) -> list[Cell]:
    if not len(headways_s):
        return [0, *[Missing.UNKNOWN] * 3]
    values, short_count = headways_s.tolist(), int(np.count_nonzero(headways_s.round(3) < SHORT_HEADWAY_S))
    return [len(values), fmean(values), median(values), short_count / len(values)]


def _make_queue_columns(unit: Unit, group: str = "") -> list[Column]:
    lengths = (Column(f"{name}, {unit.symbol}", "decimal", group) for name in ("Mean", "95th percentile", "Maximum"))
    return [*lengths, Column("Maximum, vehicles", "count", group)]


def _summarize_queues(values: np.ndarray) -> list[Cell]:
    """`values` is (N, 2): the length and the vehicle count on each measured second."""
    if not len(values):
        return [Missing.NOT_OBSERVED] * 4
    lengths = values[:, 0]
    return [float(lengths.mean()), _compute_percentile(lengths.tolist(), 95), float(lengths.max()), int(values[:, 1].max())]


def _mask_unobserved_rows(rows: list[list[Cell]], fractions: Sequence[float]) -> list[list[Cell]]:
    """Mask each of `rows` that has neither an observed fraction in `fractions` nor a count in its first cell."""
    return [
        row if row[0] or fraction else [Missing.NOT_OBSERVED] * len(row) for row, fraction in zip(rows, fractions, strict=True)
    ]
