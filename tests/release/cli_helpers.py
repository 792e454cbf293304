"""Run the command line, in this process or as a server, and talk to it over loopback."""

import io
import re
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager, redirect_stderr, redirect_stdout
from http.client import HTTPConnection
from importlib.metadata import entry_points
from pathlib import Path
from unittest.mock import patch


def run_cli(*arguments, expected_status=0):
    """Run `eventcone ARGUMENTS` in this process, check its exit status and return its standard output."""
    [entry_point] = entry_points(group="console_scripts", name="eventcone")
    stdout, stderr, status = io.TextIOWrapper(io.BytesIO(), "utf-8"), io.StringIO(), 0
    with patch("sys.argv", ["eventcone", *map(str, arguments)]), redirect_stdout(stdout), redirect_stderr(stderr):
        try:
            entry_point.load()()
        except SystemExit as exit_request:
            status = exit_request.code or 0
    stdout.seek(0)
    output = stdout.read()
    assert status == expected_status, f"eventcone {arguments} exited with {status}:\n{output}{stderr.getvalue()}"
    return output


class BackgroundCommand:
    """An `eventcone` process whose standard output and standard error go to `log_path`."""

    def __init__(self, process, log_path):
        self.process, self.log_path = process, log_path

    def wait_until(self, condition, timeout_s=180):
        """Return the first true result of `condition()`. Fails as soon as the process exits."""
        deadline = time.monotonic() + timeout_s
        while not (result := condition()):
            assert self.process.poll() is None, f"the process exited:\n{self.log_path.read_text()}"
            assert time.monotonic() < deadline, f"timeout after {timeout_s} s:\n{self.log_path.read_text()}"
            time.sleep(0.05)
        return result

    def get_port(self):
        """Return the port of the loopback URL that the process prints."""
        return int(self.wait_until(lambda: re.search(r"is at http://127\.0\.0\.1:(\d+)/", self.log_path.read_text()))[1])

    def fetch(self, path):
        """Return the body of `GET path`, which must answer 200."""
        with closing(HTTPConnection("127.0.0.1", self.get_port(), timeout=60)) as connection:
            connection.request("GET", "/" + path.removeprefix("/"))
            response = connection.getresponse()
            body = response.read()
        assert response.status == 200, f"GET {path} answered {response.status}: {body[:500]!r}"
        return body


@contextmanager
def start_cli(*arguments):
    """Run `eventcone ARGUMENTS` during the block, then send SIGTERM and check that it exits with status 0."""
    command = [sys.executable, "-m", "eventcone", *map(str, arguments)]
    with tempfile.TemporaryDirectory() as directory, (log_path := Path(directory, "log.txt")).open("wb") as log_file:
        with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log_file, stderr=log_file) as process:
            try:
                yield BackgroundCommand(process, log_path)
            finally:
                process.terminate()
                try:
                    process.wait(60)
                finally:
                    process.kill()
        assert process.returncode == 0, log_path.read_text()
