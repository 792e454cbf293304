"""A running site: its camera processes, outages, alerts, retention and browser view."""

import logging
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from filelock import FileLock, Timeout

from eventcone.processes.periodic import run_periodically
from eventcone.runs.results import RESULT_NAMES, write_summary
from eventcone.service import camera_process
from eventcone.service.alerts.dispatcher import Dispatcher
from eventcone.service.camera_config import group_by_account
from eventcone.service.camera_runner import CameraContext
from eventcone.service.outages import SERVICE_STOPPED_REASON, OutageRecorder
from eventcone.service.owned_files import SITE_LOCK, get_camera_directory
from eventcone.service.retention import Retention
from eventcone.service.site import Site
from eventcone.service.site_changes import SiteChanges
from eventcone.service.supervisor import CameraSupervisor
from eventcone_stages.errors import InputError, UsageError
from eventcone_stages.geometry.camera_file import CameraFile
from eventcone_stages.log.schema import FILE_NAME

log = logging.getLogger(__name__)

POLL_INTERVAL_S = 0.2


class Service:
    """`run()` blocks until `stop()`. Any thread may query the status meanwhile."""

    def __init__(self, site: Site) -> None:
        self._site, self._stopping = site, False
        self._supervisors: dict[str, CameraSupervisor] = {}
        self._outages: list[OutageRecorder] = []
        self._changes = SiteChanges(site.options.alerts)
        self._alerts: Dispatcher | None = None
        self._retention: Retention | None = None
        self._task_errors: dict[str, str] = {}
        self._start_s = time.monotonic()

    def get_health(self) -> dict[str, dict[str, Any]]:
        """Return the health of each camera, by name."""
        return {name: supervisor.get_health() for name, supervisor in self._supervisors.items()}

    def get_image(self, name: str, image_type: str) -> bytes | None:
        """Request and return the newest JPEG of camera `name`: the "view" with tracks and map, or a plain "still"."""
        return self._supervisors[name].request_image(image_type)

    def get_camera_file(self, name: str) -> CameraFile | None:
        """Return the current estimate of camera `name`, in its first view."""
        return self._supervisors[name].get_camera_file()

    def get_rules(self, name: str) -> dict[str, Any]:
        """Return the `lines` and `zones` in force for camera `name`, as in a configuration."""
        return self._changes.get_history(name).setup.dump_geometry()

    def apply_change(
        self,
        name: str,
        *,
        lines: dict[str, Any] | None = None,
        zones: dict[str, Any] | None = None,
        camera_file: CameraFile | None = None,
    ) -> None:
        """Store all the `lines`, all the `zones` or the `camera_file` of camera `name`, and pass them to its process.

        None keeps the current ones. Raises `UsageError` if they are invalid, and `InputError` if they cannot be stored.
        """
        geometry = {key: value for key, value in (("lines", lines), ("zones", zones)) if value is not None}
        estimate = self.get_camera_file(name) if name in self._supervisors else None
        self._changes.apply_change(name, geometry, camera_file, estimate.image_size if estimate else None)
        self._supervisors[name].send_command(camera_process.RELOAD_COMMAND)

    def undo_change(self, name: str) -> None:
        """Undo the latest change to camera `name`. Raises as `apply_change` does, and if there is none."""
        self._changes.undo_change(name)
        self._supervisors[name].send_command(camera_process.RELOAD_COMMAND)

    def count_changes(self, name: str) -> int:
        """Return how many changes to camera `name` can be undone."""
        return len(self._changes.get_history(name).overrides)

    def get_site_metrics(self) -> dict[str, Any]:
        """Return the alert counts, and the disk and memory usage."""
        counts = self._alerts.get_counts() if self._alerts else {}
        disk_bytes = self._retention.size_bytes if self._retention else 0
        return counts | {"disk_bytes": disk_bytes, "memory_bytes": camera_process.get_resident_bytes()}

    def stop(self) -> bool:
        """Request a shutdown that closes open events. Safe in a signal handler."""
        self._stopping = True
        return True

    def get_progress(self) -> tuple[int, int | None] | None:
        """Return the number of frames so far, and None for the unknown total."""
        return sum(supervisor.counts["frames"] for supervisor in list(self._supervisors.values())), None

    def run(self) -> dict[str, Any]:
        """Run the site until it stops, and return the contents of `summary.json`."""
        with self._lock_directory(), ExitStack() as stack:
            self._open_components(stack)
            stack.enter_context(self._run_cameras())
            while not self._stopping and any(supervisor.thread.is_alive() for supervisor in self._supervisors.values()):
                self._supervise_cameras()
                time.sleep(POLL_INTERVAL_S)
        summary = self._make_summary()
        with suppress(OSError):
            write_summary(self._site.output_directory, summary)
        return summary

    @contextmanager
    def _lock_directory(self) -> Iterator[None]:
        """A site resumes only in its own directory, so that retention never applies to a recording's results."""
        directory = self._site.output_directory
        if not (directory / SITE_LOCK).exists() and (files := [name for name in RESULT_NAMES if (directory / name).exists()]):
            raise UsageError(f"{directory} holds {files[0]} of another run, which is kept; choose another --out")
        (directory / "cameras").mkdir(parents=True, exist_ok=True)
        try:
            with FileLock(directory / "cameras" / SITE_LOCK, timeout=0):
                (directory / SITE_LOCK).touch()
                with suppress(OSError):
                    write_summary(directory, {"status": "running"})
                yield
        except Timeout:
            raise UsageError(f"{directory} is in use by another `eventcone serve`") from None

    def _create_camera_directory(self, name: str) -> Path:
        directory = get_camera_directory(self._site.output_directory, name)
        directory.mkdir(exist_ok=True)
        return directory

    def _open_components(self, stack: ExitStack) -> None:
        """`stack` closes the components in reverse order, so that the last outages are still sent as alerts."""
        directory, options = self._site.output_directory, self._site.options
        self._retention = retention = stack.enter_context(closing(Retention(directory, options.retention)))
        self._alerts = stack.enter_context(closing(Dispatcher(directory / FILE_NAME, options.alerts, options.time_zone)))
        self._run_task("alerts", self._collect_alerts)  # Before retention can delete events that have no alerts yet.
        stack.enter_context(
            run_periodically(
                lambda: self._run_task("retention", retention.apply_limits, time.time()), options.retention.every_s
            )
        )
        stack.enter_context(run_periodically(lambda: self._run_task("alerts", self._collect_alerts), POLL_INTERVAL_S))
        login_directory = Path(stack.enter_context(TemporaryDirectory(prefix="eventcone-", ignore_cleanup_errors=True)))
        login_paths = {
            camera.name: login_directory / str(account_index) / f"{index}.json"
            for account_index, cameras in enumerate(group_by_account(self._site.cameras))
            for index, camera in enumerate(cameras)
        }
        for camera in self._site.cameras:
            self._outages.append(
                outages := OutageRecorder(directory / FILE_NAME, camera.name, camera.stream_options.display_name)
            )
            stack.callback(self._run_task, "outages", outages.close)
            self._changes.add_camera(camera, camera_directory := self._create_camera_directory(camera.name))
            context = CameraContext(directory, camera_directory, self._start_s, 0, login_paths[camera.name])
            self._supervisors[camera.name] = CameraSupervisor(camera, context, outages, options.hang_s)
        stack.enter_context(run_periodically(lambda: self._run_task("outages", self._flush_outages), POLL_INTERVAL_S))
        if options.web:
            from eventcone.web.server import run_server

            web = options.web.model_copy(update={"time_zone": options.web.time_zone or options.time_zone})
            server = stack.enter_context(run_server(directory, web, cameras=self, blur_people=options.blur_people))
            log.info("The browser view is at %s", server.url)

    @contextmanager
    def _run_cameras(self) -> Iterator[None]:
        log.info("Writing to %s. The very first start compiles for up to a minute.", self._site.output_directory)
        supervisors = self._supervisors.values()
        for supervisor in supervisors:
            supervisor.thread.start()
        try:
            yield
        finally:
            for supervisor in supervisors:
                supervisor.stop()
            deadline_s = time.monotonic() + camera_process.SHUTDOWN_TIMEOUT_S
            for supervisor in supervisors:
                supervisor.thread.join(max(deadline_s - time.monotonic(), 0))
                supervisor.kill()
                supervisor.thread.join(1)
            self._record_shutdown()

    def _supervise_cameras(self) -> None:
        for supervisor in self._supervisors.values():
            supervisor.check_heartbeat()

    def _record_shutdown(self) -> None:
        for outages in self._outages:
            outages.begin_outage(SERVICE_STOPPED_REASON)

    def _flush_outages(self) -> None:
        for outages in self._outages:
            outages.flush()

    def _collect_alerts(self) -> None:
        assert self._alerts is not None
        self._alerts.collect_events()

    def _run_task(self, name: str, task: Callable[..., None], *arguments: Any) -> None:
        """Run `task` and log each distinct error once. A failure, as on a full disk, is retried and is not fatal."""
        try:
            task(*arguments)
            self._task_errors.pop(name, None)
        except Exception as error:
            if self._task_errors.get(name) != str(error):
                log.error("%s: %s", name, error, exc_info=not isinstance(error, InputError | OSError))
            self._task_errors[name] = str(error)

    def _make_summary(self) -> dict[str, Any]:
        counts = sum((supervisor.counts for supervisor in self._supervisors.values()), Counter[str]())
        stages: dict[str, dict[str, float]] = defaultdict(lambda: {"seconds": 0.0, "cpu_seconds": 0.0})
        for supervisor in self._supervisors.values():
            for (stage, timer), elapsed_s in supervisor.stage_seconds.items():
                stages[stage][timer] = round(stages[stage][timer] + elapsed_s, 4)
        spans = [supervisor.span_s for supervisor in self._supervisors.values() if supervisor.span_s]
        seconds = max(last_s for _, last_s in spans) - min(first_s for first_s, _ in spans) if spans else 0.0
        keys = ("frames", "dropped_frames", "outages", "restarts")
        return {
            **{"status": "done", "frames": counts["frames"], "dropped_frames": counts["dropped"]},
            "idle_frames": counts["idle"],
            **{"seconds": round(seconds, 4), "frames_per_second": round(counts["frames"] / (seconds or 1), 1)},
            "stages": dict(stages),
            "cameras": {name: {key: health[key] for key in keys} for name, health in self.get_health().items()},
            **{"damage": [], "out": str(self._site.output_directory)},
        }
