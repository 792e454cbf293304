"""`eventcone replay`: applies different rules to a log's stored tracks."""

from collections import Counter
from pathlib import Path
from typing import Annotated

from typer import Option

from eventcone.cli.events import Cameras, LogPath, find_latest_run
from eventcone.cli.options import UnitsOption


def replay(
    log: LogPath = None,
    config: Annotated[str | None, Option(metavar="FILE", help="The new rules. [default: the log's own]")] = None,
    settings: Annotated[list[str] | None, Option("--set", metavar="STAGE.OPTION=VALUE", help="Change one.")] = None,
    camera_file: Annotated[
        Path | None, Option("--camera-file", metavar="FILE", help="A fixed camera's new calibration, for new speeds.")
    ] = None,
    cameras: Cameras = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="[default: LOG/replay-1, then replay-2, ...]")] = None,
    units: UnitsOption = None,
) -> None:
    """Apply changed rules to the stored tracks, without the video. The original log is not modified."""
    from rich.console import Console
    from rich.progress import Progress

    from eventcone.runs.recount import run_recount
    from eventcone.runs.recount_config import plan_configured_job
    from eventcone.runs.results import SUMMARY_FILE, read_json
    from eventcone_stages.geometry.camera_file import read_camera_file
    from eventcone_stages.report.page import write_report

    camera, console = read_camera_file(camera_file) if camera_file else None, Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("Recounting", total=1)
        directory = run_recount(
            log or find_latest_run(),
            lambda streams: [plan_configured_job(stream, config, settings, camera) for stream in streams],
            cameras=cameras or (),
            out=out,
            units=units,
            on_progress=lambda fraction: bar.update(task, completed=fraction),
        )
    summary = read_json(directory / SUMMARY_FILE)
    print(f"Replayed {summary['video_seconds']:,.0f} s of tracks in {summary['seconds']:.1f} s.")
    print(", ".join(f"{n:,} {event_type}" for event_type, n in Counter(summary["events"]).most_common()) or "No events.")
    write_report(directory)
    print(f"The new log and its report are in {directory}")
