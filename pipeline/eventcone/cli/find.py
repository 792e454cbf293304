"""`eventcone find`: search a log's tracks."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Option

from eventcone.cli.events import Cameras, LogPath, Since, Until, find_latest_run
from eventcone_stages.errors import UsageError

Format = StrEnum("Format", "table csv jsonl")
TABLE_COLUMNS = ("similarity", "stream", "id", "camera", "class", "subclass", "color")


def find(
    log: LogPath = None,
    like: Annotated[int | None, Option(metavar="ID", help="Rank by similarity to this track.")] = None,
    stream: Annotated[str | None, Option(metavar="NAME", help="That of --like; otherwise, only this stream.")] = None,
    image: Annotated[Path | None, Option(metavar="FILE", help="Rank by similarity to this image's largest object.")] = None,
    colors: Annotated[list[str] | None, Option("--color", metavar="NAME", help="Such as red or white,gray.")] = None,
    classes: Annotated[list[str] | None, Option("--class", metavar="NAME", help="Such as truck,suv,car/car.")] = None,
    cameras: Cameras = None,
    zones: Annotated[list[str] | None, Option("--zone", metavar="NAME", help="With an event at this line or zone.")] = None,
    since: Since = None,
    until: Until = None,
    time_zone: Annotated[str | None, Option(metavar="ZONE", help="For input and output times. [default: UTC]")] = None,
    near: Annotated[str | None, Option(metavar="LAT,LON,METRES", help="Only within this circle.")] = None,
    limit: Annotated[int, Option(help="The maximum number of tracks.")] = 50,
    form: Annotated[Format, Option("--format", case_sensitive=False, help="Of standard output.")] = Format.table,
) -> None:
    """Find tracks by colour, class, time and place, or by their resemblance to a track or an image."""
    from eventcone import track_search
    from eventcone_stages.log import export, filters
    from eventcone_stages.search.finder import COLUMNS

    rows = track_search.find(
        log or find_latest_run(),
        like=like,
        stream=stream,
        image=image,
        colors=colors or (),
        classes=classes or (),
        cameras=cameras or (),
        zones=zones or (),
        since=since,
        until=until,
        time_zone=time_zone,
        near=None if near is None else _parse_circle(near),
        limit=limit,
    )
    zone = filters.parse_time_zone(time_zone)
    if form == Format.jsonl:
        export.write_jsonl(rows, sys.stdout)
    elif form == Format.csv:
        export.write_csv(rows, (*COLUMNS, "camera", "similarity"), sys.stdout)
    elif rows:
        table = [
            {name: row[name] for name in TABLE_COLUMNS}
            | {
                name: export.format_iso_time(row[f"{name}_s"], zone, "seconds") or f"{row[f'{name}_s']:.1f} s"
                for name in ("start", "end")
            }
            for row in rows
        ]
        export.write_table(table, sys.stdout)
    else:
        print("Nothing matches.", file=sys.stderr)


def _parse_circle(text: str) -> tuple[float, float, float]:
    try:
        latitude_deg, longitude_deg, radius_m = map(float, text.split(","))
    except ValueError:
        raise UsageError(f'--near: expected latitude, longitude and metres, such as 52.1,-0.45,200; got "{text}"') from None
    return latitude_deg, longitude_deg, radius_m
