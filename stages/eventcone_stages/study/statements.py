"""What a study says in words: its period and quality, the calibration, and the method."""

from dataclasses import replace
from importlib.metadata import version

from eventcone_stages.core.units import Units
from eventcone_stages.events.superseded import SUPERSEDED_KEY
from eventcone_stages.log.corrections import describe_corrections
from eventcone_stages.study import queues
from eventcone_stages.study.content import Cell, Column, Facts, Missing, Table
from eventcone_stages.study.survey import Survey
from eventcone_stages.study.timeline import Timeline

MAX_STREAM_COUNT = 50
MAX_WARNING_COUNT = 10
MIN_PROPOSAL_PATH_COUNT = 20
_VERDICTS = ("good", "degraded", "unusable")
_CAMERA_NAMES = {"focal": "Focal length", "height": "Height", "pitch": "Pitch", "roll": "Roll"}


def describe_site(survey: Survey, timeline: Timeline) -> Facts:
    """Return the period of `survey` on the clock of `timeline`, its quality, and what limits its figures."""
    site = survey.site
    start_s, end_s = site.recorded[0][0], site.recorded[-1][1]
    observed_s = sum(end - start for start, end in site.list_observed_intervals(""))
    period = " to ".join(f"{timeline.to_cell(clock_s)} {timeline.format_zone(clock_s)}" for clock_s in (start_s, end_s))
    qualities = [metadata["quality"] for metadata in site.metadata if metadata.get("quality")]
    verdict = max((quality["verdict"] for quality in qualities), key=_VERDICTS.index, default=Missing.UNKNOWN)
    reasons = dict.fromkeys(reason for quality in qualities for reason in quality["reasons"])
    items = [
        ("Site", site.name),
        ("Period", period if site.is_dated else f"{timeline.to_cell(end_s - start_s)} long. The recording has no date."),
        ("Observed", f"{observed_s / 60:,.1f} min, {min(observed_s / (end_s - start_s), 1):.0%} of the period"),
        ("Quality", f"{verdict}. {' '.join(reasons)}" if reasons else verdict),
    ]
    if statement := describe_corrections(site.log):
        note = " At proposed lines and arms, only changes of class apply." if survey.proposal else ""
        items.append(("Corrections", statement + note))
    if proposed := [*survey.proposal.lines, *survey.proposal.arms]:
        items.append(("Proposed", f"{', '.join(proposed)}. These were derived from the paths; check them in the figure."))
    if survey.arms and not all(zone.arm for zone in survey.arms.values()):
        items.append(("Arms", f"{', '.join(survey.arms)}. Journeys begin and end in these zones. U-turns need `arm: true`."))
    return Facts("Traffic study", items + [("Warning", text) for text in _list_warnings(survey)[:MAX_WARNING_COUNT]])


def _list_warnings(survey: Survey) -> list[str]:
    site, warnings = survey.site, []
    if not survey.lines and not survey.arms:
        warnings.append("No line or arm was drawn, and nothing moved far enough to propose one.")
    complete_count = sum(not path.is_at_break[[0, -1]].any() for path in survey.sample.vehicles)
    if survey.proposal.arms and complete_count < MIN_PROPOSAL_PATH_COUNT:
        warnings.append(
            f"The proposed arms rest on only {complete_count} whole paths, so a junction may lack arms or be taken for a road. "
            "Record for longer, or draw the arms."
        )
    if displacement_count := site.log.count_events(replace(site.query, types=["camera_moved"])):
        warnings.append(f"Displacements of the camera: {displacement_count:,}. Check that the lines and arms still fit.")
    geometries = (
        {name: g["points"] for group in ("lines", "zones") for name, g in s["rules"].get(group, {}).items()}
        for s in site.streams
    )
    if len({repr(points) for points in geometries}) > 1 or any(SUPERSEDED_KEY in s["rules"] for s in site.streams):
        warnings.append("The lines or zones were changed during the period. The figure shows the latest form of each.")
    if not site.streams[-1]["finished"]:
        warnings.append(f"{site.streams[-1]['name']} was not read to its end.")
    return warnings + list(dict.fromkeys(text for metadata in site.metadata for text in metadata.get("damage", ())))


def tabulate_calibration(survey: Survey, units: Units) -> Table:
    """Return the camera values of each stream of `survey`, with lengths in `units`."""
    rows: list[list[Cell]] = []
    for stream, metadata in list(zip(survey.site.streams, survey.site.metadata, strict=True))[:MAX_STREAM_COUNT]:
        for name, entry in metadata.get("camera", {}).items():
            symbol, factor = units.length if entry["unit"] == "m" else (entry["unit"], 1)
            values = entry["value"] * factor, entry["sigma"] * factor
            rows.append([_CAMERA_NAMES.get(name, name), *values, symbol, entry["origin"], stream["name"]])
    if not rows:
        return Table("Calibration", [Column("Camera")], [[Missing.UNKNOWN]], "The run's summary does not describe the camera.")
    columns = [Column("Camera"), Column("Value", "ratio"), Column("Sigma", "ratio")]
    note = "A sigma is one standard deviation. An error of scale is common to all vehicles, so it does not average out."
    if len(survey.site.streams) > MAX_STREAM_COUNT:
        note += f" Only the first {MAX_STREAM_COUNT} recordings are listed."
    return Table("Calibration", [*columns, *map(Column, ("Unit", "Origin", "Recording"))], rows, note)


def describe_method(units: Units) -> Facts:
    """Return the definitions behind the tables, with thresholds in `units`."""
    queue_speed = units.speed.format_value(queues.MAX_QUEUE_SPEED_MPS)
    queue_gap = units.length.format_value(queues.MAX_QUEUE_GAP_M)
    items = {
        "Source": f"Road users were detected and tracked in one camera's video by eventcone {version('eventcone')}. "
        "The counts were not checked against a manual count.",
        "Counts": "An object counts when its ground point passes between the ends of a line and stays beyond it. "
        "Riders count as vehicles. Where the subclass is undecided, the class is shown.",
        "Coverage": "A partial bin holds what was counted while it was observed, and is not scaled up. "
        "A bin that was not observed has no count.",
        "Movements": "A vehicle has one movement, from its first arm to its last, in the bin in which it entered the last. "
        "A vehicle that was tracked in only one arm has none, so line counts can be higher.",
        "Peak hour": "The four consecutive, complete quarters of an hour with the most vehicles. "
        "The factor is their volume over four times that of the highest.",
        "Speeds": "Each vehicle has one speed, or none if the view cannot support one; Measured is the number with one. "
        "The 85th percentile is the lowest speed that 85% of those do not exceed.",
        "Headways": "The time between consecutive vehicles over a line in one direction. None spans unobserved time.",
        "Queues": f"The longest chain of approaching vehicles under {queue_speed} with gaps under {queue_gap}, "
        "from the front of the first to the rear of the last. "
        f"A vehicle that never moves, or waits over {queues.MAX_WAIT_S // 60} min, is parked.",
        "Pedestrians": "Crossings of each drawn line, entries into each zone that is only for pedestrians, "
        "and crossings of the proposed lines along the carriageway.",
    }
    return Facts("Method", list(items.items()))
