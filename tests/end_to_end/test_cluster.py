"""A real Dask scheduler and two workers on loopback, each a process with its own working directory."""

import json
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest

import eventcone
from end_to_end.process_helpers import (
    EXPECTED_CROSSINGS,
    is_process_alive,
    read_crossings,
    read_summary,
    start_blocked_run,
)
from eventcone.batch import cluster as cluster_module
from eventcone_stages.log.reader import Log, Query
from live_servers import wait_until

pytest.importorskip("distributed", reason="needs the cluster extra")

LOOPBACK = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"


class DaskCluster:
    def __init__(self, directory, stack):
        self._directory, self._stack, file = directory, stack, directory / "scheduler.json"
        self._start_process("scheduler", "--port", "0", "--scheduler-file", file)
        wait_until(lambda: file.exists() and file.read_text().rstrip().endswith("\n}"))
        self.address = json.loads(file.read_text())["address"]
        self.workers = {}

    def add_worker(self):
        worker = self._start_process(
            "worker", self.address, "--nthreads", "1", "--no-nanny", "--local-directory", self._directory
        )
        self.workers[worker.pid] = worker

    def _start_process(self, role, *arguments):
        argv = [sys.executable, "-m", f"distributed.cli.dask_{role}", *LOOPBACK, *arguments]
        process = self._stack.enter_context(subprocess.Popen(argv, cwd=self._directory, stderr=subprocess.DEVNULL))
        self._stack.callback(process.kill)
        return process


@pytest.fixture(scope="module")
def dask(tmp_path_factory):
    with ExitStack() as stack:
        dask = DaskCluster(tmp_path_factory.mktemp("dask"), stack)
        dask.add_worker()
        dask.add_worker()
        yield dask


def read_all_outputs(directory):
    """Tracks by trip, and events without their row numbers, which follow the order in which trips finish."""
    with Log(Path(directory)) as log:
        events = sorted(repr(event | {"id": 0}) for event in log.events(Query()))
    tracks = {path.parent.name: path.read_text() for path in Path(directory).glob("trips/*/tracks.jsonl")}
    images = sorted(path.relative_to(directory) for path in Path(directory).glob("trips/*/*/*/*"))
    return (events, tracks, images, {key: read_summary(directory)[key] for key in ("frames", "events", "trips", "damage")})


def test_cluster_results_equal_local_results_after_worker_kill(dask, card):
    with start_blocked_run("card", "--config", "site.yaml", "--cluster", dask.address, "--out", "remote") as process:
        trip_pid = Path("reached").read_text()
        dask.workers.pop(psutil.Process(int(trip_pid)).ppid()).kill()
        wait_until(lambda: not is_process_alive(trip_pid))
        dask.add_worker()
        Path("shut").unlink()
        assert process.wait() == 3, "only the card's damaged clip is reported"
    assert Path("reached").read_text() != trip_pid

    with ThreadPoolExecutor(1) as executor:
        eventcone.run("card", config="site.yaml", out="local", executor=executor)
    assert sorted(read_crossings("remote")) == EXPECTED_CROSSINGS
    assert read_all_outputs("remote") == read_all_outputs("local")
    assert all(name in Path("remote/report.html").read_text() for name, _, _ in EXPECTED_CROSSINGS)


def test_killed_run_frees_workers_and_resumes(dask, card):
    clip = "card/DCIM/Movie/2030_0131_120000_003F.MP4"
    with start_blocked_run(clip, "--config", "bare.yaml", "--cluster", dask.address) as process:
        process.kill()
        wait_until(lambda: not is_process_alive(Path("reached").read_text()))
    summary = eventcone.run(clip, config="bare.yaml", cluster=dask.address)
    assert (summary["out"], summary["frames"], summary["trip_counts"]) == ("eventcone-out", 30, {"done": 1})


def test_invalid_address_reports_error_and_writes_nothing(run_cli, drive, working_directory, monkeypatch):
    monkeypatch.setattr(cluster_module, "CONNECT_TIMEOUT_S", 0.3)
    with socket.socket() as unlistening_socket:
        unlistening_socket.bind(("127.0.0.1", 0))
        result = run_cli("run", drive.video, "--cluster", f"127.0.0.1:{unlistening_socket.getsockname()[1]}")
    assert (result.status, "no Dask scheduler answered" in result.err) == (1, True)
    for address in ("", "tcp://127.0.0.1:port"):
        result = run_cli("run", drive.video, "--cluster", address)
        assert (result.status, "such as tcp://" in result.err) == (2, True)
    assert not list(working_directory.iterdir())
