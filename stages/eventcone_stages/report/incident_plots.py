"""Plots of own speed, gap and time to collision around a driving incident."""

import math

import numpy as np

from eventcone_stages.events import trends
from eventcone_stages.events.conflicts import find_conflicts, is_refuted_by_looming
from eventcone_stages.events.driving import find_lead_vehicle
from eventcone_stages.events.driving_path import LookaheadBuffer, SampleWindow
from eventcone_stages.events.options import DrivingRules
from eventcone_stages.events.samples import MAX_GAP_S, TrackSample
from eventcone_stages.events.swerves import OBSTACLE_INTERVAL_S
from eventcone_stages.log.reader import Row
from eventcone_stages.report.plot import Plot, ceil_step
from eventcone_stages.report.recording import Recording, get_ego_speed_mps

INTERVAL_S = (-6.0, 4.0)
"""Relative to the incident."""
MARGIN_S = 2.0
"""The ego path and the closing speed need samples beyond the interval."""
MAX_TTC_S = 6.0
"""A longer time to collision is not plotted."""
WIDTH_PX, HEIGHT_PX = 320, 58


def plot_incident(recording: Recording, event: Row) -> list[Plot]:
    """Plot the seconds around `event`, for the road user involved. A site's events have no plots."""
    if not recording.is_driving:
        return []
    start_s, end_s = (event["time_s"] + offset_s for offset_s in INTERVAL_S)
    lookahead, units, rules = LookaheadBuffer(), recording.units, recording.driving_rules
    samples = recording.read_interval(start_s - MARGIN_S, end_s + MARGIN_S)
    windows = [*(window for sample in samples for window in lookahead.update(sample)), *lookahead.finish()]
    track_id = event["track"] or _find_obstacle(samples, event["time_s"], rules)
    rows = np.reshape([_measure_window(w, track_id, rules) for w in windows if start_s <= w.time_s <= end_s], (-1, 4))
    rows = (rows - (event["time_s"], 0, 0, 0)) * (1, units.speed.factor, units.length.factor, 1)
    rows = np.insert(rows, np.flatnonzero(np.diff(rows[:, 0]) > MAX_GAP_S) + 1, np.nan, axis=0)
    plots = [
        _plot_series(f"Own speed, {units.speed.symbol}", rows[:, [0, 1]], 10, "unknown"),
        _plot_series(f"Gap, {units.length.symbol}", rows[:, [0, 2]], 5, "not measured"),
        _plot_series("Time to collision, s", rows[:, [0, 3]], MAX_TTC_S, f"none measured under {MAX_TTC_S:g} s", has_axis=True),
    ]
    plots[-1].add_number_ticks(0, 2)
    return plots


def _find_obstacle(samples: list[TrackSample], time_s: float, rules: DrivingRules) -> int | None:
    """Return the id of the track with the least time to collision shortly before `time_s`, as for a swerve."""
    recent = (sample for sample in samples if OBSTACLE_INTERVAL_S[0] <= sample.stamp.time_s - time_s <= 0)
    return min(((c.ttc_s, c.state.id) for sample in recent for c in find_conflicts(sample, rules)), default=(0, None))[1]


def _measure_window(window: SampleWindow, track_id: int | None, rules: DrivingRules) -> tuple[float, float, float, float]:
    """Return the time, ego speed, gap to `track_id` (by default, the lead vehicle) and time to collision; NaN if unknown.

    The time to collision is the stored one from looming. Where that is missing, it is from the range rate, as in the rules.
    """
    state = next((state for state in window.sample.states if state.id == track_id), None)
    if track_id is None and (lead := find_lead_vehicle(window, rules)):
        state = lead.state
    gap_m = math.nan
    ttc_s = next((conflict.ttc_s for conflict in find_conflicts(window.sample, rules) if conflict.state is state), math.nan)
    if state and math.isfinite(state.range_m + state.width_m):
        if math.isnan(state.x_m):  # A lost pose leaves the range, but no position on the path.
            gap_m = max(state.range_m - rules.front_m - state.length_m / 2, 0.0)
        else:
            position = window.to_frenet(state)
            gap_m = max(position.along_m - rules.front_m - position.half_length_m, 0.0)
        if math.isnan(ttc_s) and not is_refuted_by_looming(window, state.id):
            closing_mps, sigma_mps = trends.estimate_closing_speed(window, state.id) or (0.0, 0.0)
            ttc_s = gap_m / closing_mps if closing_mps > sigma_mps else math.nan
    return window.time_s, abs(get_ego_speed_mps(window.sample)), gap_m, ttc_s if ttc_s <= MAX_TTC_S else math.nan


def _plot_series(title: str, points: np.ndarray, min_top: float, empty_text: str, has_axis: bool = False) -> Plot:
    top = 1.1 * np.nanmax(points[:, 1], initial=min_top)
    plot = Plot(
        title, INTERVAL_S, (0, top), HEIGHT_PX + 14 * has_axis, WIDTH_PX, left=32, right=8, top=4, bottom=6 + 14 * has_axis
    )
    plot.add_line([(0, 0), (0, top)], "moment")
    plot.add_line(points, "trace")
    if np.isfinite(points[:, 1]).any():
        plot.add_number_ticks(1, ceil_step(top / 3))
    else:
        plot.add_marker((sum(INTERVAL_S) / 2, 0), "label", empty_text)
    return plot
