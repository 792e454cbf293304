"""Terminal handling for `eventcone run`: signals, the progress bar and the summary."""

import logging
import os
import signal
import sys
import textwrap
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from rich import progress
from rich.console import Console

from eventcone.processes.periodic import run_periodically
from eventcone.runs.results import RESULT_NAMES
from eventcone_stages.core.units import UNITS_KEY, Units, get_units
from eventcone_stages.errors import redact_passwords
from eventcone_stages.log.schema import FILE_NAME as LOG_FILE

REFRESH_INTERVAL_S = 0.25
"""Drawing the bar takes 2 ms, so this costs the stages under 1% of a core."""
SIGNAL_DEBOUNCE_S = 0.2
"""`timeout` and process managers signal both a process and its group; a repeat within this time is ignored."""
LINE_WIDTH = 80

ProgressGetter = Callable[[], tuple[int, int | None] | None]


def print_warning(message: str) -> None:
    """Write `message` to standard error, with passwords redacted."""
    print(redact_passwords(message), file=sys.stderr)


class _StderrHandler(logging.Handler):
    """Writes to the current `sys.stderr`, which a progress bar redirects."""

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError):
            print_warning(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {self.format(record)}")


def configure_logging(quiet: bool = False) -> None:
    """Log the messages of live cameras and alerts to standard error; if `quiet`, only warnings and errors."""
    log = logging.getLogger("eventcone")
    log.handlers = [_StderrHandler()]
    log.setLevel(logging.WARNING if quiet else logging.INFO)


@contextmanager
def stop_on_signals(stop: Callable[[], bool]) -> Iterator[None]:
    """The first Ctrl-C, SIGTERM or SIGHUP calls `stop`, and aborts if that returns False.

    A later Ctrl-C or SIGTERM aborts. A later SIGHUP does not, because both the shell and the kernel send one when a
    terminal closes. A SIGHUP that is ignored, as under `nohup`, stays ignored.
    """
    signal_times_s: list[float] = []
    terminal_descriptors = [descriptor for descriptor in (1, 2) if os.isatty(descriptor)]

    def handle_signal(signal_number: int, frame: object) -> None:
        if signal_times_s and time.monotonic() - signal_times_s[0] < SIGNAL_DEBOUNCE_S:
            return
        signal_times_s.append(time.monotonic())
        if len(signal_times_s) > 1 or not stop():
            raise KeyboardInterrupt
        with suppress(OSError):
            os.write(2, b"\nFinishing the frames under way; Ctrl-C again aborts.\n")  # print() is not re-entrant.

    def handle_hangup(signal_number: int, frame: object) -> None:
        _redirect_to_null(terminal_descriptors)  # A write to a closed terminal raises EIO.
        if not signal_times_s:
            handle_signal(signal_number, frame)

    previous_handlers = {
        signal_number: signal.signal(signal_number, handle_signal) for signal_number in (signal.SIGINT, signal.SIGTERM)
    }
    if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        previous_handlers[signal.SIGHUP] = signal.signal(signal.SIGHUP, handle_hangup)
    try:
        yield
    finally:
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)


def _redirect_to_null(descriptors: list[int]) -> None:
    null_descriptor = os.open(os.devnull, os.O_WRONLY)
    for descriptor in descriptors:
        os.dup2(null_descriptor, descriptor)
    os.close(null_descriptor)


@contextmanager
def show_progress_bar(get_progress: ProgressGetter, hidden: bool) -> Iterator[None]:
    """Show a bar while the block runs. `get_progress` returns the processed and expected counts, or None at first."""
    console = Console(stderr=True)
    if hidden or not console.is_terminal:
        yield
        return
    columns = progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeRemainingColumn()
    bar = progress.Progress("{task.description}", *columns, console=console, transient=True, auto_refresh=False)
    task = bar.add_task("Looking at the footage", total=None)

    def refresh_bar() -> None:
        if counts := get_progress():
            bar.update(task, description="Tracking", completed=counts[0], total=counts[1])
        bar.refresh()

    with bar, run_periodically(refresh_bar, REFRESH_INTERVAL_S):
        yield


def show_summary(summary: dict[str, Any]) -> None:
    """Print the quality, counts, camera parameters, assumptions, timings and output files of `summary`."""
    from eventcone_stages.report.formatting import convert_camera, format_coverage

    units = get_units(summary.get(UNITS_KEY))
    frame_count, directory = summary["frames"], Path(summary["out"])
    prefix = "Stopped after " if summary["status"] == "stopped" else ""
    print(f"{prefix}{frame_count:,} frames in {summary['seconds']:.1f} s ({summary['frames_per_second']:.0f} a second)")
    quality = summary.get("quality", {})
    rows = {
        "Quality": [quality["verdict"], *format_coverage(quality)] if quality else [],
        "Because": [line for reason in quality.get("reasons", []) for line in textwrap.wrap(reason, LINE_WIDTH)],
        "Drive": _format_drive(summary, units),
        "Config": [summary["config"]] if "config" in summary else [],
        "Dropped": [f"{summary['dropped_frames']:,} frames"] if summary.get("dropped_frames") else [],
        "Trips": _format_trips(summary),
        "Skipped": [f"{len(summary['skipped']):,} clips, named in summary.json"] if summary.get("skipped") else [],
        "Tracks": _format_counts(summary.get("tracks_by_class")),
        "Of which": _format_counts(summary.get("tracks_by_subclass")),
        "Events": _format_counts(summary.get("events")),
        "Camera": [
            _format_camera_value(name, entry) for name, entry in convert_camera(summary.get("camera", {}), units).items()
        ],
        "Assumed": _format_assumptions(summary),
        "CPU ms a frame": [
            f"{name} {1000 * timing['cpu_seconds'] / max(frame_count, 1):.1f}" for name, timing in summary["stages"].items()
        ],
        "Results": [f"{directory}{os.sep}"],
        "": [name for name in RESULT_NAMES if (directory / name).exists() and not name.startswith(("card.", "events.db-"))],
    }
    for title, items in rows.items():
        for line_index, line in enumerate(items if title == "Because" else _wrap_items(items)):
            print(f"  {title if line_index == 0 else '':<16}{line}")


def _format_drive(summary: dict[str, Any], units: Units) -> list[str]:
    """Return the report's headline figures, in ASCII."""
    from eventcone_stages.log.reader import Log
    from eventcone_stages.report.fleet import compute_totals
    from eventcone_stages.report.recording import list_recordings

    if not (log_path := Path(summary["out"], LOG_FILE)).exists():
        return []
    with Log(log_path) as log:
        totals = compute_totals(log, list_recordings(log, summary, units))
    ascii_signs = str.maketrans({"≥": "at least", "≤": "at most", "±": "+-"})
    return [f"{name} {text.translate(ascii_signs)}" for name, text in totals.format_figures(units).items() if totals.trips]


def _format_trips(summary: dict[str, Any]) -> list[str]:
    counts = [f"{count} {status}" for status, count in summary.get("trip_counts", {}).items()]
    rear_count = sum(trip["facing"] == "rear" for trip in summary.get("trips", []))
    return counts + ([f"{rear_count} from the rear camera (no incidents judged)"] if rear_count else [])


def _format_counts(counts: Any) -> list[str]:
    if not isinstance(counts, dict):
        return [] if counts is None else [str(counts)]
    return [f"{count:,} {name}" for name, count in counts.items()] or ["none"]


def _format_assumptions(summary: dict[str, Any]) -> list[str]:
    videos = [part.get("video", {}) for part in [summary, *summary.get("trips", [])]]
    rates = [
        f"{video['fps']:g} frames a second (--fps), so speeds are unknown"
        for video in videos
        if video.get("fps_origin") == "assumed"
    ]
    zones = ["the camera's clock shows UTC (--time-zone)" for video in videos if video.get("time_zone_assumed")]
    return rates[:1] + zones[:1]


def _format_camera_value(name: str, entry: dict[str, Any]) -> str:
    digits = {"px": 0, "m": 2, "ft": 1, "deg": 1}[entry["unit"]]
    sigma_text = "" if entry["origin"] == "given" else f" +- {entry['sigma']:.{digits}f}"
    return f"{name} {entry['value']:z.{digits}f}{sigma_text} {entry['unit']} ({entry['origin']})"


def _wrap_items(items: list[str]) -> list[str]:
    """Join `items` with commas into lines of `LINE_WIDTH` characters, breaking only between items."""
    lines: list[str] = []
    for item in items:
        if lines and len(lines[-1]) + len(item) + 2 <= LINE_WIDTH:
            lines[-1] += f", {item}"
        else:
            lines.append(item)
    return lines
