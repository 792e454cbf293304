"""Both ends of a child process's start-up: `start_child` in the parent, and `connect_to_parent` in the child.

The request is sent on standard input, so no password is on a command line. That pipe then stays open, and the child
reads end-of-file when the parent closes it or exits, even by SIGKILL.
"""

import os
import pickle
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import BinaryIO

from eventcone.processes.allocator import limit_malloc_arenas


@contextmanager
def start_child(
    module_name: str, request: bytes, *, working_directory: str | None = None, stderr: int | None = None
) -> Iterator[subprocess.Popen[bytes]]:
    """Run `module_name` with this process's `sys.path` and send it `request`. On exit, close its pipes and wait for it.

    The child is in its own process group, so the terminal's Ctrl-C reaches only the parent. The caller may write to
    `stdin` only after the child's first response.
    """
    with subprocess.Popen(
        [sys.executable, "-P", "-m", module_name],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=stderr,
        cwd=working_directory,
        start_new_session=True,  # POSIX only
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),  # Windows only
    ) as process:
        assert process.stdin
        try:
            with suppress(OSError):  # A write to a dead child raises EPIPE, or EINVAL on Windows.
                pickle.dump((sys.path, request), process.stdin)
                process.stdin.flush()
            yield process
        finally:
            with suppress(OSError):  # Closing repeats a failed flush.
                process.stdin.close()


@dataclass(frozen=True)
class ParentConnection:
    """The child's ends of the pipes, and the `request` that was passed to `start_child`."""

    request: bytes
    input_descriptor: int
    output: BinaryIO

    def read_byte(self) -> bytes:
        """Block until the parent sends a byte. The result is empty once the parent has closed the pipe or exited."""
        return os.read(self.input_descriptor, 1)

    def send_message(self, message: object) -> None:
        """Send `message` pickled, or discard it if the parent has exited. Not thread-safe."""
        with suppress(OSError):
            self.output.write(pickle.dumps(message))
            self.output.flush()


def connect_to_parent() -> ParentConnection:
    """Move the parent's pipes to private descriptors and read the request. Call first, before any thread starts.

    Standard output becomes standard error, so that a stage's `print` cannot corrupt a message. Standard input becomes
    the null device: on Windows, a thread that is blocked reading a pipe also blocks every other call on that pipe, and
    the DLLs of NumPy and SciPy query standard input as they load.
    """
    limit_malloc_arenas()
    input_descriptor, output_descriptor = os.dup(0), os.dup(1)
    null_descriptor = os.open(os.devnull, os.O_RDONLY)
    os.dup2(null_descriptor, 0)
    os.close(null_descriptor)
    os.dup2(2, 1)
    with os.fdopen(input_descriptor, "rb", closefd=False) as pipe:
        sys.path[:], request = pickle.load(pipe)
    return ParentConnection(request, input_descriptor, os.fdopen(output_descriptor, "wb"))
