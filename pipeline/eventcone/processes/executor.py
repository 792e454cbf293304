"""An executor that runs each call in a separate subprocess.

Unlike a process pool it survives a call that crashes, its processes exit with their parent, and it does not import the
caller's script again. Run as a module, this file is the child.
"""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from threading import Thread
from typing import Any

from eventcone.processes.child import ParentConnection, connect_to_parent, start_child


class ProcessDiedError(Exception):
    """The process exited without a response."""


class SubprocessExecutor(ThreadPoolExecutor):
    """Runs up to `max_workers` calls at a time. Shutting down with `cancel_futures` also kills the running ones."""

    def __init__(self, max_workers: int, cwd: str | None = None) -> None:
        super().__init__(max_workers)
        self._cwd = cwd
        self._children: set[subprocess.Popen[bytes]] = set()
        self._cancelled = False

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Future[Any]:
        return super().submit(self._run_in_child, pickle.dumps((function, arguments, keywords)))

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        super().shutdown(wait=False, cancel_futures=cancel_futures)
        self._cancelled = cancel_futures
        for child in list(self._children) if cancel_futures else ():
            child.kill()
        super().shutdown(wait)

    def _run_in_child(self, request: bytes) -> Any:
        with start_child(__name__, request, working_directory=self._cwd) as child:
            assert child.stdout
            self._children.add(child)
            if self._cancelled:
                child.kill()
            response = child.stdout.read()
            self._children.discard(child)
        if not response:
            raise ProcessDiedError(f"its process died with status {child.returncode}")
        value, error = pickle.loads(response)
        if error:
            raise error
        return value


def _serve_request() -> None:
    parent = connect_to_parent()
    function, arguments, keywords = pickle.loads(parent.request)
    Thread(target=_exit_with_parent, args=(parent,), daemon=True).start()
    try:
        response: tuple[Any, Exception | None] = function(*arguments, **keywords), None
    except Exception as error:
        response = None, error
    with suppress(OSError):  # The terminal may have been closed.
        sys.stdout.flush()
    parent.send_message(response)
    parent.output.close()


def _exit_with_parent(parent: ParentConnection) -> None:
    parent.read_byte()
    os._exit(1)


if __name__ == "__main__":
    _serve_request()
