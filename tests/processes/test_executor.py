import os
import stat
import subprocess
import sys
import time

import pytest

from eventcone.processes.executor import ProcessDiedError, SubprocessExecutor


def test_crash_or_exception_does_not_affect_other_calls():
    with SubprocessExecutor(2) as executor:
        crash, error = executor.submit(os._exit, 7), executor.submit(int, "x")
        print_call, pid = executor.submit(print, "noise"), executor.submit(os.getpid)
    with pytest.raises(ProcessDiedError, match="status 7"):
        crash.result()
    assert isinstance(error.exception(), ValueError)
    assert print_call.result() is None
    assert pid.result() != os.getpid()


def test_child_has_no_pipe_on_standard_input_and_its_own_process_group():
    with SubprocessExecutor(2) as executor:
        stdin_status, process_group = executor.submit(os.fstat, 0), executor.submit(os.getpgrp)
    assert stat.S_ISCHR(stdin_status.result().st_mode)
    assert process_group.result() != os.getpgrp()


@pytest.mark.parametrize("request_size", [10, 1 << 20])
def test_child_that_exits_before_reading_its_request_raises_process_died_error(monkeypatch, request_size):
    class ExitedProcess(subprocess.Popen):
        def __init__(self, command, **options):
            super().__init__([sys.executable, "-c", "raise SystemExit(5)"], **options)
            self.wait()

    monkeypatch.setattr(subprocess, "Popen", ExitedProcess)
    with SubprocessExecutor(1) as executor, pytest.raises(ProcessDiedError, match="status 5"):
        executor.submit(len, bytes(request_size)).result()


def test_shutdown_with_cancel_futures_kills_running_calls():
    executor = SubprocessExecutor(1)
    running, queued = executor.submit(time.sleep, 600), executor.submit(time.sleep, 600)
    while not running.running():
        time.sleep(0.01)
    executor.shutdown(cancel_futures=True)
    assert isinstance(running.exception(), ProcessDiedError)
    assert queued.cancelled()
