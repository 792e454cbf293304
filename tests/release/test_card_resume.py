"""A card run that the release left unfinished resumes."""

import json
from pathlib import Path

import pytest

from release.cli_helpers import run_cli
from release.expectations import assert_contains, load_expected
from release.observations import read_events

OPTIONS = ["--camera", "front.camera.yaml", "--time-zone", "Europe/Berlin", "--set", "preview.max_pixels=20000"]
FINISHED_TRIPS = ("2026-05-01_08-00-00_front", "2026-05-01_08-00-00_rear")
UNFINISHED_TRIP = "2026-05-01_12-00-00_front"


def snapshot_results(output_directory, trip_names):
    """Return the content and modification time of each result file. The manifest and locks may be migrated."""
    paths = (path for name in trip_names for path in (output_directory / "trips" / name).rglob("*"))
    results = (path for path in paths if path.is_file() and path.stem != "trip")
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in results}


@pytest.mark.parametrize("lookup", ["named with --out", "found by input path"])
def test_resume_runs_only_the_unfinished_trip(lookup, copy_fixture, monkeypatch):
    monkeypatch.chdir(copy_fixture("card"))
    if lookup == "named with --out":
        output_directory, options = Path("output"), [*OPTIONS, "--out", "output"]
    else:
        output_directory, options = Path("output").rename("eventcone-out"), OPTIONS
        record_path = output_directory / "card.json"
        record_path.write_text(record_path.read_text().replace('"/media/card"', json.dumps(str(Path("card").resolve()))))
    finished_results = snapshot_results(output_directory, FINISHED_TRIPS)
    stored_events = load_expected("card-queries")["python"]
    assert [event["stream"] for event in stored_events] == [FINISHED_TRIPS[0], UNFINISHED_TRIP]

    run_cli("run", "card", *options)

    summary = json.loads((output_directory / "summary.json").read_text())
    assert [(trip["name"], trip["status"], trip["frames"]) for trip in summary["trips"]] == [
        (FINISHED_TRIPS[0], "done", 80),
        (FINISHED_TRIPS[1], "done", 80),
        (UNFINISHED_TRIP, "done", 75),
    ]
    assert (summary["status"], summary["frames"], summary["damage"]) == ("done", 235, [])
    assert summary["trip_counts"] == {"done": 1, "kept from before": 2}
    assert sorted(path.name for path in output_directory.glob("trips/*")) == [*FINISHED_TRIPS, UNFINISHED_TRIP]
    assert snapshot_results(output_directory, FINISHED_TRIPS) == finished_results

    kept_event, rerun_event = events = read_events(output_directory)
    assert_contains(kept_event, stored_events[0])
    assert (rerun_event["stream"], rerun_event["type"]) == (UNFINISHED_TRIP, "short_headway")
    assert rerun_event["id"] > stored_events[1]["id"]
    assert rerun_event["duration_s"] > stored_events[1]["duration_s"]
    assert all((output_directory / event[column]).is_file() for event in events for column in ("snapshot", "clip"))

    all_results = snapshot_results(output_directory, [*FINISHED_TRIPS, UNFINISHED_TRIP])
    run_cli("run", "card", *options)
    assert snapshot_results(output_directory, [*FINISHED_TRIPS, UNFINISHED_TRIP]) == all_results
    assert read_events(output_directory) == events


def test_resume_with_other_options_is_refused(copy_fixture, monkeypatch):
    monkeypatch.chdir(copy_fixture("card"))
    results = snapshot_results(Path("output"), [*FINISHED_TRIPS, UNFINISHED_TRIP])
    run_cli("run", "card", *OPTIONS, "--lag", 0, "--out", "output", expected_status=2)
    assert snapshot_results(Path("output"), [*FINISHED_TRIPS, UNFINISHED_TRIP]) == results
