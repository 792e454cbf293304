"""Recounts a log's stored tracks with other rules or another calibration, into a new output directory."""

import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

from eventcone.runs.recount_summary import check_frame_rate, write_recording_metadata
from eventcone.runs.results import OutputDirectory, read_units
from eventcone_stages.core.object_classes import ClassRegistry
from eventcone_stages.core.units import UNITS_KEY, UnitSystem
from eventcone_stages.errors import InputError, UsageError
from eventcone_stages.events.stage import RuleStage
from eventcone_stages.geometry.camera_file import CameraFile
from eventcone_stages.log import filters, track_store
from eventcone_stages.log.reader import Log, Row
from eventcone_stages.log.replay import replay_stream
from eventcone_stages.log.schema import FILE_NAME
from eventcone_stages.log.stored_rules import load_classes, load_rules
from eventcone_stages.parsing.errors import format_unknown_name

if TYPE_CHECKING:
    from eventcone_stages.log.recalibration import Recalibration


@dataclass(frozen=True)
class SiteChange:
    """What changes in one stream of a fixed camera. None keeps what the log has."""

    lines: dict[str, Any] | None = None
    zones: dict[str, Any] | None = None
    """All lines and all zones by name, each with its options as in a configuration."""
    camera: CameraFile | None = None


@dataclass(frozen=True)
class StreamJob:
    """The rules for one stream, the classes that they refer to, and its new calibration."""

    rules: RuleStage
    classes: ClassRegistry
    camera: CameraFile | None = None


def recount(
    directory: Path,
    changes: Mapping[str, SiteChange],
    *,
    out: Path | None = None,
    on_progress: Callable[[float], None] | None = None,
) -> Path:
    """Apply `changes`, by stream name, to the log in `directory`. Other streams keep their rules.

    The result is in `out`, or else in the next free `directory`/replay-N, which is returned. It has no report.
    `on_progress` receives the completed fraction.
    """

    def plan_jobs(streams: list[Row]) -> list[StreamJob]:
        names = [stream["name"] for stream in streams]
        if unknown_names := [name for name in changes if name not in names]:
            raise UsageError(format_unknown_name("stream", unknown_names[0], names))
        return [plan_change(stream, changes.get(stream["name"], SiteChange())) for stream in streams]

    return run_recount(directory, plan_jobs, out=out, on_progress=on_progress)


def plan_change(stream: Row, change: SiteChange) -> StreamJob:
    """Return the job that applies `change` to the logged rules of `stream`."""
    geometries = {name: value for name, value in (("lines", change.lines), ("zones", change.zones)) if value is not None}
    return StreamJob(load_rules(stream, geometries), load_classes(stream), change.camera)


def run_recount(
    directory: Path,
    plan_jobs: Callable[[list[Row]], list[StreamJob]],
    *,
    cameras: Sequence[str] = (),
    out: Path | None = None,
    units: UnitSystem | None = None,
    on_progress: Callable[[float], None] | None = None,
) -> Path:
    """Run the jobs that `plan_jobs` returns for the streams of `cameras`, or of all. The rest is as in `recount`."""
    with Log(directory, corrected=False) as log:
        log.db.execute("BEGIN")  # A live camera may append meanwhile.
        selected = filters.parse_query(log, cameras=cameras).cameras
        streams = [s for s in log.list_streams() if s["start_s"] is not None and (s["camera"] in selected or not selected)]
        if not streams:
            raise InputError(f"{log.path}: the log contains no tracks")
        jobs = list(zip(streams, plan_jobs(streams), strict=True))
        recalibrations = {s["name"]: each for s, job in jobs if (each := _prepare_recalibration(log, s, job))}
        candidates = (log.directory / f"replay-{number}" for number in count(1))
        output = OutputDirectory(out or next(path for path in candidates if not path.exists()))
        start_s, event_counts = time.perf_counter(), Counter[str]()
        try:
            target, on_batch = output.path / FILE_NAME, on_progress and _make_batch_counter(log, streams, on_progress)
            for stream, job in jobs:
                recalibration = recalibrations.get(stream["name"])
                event_counts += replay_stream(log, stream, job.rules, target, job.classes, recalibration, on_batch)
            summary: dict[str, Any] = {"status": "done", "replay_of": str(log.path.resolve())}
            summary |= {"video_seconds": sum(stream["end_s"] - stream["start_s"] for stream in streams)}
            summary |= write_recording_metadata(log.directory, output.path, streams, recalibrations, is_whole=not cameras)
            summary |= {"events": dict(event_counts), UNITS_KEY: units or read_units(log.directory)}
            output.complete(summary | {"seconds": time.perf_counter() - start_s})
        except BaseException:
            output.discard()
            raise
    if on_progress:
        on_progress(1.0)
    return output.path


def _prepare_recalibration(log: Log, stream: Row, job: StreamJob) -> Recalibration | None:
    if job.camera is None:
        return None
    from eventcone_stages.log.recalibration import Recalibration  # It loads Numba.

    if job.rules.kind != "site":
        raise UsageError(f"{stream['name']} is from a moving camera; to change its calibration, run the video again")
    check_frame_rate(log.directory, stream["name"])
    sample = next(track_store.scenes(log, stream["name"]), None)
    return Recalibration(job.camera, sample.image_size, job.classes) if sample else None


def _make_batch_counter(log: Log, streams: list[Row], on_progress: Callable[[float], None]) -> Callable[[], None]:
    """Return a function to call after each batch of `streams`. It reports fractions below 1 to `on_progress`."""
    batch_counts = dict(log.db.execute("SELECT stream, count(*) FROM tracks GROUP BY stream"))
    total_count, numbers = sum(batch_counts.get(stream["id"], 0) for stream in streams), count(1)
    return lambda: on_progress(next(numbers) / (total_count + 1))
