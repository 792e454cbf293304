"""One live camera: for `eventcone run`, and for `track()`."""

import time
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from eventcone.runs.job import Job
from eventcone.runs.results import OutputDirectory
from eventcone.runs.session import write_report
from eventcone.service.camera_config import LiveCamera, make_job_camera
from eventcone.service.camera_runner import CameraContext, CameraRunner
from eventcone.service.service import Service
from eventcone.service.site import Site, SiteOptions
from eventcone_stages.core.units import UNITS_KEY, UnitSystem
from eventcone_stages.errors import InputError, UsageError
from eventcone_stages.log.reader import Log, Query
from eventcone_stages.media.probe import probe_clip
from eventcone_stages.messages import TrackFrame


class SingleRun(Service):
    """A site of one camera in a new directory. It is interactive, so a permanent error at start-up ends it."""

    def __init__(self, camera: LiveCamera, directory: OutputDirectory, units: UnitSystem = "metric") -> None:
        super().__init__(Site(directory.path, [camera], SiteOptions(web=None)))
        self._results, self._units = directory, units

    def run(self) -> dict[str, Any]:
        try:
            summary = super().run()
        except BaseException:
            if not any(supervisor.counts["frames"] for supervisor in self._supervisors.values()):
                self._results.discard()
            raise
        write_report(self._site.output_directory)
        return summary

    @contextmanager
    def _lock_directory(self) -> Iterator[None]:
        yield

    def _create_camera_directory(self, name: str) -> Path:
        return self._site.output_directory

    def _supervise_cameras(self) -> None:
        super()._supervise_cameras()
        (supervisor,), (camera,) = self._supervisors.values(), self._site.cameras
        if supervisor.counts["frames"]:
            return
        if supervisor.error:
            raise supervisor.error if isinstance(supervisor.error, UsageError) else InputError(str(supervisor.error))
        if (report := supervisor.report).get("permanent") and report["reason"]:
            raise InputError(f"{camera.stream_options.display_name}: {report['reason']}")

    def _record_shutdown(self) -> None:
        """Record no outage: a single run is not expected to resume."""

    def _make_summary(self) -> dict[str, Any]:
        with Log(self._site.output_directory) as log:
            event_types = dict.fromkeys(group.type for group in log.list_groups())
            counts = {name: log.count_events(Query(types=[name])) for name in event_types}
            return super()._make_summary() | {"events": counts, UNITS_KEY: self._units}


def make_live_service(job: Job, out: Path | None) -> Service:
    """Return an unstarted service for the live input of `job`, with the output directory `out`."""
    camera = make_job_camera(job)
    if camera.stream_options.file:
        probe_clip(camera.stream_options.file)
    return SingleRun(camera, OutputDirectory(out), job.units)


def iter_live_tracks(job: Job, out: str | Path | None) -> Generator[TrackFrame]:
    """Yield the committed tracks of each processed frame of `job`, across outages, in this process."""
    if out:
        raise UsageError("track() writes no files for a live camera, since nothing would bound them; use run()")
    camera = make_job_camera(job)

    def raise_permanent_error() -> None:
        if (error := runner.live_stream.error) and error.permanent and not runner.frame_count:
            raise InputError(f"{camera.stream_options.display_name}: {error}")

    runner = CameraRunner(camera, CameraContext(None, None, time.monotonic()), raise_permanent_error)
    return (frame for outputs in runner.run_ticks() if outputs.tracks for frame in outputs.tracks.committed)
