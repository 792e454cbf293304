"""One run over one stream, from the plan to `summary.json` and the report."""

from collections.abc import Generator, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from eventcone.runs.job import Job
from eventcone.runs.planning import Plan, find_tracker_stage, make_plan
from eventcone.runs.results import SUMMARY_VERSION, TRACKS_FILE, OutputDirectory, write_summary
from eventcone.runs.thread_limits import limit_library_threads
from eventcone.runtime import Execution
from eventcone_stages.contract import Run
from eventcone_stages.core.units import UNITS_KEY, get_units
from eventcone_stages.errors import InputError
from eventcone_stages.geometry.camera import Camera
from eventcone_stages.log.schema import FILE_NAME as LOG_FILE
from eventcone_stages.log.track_colors import insert_colors
from eventcone_stages.messages import Frame, TrackFrame
from eventcone_stages.output.quality import QualityMeter


class Session:
    """Runs `job`, writing into `directory` if it is not None. Another thread may poll its progress at any time."""

    def __init__(self, job: Job, directory: OutputDirectory | None, report: bool = True) -> None:
        self._job, self._directory, self._report = job, directory, report
        self._execution: Execution | None = None
        self._camera: Camera | None = None
        self._stopped = False
        self.summary: dict[str, Any] = {}
        """The contents of `summary.json`, once the run has ended."""

    def get_progress(self) -> tuple[int, int | None] | None:
        """Return the processed and the expected frame count; None while the run is being prepared."""
        return (self._execution.frame_count, self._execution.expected_frame_count) if self._execution else None

    def stop(self) -> bool:
        """Stop early, with every file complete. Returns False if execution has not started, so no results exist."""
        self._stopped = True
        if self._execution:
            self._execution.stop()
        return self._execution is not None

    def run(self) -> dict[str, Any]:
        """Run to completion, and return the summary."""
        for _ in self.iterate_frames():
            pass
        return self.summary

    def iterate_frames(self) -> Generator[TrackFrame]:
        """Yield the committed tracks of each frame, in order. Closing the iterator is equivalent to `stop()`."""
        try:
            yield from self._execute(make_plan(self._job))
        except GeneratorExit:
            pass
        except BaseException as error:
            self._handle_failure(error)
            raise
        if self._directory:
            self._directory.complete(self.summary)
            if self._report:
                write_report(self._directory.path)

    def _execute(self, plan: Plan) -> Iterator[TrackFrame]:
        graph = plan.graph if self._directory else plan.graph.remove_file_writers()
        output_directory, is_trip = self._directory.path if self._directory else None, bool(self._job.trip)
        units = get_units(self._job.units)
        run = Run(output_directory, plan.camera, blur_people=graph.settings.blur_people, shared_output=is_trip, units=units)
        tracker, meter = find_tracker_stage(graph), QualityMeter(plan.camera)
        with Execution(graph, run, self._job.serial) as execution, limit_library_threads():
            self._execution = execution
            if self._stopped:
                execution.stop()
            committed = self._iterate_committed(execution, tracker, meter)
            try:
                for frame in committed:  # noqa: UP028 (`yield from` would close `committed`, which is still needed)
                    yield frame
            except GeneratorExit:
                self.stop()
                for _ in committed:
                    pass
            summary = execution.get_summary()
        if output_directory:
            with suppress(OSError, InputError):  # On a full disk, the colours stay unknown.
                insert_colors(output_directory / TRACKS_FILE, graph.classes)
        status = "stopped" if self._stopped or run.unavailable_inputs else "done"
        self.summary = {"version": SUMMARY_VERSION, "status": status, "config": plan.config} | summary
        self.summary |= {"camera": summarize_camera(self._camera)} if self._camera else {}
        self.summary |= {UNITS_KEY: self._job.units, "damage": run.damage, "out": run.out and str(run.out)}
        self.summary |= {"quality": meter.assess_quality(self.summary)} if tracker else {}
        self.summary |= meter.summarize_ground()
        self.summary |= {"drive": drive} if (drive := meter.get_drive()) else {}

    def _iterate_committed(self, execution: Execution, tracker: str | None, meter: QualityMeter) -> Iterator[TrackFrame]:
        for outputs in execution:
            if tracker and (image := next((output for output in outputs.values() if isinstance(output, Frame)), None)):
                meter.add_image(image)
            for frame in outputs[tracker].committed if tracker and outputs[tracker] is not None else ():
                self._camera = frame.pose.camera
                meter.update(frame)
                yield frame

    def _handle_failure(self, error: BaseException) -> None:
        if not self._directory:
            return
        if self._execution and self._execution.frame_count:
            failure = {"status": "failed", "error": str(error) or "aborted", "frames": self._execution.frame_count}
            with suppress(OSError):  # `error` may itself be a full disk, and must not be masked.
                write_summary(self._directory.path, failure)
        else:
            self._directory.discard()


def write_report(directory: Path) -> None:
    """Write `report.html` in `directory`, if it has an event log."""
    if (directory / LOG_FILE).exists():
        from eventcone_stages.report import page

        page.write_report(directory)


def summarize_camera(camera: Camera) -> dict[str, Any]:
    """Return the `camera` entry of a summary."""
    values = {
        "focal": ("px", camera.lens.fx, camera.lens.fx * camera.focal_sigma),
        "height": ("m", camera.height_m, camera.height_sigma_m),
        "pitch": ("deg", camera.pitch_deg, camera.pitch_sigma_deg),
        "roll": ("deg", camera.roll_deg, camera.roll_sigma_deg),
    }
    return {
        name: {"value": round(float(value), 3), "sigma": round(float(sigma), 3), "unit": unit}
        | {"origin": camera.origins.get(name, "assumed")}
        for name, (unit, value, sigma) in values.items()
    }
