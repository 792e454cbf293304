"""Runs one camera: one execution of its graph for each interval between outages.

An outage therefore ends a run as the end of a file does. The tracker commits its buffered frames, open events are
closed and clips are finished, in third-party stages too. A new calibration does the same; new lines and zones do not.
"""

import gc
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

from eventcone.runs.thread_limits import limit_library_threads
from eventcone.runtime import Execution, Graph
from eventcone.service.camera_config import LiveCamera, find_live_view
from eventcone.service.camera_state import CameraStateStore
from eventcone.service.changes import ChangeHistory, find_rule_stages, read_setup
from eventcone.service.first_view_file import FirstViewFile
from eventcone.service.recent_quality import RecentQuality
from eventcone.service.warm_up import warm_up_graph
from eventcone_stages.calibration.stage import FIRST_VIEW_KEY, STATE_KEY
from eventcone_stages.contract import Run
from eventcone_stages.geometry.camera_file import CameraFile, write_camera_file
from eventcone_stages.log.schema import FILE_NAME
from eventcone_stages.messages import Pose
from eventcone_stages.output.live_view import TickOutputs
from eventcone_stages.sources.live.stream import LiveFrame, LiveStream

SAVE_INTERVAL_S = 60.0
"""The interval between saves of the estimated camera."""
POLL_INTERVAL_S = 0.1
WARM_UP_TIMEOUT_S = 900.0
"""Many cameras may be compiling at once on a small machine."""


@dataclass(frozen=True)
class CameraContext:
    """A camera's output directories, and the time origin and frame index from which it continues."""

    output_directory: Path | None
    camera_directory: Path | None
    origin_s: float
    first_index: int = 0
    login_path: Path | None = None


class CameraRunner:
    """Runs a camera's graph. Other threads may read its attributes at any time."""

    def __init__(self, camera: LiveCamera, context: CameraContext, notify: Callable[[], None] = lambda: None) -> None:
        self._configured, self._context, self._notify = camera, context, notify
        self._camera, self._is_reload_requested = self._load_camera(), False
        """With the applied changes."""
        self.live_stream = LiveStream(camera.stream_options, context.origin_s, context.first_index, context.login_path)
        graph = camera.create_graph("")
        self.blur_people, self.classes = graph.settings.blur_people, graph.classes
        self.state, self.reason = "starting", ""
        self.last_frame_utc_s: float | None = None
        """The UTC timestamp of the latest tracked frame."""
        self.frame_count = self.pass_count = self.track_count = 0
        self.lags_s: deque[tuple[float, float]] = deque(maxlen=1000)
        """For each recent frame: when it left the graph, and its latency since arrival."""
        self.stage_seconds: Counter[tuple[str, str]] = Counter()
        """By stage and timer, summed over the finished runs."""
        self.camera_file: CameraFile | None = None
        self.recent_quality: RecentQuality | None = None
        self._pose: Pose | None = None
        self._retained_state: dict[str, Any] = {}
        self._view_file: FirstViewFile | None = None
        self._is_restart_due = False
        """A change needs a new run, with a new `TurningCamera`."""
        self.deadline_s = time.monotonic() + WARM_UP_TIMEOUT_S
        """The time by which `run_ticks()` makes progress, unless a stage hangs."""

    def stop(self) -> None:
        """Finish the frames in flight, then end `run_ticks()`."""
        self.live_stream.close()

    def get_first_view_camera(self) -> CameraFile | None:
        """Return the estimated camera in the view that the still shows, which is not the current one after a knock."""
        view, pose = self._view_file and self._view_file.view, self._pose
        return view.camera_file if view and pose and pose.reference_from_image is not None else self.camera_file

    def request_reload(self) -> None:
        """Have the next tick or interval use the applied changes that are now stored."""
        self._is_reload_requested = True

    def run_ticks(self) -> Iterator[TickOutputs]:
        """Yield the outputs of every tick, across any number of outages."""
        directory = self._context.output_directory
        with limit_library_threads():
            store = CameraStateStore(directory and directory / FILE_NAME, self._camera.name, self._camera.camera)
            warm_up_graph(self._camera.create_graph(""), self.blur_people)
            gc.collect()
            self.live_stream.start()
            try:
                resume_by_s = 0.0
                while (size := self.live_stream.wait_for_size(POLL_INTERVAL_S)) or not self.live_stream.ended:
                    self.deadline_s = time.monotonic() + self._camera.stream_options.stall_s
                    if size:
                        yield from self._run_interval(store, size)
                        gc.collect()  # The run's stages hold a network and buffered frames in reference cycles.
                        resume_by_s = time.monotonic() + self._camera.stream_options.stall_s * self._is_restart_due
                    is_interrupted = self.state == "live" and not self.live_stream.ended and time.monotonic() >= resume_by_s
                    if self.live_stream.error or is_interrupted:
                        self._set_state("outage", str(self.live_stream.error or "the picture was interrupted"))
            finally:
                self.live_stream.close()
            store.release_ids()
        self._set_state("stopped", "")

    def _run_interval(self, store: CameraStateStore, size: tuple[int, int]) -> Iterator[TickOutputs]:
        self._reload_camera()
        camera_file = self._restore_state(store, size)
        start_time = datetime.now(UTC).isoformat(timespec="milliseconds")
        graph, context = self._camera.create_graph(f"{self._camera.name} {start_time}"), self._context
        graph = graph if context.output_directory else graph.remove_file_writers()
        store.record_track_id(0)
        self.recent_quality = RecentQuality(camera_file)
        run = Run(
            context.output_directory,
            camera_file,
            [],
            self.blur_people,
            store.last_track_id + 1,
            self.live_stream,
            context.camera_directory,
            retained_state=self._retained_state,
        )
        next_save_s, view_name, self._pose = 0.0, find_live_view(graph), None
        with Execution(graph, run, self._camera.serial) as execution:
            try:
                for outputs in (tick[view_name] or TickOutputs() for tick in execution):
                    self._record_tick(outputs, store)
                    self.recent_quality.update(outputs)
                    if self._view_file:
                        self._view_file.save_view(self._retained_state[FIRST_VIEW_KEY])
                    if self._pose and (outputs.frame is None or time.monotonic() >= next_save_s):
                        next_save_s = time.monotonic() + SAVE_INTERVAL_S
                        self._save_camera(store.save_estimate(self._pose.camera))
                    self._reload_camera(graph)
                    yield outputs
            except BaseException:
                self.live_stream.close()  # Unblocks the source stage.
                raise
            for name, timings in execution.get_summary()["stages"].items():
                self.stage_seconds.update({(name, timer): seconds for timer, seconds in timings.items()})

    def _load_camera(self) -> LiveCamera:
        if self._context.camera_directory is None:
            return self._configured
        history = ChangeHistory(self._configured, self._context.camera_directory)
        return history.make_camera(history.override)

    def _reload_camera(self, running: Graph | None = None) -> None:
        """Load the applied changes if that was requested, and pass them to the `running` graph."""
        if not self._is_reload_requested:
            return
        self._is_reload_requested = False
        previous, self._camera = self._camera, self._load_camera()
        is_new_view = self._is_view_unknown() and read_setup(previous) != read_setup(self._camera)
        if is_new_view or previous.camera != self._camera.camera:
            self._is_restart_due = True
            self.live_stream.end_interval()
        elif running:
            for name, rules in find_rule_stages(self._camera.create_graph("")).items():
                find_rule_stages(running)[name].request_geometry(rules)

    def _is_view_unknown(self) -> bool:
        """Return whether the image is unrelated to the first view, so that a change can only refer to the current one."""
        homography = self._pose.reference_from_image if self._pose else None
        return homography is not None and bool(np.isnan(homography).any())

    def _restore_state(self, store: CameraStateStore, size: tuple[int, int]) -> CameraFile:
        """Prepare the retained state for a run on images of `size`, and return the run's camera file."""
        if self._is_restart_due:
            self._is_restart_due = False
            self._retained_state.pop(STATE_KEY, None)
        store.set_configured(self._camera.camera)
        directory = self._context.camera_directory
        self._view_file = FirstViewFile(directory, self._camera.camera, size) if directory else None
        view = self._retained_state[FIRST_VIEW_KEY] = self._view_file and self._view_file.view
        return view.camera_file if view else store.get_camera_file(size)

    def _record_tick(self, outputs: TickOutputs, store: CameraStateStore) -> None:
        self.deadline_s = time.monotonic() + self._camera.stream_options.stall_s
        if outputs.tracks:
            frames = [*outputs.tracks.committed, *([] if outputs.tracks.current is None else [outputs.tracks.current])]
            store.record_track_id(max((int(frame.ids.max()) for frame in frames if len(frame)), default=0))
            self._pose = self._pose if outputs.tracks.current is None else outputs.tracks.current.pose
            self.track_count = 0 if outputs.tracks.current is None else len(outputs.tracks.current)
        if isinstance(outputs.frame, LiveFrame):
            self.lags_s.append((now_s := time.monotonic(), now_s - outputs.frame.arrival_s))
        if outputs.frame:
            self.frame_count, self.pass_count = self.frame_count + 1, self.pass_count + (outputs.detections is not None)
            self.last_frame_utc_s = outputs.frame.stamp.utc_s
            self._set_state("live", "")

    def _save_camera(self, estimated_camera: CameraFile) -> None:
        if estimated_camera != self.camera_file and self._context.camera_directory:
            with suppress(OSError):  # This is a human-readable copy; the log's is authoritative.
                write_camera_file(self._context.camera_directory / "camera.yaml", estimated_camera)
        self.camera_file = estimated_camera

    def _set_state(self, state: str, reason: str) -> None:
        if (state, reason) != (self.state, self.reason):
            self.state, self.reason = state, reason
            self._notify()
