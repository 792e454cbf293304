"""What a search asks for, and its translation to SQL on the index."""

import json
import math
import sqlite3
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from eventcone_stages.appearance.descriptor import COLOR_NAMES
from eventcone_stages.errors import UsageError
from eventcone_stages.log.corrections import list_track_classes
from eventcone_stages.log.reader import ALL_EVENTS, Log, Query
from eventcone_stages.parsing.errors import format_unknown_name

MAX_IMAGE_BYTES = 32_000_000
EARTH_RADIUS_M = 6_371_000
COLOR_ALIASES = {"grey": "gray", "silver": "gray", "orange": "yellow"}


@dataclass(frozen=True)
class TrackQuery:
    """A track matches if it meets every condition. Constructing one raises `UsageError` for invalid values."""

    filters: Query = ALL_EVENTS
    """The track overlaps the time range. With `zones`, `types` or `min_severity`, it has such an event in that range."""
    colors: Sequence[str] = ()
    """Any of these `COLOR_NAMES`."""
    like: tuple[str, int] | None = None
    """The stream name and id of the example track, which is not among the results."""
    image: bytes | None = None
    """Instead of `like`: a JPEG, PNG or WebP file that shows the example."""
    near: tuple[float, float, float] | None = None
    """Latitude and longitude in degrees, and a radius in metres."""

    def __post_init__(self) -> None:
        names = [COLOR_ALIASES.get(name := color.strip().lower(), name) for color in self.colors]
        if unknown := [name for name in names if name not in COLOR_NAMES]:
            raise UsageError(f"--color: {format_unknown_name('color', unknown[0], COLOR_NAMES)}")
        object.__setattr__(self, "colors", names)
        if self.like is not None and self.image is not None:
            raise UsageError("give one example: --like or --image")
        if len(self.image or b"") > MAX_IMAGE_BYTES:
            raise UsageError(f"--image: the file is larger than the limit of {MAX_IMAGE_BYTES // 10**6} MB")
        if self.near is not None and not (
            len(self.near) == 3 and abs(self.near[0]) <= 90 and abs(self.near[1]) <= 180 and self.near[2] > 0
        ):
            raise UsageError(f"--near: expected a latitude to 90, a longitude to 180 and a positive radius; got {self.near}")


def make_condition(db: sqlite3.Connection, log: Log, query: TrackQuery, streams: Collection[str]) -> tuple[str, list[object]]:
    """Return the SQL condition of `query` on the tracks of `streams`, and its parameters. It defines functions on `db`."""
    filters = query.filters
    clauses: list[tuple[str, object]] = [("+stream IN (SELECT value FROM json_each(?))", json.dumps(list(streams)))]
    clauses += [(sql, s) for sql, s in [("end_s >= ?", filters.since_s), ("start_s < ?", filters.until_s)] if s is not None]
    if query.colors:
        clauses.append(("color IN (SELECT value FROM json_each(?))", json.dumps(query.colors)))
    if filters.zones or filters.types or filters.min_severity is not None:
        where, parameters = replace(filters, classes=()).to_sql_condition()
        sql = f"SELECT (SELECT name FROM streams WHERE id = stream), track FROM {log.tables.select_corrected()} WHERE {where}"
        keys = set(log.db.execute(sql, parameters))
        db.create_function("has_event", 2, lambda *key: key in keys)
        clauses.append(("has_event(stream, id) = ?", True))
    if near := query.near:
        db.create_function("distance_m", 2, lambda *point: None if None in point else _compute_distance_m(*point, *near[:2]))
        clauses.append(("distance_m(latitude_deg, longitude_deg) <= ?", near[2]))
    class_sql, class_names = Query(classes=filters.classes).to_sql_condition()
    if filters.classes and (corrected := read_corrected_classes(log)):
        matches = {key: filters.matches_class(*names) for key, names in corrected.items()}
        db.create_function("matches_correction", 2, lambda *key: matches.get(key))
        class_sql = f"coalesce(matches_correction(stream, id), {class_sql})"
    return " AND ".join([class_sql, *(sql for sql, _ in clauses)]), [*class_names, *(parameter for _, parameter in clauses)]


def read_corrected_classes(log: Log) -> dict[tuple[str, int], tuple[str, str]]:
    """Return the class and subclass that a reviewer gave each track, by stream name and id."""
    return {(row["stream"], row["id"]): (row["class"], row["subclass"]) for row in list_track_classes(log)}


def _compute_distance_m(*coordinates_deg: float) -> float:
    """Return the great-circle distance between two pairs of latitude and longitude.

    >>> round(_compute_distance_m(0.0, 179.9995, 0.0, -179.9995))
    111
    """
    latitude, longitude, other_latitude, other_longitude = map(math.radians, coordinates_deg)
    across = math.cos(latitude) * math.cos(other_latitude) * math.sin((longitude - other_longitude) / 2) ** 2
    return 2 * EARTH_RADIUS_M * math.asin(min(math.sqrt(math.sin((latitude - other_latitude) / 2) ** 2 + across), 1))
