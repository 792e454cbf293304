"""Starts runs as subprocesses, and reads their output files."""

import json
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from eventcone_stages.log.reader import Log, Query
from live_servers import wait_until


def is_process_alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True).stdout.strip()
    return state[:1] not in ("", "Z")


@contextmanager
def start_blocked_run(*arguments):
    Path("shut").touch()
    command = [sys.executable, "-m", "eventcone", "run", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            wait_until(lambda: Path("reached").exists() or process.poll() is not None)
            assert process.poll() is None, process.stderr.read()
            yield process
        finally:
            process.kill()
            Path("shut").unlink(missing_ok=True)


def wait_until_stopping(process):
    while "Finishing" not in process.stderr.readline():
        assert process.poll() is None


def read_summary(directory):
    return json.loads(Path(directory, "summary.json").read_text())


def read_crossings(directory):
    with Log(Path(directory)) as log:
        return [(event["stream"], event["camera"], event["track"]) for event in log.events(Query(types=("crossed",)))]


EXPECTED_CROSSINGS = [
    ("2030-01-31_08-00-00_front", "front", 1),
    ("2030-01-31_08-00-00_rear", "rear", 1),
    ("2030-01-31_12-00-00_front", "front", 1),
]
