"""A terminal that closes during a run."""

import json
import os
import pty
import signal
import subprocess
import sys

import av
import pytest

from eventcone.cli.terminal import stop_on_signals

HANGUP_STAGE = """
import os
import time

from eventcone_stages.contract import Stage
from eventcone_stages.messages import Frame


class WaitForHangup(Stage):
    def process(self, frame: Frame) -> None:
        if frame.stamp.index == 5:
            os.write(2, b"close the terminal")
            deadline = time.monotonic() + 60
            while not os.path.samestat(os.fstat(2), os.stat(os.devnull)) and time.monotonic() < deadline:
                time.sleep(0.01)
            time.sleep(0.1)
"""
GRAPH = """
stages:
  frame:      {use: video}
  wait:       {use: hangup_stage:WaitForHangup, in: frame}
  pose:       {use: fixed_pose, in: frame}
  ground:     {use: fixed_ground, in: pose}
  detections: {use: recorded_detections, in: frame, path: DETECTIONS}
  objects:    {use: lift_3d, in: [frame, detections, pose, ground]}
  tracks:     {use: event_cone_tracker, in: objects}
  files:      {use: track_files, in: [detections, tracks]}
  preview:    {use: preview_video, in: [frame, tracks]}
max_in_flight: 2
"""
LAUNCHER = """
import os, signal
from eventcone.cli import main

signal.signal(signal.SIGHUP, signal.SIG_DFL)
os.login_tty(0)
main()
"""


def test_closed_terminal_stops_run_with_complete_files(drive, tmp_path):
    (tmp_path / "hangup_stage.py").write_text(HANGUP_STAGE)
    (tmp_path / "graph.yaml").write_text(GRAPH.replace("DETECTIONS", str(drive.detections)))
    arguments = ["run", drive.video, "--config", "graph.yaml", "--camera", drive.camera, "--out", "out"]
    master, slave = pty.openpty()
    with subprocess.Popen([sys.executable, "-c", LAUNCHER, *arguments], cwd=tmp_path, stdin=slave) as process:
        os.close(slave)
        with os.fdopen(master, "rb", buffering=0) as terminal:
            output = b""
            while b"close the terminal" not in output:
                output += terminal.read(4096)
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert (process.returncode, summary["status"]) == (3, "stopped")
    assert 5 < summary["frames"] < 30
    with av.open(tmp_path / "out/preview.mp4") as preview:
        assert len(list(preview.decode(video=0))) == summary["frames"]


@pytest.mark.parametrize(("disposition", "expected_stop_count"), [(signal.SIG_DFL, 1), (signal.SIG_IGN, 0)])
def test_repeated_sighup_stops_once_unless_ignored(monkeypatch, disposition, expected_stop_count):
    monkeypatch.setattr("eventcone.cli.terminal.SIGNAL_DEBOUNCE_S", 0)
    monkeypatch.setattr(os, "isatty", lambda descriptor: False)
    stop_calls = []
    previous_handler = signal.signal(signal.SIGHUP, disposition)
    try:
        with stop_on_signals(lambda: stop_calls.append(None) or True):
            signal.raise_signal(signal.SIGHUP)
            signal.raise_signal(signal.SIGHUP)
        assert signal.getsignal(signal.SIGHUP) == disposition
    finally:
        signal.signal(signal.SIGHUP, previous_handler)
    assert len(stop_calls) == expected_stop_count
