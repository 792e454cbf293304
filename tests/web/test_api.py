"""The JSON API, the metrics and the command."""

import csv
import io
import json
import math
import random
import re
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families

from eventcone.cli.view import view
from eventcone.web import events, paging
from eventcone_stages.errors import InputError, UsageError
from eventcone_stages.log.merge import merge
from eventcone_stages.log.reader import Log, Query
from log.log_helpers import read_stored_events, write_stream
from web.view_helpers import MARKUP, START_S, Client, FakeCameras, make_jpeg, serve_view

TYPES, ZONES, CLASSES = ["crossed", "entered", "speeding"], ["a", "b"], ["car", "truck"]


@pytest.fixture(scope="module")
def two_camera_directory(tmp_path_factory):
    """A log of two cameras whose events are written out of order, with tied times and severities."""
    directory, choose = tmp_path_factory.mktemp("mixed"), random.Random(0).choice
    for camera in ("north", "south"):
        details = ({"zone": choose(ZONES), "label": choose(CLASSES), "speed_mps": choose([1, 2, 3])} for _ in range(60))
        rows = [(choose(range(8)), choose(TYPES), d | {"severity": choose([None, 0.2, 0.8])}) for d in details]
        write_stream(directory / "events.db", camera, rows, camera=camera, start_s=START_S, observed=((0, 9),))
    return directory


def make_subset_strategy(names):
    return st.lists(st.sampled_from(names), unique=True, max_size=2)


timestamps = st.none() | st.integers(START_S, START_S + 8)
queries = st.builds(
    Query,
    *map(make_subset_strategy, (TYPES, ["north", "south"])),
    st.sampled_from([(), (), (), ["north"]]),
    *map(make_subset_strategy, (ZONES, CLASSES)),
    timestamps,
    timestamps,
    st.sampled_from([None, None, None, 0.4]),
)


@pytest.mark.parametrize("sort", ["latest", "time", "severity", "id"])
@given(query=queries, limit=st.integers(1, 20))
def test_pages_contain_each_match_once_in_order(two_camera_directory, sort, query, limit):
    with Log(two_camera_directory) as log:
        expected = [event["id"] for event in log.events(query, "time" if sort == "id" else sort)]
        rows, cursor = paging.get_page(log, query, sort, limit)
        while cursor and (next_page := paging.get_page(log, query, sort, limit, cursor))[0]:
            rows, cursor = rows + next_page[0], next_page[1]
        assert [event["id"] for event in rows] == (sorted(expected) if sort == "id" else expected)
        assert paging.count_events(log, query) == log.count_events(query)


def test_page_cost_is_independent_of_log_size(tmp_path):
    def count_sqlite_steps(count):
        rows = [(k, "crossed", {"label": "truck" if k < 5 else "car"}) for k in range(count)]
        write_stream(path := tmp_path / f"{count}.db", "feed", rows, observed=((0, 1),))
        steps = []
        with Log(path) as log:
            log.db.set_progress_handler(lambda: steps.append(1), 10)
            for query in (Query(), Query(["crossed"]), Query(classes=["truck"]), Query(cameras=["gate"], until_s=1e6)):
                for sort, cursor in (("latest", None), ("latest", "20.0_21"), ("time", f"{count - 20}_0")):
                    paging.get_page(log, replace(query, since_s=0), sort, 10, cursor)
        return len(steps)

    assert count_sqlite_steps(3000) < 1.2 * count_sqlite_steps(300)


def test_id_cursor_returns_events_written_late(tmp_path):
    with serve_view(tmp_path, FakeCameras("gate")) as client:
        assert client.send_request("/api/events").status == 404 and not client.get_json("/api/site")["has_log"]
        write_stream(tmp_path / "events.db", "first", [(50, "crossed", {})])
        cursor = client.get_json("/api/events", sort="id")["next"]
        assert client.get_json("/api/events", sort="id", cursor=cursor) == {"events": [], "next": cursor}
        write_stream(tmp_path / "events.db", "second", [(10, "parked", {})])
        assert [event["type"] for event in client.get_json("/api/events", sort="id", cursor=cursor)["events"]] == ["parked"]


def test_routes_apply_filters_and_format_times_and_text(street_client):
    cars = street_client.get_json(
        "/api/events", type="Crossed", zone=MARKUP, sort="time", time_zone="+02:00", **{"class": "car"}
    )
    assert [event["time"][:19] for event in cars["events"]] == [f"2030-07-01T12:00:0{s}" for s in (1, 4, 7)]
    assert cars["events"][0]["text"]["measures"] == [["speed", "36 km/h"]] and cars["next"] is None
    filters = {"type": "crossed", "since": "2030-07-01T12:00:06", "time_zone": "Europe/Berlin"}
    assert street_client.get_json("/api/total", **filters) == {"total": 3}
    assert sum(row["count"] for row in street_client.get_json("/api/counts", type="crossed")["counts"]) == 5
    assert street_client.get_json("/api/speeds", type="crossed", **{"class": "car"})["speeds"][0]["p85_kmh"] == 36
    movements = street_client.get_json("/api/movements")["movements"]
    assert [(row["from"], row["to"], row["count"]) for row in movements] == [("east", "west", 2), ("west", "east", 3)]
    site = street_client.get_json("/api/site", browser_zone="Asia/Tokyo")
    assert (site["time_zone"], site["zones"]) == ("Europe/Berlin", [MARKUP, "east", "west"])


@pytest.mark.parametrize(
    ("query", "expected_message"),
    [
        ({"type": "crosed"}, 'type: unknown type "crosed"; did you mean "crossed"'),
        ({"typ": "crossed"}, "typ: Extra inputs"),
        ({"since": "soon"}, "since: cannot read"),
        ({"since": "2030-07-02", "until": "2030-07-01"}, 'until "2030-07-01" must be later than since "2030-07-02"'),
        ({"limit": 1001}, "limit: .*1000"),
        ({"time_zone": "Mars"}, "unknown time zone"),
        ({"stream": "x' OR 1=1 --"}, "no recording"),
        *(({"cursor": cursor}, "cursor: ") for cursor in ("x", "nan_1", f"1_{10**30}")),
    ],
)
def test_invalid_parameter_returns_400_with_cause(street_client, query, expected_message):
    response = street_client.send_request("/api/events", query)
    assert response.status == 400 and re.match(f".*{expected_message}", response.json["error"])


def test_counts_above_row_limit_are_rejected(tmp_path):
    write_stream(tmp_path / "events.db", "feed", [(1, "crossed", {})], start_s=START_S, observed=((86399, 86400),))
    with serve_view(tmp_path) as client:
        assert "50,000 rows" in client.send_request("/api/counts?bin=1s").json["error"]
        assert len(client.get_json("/api/counts", bin="1s", until=60)["counts"]) == 60
        assert len(client.get_json("/api/counts", bin="1h")["counts"]) == 24


@pytest.mark.parametrize("sort", ["time", "id"])
def test_csv_contains_every_page(street_client, street_directory, monkeypatch, sort):
    monkeypatch.setattr(events, "MAX_PAGE_SIZE", 7)
    rows = csv.DictReader(io.StringIO(street_client.send_request("/api/events.csv", {"sort": sort}).body.decode()))
    assert sorted(int(row["id"]) for row in rows) == sorted(event["id"] for event in read_stored_events(street_directory))


def test_batch_lists_trips_and_serves_clip_ranges(street_directory, tmp_path):
    trip = shutil.copytree(street_directory, tmp_path / "trips" / "a #1")
    merge(tmp_path / "events.db", trip)
    metadata = {"name": "clip.mp4", "folder": "trips/a #1", "video": {"time_zone_assumed": True}}
    (tmp_path / "summary.json").write_text(json.dumps({"trips": [metadata], "damage": ["b.mp4: empty"]}))
    with serve_view(tmp_path) as client:
        run, [event] = (client.get_json("/api/recordings"), client.get_json("/api/events", type="crossed", limit=1)["events"])
        assert run["damage"] == ["b.mp4: empty"] and client.get_json("/api/site")["time_zone_assumed"]
        assert client.send_request(run["recordings"][0]["calibration_url"]).body == (trip / "calibration.jpg").read_bytes()
        response = client.send_request(event["clip_url"], headers={"Range": "bytes=4-7"})
        assert (response.status, response.body, response.headers["Content-Type"]) == (206, b"ftyp", "video/mp4")
        (tmp_path / event["clip"]).unlink()
        assert client.send_request(event["clip_url"]).status == 404


def test_live_image_is_sent_only_when_etag_changes(tmp_path):
    with serve_view(tmp_path, cameras := FakeCameras(MARKUP)) as client:
        first = client.send_request("/api/picture", {"camera": MARKUP})
        assert first.body == cameras.views[MARKUP]
        statuses = []
        for cameras.views[MARKUP] in (first.body, make_jpeg(99), None):
            statuses.append(
                client.send_request("/api/picture", {"camera": MARKUP}, {"If-None-Match": first.headers["ETag"]}).status
            )
        assert statuses == [304, 200, 204] and client.send_request("/api/picture?camera=other").status == 404


def test_metrics_and_health_are_served_with_corrupt_log(two_camera_directory, tmp_path):
    def scrape_metrics():
        families = text_string_to_metric_families(client.send_request("/metrics").body.decode())
        return {(s.name.removeprefix("eventcone_"), *s.labels.values()): s.value for f in families for s in f.samples}

    special_name = 'a"b\\\n} 1'
    cameras = FakeCameras("north", special_name)
    cameras.states[special_name] |= {"state": "outage", "lag_s": math.nan}
    with serve_view(shutil.copytree(two_camera_directory, tmp_path / "out"), cameras) as client:
        metrics = scrape_metrics()
        assert (metrics["camera_up", "north"], metrics["camera_up", special_name]) == (1, 0)
        assert metrics["camera_lag_seconds", "north"] == 0.12 and ("camera_lag_seconds", special_name) not in metrics
        assert (metrics["camera_dropped_frames_total", "north"], metrics["alerts_waiting", "guard"]) == (20, 2)
        assert metrics["log_events", "south", "crossed"] == len(
            read_stored_events(two_camera_directory, Query(["crossed"], ["south"]))
        )
        (tmp_path / "out" / "events.db").write_bytes(b"not a log" * 1000)
        assert (scrape_metrics()["log_up",], scrape_metrics()["camera_up", "north"]) == (0, 1)
        assert client.send_request("/api/events").status == 503 and client.get_json("/api/site")["live"]
        health = client.get_json("/api/health")
        assert not health["ok"] and [camera["lag_s"] for camera in health["cameras"]] == [0.12, None]


def test_view_command_serves_until_sigterm(street_directory, monkeypatch):
    monkeypatch.delenv("EVENTCONE_TOKEN", raising=False)
    command = [sys.executable, "-m", "eventcone", "view", street_directory, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            client = Client(re.search(r"http://127\.0\.0\.1:\d+/", process.stdout.readline())[0])
            assert client.get_json("/api/total", type="crossed") == {"total": 5}
        finally:
            process.terminate()
        assert (process.communicate(timeout=60)[1], process.returncode) == ("", 0)


def test_view_command_reports_missing_results_and_token(tmp_path, monkeypatch):
    monkeypatch.setenv("EVENTCONE_TOKEN", "")
    with pytest.raises(InputError, match="no results here"):
        view(tmp_path)
    with pytest.raises(UsageError, match=r"token is required.*EVENTCONE_TOKEN"):
        view(tmp_path, host="0.0.0.0")
