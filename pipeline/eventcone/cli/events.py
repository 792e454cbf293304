"""`eventcone events`: query a log."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated, Any, TextIO, cast

from typer import Argument, Option

from eventcone.cli.options import UnitsOption
from eventcone_stages.core.units import get_units
from eventcone_stages.errors import UsageError

MAX_TABLE_ROWS = 100
Format = StrEnum("Format", "table csv jsonl geojson")
Sort = StrEnum("Sort", "time latest severity")
LogPath = Annotated[
    Path | None, Argument(metavar="[LOG]", help="An output directory, or its events.db. [default: the last run here]")
]
Cameras = Annotated[list[str] | None, Option("--camera", metavar="NAME", help="Only these cameras.")]
Since = Annotated[str | None, Option(metavar="TIME", help='"2026-05-01 08:30", 08:30, or seconds from the start.')]
Until = Annotated[str | None, Option(metavar="TIME", help="Likewise. A bare date is included.")]


def events(
    log: LogPath = None,
    since: Since = None,
    until: Until = None,
    time_zone: Annotated[str | None, Option(metavar="ZONE", help="For input and output times. [default: UTC]")] = None,
    cameras: Cameras = None,
    types: Annotated[list[str] | None, Option("--type", metavar="TYPE", help="Such as crossed,parked.")] = None,
    zones: Annotated[list[str] | None, Option("--zone", metavar="NAME", help="Only these lines and zones.")] = None,
    classes: Annotated[list[str] | None, Option("--class", metavar="CLASS", help="Such as truck,suv,car/car.")] = None,
    directions: Annotated[
        list[str] | None, Option("--direction", metavar="NAME", help="Of a crossing, or the zone that a movement reaches.")
    ] = None,
    severity: Annotated[str | None, Option(metavar="LEVEL", help="At least minor, moderate or severe.")] = None,
    counts: Annotated[bool, Option("--counts", help="Count by time bin, subclass and direction.")] = False,
    bin_: Annotated[
        str | None, Option("--bin", metavar="LENGTH", help="Of the bins of --counts [default: 15min] or --movements.")
    ] = None,
    movements: Annotated[bool, Option("--movements", help="Count movements between zones.")] = False,
    speeds: Annotated[bool, Option("--speeds", help="Mean and 85th percentile of one speed a vehicle.")] = False,
    corrections: Annotated[bool, Option("--corrections", help="List all the manual corrections.")] = False,
    sort: Annotated[Sort, Option(case_sensitive=False, help="The order of events.")] = Sort.time,
    limit: Annotated[int | None, Option(min=1, max=10**12, help="[default: 100 events in a table, else all]")] = None,
    form: Annotated[Format | None, Option("--format", case_sensitive=False, help="[default: by --out's suffix]")] = None,
    out: Annotated[Path | None, Option(metavar="FILE", help="Write to this new file.")] = None,
    units: UnitsOption = None,
) -> None:
    """List, count or export the events of a log."""
    from eventcone.runs.results import read_units
    from eventcone_stages.log import export, filters, statistics
    from eventcone_stages.log.corrections import LIST_COLUMNS, describe_corrections, list_corrections
    from eventcone_stages.log.reader import Log, Order

    form, zone = form or _infer_format(out), filters.parse_time_zone(time_zone)
    bin_s = filters.parse_bin_seconds("15min" if bin_ is None else bin_)
    if counts + movements + speeds + corrections + (form == Format.geojson) > 1:
        raise UsageError("choose one of --counts, --movements, --speeds, --corrections and GeoJSON")
    order = cast(Order, sort.value)
    with Log(log or find_latest_run()) as reader:
        names: dict[str, Any] = {
            "types": types,
            "cameras": cameras,
            "zones": zones,
            "classes": classes,
            "directions": directions,
        }
        provided = {option: value for option, value in names.items() if value}
        query = filters.parse_query(reader, zone, since=since, until=until, severity=severity, **provided)
        display_units = get_units((units or read_units(reader.directory)) if form == Format.table else "metric")
        if corrections and (provided or since or until or severity):
            raise UsageError("--corrections lists every correction, and takes no filter")
        with _open_output(out) as file:
            statement = "" if corrections else describe_corrections(reader)
            write_rows = partial(_write_rows, output_format=form, file=file, statement=statement)
            if corrections:
                write_rows(list_corrections(reader)[:limit], LIST_COLUMNS)
            elif counts:
                write_rows(statistics.compute_counts(reader, query, bin_s, zone)[:limit], statistics.COUNT_COLUMNS)
            elif movements and bin_:
                write_rows(
                    statistics.count_binned_movements(reader, query, bin_s, zone)[:limit], statistics.BINNED_MOVEMENT_COLUMNS
                )
            elif movements:
                write_rows(statistics.count_movements(reader, query)[:limit], statistics.MOVEMENT_COLUMNS)
            elif speeds:
                rows = statistics.compute_speeds(reader, query)[:limit]
                write_rows((export.convert_speed_columns(row, display_units) for row in rows), statistics.SPEED_COLUMNS)
            elif form == Format.table:
                is_capped = not limit and not out
                records = list(reader.events(query, order, MAX_TABLE_ROWS + 1 if is_capped else limit))
                listed = records[: MAX_TABLE_ROWS if is_capped else None]
                write_rows([export.to_display_row(event, zone, display_units) for event in listed], ())
                if len(listed) < len(records):
                    print("There are more: see --limit, --sort latest and --format.", file=sys.stderr)
            else:
                write_rows(
                    (export.to_export_row(event, zone) for event in reader.events(query, order, limit)), export.EVENT_COLUMNS
                )


def find_latest_run() -> Path:
    """Return the most recent default output directory, in the working directory, that has an event log."""
    from eventcone.runs.results import DEFAULT_NAME

    log_paths = list(Path().glob(f"{DEFAULT_NAME}*/events.db"))
    if not log_paths:
        raise UsageError(f"there is no {DEFAULT_NAME} directory with a log here; pass an output directory")
    directory = max(log_paths, key=lambda path: path.stat().st_mtime).parent
    print(f"Reading {directory}", file=sys.stderr)
    return directory


def _write_rows(
    rows: Iterable[dict[str, Any]], columns: Sequence[str], output_format: Format, file: TextIO, statement: str
) -> None:
    """Write `rows` to `file`, and declare the corrections with `statement` unless that is empty."""
    from eventcone_stages.log import export

    if output_format == Format.csv:
        export.write_csv(export.declare_corrections(rows, statement), export.list_export_columns(columns, statement), file)
    elif output_format == Format.jsonl:
        export.write_jsonl(export.declare_corrections(rows, statement), file)
    elif output_format == Format.geojson:
        if unlocated_count := export.write_geojson(export.declare_corrections(rows, statement), file, statement):
            print(
                f"{unlocated_count} events have no position: it comes from GPS, a georeference or log.location_deg.",
                file=sys.stderr,
            )
    else:
        if row_list := list(rows):
            export.write_table(row_list, file)
        else:
            print("Nothing matches.", file=sys.stderr)
        if statement:
            print(statement, file=file)


def _infer_format(out: Path | None) -> Format:
    suffix = out.suffix.lower().lstrip(".") if out else "txt"
    if suffix != "txt" and suffix not in Format.__members__:
        raise UsageError(f"{out}: end the name in .csv, .jsonl, .geojson or .txt, or give --format")
    return Format.table if suffix == "txt" else Format(suffix)


@contextmanager
def _open_output(path: Path | None) -> Iterator[TextIO]:
    """Open `path`, or standard output if it is None. The file must not exist, and is deleted on an exception."""
    if path is None:
        yield sys.stdout
        return
    if path.exists():
        raise UsageError(f"{path} exists; choose another name, or remove it")
    file = path.open("x", encoding="utf-8", newline="")
    try:
        with file:
            yield file
    except BaseException:
        path.unlink()
        raise
