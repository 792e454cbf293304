"""Runs one trip on any executor. It communicates with the batch only through files in the output directory."""

import socket
from contextlib import suppress
from pathlib import Path
from threading import Event, Thread

from filelock import FileLock

from eventcone.batch.record import LOCK_FILE, RECORD_FILE
from eventcone.runs.job import Job
from eventcone.runs.results import RESULT_NAMES, SUMMARY_FILE, OutputDirectory, read_json, remove_path, write_json
from eventcone.runs.session import Session
from eventcone_stages.errors import InputError

POLL_INTERVAL_S = 0.25
PROGRESS_FILE = "progress.json"


def run_trip(job: Job, directory: Path, stop_file: Path) -> None:
    """Run `job` and write its results into `directory`. Once `stop_file` exists, stop early with every file complete.

    A cluster retries the call when it loses a worker's connection. The lock blocks the retry while that worker is still
    writing; the retry then keeps a finished result, and restarts any other.
    """
    if not (directory / RECORD_FILE).exists():
        problem = f"the worker on {socket.gethostname()} cannot access {directory}"
        raise InputError(f"{problem}; every machine needs the input and the output directory under the same paths")
    with FileLock(directory / LOCK_FILE):
        if stop_file.exists() or read_json(directory / SUMMARY_FILE).get("status") == "done":
            return
        for name in RESULT_NAMES:
            remove_path(directory / name)
        _run_with_progress(job, directory, stop_file)


def _run_with_progress(job: Job, directory: Path, stop_file: Path) -> None:
    session, done_event = Session(job, OutputDirectory(directory), report=False), Event()

    def report_progress() -> None:
        while not done_event.wait(POLL_INTERVAL_S):
            if stop_file.exists():
                session.stop()
            if counts := session.get_progress():
                with suppress(OSError):
                    fraction = min(counts[0] / counts[1], 1) if counts[1] else 0
                    write_json(directory / PROGRESS_FILE, {"share": fraction}, sync=False)

    thread = Thread(target=report_progress, daemon=True)
    thread.start()
    try:
        session.run()
    finally:
        done_event.set()
        thread.join()
        remove_path(directory / PROGRESS_FILE)


def read_progress(directory: Path) -> float:
    """Return the progress of the trip that is running in `directory`, from 0 to 1."""
    return read_json(directory / PROGRESS_FILE).get("share", 0.0)
