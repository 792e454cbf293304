import csv
import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

import eventcone
from report.report_helpers import make_street_rules, make_street_scene, write_scene_log
from web.view_helpers import serve_view


def test_imperial_run_displays_mph_and_stores_si(run_cli, drive, working_directory):
    result = run_cli("run", drive.video, *drive.flags, "--units", "imperial", "--out", "out")
    assert result.status == 0 and "Quality         good, 100% of the time had a usable image" in result.out
    assert "distance 0.02 mi" in result.out and "top speed 22 +- 1 mph" in result.out and "height 4.6 ft" in result.out
    directory = working_directory / "out"
    summary = json.loads((directory / "summary.json").read_text())
    assert summary["drive"]["distance_m"] == pytest.approx(29) and summary["camera"]["height"]["value"] == 1.4
    rows = list(csv.DictReader((directory / "ego.csv").read_text().splitlines()))
    assert len(rows) == 30 and float(rows[10]["speed_mps"]) == pytest.approx(10)
    assert run_cli("replay", "out").status == 0
    for path in (directory / "report.html", directory / "replay-1/report.html"):
        assert "incidents per 100 mi" in path.read_text() and "Quality: good" in path.read_text()
    for options, expected_text in (({}, "22 ± 1 mph"), ({"units": "metric"}, "36 ± 1 km/h")):
        with serve_view(directory, **options) as client:
            body = client.get_json("/api/recordings")
        assert body["quality"]["verdict"] == "good" and body["recordings"][0]["text"]["drive"]["top speed"] == expected_text


def test_card_resumes_with_other_units(drive, tmp_path):
    (tmp_path / "card").mkdir()
    shutil.copy(drive.video, tmp_path / "card/van7_20300131_080000.mp4")
    options = {"out": tmp_path / "out", "preview": False, **drive.recorded}
    with ThreadPoolExecutor(1) as executor:
        first = eventcone.run(tmp_path / "card", executor=executor, **options)
        second = eventcone.run(tmp_path / "card", executor=executor, units="imperial", **options)
    assert second["trip_counts"] == {"kept from before": 1} and "100 mi" in (tmp_path / "out/report.html").read_text()
    assert first["quality"] == second["quality"] == second["trips"][0]["quality"] and first["quality"]["verdict"] == "good"
    assert second["trips"][0]["vehicle_label"] == "van7" and (tmp_path / "out/ego.csv").exists()


def test_event_tables_are_converted_and_exports_are_not(run_cli, working_directory):
    write_scene_log(working_directory / "out", make_street_scene(), make_street_rules(), snapshots=["none"], clips=["none"])
    table = run_cli("events", "out", "--type", "speeding", "--units", "imperial").out
    assert "speed 22.4 mph" in table and "limit 12.4 mph" in table and "km" not in table
    speeds = run_cli("events", "out", "--speeds", "--units", "imperial").out
    assert "mean_mph" in speeds and "22.4" in speeds
    export = ("events", "out", "--speeds", "--format", "csv")
    assert run_cli(*export, "--units", "imperial").out == run_cli(*export).out
    with serve_view(working_directory / "out", units="imperial") as client:
        event = client.get_json("/api/events", type="speeding")["events"][0]
    assert ["limit", "12 mph"] in event["text"]["measures"] and event["measurements"]["limit_kmh"] == 20


def test_unknown_units_are_a_usage_error(run_cli, drive, working_directory):
    assert run_cli("run", drive.video, "--units", "feet").status == 2
    with pytest.raises(eventcone.UsageError, match="units: expected metric or imperial; got 'feet'"):
        eventcone.run(drive.video, units="feet")
    assert not list(working_directory.iterdir())
