"""eventcone from Python: `track()` iterates over tracks, and `run()` does what the command does."""

import atexit
import warnings
from collections.abc import Generator, Iterable
from dataclasses import fields, replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from eventcone.batch.naming import is_rear_camera
from eventcone.runs.arguments import check_argument_types
from eventcone.runs.job import Job
from eventcone.runs.results import OutputDirectory
from eventcone.runs.session import Session
from eventcone.service.camera_config import is_live
from eventcone_stages.errors import UsageError
from eventcone_stages.messages import TrackFrame
from eventcone_stages.parsing.errors import format_unknown_name
from eventcone_stages.parsing.url import is_device, is_url

if TYPE_CHECKING:
    from eventcone.batch.runner import Batch
    from eventcone.service.service import Service

VideoSource = str | PathLike[str] | Iterable[Any] | None


def track(source: VideoSource = None, *, out: str | Path | None = None, **options: Any) -> Generator[TrackFrame]:
    """Yield the committed tracks of each frame, in order.

    `source` is a video, a directory of numbered images, a list or directory of one trip's clips, a live camera, or an
    iterable of BGR arrays or of (time_s, array) pairs. `options` are the fields of `Job`. Files are written only if
    `out` is set. Closing the generator stops the run cleanly.
    """
    check_argument_types({"source": source, "out": out, **options})
    job = make_job(source, options)
    if is_live(job):
        from eventcone.service.single_camera import iter_live_tracks

        return iter_live_tracks(job, out)
    input_warnings: list[str] = []
    if len(job.inputs) == 1 and _is_batch(job.inputs):
        job = _resolve_single_trip(job, input_warnings)

    def generate_frames() -> Generator[TrackFrame]:
        # A generator that is still referenced at interpreter exit is closed only after the stage threads are frozen.
        session = Session(job, OutputDirectory(Path(out)) if out else None)
        frame_iterator = session.iterate_frames()
        atexit.register(frame_iterator.close)
        try:
            yield from frame_iterator
        finally:
            atexit.unregister(frame_iterator.close)
        for warning in input_warnings + session.summary.get("damage", []):
            warnings.warn(f"damaged or skipped: {warning}", stacklevel=2)

    return generate_frames()


def run(source: VideoSource = None, *, out: str | Path | None = None, **options: Any) -> dict[str, Any]:
    """Write every result into `out`, as `eventcone run` does, and return the summary with the directory under "out".

    `source` may also be a card or several videos; then `jobs`, `cluster` or `executor` selects where the trips run.
    """
    return prepare_run(source, out, options).run()


def prepare_run(source: VideoSource, out: str | Path | None, options: dict[str, Any]) -> Session | Batch | Service:
    """Validate `options` and return the unstarted run for `source`, with the output directory `out`."""
    check_argument_types({"source": source, "out": out, **options})
    executor_options = {name: options[name] for name in ("jobs", "executor", "cluster") if name in options}
    job = make_job(source, {name: value for name, value in options.items() if name not in executor_options})
    output_directory = Path(out) if out else None
    if is_live(job):
        from eventcone.service.single_camera import make_live_service

        if options.get("cluster") is not None:
            raise UsageError("--cluster is for recordings, and this input is live")
        return make_live_service(job, output_directory)
    if not _is_batch(job.inputs) and not (job.inputs and options.get("cluster") is not None):
        return Session(job, OutputDirectory(output_directory))
    from eventcone.batch.runner import Batch

    return Batch(replace(job, facing=""), output_directory, **executor_options)


def make_job(source: VideoSource, options: dict[str, Any]) -> Job:
    """Return a `Job` with `options`, and with `source` as its `inputs`, `stream` or `arrays`, depending on its type."""
    valid_names = [field.name for field in fields(Job) if field.name not in ("inputs", "stream", "arrays", "trip", "facing")]
    if unknown_names := [name for name in options if name not in valid_names]:
        raise UsageError(format_unknown_name("option", unknown_names[0], valid_names))
    if source is None or isinstance(source, str | PathLike):
        source = [source] if source else []
    if isinstance(source, list | tuple) and all(isinstance(item, str | PathLike) for item in source):
        if not any(is_url(item) or is_device(item) or str(item).startswith("${") for item in source):
            inputs = tuple(map(Path, source))
            return Job(inputs=inputs, facing="rear" if _is_rear_clip(inputs) else "", **options)
        if len(source) > 1:
            raise UsageError("a run processes one live camera; for several, see `eventcone init site`")
        return Job(stream=str(source[0]), **options)
    if isinstance(source, np.ndarray) and (source.ndim < 3 or (source.ndim == 3 and source.shape[2] <= 4)):
        raise UsageError("source is a single image; tracking requires a list or an iterator of images")
    return Job(arrays=iter(source), **options)


def _is_rear_clip(inputs: tuple[Path, ...]) -> bool:
    """Whether `inputs` is one file that is named as a rear camera's. A batch decides this for each of its trips."""
    return len(inputs) == 1 and inputs[0].is_file() and is_rear_camera(inputs[0].absolute())


def _is_batch(inputs: tuple[Path, ...]) -> bool:
    if len(inputs) != 1 or not inputs[0].is_dir():
        return len(inputs) > 1
    from eventcone.batch.clips import is_image_directory

    return not is_image_directory(inputs[0])


def _resolve_single_trip(job: Job, input_warnings: list[str]) -> Job:
    from eventcone.batch.clips import SkipReport
    from eventcone.batch.runner import find_trips

    trips = find_trips(job, SkipReport(warnings=input_warnings))
    if len(trips) > 1:
        raise UsageError(f"{job.inputs[0]} contains {len(trips)} trips and track() accepts one; use run() for all")
    clip = trips[0][0]
    return replace(job, inputs=tuple(each.path for each in trips[0]), facing=clip.camera, fps=clip.capture_fps or job.fps)
