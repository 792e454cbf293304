"""Formats rows as a text table, CSV, JSON Lines or GeoJSON."""

import csv
import json
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, tzinfo
from functools import lru_cache
from pathlib import PurePath
from typing import Any, TextIO

from eventcone_stages.core.units import METRIC, Unit, Units
from eventcone_stages.log.reader import COLUMNS, Row, get_severity_level, is_utc_timestamp

EVENT_COLUMNS = (*COLUMNS[:4], "time", "level", *COLUMNS[4:])


def format_iso_time(clock_s: float | None, zone: tzinfo, timespec: str = "milliseconds") -> str | None:
    """Format `clock_s` as ISO 8601 with the offset of `zone`; None if it is not a UTC timestamp."""
    if clock_s is None or not is_utc_timestamp(clock_s):
        return None
    return datetime.fromtimestamp(round(clock_s, 3), zone).isoformat(timespec=timespec)


def to_export_row(event: Row, zone: tzinfo) -> Row:
    """Return `event` with `time` in `zone` and `level` added, in the order of `EVENT_COLUMNS`."""
    leading = {name: event[name] for name in COLUMNS[:4]}
    return leading | {"time": format_iso_time(event["utc_s"], zone), "level": get_severity_level(event["severity"])} | event


def declare_corrections(rows: Iterable[Row], statement: str) -> Iterator[Row]:
    """Yield `rows` with `statement`, from `describe_corrections`, as `corrections`. If it is empty, `review` is removed."""
    for row in rows:
        yield row | {"corrections": statement} if statement else {name: row[name] for name in row if name != "review"}


def list_export_columns(column_names: Sequence[str], statement: str) -> Sequence[str]:
    """Return `column_names` with those that `declare_corrections` gives for `statement`."""
    return [*column_names, *["review"] * ("id" in column_names), "corrections"] if statement else column_names


def to_display_row(event: Row, zone: tzinfo, units: Units = METRIC) -> Row:
    """Return the columns of `event` for a text table, with its time in `zone` and its details in `units`."""
    details = {"duration_s": event["duration_s"], **event["measurements"]}
    if event["speed_mps"] is not None:
        details.setdefault("speed_kmh", event["speed_mps"] * METRIC.speed.factor)
    timestamp = format_iso_time(event["utc_s"], zone, "seconds")
    return {
        "time": timestamp.replace("T", " ") if timestamp else format_elapsed(event["time_s"]),
        **{name: event[name] for name in ("camera", "type")},
        "severity": None if event["severity"] is None else f"{event['severity']:.2f} {get_severity_level(event['severity'])}",
        **{name: event[name] for name in ("class", "subclass", "track", "zone", "direction")},
        "details": ", ".join(_format_detail(name, details, units) for name, v in details.items() if v and "_sigma" not in name),
        "file": event["source"] and f"{PurePath(event['source']).name} at {format_elapsed(event['offset_s'])}",
        "review": event.get("review"),
        "id": event["id"],
    }


def convert_speed_columns(row: Row, units: Units) -> Row:
    """Return `row` with its `*_kmh` columns converted to `units`, and renamed accordingly.

    >>> from eventcone_stages.core.units import IMPERIAL
    >>> convert_speed_columns({"count": 3, "mean_kmh": 50.0}, IMPERIAL)
    {'count': 3, 'mean_mph': 31.1}
    """
    suffix, factor = units.speed.symbol.replace("/", ""), units.speed.factor / METRIC.speed.factor
    return dict((name[:-3] + suffix, round(v * factor, 1)) if name.endswith("_kmh") else (name, v) for name, v in row.items())


def write_table(rows: Sequence[Row], output: TextIO) -> None:
    """Write `rows` to `output` in aligned columns, omitting empty ones. Control characters are escaped."""
    columns = []
    for name in rows[0] if rows else ():
        values = [row[name] for row in rows]
        cells = {value: _escape_unprintable("" if value is None else str(value)) for value in set(values)}
        if any(cells.values()):
            width = max(len(name), *map(len, cells.values()))
            align = str.ljust if any(isinstance(value, str) for value in cells) else str.rjust
            padded = {value: align(cell, width) for value, cell in cells.items()}
            columns.append([align(name, width), *map(padded.__getitem__, values)])
    output.writelines("  ".join(line).rstrip() + "\n" for line in zip(*columns, strict=True))


def write_csv(rows: Iterable[Row], column_names: Sequence[str], output: TextIO) -> None:
    """Write the `column_names` of `rows` to `output`, escaping cells that a spreadsheet would evaluate."""
    from eventcone_stages.parsing.tables import escape_formula

    escape = lru_cache(maxsize=4096)(escape_formula)

    def format_cell(value: Any) -> Any:
        return escape(value) if isinstance(value, str) else json.dumps(value) if isinstance(value, dict) else value

    writer = csv.writer(output, lineterminator="\n")
    writer.writerow(column_names)
    writer.writerows([format_cell(row[name]) for name in column_names] for row in rows)


def write_jsonl(rows: Iterable[Row], output: TextIO) -> None:
    output.writelines(json.dumps(row) + "\n" for row in rows)


def write_geojson(events: Iterable[Row], output: TextIO, statement: str = "") -> int:
    """Write a point feature for each of `events`. Return how many have no position, and so a null geometry.

    A `statement` of corrections is a member of the collection.
    """
    unlocated_count = 0
    declaration = f'"corrections": {json.dumps(statement)}, ' if statement else ""
    output.write(f'{{"type": "FeatureCollection", {declaration}"features": [')
    for index, event in enumerate(events):
        coordinates = [event["longitude_deg"], event["latitude_deg"]]
        geometry = None if None in coordinates else {"type": "Point", "coordinates": coordinates}
        feature = {"type": "Feature", "id": event["id"], "geometry": geometry, "properties": event}
        output.write(("," if index else "") + "\n" + json.dumps(feature))
        unlocated_count += geometry is None
    output.write("\n]}\n")
    return unlocated_count


def _format_detail(name: str, details: Row, units: Units) -> str:
    """Format in ASCII. A metric table keeps a speed in the unit that its name gives."""
    if name == "first_track":
        return f"first track {details[name]:.0f}"
    stem, _, suffix = name.rpartition("_")
    symbol, factor = Unit("m/s", 1) if (units, suffix) == (METRIC, "mps") else units.get_unit(suffix) or Unit(suffix, 1)
    sigma = (details.get(f"{stem}_sigma_{suffix}") or 0) * factor
    sigma_text = f" +-{sigma:.1f}" if sigma >= 0.05 else ""
    return f"{stem.replace('_', ' ')} {details[name] * factor:.1f}{sigma_text} {symbol.replace('²', '2')}"


def format_elapsed(seconds: float) -> str:
    """Format `seconds` as minutes, seconds and tenths."""
    minutes, tenths = divmod(round(seconds * 10), 600)
    return f"{minutes}:{tenths / 10:04.1f}"


def _escape_unprintable(text: str) -> str:
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
