"""A run over many clips: each trip in a separate process, then one event log and one report."""

import time
from collections import Counter
from concurrent.futures import Executor, Future, as_completed
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from eventcone.batch.clips import SkipReport, find_clips
from eventcone.batch.cluster import Cluster
from eventcone.batch.manifest import TripManifest
from eventcone.batch.output_directory import (
    aggregate_summaries,
    link_single_trip_files,
    lock_output_directory,
    unlink_single_trip_files,
)
from eventcone.batch.record import TripRecord
from eventcone.batch.shared_camera import SharedCamera, apply_estimate, get_camera_key, group_by_camera
from eventcone.batch.time_lapse import resolve_time_lapses
from eventcone.batch.trips import Trip, join_trips, remove_protected_copies, sum_duration_s
from eventcone.batch.worker import read_progress, run_trip
from eventcone.processes.executor import SubprocessExecutor
from eventcone.runs.job import Job
from eventcone.runs.results import SUMMARY_FILE, SUMMARY_VERSION, read_json, remove_path, write_summary
from eventcone.runs.session import write_report
from eventcone_stages.core.cpu import count_usable_cores
from eventcone_stages.core.units import UNITS_KEY
from eventcone_stages.errors import InputError, UsageError
from eventcone_stages.output.quality import aggregate_quality

MAX_DEFAULT_JOBS = 8
"""A trip takes up to 500 MB, so this many fit a laptop's memory. `--jobs` may ask for more."""


class Batch:
    """Has the same `run()`, `stop()` and `get_progress()` as a `Session`.

    Up to `jobs` trips run at a time, in local processes or on the Dask cluster at the address `cluster`; or else on
    `executor`. Workers must have the inputs and the output directory under the same paths.
    """

    def __init__(
        self,
        job: Job,
        directory: Path | None,
        jobs: int | None = None,
        executor: Executor | None = None,
        cluster: str | None = None,
    ) -> None:
        self._job, self._directory, self._jobs, self._executor, self._cluster = job, directory, jobs, executor, cluster
        self._futures: dict[Future[None], tuple[TripRecord, float]] = {}
        """Each submitted trip's record and video duration in seconds."""
        self._stop_file: Path | None = None
        self._skip_report = SkipReport()
        self._errors: list[BaseException] = []
        self._has_unfinished_trip = False

    def get_progress(self) -> tuple[int, int | None] | None:
        """Return the processed and the expected video duration in seconds; None during the search for clips."""
        trips = list(self._futures.items())
        done_s = sum(seconds * (future.done() or read_progress(record.directory)) for future, (record, seconds) in trips)
        return (round(done_s), round(sum(seconds for _, (_, seconds) in trips))) if trips else None

    def stop(self) -> bool:
        """Stop the running trips early, and start no more. Returns False if none has been started."""
        if self._stop_file:
            self._stop_file.touch()
        return self._stop_file is not None

    def run(self) -> dict[str, Any]:
        """Run the trips that the output directory lacks, and return the summary of all its trips."""
        self._job.validate_options()
        trips = find_trips(self._job, self._skip_report)
        with self._make_executor() as executor, lock_output_directory(self._job, self._directory) as directory:
            start_s, previous_s = time.perf_counter(), read_json(directory / SUMMARY_FILE).get("seconds", 0.0)
            unlink_single_trip_files(directory)
            write_summary(directory, {"status": "running", "seconds": previous_s})
            manifest = TripManifest(directory)
            missing = manifest.find_missing(trips, self._skip_report)
            stopped = self._run_trips(trips, missing, manifest, directory, executor)
            manifest.resolve_superseded()
            if self._errors and not manifest.records:
                raise self._errors[0]
            manifest.merge_logs(list(manifest.records))
            records = [manifest.records[name] for name in sorted(manifest.records)]
            seconds = previous_s + (time.perf_counter() - start_s if missing else 0.0)
            summary = self._build_summary(records, stopped, seconds) | {UNITS_KEY: self._job.units, "out": str(directory)}
            summary["quality"] = aggregate_quality(summary)
            write_summary(directory, summary)
            link_single_trip_files(directory)
            write_report(directory)
        return summary

    def _make_executor(self) -> AbstractContextManager[Executor]:
        if self._executor:
            return nullcontext(self._executor)
        if self._cluster is not None:
            return Cluster(self._cluster, self._jobs)
        return SubprocessExecutor(self._jobs or min(count_usable_cores(), MAX_DEFAULT_JOBS))

    def _run_trips(
        self, trips: list[Trip], missing: list[Trip], manifest: TripManifest, directory: Path, executor: Executor
    ) -> bool:
        """Run the `missing` segments of `trips`, and return whether the run was stopped."""
        remove_path(stop_file := directory.absolute() / "card.stop")
        self._stop_file = stop_file
        try:
            self._submit_trips(trips, missing, manifest, executor, stop_file)
            for future in as_completed(self._futures):
                self._collect_result(future, manifest)
                if stop_file.exists():
                    self._cancel_pending()
            return stop_file.exists()
        finally:
            self._cancel_pending()
            if self._executor is None:
                executor.shutdown(cancel_futures=True)
            remove_path(stop_file)

    def _cancel_pending(self) -> None:
        for future in self._futures:
            future.cancel()

    def _submit_trips(
        self, trips: list[Trip], missing: list[Trip], manifest: TripManifest, executor: Executor, stop_file: Path
    ) -> None:
        """The longest start first, so that the workers finish together, but last those that wait for a survey."""
        has_front, cameras = any(trip[0].camera != "rear" for trip in trips), group_by_camera(trips)
        for key, new in group_by_camera(missing).items():
            job = self._make_trip_job(new.trips[0], has_front)
            cameras.setdefault(key, new).start_survey(job, new.trips, manifest.records.values(), executor, stop_file)
        pairs = [(trip, cameras.get(get_camera_key(trip)) or SharedCamera()) for trip in missing]
        for trip, camera in sorted(pairs, key=lambda pair: (pair[1].is_surveying, -sum_duration_s(pair[0]))):
            record = manifest.add_trip(trip, camera.make_record() if camera.trips else None)
            job = replace(self._make_trip_job(trip, has_front), trip=record.name)
            if estimate := camera.get_estimate():
                job = replace(job, camera=apply_estimate(job.load_camera_file(), estimate))
            self._futures[executor.submit(run_trip, job, record.directory, stop_file)] = record, sum_duration_s(trip)

    def _make_trip_job(self, trip: Trip, has_front: bool) -> Job:
        """A camera file describes one camera, so on a card with two it applies only to the front camera."""
        facing, fps = trip[0].camera, trip[0].capture_fps or self._job.fps
        camera = None if facing == "rear" and has_front else self._job.camera
        return replace(self._job, inputs=tuple(clip.path for clip in trip), camera=camera, facing=facing, fps=fps)

    def _collect_result(self, future: Future[None], manifest: TripManifest) -> None:
        record, _ = self._futures[future]
        if not future.cancelled() and (error := future.exception()):
            self._errors.append(error)
            self._skip_report.warnings.append(f"trip {record.name}: {error}")
        if (summary := record.read_summary()).get("frames"):
            self._skip_report.warnings += summary.get("damage", [])
            self._has_unfinished_trip |= summary["status"] == "stopped"
            manifest.merge_logs([record.name])
        else:
            manifest.delete_trip(record.name)

    def _build_summary(self, records: list[TripRecord], stopped: bool, seconds: float) -> dict[str, Any]:
        summary = aggregate_summaries(records)
        failed = any(not isinstance(error, InputError) for error in self._errors)
        new_record_ids = {id(record) for record, _ in self._futures.values()}
        counts = Counter(
            "kept from before" if trip.get("status") == "done" and id(record) not in new_record_ids else trip.get("status")
            for record, trip in zip(records, summary["trips"], strict=True)
        )
        return (
            {"version": SUMMARY_VERSION}
            | summary
            | {
                "status": "failed" if failed else "stopped" if stopped or self._has_unfinished_trip else "done",
                "seconds": round(seconds, 3),
                "frames_per_second": round(summary["frames"] / seconds, 1) if seconds else 0.0,
                "trip_counts": dict(sorted(counts.items(), key=str)),
                "damage": list(dict.fromkeys(self._skip_report.warnings + summary["damage"])),
                "skipped": [{"clip": str(path), "reason": reason} for path, reason in self._skip_report.reasons.items()],
            }
        )


def find_trips(job: Job, report: SkipReport) -> list[Trip]:
    """Return the trips in the inputs of `job`, or raise `InputError`. Every other clip is added to `report`."""
    clips = remove_protected_copies(find_clips(job.inputs, report, job.fps), report)
    trips = join_trips(clips if job.fps else resolve_time_lapses(clips, report))
    if not trips:
        names = ", ".join(map(str, job.inputs[:3])) + (", ..." if len(job.inputs) > 3 else "")
        raise InputError("\n".join([f"{names}: no video that can be read, and no numbered images", *report.warnings]))
    if len(trips) > 1 and (job.detections or job.poses):
        raise UsageError(f"--detections and --poses describe one recording, and the input has {len(trips)}")
    return trips
