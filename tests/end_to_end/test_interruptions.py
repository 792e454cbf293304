"""Real processes and real signals."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import eventcone
from end_to_end.process_helpers import (
    EXPECTED_CROSSINGS,
    is_process_alive,
    read_crossings,
    read_summary,
    start_blocked_run,
    wait_until_stopping,
)
from eventcone.cli.terminal import SIGNAL_DEBOUNCE_S
from live_servers import wait_until


def test_first_signal_completes_in_flight_frames(drive, working_directory, site):
    with start_blocked_run(drive.write_video(working_directory / "1200.mp4"), "--config", "bare.yaml") as process:
        process.send_signal(signal.SIGINT)
        wait_until_stopping(process)
        Path("shut").unlink()
        assert process.wait() == 3
        assert "Stopped after" in process.stdout.read()
    assert read_summary("eventcone-out")["status"] == "stopped"
    assert read_summary("eventcone-out")["frames"] in (16, 17)


def test_second_signal_aborts_despite_blocked_stage(drive, working_directory, site):
    with start_blocked_run(drive.write_video(working_directory / "1200.mp4"), "--config", "bare.yaml") as process:
        process.send_signal(signal.SIGINT)
        wait_until_stopping(process)
        time.sleep(SIGNAL_DEBOUNCE_S)
        process.send_signal(signal.SIGINT)
        assert process.wait() == 1
        assert process.stderr.read() == "Aborted.\n"
    assert read_summary("eventcone-out")["status"] == "failed"


def test_killed_batch_resumes_without_duplicates(card, run_cli, working_directory, read_results):
    arguments = card, "--config", "site.yaml"
    morning_trips = [working_directory / "eventcone-out/trips" / name for name, _, _ in EXPECTED_CROSSINGS[:2]]
    with start_blocked_run(*arguments, "--jobs", 2) as process:
        wait_until(
            lambda: all((t / "summary.json").exists() and "done" in (t / "summary.json").read_text() for t in morning_trips)
        )
        assert "another run is writing" in run_cli("run", *arguments).err
        process.kill()
        wait_until(lambda: not is_process_alive(Path("reached").read_text()))
    mtimes_ns = [(trip / "tracks.jsonl").stat().st_mtime_ns for trip in morning_trips]

    with ThreadPoolExecutor(1) as executor:
        summary = eventcone.run(card, config="site.yaml", executor=executor)
    assert summary["trip_counts"] == {"done": 1, "kept from before": 2}
    assert sorted(read_crossings("eventcone-out")) == EXPECTED_CROSSINGS
    assert [(line["frame"], line["id"]) for line in read_results(morning_trips[0])[1]] == [(frame, 1) for frame in range(30)]

    (working_directory / "eventcone-out/events.db").unlink()
    result = run_cli("run", *arguments)
    (warning,) = result.err.splitlines()
    assert (result.status, "2030_0131_130000_004F.MP4" in warning) == (3, True)
    assert sorted(read_crossings("eventcone-out")) == EXPECTED_CROSSINGS
    assert read_summary("eventcone-out")["frames"] == 90
    assert [(trip / "tracks.jsonl").stat().st_mtime_ns for trip in morning_trips] == mtimes_ns
    assert (working_directory / "eventcone-out/report.html").exists()
    assert not (working_directory / "eventcone-out-2").exists()

    result = run_cli("run", *arguments, "--lag", 0, "--out", "eventcone-out")
    assert (result.status, "other options (lag_s)" in result.err) == (2, True)


def test_stopped_batch_finishes_on_rerun(card, run_cli):
    with start_blocked_run(card, "--config", "bare.yaml", "--jobs", 1) as process:
        process.send_signal(signal.SIGTERM)
        wait_until_stopping(process)
        time.sleep(1)
        Path("shut").unlink()
        assert process.wait() == 3
    assert read_summary("eventcone-out")["status"] == "stopped"
    with ThreadPoolExecutor(1) as executor:
        summary = eventcone.run(card, config="bare.yaml", executor=executor)
    assert (summary["out"], summary["status"], summary["frames"]) == ("eventcone-out", "done", 90)


def test_crashed_trip_does_not_stop_other_trips(card):
    with start_blocked_run(card, "--config", "bare.yaml") as process:
        os.kill(int(Path("reached").read_text()), signal.SIGKILL)
        assert process.wait() == 1
        assert "trip 2030-01-31_12-00-00_front: its process died" in process.stderr.read()
    assert [trip["status"] for trip in read_summary("eventcone-out")["trips"]] == ["done", "done"]


def test_single_trip_files_are_linked_and_outputs_are_excluded_from_input(drive, working_directory, read_results):
    clips = [drive.write_video(working_directory / "clip1.mp4", 15), drive.write_video(working_directory / "clip0.mp4", 0, 15)]
    with ThreadPoolExecutor(1) as executor:
        eventcone.run(clips, out="out", executor=executor, **drive.recorded)
        summary = eventcone.run(working_directory, out="out", executor=executor, **drive.recorded)
    assert summary["trip_counts"] == {"kept from before": 1}
    assert [(line["frame"], line["id"]) for line in read_results(working_directory / "out")[1]] == [
        (frame, 1) for frame in range(30)
    ]
    assert (working_directory / "out/preview.mp4").exists()


def test_batch_that_fails_to_start_writes_nothing(card, run_cli, working_directory):
    initial_paths = set(working_directory.iterdir())
    assert run_cli("run", card, "--set", "tracks.lag=1").status == 2
    with ThreadPoolExecutor(1) as executor, pytest.raises(eventcone.UsageError, match="another shape"):
        camera = {"image_size": [100, 900], "fx": 100}
        eventcone.run(sorted(card.rglob("2*F.MP4")), config="site.yaml", camera=camera, executor=executor)
    assert set(working_directory.iterdir()) - initial_paths <= {working_directory / "__pycache__"}
