"""A trip's call may be retried, or run on a machine that lacks the output directory."""

from pathlib import Path

import pytest
from filelock import FileLock

from eventcone.batch import manifest
from eventcone.batch.record import LOCK_FILE, RECORD_FILE
from eventcone.batch.worker import run_trip
from eventcone.runs.job import Job
from eventcone.runs.results import write_json, write_summary
from eventcone_stages.errors import InputError, UsageError

JOB = Job(inputs=(Path("never-opened.mp4"),))


@pytest.fixture
def trip_directory(tmp_path):
    (directory := tmp_path / "trips/noon").mkdir(parents=True)
    write_json(directory / RECORD_FILE, {"camera": "", "clips": {}})
    write_summary(directory, {"status": "done"})
    (directory / "tracks.jsonl").write_text("kept")
    return directory


def test_retried_call_keeps_finished_trip(trip_directory):
    run_trip(JOB, trip_directory, trip_directory / "stop")
    assert (trip_directory / "tracks.jsonl").read_text() == "kept"


def test_missing_trip_directory_raises_input_error_and_writes_nothing(tmp_path):
    with pytest.raises(InputError, match="under the same paths"):
        run_trip(JOB, tmp_path / "trips/noon", tmp_path / "stop")
    assert not list(tmp_path.iterdir())


def test_locked_trip_is_not_deleted(trip_directory, tmp_path, monkeypatch):
    monkeypatch.setattr(manifest, "LOCK_TIMEOUT_S", 0.1)
    with FileLock(trip_directory / LOCK_FILE), pytest.raises(UsageError, match="still writing"):
        manifest.TripManifest(tmp_path).delete_trip("noon")
    assert (trip_directory / "tracks.jsonl").exists()
