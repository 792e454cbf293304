"""`eventcone calibrate`"""

from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

File = Path | None


def calibrate(
    source: Annotated[File, Argument(metavar="[INPUT]", help="A video or an image from the camera.")] = None,
    points: Annotated[
        File,
        Option(
            metavar="FILE", help="Ground control points: a table of u, v (pixels), and east_m, north_m or latitude, longitude."
        ),
    ] = None,
    length: Annotated[
        list[str] | None,
        Option(metavar="U1,V1,U2,V2,METRES", help="A known length on the ground, between two pixels; may be repeated."),
    ] = None,
    lens: Annotated[File, Option(metavar="FILE", help="An OpenCV, ROS or KITTI calibration file.")] = None,
    lens_model: Annotated[
        Literal["pinhole", "fisheye"] | None,
        Option("--lens-model", help="The distortion model of --lens, for a file that does not name it."),
    ] = None,
    height: Annotated[float | None, Option(metavar="METRES", help="The lens's height over the ground.")] = None,
    camera: Annotated[File, Option(metavar="FILE", help="A camera file to start from.")] = None,
    mount: Annotated[str | None, Option(metavar="vehicle|fixed", help="Default: by whether the camera moves.")] = None,
    at: Annotated[float, Option(metavar="SECONDS", min=0, help="The offset of the frame to draw on.")] = 0.0,
    out: Annotated[Path, Option(metavar="FILE|DIR", help="The camera file to write, with its image next to it.")] = Path(
        "camera.yaml"
    ),
    detections: Annotated[File, Option(metavar="FILE", help="Use these detections instead of the detector.")] = None,
    fps: Annotated[float | None, Option(metavar="N", help="The frame rate, instead of the timestamps.")] = None,
    blur_people: Annotated[bool, Option("--blur-people", help="Blur the image.")] = False,
) -> None:
    """Make a camera file, and an image with the horizon and a metre grid to check it by.

    Parameters that the options omit are estimated from the video.
    """
    from rich.console import Console

    from eventcone.runs.calibration import calibrate_camera, get_output_paths
    from eventcone.runs.job import Job

    paths = get_output_paths(out)
    job = Job(inputs=(source,) if source else (), camera=camera, detections=detections, fps=fps)
    provided_values = {key: value for key, value in (("height_m", height), ("mount", mount)) if value is not None}
    with Console(stderr=True).status("Calibrating"):
        result = calibrate_camera(job, provided_values, lens, points, length or (), at, lens_model)
    for warning in result.warnings:
        typer.echo(f"Warning: {warning}", err=True)
    written_paths = result.save(*paths, blur_people)
    typer.echo("\n".join([*result.format_report(), "Wrote " + " and ".join(map(str, written_paths))]))
