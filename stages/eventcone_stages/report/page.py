"""Renders the report page. Every list has a maximum length, so the page size is independent of the log size."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from heapq import nlargest
from importlib.metadata import version
from itertools import product
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from eventcone_stages.core.files import write_atomically
from eventcone_stages.core.units import UNITS_KEY, Units, UnitSystem, get_units
from eventcone_stages.log import export, statistics
from eventcone_stages.log.media_files import find_run_file
from eventcone_stages.log.reader import LEVELS, Log, Query, Row, is_utc_timestamp
from eventcone_stages.log.run_summary import read_run_summary
from eventcone_stages.report import charts, formatting, study
from eventcone_stages.report.event_cards import EventCard, make_event_card, to_data_url
from eventcone_stages.report.fleet import compute_totals
from eventcone_stages.report.headline import list_notices, list_site_figures
from eventcone_stages.report.incident_plots import plot_incident
from eventcone_stages.report.maps import plot_map
from eventcone_stages.report.plot import Plot
from eventcone_stages.report.recording import Recording, list_recordings
from eventcone_stages.report.trajectories import TrajectorySet

FILE_NAME = "report.html"
MAX_INCIDENT_COUNT = 60
MAX_ROUTINE_COUNT = 6
MAX_CLASS_COUNT = 12
MAX_TIMELINE_COUNT = 60
MAX_DETAIL_COUNT = 8
"""Recordings with a map, plots and a calibration image: those with the most severe incidents, then the longest."""
MAX_ROW_COUNT = 200
CALIBRATION_PX = 900
_LATEST_EVENT_TYPES = ("crossed", "entered", "parked", "departed", "camera_moved")


@dataclass(frozen=True)
class RecordingDetail:
    """The report section of one recording."""

    recording: Recording
    plots: list[Plot]
    calibration_url: str


def write_report(folder: Path, units: UnitSystem | None = None) -> Path:
    """Write `report.html` in the output directory `folder` from its log, and its summary and images if present.

    `units` defaults to that of the run.
    """
    summary = read_run_summary(folder)
    display_units = get_units(units or summary.get(UNITS_KEY))
    with Log(folder) as log:
        html = _make_environment().get_template("page.html").render(_build_context(log, summary, display_units))
    with write_atomically(folder / FILE_NAME) as temporary_path:
        temporary_path.write_text(html, encoding="utf-8", errors="replace")  # file names may be invalid UTF-8
    return folder / FILE_NAME


def _make_environment() -> Environment:
    loader = PackageLoader("eventcone_stages.report")
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {
        "duration": formatting.format_duration,
        "heading": formatting.format_title,
        "convert_camera": formatting.convert_camera,
        "coverage": formatting.format_coverage,
        "grouped": "{:,}".format,
        "study_cell": study.format_cell,
        "image_url": study.to_image_url,
        "histogram": study.plot_histogram,
    }
    environment.globals |= {"max_row_count": MAX_ROW_COUNT, "is_utc_timestamp": is_utc_timestamp}
    environment.globals |= {"max_study_row_count": study.MAX_ROW_COUNT, "max_study_site_count": study.MAX_SITE_COUNT}
    return environment


def _build_context(log: Log, summary: dict[str, Any], units: Units) -> dict[str, Any]:
    recordings = {recording.name: recording for recording in list_recordings(log, summary, units)}
    most_severe = log.events(Query(min_severity=0), "severity", MAX_INCIDENT_COUNT)
    incidents = [make_event_card(event, recordings[event["stream"]], rank) for rank, event in enumerate(most_severe, 1)]
    cards: dict[str, list[EventCard]] = defaultdict(list)
    for incident in incidents:
        cards[incident.event["stream"]].append(incident)
    ordered = list(recordings.values())
    ranked = sorted(
        ordered, key=lambda r: (min((c.rank or 0 for c in cards[r.name]), default=MAX_INCIDENT_COUNT + 1), -r.length_s)
    )
    listed, detailed = ({r.name for r in ranked[:limit]} for limit in (MAX_TIMELINE_COUNT, MAX_DETAIL_COUNT))
    latest = log.events(Query(types=_LATEST_EVENT_TYPES), "latest", MAX_ROUTINE_COUNT)
    gaps = [(r, start_s, end_s) for r in ordered for start_s, end_s in r.gaps]
    totals, speeds = _count_by_type(log), statistics.compute_speeds(log)
    has_site = not all(r.is_driving for r in ordered)
    return {
        "notices": list_notices(log, summary),
        "site_figures": list_site_figures(totals, speeds, units) if has_site else [],
        "version": version("eventcone"),
        "summary": summary,
        "units": units,
        "recordings": ordered,
        "levels": _count_by_level(log),
        "incidents": incidents,
        "incident_plots": {card.anchor: plot_incident(recordings[card.event["stream"]], card.event) for card in incidents},
        "fleet": (fleet := compute_totals(log, ordered)),
        "vehicle_names": {trip.recording.name: trip.vehicle for trip in fleet.trips},
        "latest": [make_event_card(event, recordings[event["stream"]]) for event in latest],
        "timelines": [(r, charts.plot_timeline(r, cards[r.name])) for r in ordered if r.name in listed],
        "details": {r.name: _make_detail(r, cards[r.name]) for r in ordered if r.name in detailed},
        "studies": list(study.list_study_sections(log, units)),
        "totals": totals,
        "speeds": [export.convert_speed_columns(row, units) for row in speeds],
        "movements": statistics.count_movements(log),
        "damage": summary.get("damage", []),
        "gaps": nlargest(MAX_ROW_COUNT, gaps, key=lambda gap: gap[2] - gap[1]),
        "gap_count": len(gaps),
        "length_s": sum(r.length_s for r in ordered),
        "unobserved_s": sum(end_s - start_s for _, start_s, end_s in gaps),
    }


def _count_by_level(log: Log) -> dict[str, int]:
    """Return the incident count of each severity level, most severe first."""
    counts: dict[str, int] = {}
    for name, min_severity in reversed(LEVELS.items()):
        counts[name] = log.count_events(Query(min_severity=min_severity)) - sum(counts.values())
    return counts


def _count_by_type(log: Log) -> list[Row]:
    """Count events by type, line or zone, direction and subclass. An unused line or zone has a count of 0."""
    totals: dict[tuple[str, ...], Counter[str]] = defaultdict(Counter)
    for group in log.list_groups():
        (event_type, zone, label, direction, camera, subclass), count = group, log.count_scan(log.plan_group_scan(group))
        rule_key = (zone, direction) if event_type == "crossed" else ("" if event_type == "moved" else zone, "")
        totals[event_type, *rule_key, camera][subclass or label] += count
    used = {(event_type, zone, camera) for event_type, zone, _, camera in totals}
    for stream, (section, event_type) in product(log.list_streams(), (("lines", "crossed"), ("zones", "entered"))):
        unused = [name for name in stream["rules"].get(section, ()) if (event_type, name, stream["camera"]) not in used]
        totals |= {(event_type, name, "", stream["camera"]): Counter() for name in unused}
    names = ("type", "zone", "direction", "camera")
    ordered = sorted(totals.items(), key=lambda item: (item[0][0] not in ("crossed", "entered"), item[0]))
    return [
        dict(zip(names, key, strict=True), classes=counts.most_common(MAX_CLASS_COUNT), count=counts.total())
        for key, counts in ordered
    ]


def _make_detail(recording: Recording, cards: list[EventCard]) -> RecordingDetail:
    trajectories = TrajectorySet()
    if recording.is_driving:
        plots = charts.plot_driving(recording, trajectories.record_samples(recording.read_samples()), cards)
    else:
        plots = charts.plot_counts(recording)
        for sample in recording.read_samples():
            trajectories.update(sample)
    map_plot = plot_map(recording, trajectories, cards)
    image_path = find_run_file(recording.log, recording.name, "calibration.jpg")
    return RecordingDetail(recording, [map_plot, *plots] if map_plot else plots, to_data_url(image_path, CALIBRATION_PX))
