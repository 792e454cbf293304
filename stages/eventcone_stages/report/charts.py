"""Plots over time: the timeline, speed and headway, and counts."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from eventcone_stages.events.driving import compute_headways
from eventcone_stages.events.samples import MAX_GAP_S, TrackSample
from eventcone_stages.log import statistics
from eventcone_stages.log.bins import merge_intervals
from eventcone_stages.log.reader import Query
from eventcone_stages.report import formatting
from eventcone_stages.report.event_cards import EventCard
from eventcone_stages.report.plot import Plot, ceil_time_step_s, compute_envelope
from eventcone_stages.report.recording import Recording, get_ego_speed_mps

TIMELINE_COLUMN_COUNT = 160
MAX_BIN_COUNT = 48
MAX_SERIES_COUNT = 7
"""The number of distinguishable colours; the remaining series are merged."""
MAX_HEADWAY_S = 5.0
"""A longer headway does not count as following."""


def plot_timeline(recording: Recording, cards: Sequence[EventCard]) -> Plot:
    """Plot the event count of `recording` over time, its unobserved intervals, and the incidents in `cards`."""
    step_s = recording.length_s / TIMELINE_COLUMN_COUNT
    source = recording.log.tables.select_corrected()
    sql = f"SELECT CAST(time_s / ? AS INTEGER), count(*) FROM {source} WHERE stream = ? GROUP BY 1"
    totals = dict(recording.log.db.execute(sql, [step_s, recording.row["id"]]))
    plot = _make_time_plot(recording, "", 1.0, 76)
    max_count = max(3, *totals.values(), 0)
    plot.add_bars(
        [(k * step_s, 0, (k + 1) * step_s, max(count / max_count, 0.05)) for k, count in totals.items()], "activity", gap_px=1
    )
    for card in reversed(cards):
        _add_incident_marker(plot, card, 0.6)
    return plot


def plot_driving(recording: Recording, samples: Iterable[TrackSample], cards: Sequence[EventCard]) -> list[Plot]:
    """Plot the ego speed and the headway to the lead vehicle from `samples`, marking the incidents in `cards`."""
    rules = recording.driving_rules
    rows: np.ndarray = np.fromiter(compute_headways(map(_mask_uncertain_speed, samples), rules), np.dtype((float, 3)))
    gap_indices = np.flatnonzero(np.diff(rows[:, 0]) > MAX_GAP_S) + 1
    rows = np.insert(rows, gap_indices, rows[gap_indices] * (1, np.nan, np.nan), axis=0)
    speeds = np.c_[rows[:, 0], abs(rows[:, 1]) * recording.units.speed.factor]
    headways_s = np.c_[rows[:, 0], np.where(rows[:, 2] <= MAX_HEADWAY_S, rows[:, 2], np.nan)]
    speed_plot = _make_time_plot(
        recording, f"Own speed, {recording.units.speed.symbol}", 1.2 * np.nanmax(speeds[:, 1], initial=25), 170
    )
    headway_plot = _make_time_plot(recording, "Headway to the vehicle in front, s", MAX_HEADWAY_S, 170)
    headway_plot.add_bars([(0, 0, recording.length_s, rules.headway_s)], "danger", f"under {rules.headway_s:g} s")
    for plot, series in ((speed_plot, speeds), (headway_plot, headways_s)):
        plot.add_line(compute_envelope(series, plot.x), "trace")
        plot.add_number_ticks(1)
    speed_plot.note = "" if np.isfinite(speeds[:, 1]).any() else "The speed was never known."
    headway_plot.note = "" if np.isfinite(headways_s[:, 1]).any() else f"No vehicle was followed within {MAX_HEADWAY_S:g} s."
    for card in reversed(cards):
        _add_incident_marker(speed_plot, card, 0.92 * speed_plot.y[1])
    return [speed_plot, headway_plot]


def _mask_uncertain_speed(sample: TrackSample) -> TrackSample:
    """Set an unreportable ego speed to NaN, leaving a gap in the plot."""
    return replace(sample, ego=sample.ego._replace(speed_mps=np.nan)) if math.isnan(get_ego_speed_mps(sample)) else sample


def plot_counts(recording: Recording) -> list[Plot]:
    """Plot the crossings and entries of `recording` as stacked bars; `appeared` events if it has no line or zone."""
    rules = recording.row["rules"]
    types = [("crossed", "Crossings")] * bool(rules.get("lines")) + [("entered", "Entries")] * bool(rules.get("zones"))
    return [plot for entry in types or [("appeared", "Arrivals in view")] if (plot := _plot_event_counts(recording, *entry))]


def _plot_event_counts(recording: Recording, event_type: str, name: str) -> Plot | None:
    bin_s = ceil_time_step_s(max(max(recording.length_s, recording.row["end_s"] - recording.start_s) / MAX_BIN_COUNT, 5))
    query = Query(types=[event_type], streams=[recording.name], cameras=[recording.row["camera"]])
    series_counts: dict[str, Counter[int]] = defaultdict(Counter)
    observed: dict[int, float] = defaultdict(float)
    for row in statistics.compute_counts(recording.log, query, bin_s, recording.formatter.zone):
        series = " ".join(filter(None, [row["zone"], row["direction"] if event_type == "crossed" else ""]))
        series_counts[series or row["subclass"] or row["class"]][row["start_s"]] += row["count"] or 0
        observed[row["start_s"]] = max(observed[row["start_s"]], row["observed"])
    if not observed:
        return None
    ranked = sorted(series_counts.items(), key=lambda item: -item[1].total())
    if len(ranked) > MAX_SERIES_COUNT + 1:
        ranked[MAX_SERIES_COUNT:] = [("all others", sum((bins for _, bins in ranked[MAX_SERIES_COUNT:]), Counter()))]
    max_count = max(sum(bins[start_s] for _, bins in ranked) for start_s in observed)
    limits = (min(observed), max(observed) + bin_s)
    plot = Plot(f"{name} per {formatting.format_duration(bin_s)}", limits, (0, 1.1 * max(max_count, 3)), 220)
    for start_s, fraction in observed.items():
        if fraction < 0.99:
            plot.add_bars([(start_s, fraction * plot.y[1], start_s + bin_s, plot.y[1])], "gap", f"{fraction:.0%} observed", 2)
            plot.note = "Hatching is the share of a bin that was not observed."
    _stack_bars(plot, ranked, bin_s, recording.formatter)
    plot.add_number_ticks(1, min_step=1)
    plot.add_time_ticks(recording.formatter)
    return plot


def _stack_bars(plot: Plot, ranked: list[tuple[str, Counter[int]]], bin_s: int, formatter: formatting.TimeFormatter) -> None:
    baseline: Counter[int] = Counter()
    for index, (series, bins) in enumerate(ranked):
        plot.legend[series] = style = f"bar c{index}"
        for start_s, count in (+bins).items():
            box = (start_s, baseline[start_s], start_s + bin_s, baseline[start_s] + count)
            plot.add_bars([box], style, f"{formatter.format_time(start_s)}  {series[:60]}: {count}", 2)
        baseline.update(bins)


def _make_time_plot(recording: Recording, title: str, max_y: float, height: int) -> Plot:
    plot = Plot(title, (0, recording.length_s), (0, max_y), height)
    plot.add_time_ticks(recording.formatter, recording.start_s)
    gaps = merge_intervals(recording.gaps, recording.length_s / plot.width)  # less than a pixel apart
    plot.add_bars([(start_s, 0, end_s, max_y) for start_s, end_s in gaps], "gap", "not observed")
    return plot


def _add_incident_marker(plot: Plot, card: EventCard, y: float) -> None:
    plot.add_marker((card.event["time_s"], y), card.level, str(card.rank), f"{card.title}, {card.time_text}", card.anchor)
