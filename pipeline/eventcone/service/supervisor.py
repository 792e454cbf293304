"""Restarts one camera's process when it fails, and tracks its health."""

import logging
import pickle
import signal
import subprocess
import time
from collections import Counter, deque
from contextlib import suppress
from dataclasses import replace
from threading import Event, Lock, Thread
from typing import IO, Any

from eventcone.processes.child import start_child
from eventcone.service import camera_process
from eventcone.service.camera_config import LiveCamera
from eventcone.service.camera_runner import CameraContext
from eventcone.service.environment import redact_secrets
from eventcone.service.outages import SERVICE_STOPPED_REASON, OutageRecorder
from eventcone_stages.core.backoff import Backoff
from eventcone_stages.geometry.camera_file import CameraFile

log = logging.getLogger(__name__)

MIN_STABLE_S = 60.0
"""The restart back-off doubles after each crash, until a process has run for `MIN_STABLE_S`."""
HANG_FACTOR = 4
"""One frame may take this many times `hang_s`, in case a stage compiles something late on a busy machine."""
REQUEST_INTERVAL_S = 1.0


class CameraSupervisor:
    """A dedicated thread waits on the process. No public method blocks on the camera."""

    def __init__(self, camera: LiveCamera, context: CameraContext, outages: OutageRecorder, hang_s: float) -> None:
        self._camera, self._context, self._outages, self._hang_s = camera, context, outages, hang_s
        self.thread = Thread(target=self._run_restart_loop, name=f"eventcone-{camera.name}", daemon=True)
        self.error: Exception | None = None
        """The error with which the latest process exited."""
        self.report: dict[str, Any] = {}
        """The latest health report from the process."""
        self.counts: Counter[str] = Counter()
        self.stage_seconds: Counter[tuple[str, str]] = Counter()
        """Both are totals over all of the camera's processes."""
        self.span_s: tuple[float, float] | None = None
        """The UTC timestamps of the first and the latest frame."""
        self._process: subprocess.Popen[bytes] | None = None
        self._stopping, self._lock = Event(), Lock()
        self._state, self._reason, self._since_s = "starting", "", time.time()
        self._heartbeat_s, self._restart_count, self._exit_reason = time.monotonic(), 0, ""
        self._history: deque[tuple[float, Counter[str]]] = deque(
            maxlen=round(camera_process.STATS_WINDOW_S / camera_process.REPORT_INTERVAL_S)
        )
        self._images: dict[str, tuple[float, bytes]] = {}
        self._requested_s: dict[str, float] = {}

    def get_health(self) -> dict[str, Any]:
        """Return the health record that docs/live.md describes."""
        history, report, is_live = list(self._history), self.report, self._state == "live"
        window_s = history[-1][0] - history[0][0] if history and is_live else 0.0
        recent = history[-1][1] - history[0][1] if window_s else Counter[str]()
        return {
            **{"state": self._state, "reason": self._reason, "since_s": self._since_s},
            "fps": round(recent["frames"] / (window_s or 1), 1),
            "input_fps": round(recent["received"] / (window_s or 1), 1),
            "looked": round(recent["looks"] / recent["frames"], 2) if recent["frames"] else None,
            "lag_s": report.get("lag_s") if is_live else None,
            "quality": report.get("quality") if is_live else None,
            "tracks": report.get("tracks", 0) if is_live else 0,
            **{"frames": self.counts["frames"], "dropped_frames": self.counts["dropped"]},
            **{"outages": self._outages.count, "restarts": self._restart_count},
            **{name: report.get(name) for name in ("memory_bytes", "cpu_s")},
            "pid": process.pid if (process := self._process) else None,
        }

    def request_image(self, image_type: str) -> bytes | None:
        """Request and return the newest JPEG of `image_type`. While the camera is live, a stale one gives None."""
        now_s, commands = time.monotonic(), {name: command for command, name in camera_process.IMAGE_COMMANDS.items()}
        if now_s - self._requested_s.get(image_type, 0) > REQUEST_INTERVAL_S and self.send_command(commands[image_type]):
            self._requested_s[image_type] = now_s
        received_s, jpeg = self._images.get(image_type, (0.0, None))
        return jpeg if self._state != "live" or now_s - received_s < camera_process.STATS_WINDOW_S else None

    def send_command(self, command: bytes) -> bool:
        """Send the byte `command`, and return whether a process was ready for it."""
        with self._lock, suppress(OSError, ValueError):
            if self.report and self._process and self._process.stdin:
                self._process.stdin.write(command)
                self._process.stdin.flush()
                return True
        return False

    def get_camera_file(self) -> CameraFile | None:
        return self.report.get("camera_file")

    def check_heartbeat(self) -> None:
        """Kill the child process after `hang_s` without a message, or `4 * hang_s` during start-up or on one frame."""
        silent_s = time.monotonic() - self._heartbeat_s
        if max(silent_s * (HANG_FACTOR if self.report else 1), self.report.get("stuck_s", 0)) > HANG_FACTOR * self._hang_s:
            self._exit_reason = "its process stopped responding"
            self.kill()

    def stop(self) -> None:
        """Request that the process close its events and exit."""
        self._stopping.set()
        with self._lock, suppress(OSError):
            if self._process and self._process.stdin:
                self._process.stdin.close()

    def kill(self) -> None:
        if process := self._process:
            process.kill()

    def _run_restart_loop(self) -> None:
        backoff = Backoff()
        while not self._stopping.is_set():
            start_s = time.monotonic()
            try:
                reason = self._run_process()
            except OSError as error:
                reason = f"its process cannot be started: {error.strerror}"
            if self._stopping.is_set() or reason is None:
                break
            self._set_state("outage", reason)
            backoff_s = backoff.increase_delay(reset=time.monotonic() - start_s > MIN_STABLE_S)
            self._restart_count += not self._stopping.wait(backoff_s)
        self._set_state("stopped", SERVICE_STOPPED_REASON if self._stopping.is_set() else "the file ended")

    def _run_process(self) -> str | None:
        """Run one process, and return why it exited; None at the end of a file."""
        context = replace(self._context, first_index=self.counts["frames"] - self.counts["idle"])
        self.report, self._exit_reason, self._heartbeat_s = {}, "", time.monotonic()
        with start_child(camera_process.__name__, pickle.dumps((self._camera, context)), stderr=subprocess.PIPE) as process:
            assert process.stdout and process.stderr
            relay = Thread(target=self._relay_stderr, args=(process.stderr,), daemon=True)
            relay.start()
            self._process = process
            if self._stopping.is_set():
                self.stop()
            self._read_messages(process.stdout)
            process.kill()
            relay.join(1)
            with self._lock:
                self._process = None
        if self.report.get("state") == "stopped":
            return (
                None
                if self._camera.stream_options.file and not self._camera.stream_options.loop
                else "its process was told to end"
            )
        status = process.returncode
        cause = signal.strsignal(-status) if status < 0 else f"status {status}"
        return self._exit_reason or f"its process died ({cause})"

    def _read_messages(self, responses: IO[bytes]) -> None:
        previous = self.counts, self.stage_seconds
        with suppress(EOFError, pickle.UnpicklingError):
            while True:
                message_type, value = pickle.load(responses)
                self._heartbeat_s = time.monotonic()
                if message_type == "error":
                    self._exit_reason = redact_secrets(str(value), self._camera.get_secrets())
                    self.error = type(value)(self._exit_reason)
                elif message_type != "health":
                    self._images[message_type] = self._heartbeat_s, value
                elif value:
                    self.counts, self.stage_seconds = (
                        previous[0] + Counter(value["counts"]),
                        previous[1] + Counter(value["seconds"]),
                    )
                    self.record_report(value)

    def record_report(self, report: dict[str, Any]) -> None:
        """Update the state and the outages from a health `report` of the process."""
        is_first, self.report = not self.report, report
        if is_first:  # A change may have been stored since the process read them.
            self.send_command(camera_process.RELOAD_COMMAND)
        if last_frame_s := report["last_frame_utc_s"]:
            self.span_s = self.span_s[0] if self.span_s else last_frame_s, last_frame_s
            self._outages.record_frame(last_frame_s)
        if report["state"] in ("live", "outage") and not self._exit_reason:
            self._set_state(report["state"], report["reason"])
        self._history.append((self._heartbeat_s, self.counts))

    def _relay_stderr(self, lines: IO[bytes]) -> None:
        """Log the `lines` that stages and libraries print, with the password redacted."""
        with suppress(ValueError):
            for line in lines:
                text = redact_secrets(line.decode(errors="replace").rstrip(), self._camera.get_secrets())
                log.warning("%s: %s", self._camera.name, text)

    def _set_state(self, state: str, reason: str) -> None:
        if state != self._state:
            self._since_s = self._outages.begin_outage(reason) if state == "outage" else time.time()
            self._history.clear()
            level = logging.WARNING if state == "outage" else logging.INFO
            log.log(level, "%s: %s (%s)", self._camera.name, state, reason or self._camera.stream_options.display_name)
        self._state, self._reason = state, reason
        if state == "live":
            self._outages.end_outage()
