import csv
import io
import json
import subprocess
import sys
from datetime import datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from eventcone.cli import make_application
from eventcone_stages.errors import UsageError
from eventcone_stages.log import schema, statistics
from eventcone_stages.log.filters import parse_time_zone
from eventcone_stages.log.reader import Log, Query
from eventcone_stages.messages import Fix
from log.log_helpers import write_stream

NOON_S = datetime.fromisoformat("2026-05-01T12:00Z").timestamp()
UNSAFE_NAME = "=cmd|'x'; DROP TABLE events --,\x1b[2J"


def make_crossing(time_s, label="car", direction="in", kmh=36.0, zone="gate"):
    return time_s, "crossed", {"label": label, "zone": zone, "direction": direction, "speed_mps": kmh / 3.6}


@pytest.fixture(scope="module")
def log_directory(tmp_path_factory):
    """A gate observed 12:00-12:20 and 12:45-13:00, and a drive on the next day."""
    path = tmp_path_factory.mktemp("log") / "events.db"
    events = [make_crossing(10 * k, kmh=30 + k) for k in range(1, 21)]
    events += [make_crossing(899.9, "pedestrian", "out"), make_crossing(900), make_crossing(3000, zone=UNSAFE_NAME)]
    events += [(50 + k, "moved", {"label": "car", "zone": "west", "direction": end}) for k, end in enumerate("aab")]
    rules = {"lines": {"gate": {}, "unused": {}, UNSAFE_NAME: {}}}
    site = {"rules": rules, "latitude_deg": 52.5, "longitude_deg": 13.4}
    write_stream(path, "gate.mp4", events, start_s=NOON_S, observed=[(0, 1200), (2700, 3600)], **site)
    measurements = {"headway_s": 0.4, "headway_sigma_s": 0.1}
    drive = [(5, "short_headway", {"severity": 0.5, "measurements": measurements, "fix": Fix(-48.1, 11.5, 20, 0)})]
    write_stream(path, "drive.mp4", [*drive, (9, "low_ttc", {"severity": 0.9})], camera="front", start_s=NOON_S + 86400)
    return path.parent


def run_events(log_directory, *arguments):
    return CliRunner().invoke(make_application(), ["events", str(log_directory), *arguments], catch_exceptions=False).stdout


def query_rows(log_directory, *arguments):
    return [json.loads(line) for line in run_events(log_directory, *arguments, "--format", "jsonl").splitlines()]


@pytest.mark.parametrize(
    ("arguments", "expected_count"),
    [
        ([], 28),
        (["--type", "Crossed,low-ttc"], 24),
        (["--camera", "FRONT"], 2),
        (["--zone", "gate", "--class", "pedestrian"], 1),
        (["--zone", UNSAFE_NAME], 1),
        (["--severity", "severe"], 1),
        (["--since", "2026-05-01 12:15", "--until", "2026-05-01"], 2),
        (["--since", "2026-05-01 8:15", "--until", "2026-05-01T08:16", "--time-zone", "america/new york"], 1),
        (["--since", "2026-05-01T14:15+02:00"], 4),
        (["--until", "20"], 1),
    ],
)
def test_filters_select_matching_events(log_directory, arguments, expected_count):
    assert len(query_rows(log_directory, *arguments)) == expected_count


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--zone", "gait"], 'unknown zone "gait"'),
        (["--type", "crosed"], 'did you mean "crossed"'),
        (["--since", "01/05/2026"], "write it like"),
        (["--since", "2026-05-02", "--until", "2026-05-01"], "later than"),
        (["--counts", "--bin", "0min"], "not a duration"),
        (["--counts", "--speeds"], "choose one"),
        (["--time-zone", "Berlin/Europe"], "unknown time zone"),
        (["--out", "events.xlsx"], "end the name in"),
    ],
)
def test_invalid_option_raises_usage_error(log_directory, arguments, message):
    with pytest.raises(UsageError, match=message):
        run_events(log_directory, *arguments)


def test_table_sorts_by_severity_and_escapes_control_characters(log_directory):
    lines = run_events(log_directory, "--sort", "severity").splitlines()
    assert "0.90 severe" in lines[1]
    assert all(text in lines[2] for text in ("2026-05-02 12:00:05+00:00", "headway 0.4 +-0.1 s", "drive.mp4 at 0:05.0"))
    assert "\x1b" not in "".join(lines)


def test_csv_keeps_names_as_text_and_numbers_as_numbers(log_directory, tmp_path):
    run_events(log_directory, "--out", tmp_path / "all.CSV")
    table = list(csv.DictReader(io.StringIO((tmp_path / "all.CSV").read_text())))
    assert "'" + UNSAFE_NAME in {row["zone"] for row in table}
    assert (table[-2]["latitude_deg"], table[-2]["time"]) == ("-48.1", "2026-05-02T12:00:05.000+00:00")
    with pytest.raises(UsageError, match="exists"):
        run_events(log_directory, "--out", tmp_path / "all.CSV")


def test_geojson_uses_gps_or_camera_location(log_directory):
    features = json.loads(run_events(log_directory, "--format", "geojson"))["features"]
    coordinates = [feature["geometry"] and feature["geometry"]["coordinates"] for feature in features]
    assert (coordinates[0], coordinates[-2], coordinates[-1]) == ([13.4, 52.5], [11.5, -48.1], None)


def test_counts_distinguish_zero_from_unobserved(log_directory):
    rows = query_rows(log_directory, "--counts", "--zone", "gate,unused")

    def get_bins(*group):
        return [(row["count"], row["observed"]) for row in rows if (row["zone"], row["class"]) == group]

    assert get_bins("gate", "car") == [(20, 1), (1, 0.3333), (None, 0), (0, 1)]
    assert get_bins("gate", "pedestrian") == [(1, 1), (0, 0.3333), (None, 0), (0, 1)]
    assert get_bins("unused", "") == [(0, 1), (0, 0.3333), (None, 0), (0, 1)]
    assert rows[0]["start"] == "2026-05-01T12:00:00+00:00"


def test_bin_clipped_by_query_reports_partial_coverage(log_directory):
    [row] = query_rows(log_directory, "--counts", "--zone", "gate", "--class", "car", "--until", "2026-05-01 12:03")
    assert (row["count"], row["observed"]) == (17, 0.2)


def test_daily_bins_follow_daylight_saving_time(tmp_path):
    start_s = datetime.fromisoformat("2026-03-28T22:30Z").timestamp()  # Berlin's 29 March has 23 hours, from 23:00 UTC
    write_stream(
        tmp_path / "events.db",
        "a",
        [make_crossing(t) for t in (1799, 1800, 84599, 84600)],
        start_s=start_s,
        observed=[(84000, 85000)],
    )
    with Log(tmp_path) as log:
        rows = statistics.compute_counts(log, bin_s=86400, zone=parse_time_zone("Europe/Berlin"))
    assert [(row["start"][8:], row["count"]) for row in rows] == [
        ("28T00:00:00+01:00", 1),
        ("29T00:00:00+01:00", 2),
        ("30T00:00:00+02:00", 1),
    ]


@settings(max_examples=15)
@given(st.lists(st.floats(0, 599), max_size=30), st.integers(7, 4000), st.sampled_from([None, NOON_S + 0.5]))
def test_bins_sum_to_event_count_and_observed_time(tmp_path_factory, times_s, bin_s, start_s):
    path = tmp_path_factory.mktemp("bins") / "events.db"
    write_stream(path, "a", [make_crossing(t) for t in times_s], start_s=start_s, rules={"lines": {"gate": {}}})
    with Log(path) as log:
        rows = statistics.compute_counts(log, Query(), bin_s)
    assert sum(row["count"] for row in rows) == len(times_s)
    assert sum(row["observed"] for row in rows) * bin_s == pytest.approx(600, abs=1.5)


def test_movements_and_speeds_match_logged_events(log_directory):
    assert [(r["from"], r["to"], r["count"]) for r in query_rows(log_directory, "--movements")] == [
        ("west", "a", 2),
        ("west", "b", 1),
    ]
    [row] = query_rows(log_directory, "--speeds", "--zone", "gate", "--class", "car", "--until", "300")
    assert (row["direction"], row["count"], row["mean_kmh"], row["p85_kmh"]) == ("in", 20, 40.5, 47)


def test_binned_movements_are_observed_only_while_both_zones_are(tmp_path):
    moves = [(time_s, "moved", {"label": "car", "zone": "west", "direction": "east"}) for time_s in (5, 15, 70)]
    write_stream(tmp_path / "events.db", "a.mp4", moves, observed=[(0, 180)], rules={"zones": {"west": {}, "east": {}}})
    with schema.open_transaction(tmp_path / "events.db") as db:
        db.execute("UPDATE watched SET end_s = 90 WHERE zone = 'east'")
    rows = query_rows(tmp_path, "--movements", "--bin", "1min")
    assert {(row["from"], row["to"]) for row in rows} == {("west", "east")}
    assert [(row["start_s"], row["count"], row["observed"]) for row in rows] == [(0, 2, 1), (60, 1, 0.5), (120, None, 0)]
    assert (
        run_events(tmp_path, "--movements", "--bin", "1min", "--format", "csv").splitlines()[1]
        == "gate,,0,west,east,car,2,1.0,"
    )


def test_query_imports_no_heavy_library(log_directory):
    command = [sys.executable, "-X", "importtime", "-m", "eventcone", "events", log_directory, "--counts"]
    imported = {
        line.split("|")[-1].strip()
        for line in subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    }
    assert "sqlite3" in imported
    assert not imported & {"numpy", "cv2", "av"}


def test_default_log_is_the_latest_run_in_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "eventcone-out-2").mkdir()
    write_stream(tmp_path / "eventcone-out-2" / "events.db", "a", [make_crossing(1)])
    assert "crossed" in CliRunner().invoke(make_application(), ["events"], catch_exceptions=False).stdout
