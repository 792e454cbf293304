"""Distance, driving time, top speed and incident rate, by trip and by vehicle."""

import posixpath
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import inf

from eventcone_stages.core.units import Units
from eventcone_stages.log.bins import Interval, merge_intervals
from eventcone_stages.log.reader import BY_SEVERITY, LEVELS, Log, is_utc_timestamp
from eventcone_stages.log.track_store import scenes
from eventcone_stages.output.odometer import Drive, Odometer, sum_drives
from eventcone_stages.report.formatting import format_duration
from eventcone_stages.report.recording import Recording, get_ego_speed_mps

CLOCK_TOLERANCE_S = 5.0
"""The front and rear files of one drive start and end within this time of each other."""
MIN_COMPLETE_FRACTION = 0.9
"""If the speed is known for less of the time, distance and driving time are marked as lower bounds."""
MIN_PARTIAL_DISTANCE_M = 10.0
"""A shorter lower bound would read as standing, so it is reported as unknown."""
MIN_RATE_FRACTION, MIN_RATE_DISTANCE_M = 0.5, 100.0
"""If the speed is known for less of the time, or over a shorter distance, the incident rate is unknown."""


@dataclass(frozen=True)
class Trip:
    """A front camera's recording, or the part of a rear camera's that no front camera covers."""

    recording: Recording
    vehicle: str
    drive: Drive
    incident_count: int
    severe_count: int


@dataclass(frozen=True)
class Totals:
    """The figures of some `trips`."""

    trips: Sequence[Trip]

    @cached_property
    def drive(self) -> Drive:
        return sum_drives(trip.drive for trip in self.trips)

    @property
    def incident_count(self) -> int:
        return sum(trip.incident_count for trip in self.trips)

    @property
    def severe_count(self) -> int:
        return sum(trip.severe_count for trip in self.trips)

    def format_figures(self, units: Units) -> dict[str, str]:
        """Return the text of each headline figure in `units`, by name."""
        figures = format_drive(self.drive, units)
        judged, rate_text = sum_drives(trip.drive for trip in self.trips if trip.recording.faces_front), "unknown"
        distance_m, known_fraction = judged["distance_m"] or 0, _get_known_fraction(judged)
        if distance_m >= MIN_RATE_DISTANCE_M and known_fraction >= MIN_RATE_FRACTION:
            rate = 100 * self.incident_count / (distance_m * units.distance.factor)
            rate_text = "≤ " * (rate > 0 and known_fraction < MIN_COMPLETE_FRACTION) + f"{rate:,.{int(0 < rate < 100)}f}"
        return figures | {f"incidents per 100 {units.distance.symbol}": rate_text}

    def format_speed_coverage(self) -> str:
        """Return the percentage of the time in which the speed is known."""
        return f"{int(100 * _get_known_fraction(self.drive) + 1e-6)}%"

    def split_by_vehicle(self) -> list[tuple[str, Totals]]:
        """Return each vehicle's name and totals."""
        trips = defaultdict(list)
        for trip in self.trips:
            trips[trip.vehicle].append(trip)
        return [(name, Totals(subset)) for name, subset in trips.items()]

    def split_by_trip(self) -> list[tuple[Trip, Totals]]:
        """Return each trip and its totals."""
        return [(trip, Totals([trip])) for trip in self.trips]


def format_drive(drive: Drive, units: Units) -> dict[str, str]:
    """Return the distance, driving time and top speed of `drive` as text in `units`, by name."""
    figures = dict.fromkeys(("distance", "driving time", "top speed"), "unknown")
    is_partial = _get_known_fraction(drive) < MIN_COMPLETE_FRACTION
    if drive["distance_m"] is not None and not (is_partial and drive["distance_m"] < MIN_PARTIAL_DISTANCE_M):
        prefix, distance = "≥ " * is_partial, drive["distance_m"] * units.distance.factor
        figures["distance"] = f"{prefix}{distance:,.{(distance < 100) + (distance < 10)}f} {units.distance.symbol}"
        figures["driving time"] = prefix + format_duration(drive["driving_s"] or 0)
    if drive["top_speed_mps"] is not None:
        figures["top speed"] = units.speed.format_value(drive["top_speed_mps"], 0, drive["top_speed_sigma_mps"] or None)
    return figures


def compute_totals(log: Log, recordings: Iterable[Recording]) -> Totals:
    """Return the totals of the drives among `recordings` of `log`, with their trips ordered by vehicle and time."""
    source = log.tables.select_corrected(BY_SEVERITY)
    sql = f"SELECT stream, severity >= ?, count(*) FROM {source} WHERE severity NOT NULL GROUP BY 1, 2"
    counts = Counter({(stream, is_severe): count for stream, is_severe, count in log.db.execute(sql, [LEVELS["severe"]])})
    by_vehicle = defaultdict(list)
    for recording in recordings:
        if recording.is_driving:
            by_vehicle[recording.metadata.get("vehicle") or "", recording.metadata.get("vehicle_label", "")].append(recording)
    names = _name_vehicles(list(by_vehicle))
    return Totals(
        [
            Trip(r, names[key], drive, counts[r.row["id"], 0] + counts[r.row["id"], 1], counts[r.row["id"], 1])
            for key in sorted(by_vehicle)
            for r, drive in _measure_drives(by_vehicle[key])
        ]
    )


def _name_vehicles(keys: list[tuple[str, str]]) -> dict[tuple[str, str], str]:
    """Name each (directory, label) by its directory below the common one, and by its label if the directory has several."""
    parents = [posixpath.dirname(directory).split("/") for directory, _ in keys if directory]
    depth = next(
        (k for k, parts in enumerate(zip(*parents, strict=False)) if len(set(parts)) > 1), min(map(len, parents), default=0)
    )
    label_counts = Counter(directory for directory, _ in keys)
    return {
        (directory, label): " ".join(
            filter(None, ["/".join(directory.split("/")[depth:]), label * (label_counts[directory] > 1)])
        )
        or "unnamed"
        for directory, label in keys
    }


def _measure_drives(recordings: list[Recording]) -> Iterator[tuple[Recording, Drive]]:
    """Yield the drives in one vehicle's `recordings`. A rear camera counts only where no front camera recorded."""
    front = [(r.start_s - CLOCK_TOLERANCE_S, r.row["end_s"] + CLOCK_TOLERANCE_S) for r in recordings if r.faces_front]
    covered = merge_intervals(front)
    for recording in recordings:
        if recording.faces_front or not covered:
            yield recording, recording.metadata.get("drive") or _read_drive(recording, [])
        elif is_utc_timestamp(recording.start_s) and _get_covered_end_s(covered, recording.start_s) < recording.row["end_s"]:
            yield recording, _read_drive(recording, covered)


def _read_drive(recording: Recording, excluded: list[Interval]) -> Drive:
    """Integrate the stored speeds of `recording` outside the sorted `excluded` clock intervals."""
    odometers = defaultdict[int, Odometer](Odometer)
    for sample in scenes(recording.log, recording.name):
        clock_s = sample.stamp.utc_s or 0.0
        if _get_covered_end_s(excluded, clock_s) < clock_s:
            odometer = odometers[bisect_right(excluded, (clock_s, inf))]
            odometer.update(sample.stamp, get_ego_speed_mps(sample), sample.ego.speed_sigma_mps)
    return sum_drives(odometer.get_drive() for odometer in odometers.values())


def _get_covered_end_s(intervals: list[Interval], clock_s: float) -> float:
    """Return the end of the last of the sorted `intervals` that starts by `clock_s`."""
    index = bisect_right(intervals, (clock_s, inf))
    return intervals[index - 1][1] if index else -inf


def _get_known_fraction(drive: Drive) -> float:
    return drive["speed_known_s"] / drive["recorded_s"] if drive["recorded_s"] else 0.0
