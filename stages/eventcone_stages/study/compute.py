"""Computes the traffic study of a log. The command, Python and the report all call `compute_study`."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import tzinfo

from eventcone_stages.core.units import METRIC, Units
from eventcone_stages.log.bins import intersect_intervals
from eventcone_stages.log.reader import ALL_EVENTS, Log, Query
from eventcone_stages.study import counts, distributions, statements, turning_diagram
from eventcone_stages.study.content import Block, Facts, SiteStudy
from eventcone_stages.study.site_figure import draw_site_figure
from eventcone_stages.study.sites import list_sites
from eventcone_stages.study.survey import Flow, Survey, survey_site
from eventcone_stages.study.timeline import Timeline

DEFAULT_BIN_S = 900


def compute_study(
    log: Log, units: Units = METRIC, query: Query = ALL_EVENTS, bin_s: int = DEFAULT_BIN_S, zone: tzinfo | None = None
) -> Iterator[SiteStudy]:
    """Yield the study of each fixed camera in `log`, in `units` and bins of `bin_s`. Every site has the same sections.

    Only the cameras and the time bounds of `query` apply. `zone` overrides the time zone of the recordings.
    """
    for site in list_sites(log, query, zone):
        timeline, survey = Timeline(site, bin_s), survey_site(site)
        sections = _make_sections(survey, timeline, units)
        is_blurred = any(stream["blurred"] for stream in site.streams)
        yield SiteStudy(site.name, sections, survey.proposal, site.rules, is_blurred, site.query)


def _make_sections(survey: Survey, timeline: Timeline, units: Units) -> dict[str, list[Block]]:
    site, vehicles, pedestrians, meter = survey.site, survey.vehicle_flows, survey.pedestrian_flows, survey.queue_meter
    summary: list[Block] = [statements.describe_site(survey, timeline), draw_site_figure(survey)]
    summary += [counts.tabulate_totals(site, vehicles, "Vehicles")] if vehicles else []
    summary += [counts.tabulate_peak_hours(site, flows)] if (flows := _list_peak_flows(survey)) else []
    summary.append(distributions.tabulate_speeds(survey, units.speed, by_class=False))
    speeds: list[Block] = [
        distributions.tabulate_speeds(survey, units.speed, by_class=True),
        *distributions.tabulate_speed_histograms(survey, units.speed),
        *distributions.tabulate_binned_speeds(survey, timeline, units.speed),
    ]
    pedestrian_tables: list[Block] = [counts.tabulate_totals(site, pedestrians, "Pedestrians")] if pedestrians else []
    pedestrian_tables += counts.tabulate_counts(site, timeline, pedestrians, "Pedestrians at")
    queues: list[Block] = [*distributions.tabulate_queues(survey, meter, timeline, units.length)] if meter else []
    no_line = _state_unknown("There is no line for vehicles.")
    return {
        "Summary": summary,
        "Counts": [*counts.tabulate_counts(site, timeline, vehicles, "Counts at")] or no_line,
        "Turning movements": [*_iterate_turning_blocks(survey, timeline)] or _state_unknown("There are no arms."),
        "Speeds": speeds,
        "Headways": [*distributions.tabulate_headways(survey, timeline)] or no_line,
        "Queues": queues or _state_unknown("Queues need a ground plane, and arms that all have traffic."),
        "Pedestrians": pedestrian_tables or _state_unknown("There is no line or zone for pedestrians."),
        "Method": [statements.tabulate_calibration(survey, units), statements.describe_method(units)],
    }


def _state_unknown(reason: str) -> list[Block]:
    return [Facts("", [("Unknown", reason)])]


def _list_peak_flows(survey: Survey) -> list[Flow]:
    """Return the sum of the movements at a junction, then each line in both directions together and apart."""
    flows = (
        [counts.merge_flows(survey.movements, "junction", "all")] if len(survey.arms) > 2 or not survey.vehicle_flows else []
    )
    for name, directions in counts.group_by_name(survey.vehicle_flows).items():
        flows += [counts.merge_flows(directions, name, "both"), *directions]
    return flows if survey.movements or survey.vehicle_flows else []


def _iterate_turning_blocks(survey: Survey, timeline: Timeline) -> Iterator[Block]:
    site, movements, layout = survey.site, survey.movements, survey.layout
    if not movements or layout is None:
        return
    quarters = Timeline(site, counts.PEAK_BIN_S)
    periods = {"": movements}
    if peak := counts.find_peak_hours(quarters, counts.merge_flows(movements, "", "")).get("overall"):
        title = f" in the peak hour, from {quarters.to_cell(peak.start_s)}"
        periods[title] = [_select_hour(flow, peak.start_s) for flow in movements]
    for suffix, flows in periods.items():
        if len(layout.bearings) <= turning_diagram.MAX_ARM_COUNT:
            yield turning_diagram.draw_turning_diagram(layout, flows, f"Turning diagram{suffix}")
        yield counts.tabulate_totals(site, flows, f"Movements{suffix}")
    yield from counts.tabulate_counts(site, timeline, movements, "Movements from")


def _select_hour(flow: Flow, start_s: float) -> Flow:
    passages = [passage for passage in flow.passages if start_s <= passage.clock_s < start_s + 3600]
    return replace(flow, passages=passages, observed=intersect_intervals([flow.observed, [(start_s, start_s + 3600)]]))
