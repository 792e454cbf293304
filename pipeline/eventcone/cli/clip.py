"""`eventcone clip`: exports an event or a time span from the source video."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Option

from eventcone.cli.events import LogPath, Since, Until, find_latest_run


def clip(
    log: LogPath = None,
    event: Annotated[int | None, Option(metavar="ID", help="The id that the report and exports show.")] = None,
    stream: Annotated[str | None, Option(metavar="NAME", help="For a time span: the recording, if there are several.")] = None,
    since: Since = None,
    until: Until = None,
    time_zone: Annotated[str | None, Option(metavar="ZONE", help="Of --since and --until. [default: UTC]")] = None,
    out: Annotated[Path, Option(metavar="FILE.mp4", help="Write to this new file.")] = Path("clip.mp4"),
    redact: Annotated[bool, Option(help="Blur people, faces and licence plates.")] = True,
    mark: Annotated[bool, Option(help="Draw a box and an id on the event's objects.")] = True,
    source: Annotated[Path | None, Option(metavar="PATH", help="The video, or its directory, if it was moved.")] = None,
) -> None:
    """Export an event or a time span from the source video, at full resolution and redacted."""
    from rich.console import Console
    from rich.progress import Progress

    from eventcone import clip_export

    log, console = log or find_latest_run(), Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("Exporting", total=1)
        result = clip_export.clip(
            log,
            out=out,
            event=event,
            stream=stream,
            since=since,
            until=until,
            time_zone=time_zone,
            redact=redact,
            mark=mark,
            source=source,
            on_progress=lambda fraction: bar.update(task, completed=fraction),
        )
    if result.from_stored_clip:
        print("A live camera has no source video, so this comes from the smaller clip that it stored.", file=sys.stderr)
    print(f"The clip is in {out}" + (". Redaction can miss a person or a plate: watch it before you share it." * redact))
