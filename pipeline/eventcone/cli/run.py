"""`eventcone run`"""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from eventcone.cli import EXIT_FAILED, EXIT_INCOMPLETE
from eventcone.cli.options import SetOptions
from eventcone_stages.core.units import UnitSystem

File = Path | None


def run(
    inputs: Annotated[
        list[str] | None, Argument(metavar="INPUT", help="A video, numbered images, clips, a card, a stream's URL or a device.")
    ] = None,
    config: Annotated[
        str | None, Option(metavar="PRESET|FILE", help="dashcam, surveillance, live or a YAML file. Default: by the INPUT.")
    ] = None,
    camera: Annotated[File, Option(metavar="FILE", help="A camera file. Omitted values are estimated.")] = None,
    out: Annotated[File, Option(metavar="DIR", help="The output directory. Default: a new eventcone-out*.")] = None,
    settings: SetOptions = None,
    export: Annotated[
        list[str] | None, Option(metavar="FORMATS", help="More files: any of kitti,mot,detections,poses,geojson.")
    ] = None,
    preview: Annotated[bool, Option(help="Write preview.mp4.")] = True,
    lag: Annotated[
        float | None, Option(metavar="SECONDS", help="How long the tracker may revise a frame; 0 is strictly online.")
    ] = None,
    detections: Annotated[File, Option(metavar="FILE", help="Use these detections instead of the detector.")] = None,
    poses: Annotated[File, Option(metavar="FILE", help="Use these camera poses (KITTI odometry format).")] = None,
    fps: Annotated[float | None, Option(metavar="N", help="The frame rate, instead of the timestamps.")] = None,
    time_zone: Annotated[
        str | None, Option(metavar="ZONE", help="The zone of the camera's clock, such as Europe/Berlin or +02:00.")
    ] = None,
    blur_people: Annotated[bool, Option("--blur-people", help="Blur people and plates in every saved image.")] = False,
    units: Annotated[
        UnitSystem, Option(case_sensitive=False, help="For the terminal, preview and report; imperial is mph and feet.")
    ] = "metric",
    jobs: Annotated[int | None, Option(metavar="N", min=1, help="Trips at a time. Default: one for each core.")] = None,
    cluster: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run the trips on the Dask cluster with this scheduler address.")
    ] = None,
    serial: Annotated[bool, Option("--serial", help="Run the stages in one thread, for profiling.")] = False,
    quiet: Annotated[bool, Option("--quiet", "-q", help="Show neither progress nor the summary.")] = False,
) -> None:
    """Turn video into tracks, events, a preview and a report.

    Exit status: 0 done; 1 failed; 2 usage or configuration error; 3 done, but some input was damaged or skipped.
    """
    from eventcone.api import prepare_run
    from eventcone.cli.terminal import configure_logging, print_warning, show_progress_bar, show_summary, stop_on_signals
    from eventcone.runs.configuration import parse_settings

    options: dict[str, Any] = {"config": config, "camera": camera, "settings": parse_settings(settings), "preview": preview}
    options |= {"exports": ",".join(export) if export else (), "lag_s": lag, "fps": fps}
    options |= {"detections": detections, "poses": poses, "cluster": cluster, "units": units}
    options |= {"time_zone": time_zone, "blur_people": blur_people, "jobs": jobs, "serial": serial}
    try:
        runner = prepare_run(inputs, out, options)
        configure_logging(quiet)
        with stop_on_signals(runner.stop), show_progress_bar(runner.get_progress, hidden=quiet):
            summary = runner.run()
    except KeyboardInterrupt:
        print_warning("Aborted.")
        raise typer.Exit(EXIT_FAILED) from None
    if not quiet:
        show_summary(summary)
    for warning in summary["damage"]:
        print_warning(f"Damaged or skipped: {warning}")
    if summary["status"] == "failed":
        raise typer.Exit(EXIT_FAILED)
    if summary["damage"] or summary["status"] == "stopped":
        raise typer.Exit(EXIT_INCOMPLETE)
