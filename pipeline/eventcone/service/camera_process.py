"""A camera's process.

It sends its parent (message type, value) pairs, and exits cleanly when its input pipe closes, even if the service was
killed.
"""

import os
import pickle
import signal
import sys
import time
from collections.abc import Callable
from threading import Lock, Thread
from traceback import print_exc
from typing import TYPE_CHECKING, Any

import psutil

from eventcone.processes.child import ParentConnection, connect_to_parent
from eventcone_stages.errors import InputError, UsageError

if TYPE_CHECKING:
    from eventcone.service.camera_runner import CameraRunner
    from eventcone.service.live_preview import LivePreviewRenderer

REPORT_INTERVAL_S = 1.0
STATS_WINDOW_S = 10.0
"""The window over which rates and lags are computed."""
SHUTDOWN_TIMEOUT_S = 10.0
"""The time allowed to finish the frames in flight and the open clips."""
IMAGE_COMMANDS = {b"v": "view", b"s": "still"}
"""Each input byte requests one type of image, or is `RELOAD_COMMAND`."""
RELOAD_COMMAND = b"r"
"""The applied changes on disk may be new."""


class _ParentChannel:
    """The channel to the service process."""

    def __init__(self, parent: ParentConnection) -> None:
        self.parent, self._lock = parent, Lock()
        self.runner: CameraRunner | None = None

    def send_message(self, message_type: str, value: Any) -> None:
        with self._lock:
            self.parent.send_message((message_type, value))

    def report_health(self) -> None:
        """Collect and send under one lock, so that an older state is never sent after a newer one."""
        with self._lock:
            self.parent.send_message(("health", _collect_health(self.runner) if self.runner else {}))

    def run_report_loop(self) -> None:
        while True:
            self.report_health()
            time.sleep(REPORT_INTERVAL_S)

    def run_preview_loop(self, renderer: LivePreviewRenderer) -> None:
        while True:
            for image_type, jpeg in renderer.render_images().items():
                self.send_message(image_type, jpeg)


def _collect_health(runner: CameraRunner) -> dict[str, Any]:
    now_s, live_stream = time.monotonic(), runner.live_stream
    lags_s = sorted(lag_s for exit_s, lag_s in runner.lags_s.copy() if exit_s > now_s - STATS_WINDOW_S)
    return {
        **{name: getattr(runner, name) for name in ("state", "reason", "last_frame_utc_s")},
        "camera_file": runner.get_first_view_camera(),
        "counts": {
            "frames": runner.frame_count + live_stream.idle_count,
            "idle": live_stream.idle_count,
            "looks": runner.pass_count,
            "received": live_stream.received_count,
            "dropped": live_stream.dropped_count,
        },
        "tracks": runner.track_count,
        "quality": runner.recent_quality and runner.recent_quality.quality,
        "lag_s": round(lags_s[int(0.95 * len(lags_s))], 4) if lags_s else None,
        "stuck_s": now_s - runner.deadline_s,
        "permanent": bool(live_stream.error and live_stream.error.permanent),
        "seconds": dict(runner.stage_seconds),
        "memory_bytes": get_resident_bytes(),
        "cpu_s": round(time.process_time(), 3),
    }


def get_resident_bytes() -> int:
    """Return this process's resident memory."""
    return psutil.Process().memory_info().rss


def _read_commands(parent: ParentConnection, runner: CameraRunner, renderer: LivePreviewRenderer) -> None:
    while command := parent.read_byte():
        if command == RELOAD_COMMAND:
            runner.request_reload()
        else:
            renderer.request_image(IMAGE_COMMANDS[command])
    runner.stop()
    time.sleep(0 if runner.state == "starting" and not runner.live_stream.received_count else SHUTDOWN_TIMEOUT_S)
    os._exit(0)


def _start_thread(target: Callable[..., None], *arguments: Any) -> None:
    Thread(target=target, args=arguments, daemon=True).start()


def _run_camera(channel: _ParentChannel) -> None:
    _start_thread(channel.run_report_loop)

    from eventcone.service.camera_runner import CameraRunner
    from eventcone.service.live_preview import LivePreviewRenderer

    camera, context = pickle.loads(channel.parent.request)
    channel.runner = runner = CameraRunner(camera, context, channel.report_health)
    renderer = LivePreviewRenderer(runner.blur_people, runner.classes)
    signal.signal(signal.SIGTERM, lambda *_: _start_thread(runner.stop))
    _start_thread(_read_commands, channel.parent, runner, renderer)
    _start_thread(channel.run_preview_loop, renderer)
    for outputs in runner.run_ticks():
        renderer.update(outputs)


def _main() -> int:
    channel = _ParentChannel(connect_to_parent())
    try:
        _run_camera(channel)
    except (InputError, UsageError) as error:
        channel.send_message("error", error)
    except Exception as error:
        print_exc()
        channel.send_message("error", RuntimeError(str(error)))
    else:
        return 0
    channel.report_health()
    return 1


if __name__ == "__main__":
    status = _main()
    sys.stdout.flush()
    os._exit(status)  # The stream's thread may be inside FFmpeg, whose state a normal exit would free.
