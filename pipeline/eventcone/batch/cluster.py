"""An executor whose calls run on a Dask cluster's workers, each in a `SubprocessExecutor`.

Dask only schedules the calls, and retries those whose worker is lost. Results are written to the shared output
directory.
"""

import os
import socket
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from importlib.metadata import version
from pathlib import Path
from typing import Any

from eventcone.processes.executor import SubprocessExecutor
from eventcone_stages.errors import InputError, UsageError

CONNECT_TIMEOUT_S = 10
WORKER_TIMEOUT_S = 60
"""Long enough for workers that were started together with the run."""
CALLS_PER_THREAD = 2
"""One running and one queued, so that no worker idles, and workers that join later receive a task."""
POLL_INTERVAL_S = 0.25


class Cluster(ThreadPoolExecutor):
    """Keeps up to `max_workers` calls on the cluster. Shutting down with `cancel_futures` kills the running ones."""

    def __init__(self, address: str, max_workers: int | None = None) -> None:
        self._client = _connect(address)
        super().__init__(max_workers or max(CALLS_PER_THREAD * sum(self._client.nthreads().values()), 1))

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Future[Any]:
        return super().submit(self._run_remotely, (function, arguments, keywords))

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        super().shutdown(wait and not cancel_futures, cancel_futures=cancel_futures)
        self._client.close()
        super().shutdown(wait)

    def _run_remotely(self, call: tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any]]) -> Any:
        from distributed import KilledWorker

        try:
            return self._client.submit(run_on_worker, _RemoteCall(*call), pure=False).result()
        except KilledWorker:
            raise ClusterError("several workers were lost while running it") from None
        except Exception:
            if self._client.status != "running":
                raise ClusterError("the connection to the cluster was lost") from None
            raise


class ClusterError(Exception):
    """The cluster failed, as opposed to the call."""


class _RemoteCall:
    """A call with the client's working directory and version. Dask would interpret a tuple as a task."""

    def __init__(self, function: Callable[..., Any], arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        self.function, self.arguments, self.keywords = function, arguments, keywords
        self.cwd, self.version = str(Path.cwd()), version("eventcone")


def run_on_worker(call: _RemoteCall) -> Any:
    """Run `call` in a subprocess, which is killed when this worker exits or the task is cancelled."""
    from distributed import get_worker

    if (worker_version := version("eventcone")) != call.version:
        raise UsageError(f"the worker on {socket.gethostname()} has eventcone {worker_version}, the client {call.version}")
    worker, executor = get_worker(), SubprocessExecutor(1, call.cwd if os.access(call.cwd, os.X_OK) else None)
    task = worker.state.tasks[worker.get_current_task()]
    try:
        future = executor.submit(call.function, *call.arguments, **call.keywords)
        while not wait([future], POLL_INTERVAL_S).done:
            if task.state == "cancelled":
                raise ClusterError("it was cancelled")
        return future.result()
    finally:
        executor.shutdown(cancel_futures=True)


def _connect(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise UsageError('--cluster needs Dask: install eventcone with its "cluster" extra') from None
    usage_hint = "--cluster takes a Dask scheduler's address, such as tcp://HOST:8786"
    if not address.strip():
        raise UsageError(usage_hint)
    try:
        client = Client(address.strip(), timeout=CONNECT_TIMEOUT_S, set_as_default=False)
    except (ValueError, TypeError, RuntimeError) as error:
        raise UsageError(f"{usage_hint}; {address}: {error}") from None
    except OSError:
        raise InputError(f"no Dask scheduler answered at {address} within {CONNECT_TIMEOUT_S} s") from None
    try:
        client.wait_for_workers(1, timeout=WORKER_TIMEOUT_S)
    except TimeoutError:
        client.close()
        raise InputError(f"the cluster at {address} has had no worker for {WORKER_TIMEOUT_S} s") from None
    return client
