"""The guards on every route that writes, and what a recount keeps."""

import os
import re
import shutil
import sqlite3
from contextlib import closing

import pytest

from eventcone.web import recounts
from eventcone.web.security import MAX_UPLOAD_BYTES, PURE_ROUTES, UPLOAD_ROUTE
from events.scripted_scenes import MIDLINE
from log.log_helpers import write_stream
from release.observations import FIXTURE_DIRECTORY
from web.view_helpers import TOKEN, serve_view

RULES = {"lines": {"gate": MIDLINE}}


def list_write_routes(client, headers=None):
    """Return (method, path) of each route in the API's schema that is neither a read nor a pure computation."""
    paths = client.send_request("/api/openapi.json", headers=headers).json["paths"]
    routes = [(method.upper(), re.sub(r"\{\w+\}", "1", path)) for path, methods in paths.items() for method in methods]
    return [(method, path) for method, path in routes if method != "GET" and path not in PURE_ROUTES]


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file() and ".db-" not in path.name}


def count_crossings(client):
    return client.get_json("/api/total", type="crossed")["total"]


@pytest.mark.parametrize(
    ("options", "headers", "expected_status"),
    [
        ({"read_only": True}, {}, 403),
        ({"token": TOKEN}, {}, 401),
        ({}, {"Origin": "http://other.example"}, 403),
        ({}, {"Origin": "null"}, 403),
        ({}, {"Sec-Fetch-Site": "same-site"}, 403),
        ({}, {"Host": "other.example"}, 403),
        ({}, {"X-Forwarded-For": "192.0.2.1"}, 403),
    ],
)
def test_every_write_is_guarded(recording_directory, options, headers, expected_status):
    files = read_files(recording_directory)
    with serve_view(recording_directory, **options) as client:
        routes = list_write_routes(client, {"Authorization": f"Bearer {TOKEN}"})
        statuses = [client.send_request(path, {"name": "road.mp4"}, headers, RULES, method).status for method, path in routes]
    assert statuses == [expected_status] * 8 and read_files(recording_directory) == files


@pytest.mark.parametrize("content_type", ["text/plain", "application/x-www-form-urlencoded", "multipart/form-data", ""])
def test_bodies_that_a_form_can_send_are_refused(street_client, content_type):
    paths = [path for method, path in list_write_routes(street_client) if method == "POST"]
    assert {street_client.send_request(path, None, {"Content-Type": content_type}, RULES).status for path in paths} == {415}


def test_upload_over_the_limit_is_refused_unread(street_client):
    response = street_client.send_request(UPLOAD_ROUTE, None, {"Content-Length": MAX_UPLOAD_BYTES + 1}, method="POST")
    assert response.status == 413 and "20,000,000 bytes" in response.json["error"]


def test_recounts_stack_survive_a_restart_and_keep_earlier_files(recording_directory):
    files = read_files(recording_directory)
    with serve_view(recording_directory) as client:
        client.run_task("/api/apply/rules", RULES, name="road.mp4")
        client.run_task("/api/apply/rules", {"lines": {"gate": MIDLINE, "twin": MIDLINE}}, name="road.mp4")
    with serve_view(recording_directory) as client:
        counts = [count_crossings(client)]
        for _ in range(2):
            assert client.send_request("/api/apply", method="DELETE").status == 200
            counts.append(count_crossings(client))
        assert "no applied change" in client.send_request("/api/apply", method="DELETE").json["error"]
    assert counts == [6, 3, 0] and files.items() <= read_files(recording_directory).items()
    assert (recording_directory / "replay-2/events.db").is_file()


def test_failure_while_storing_a_recount_keeps_the_previous_one(recording_directory, monkeypatch):
    def fail_to_sync(descriptor):
        raise OSError(28, "No space left on device")

    def recount_then_fail(*arguments, **options):
        directory = recount(*arguments, **options)
        monkeypatch.setattr(os, "fsync", fail_to_sync)
        return directory

    with serve_view(recording_directory) as client:
        client.run_task("/api/apply/rules", RULES, name="road.mp4")
        recount = recounts.recount
        monkeypatch.setattr(recounts, "recount", recount_then_fail)
        assert "No space left on device" in client.run_task("/api/apply/rules", {}, name="road.mp4")["error"]
        assert count_crossings(client) == 3


def test_recount_does_not_hide_recordings_that_were_added_later(recording_directory):
    with serve_view(recording_directory) as client:
        client.run_task("/api/apply/rules", RULES, name="road.mp4")
        write_stream(recording_directory / "events.db", "later", [(1, "parked", {})])
        assert client.get_json("/api/total", type="parked") == {"total": 1} and client.get_json("/api/site")["is_recount_stale"]
        assert list(client.get_json("/api/drawing", name="road.mp4")["lines"]) == ["gate"]


def test_replay_directory_has_its_parents_still_and_a_whole_configuration(recording_directory):
    with serve_view(recording_directory) as client:
        client.run_task("/api/apply/rules", RULES, name="road.mp4")
        still = client.send_request("/api/drawing/still", {"name": "road.mp4"}).body
    with serve_view(recording_directory / "replay-1") as client:
        assert client.send_request("/api/drawing/still", {"name": "road.mp4"}).body == still
        assert client.send_request("/api/drawing/rules", {"name": "road.mp4"}, body=RULES).json["for"] == "run"
        events = client.get_json("/api/events")["events"]
        assert {client.send_request(event["snapshot_url"]).body[:2] for event in events} == {b"\xff\xd8"}


def test_blurred_recording_is_exported_only_redacted(recording_directory):
    with closing(sqlite3.connect(recording_directory / "events.db")) as db, db:
        db.execute("UPDATE streams SET blurred = 1")
    with serve_view(recording_directory) as client:
        assert client.send_request("/api/exports", body={"event": 1, "redact": False}).status == 403


@pytest.mark.parametrize(
    ("path", "body", "expected_message"),
    [
        ("/api/apply/rules?name=other", RULES, "no fixed camera's recording"),
        ("/api/apply/rules?name=road.mp4", {"lines": {"a": {"points": [[0, 0]]}}}, "two different points"),
        ("/api/apply/camera?name=road.mp4", {"image_size": [640, 360]}, "at least 4"),
        ("/api/corrections", {"action": "delete", "event": 1}, "delete"),
        ("/api/corrections", {"action": "reclassify", "event": 1, "class": "buss"}, "bus"),
        ("/api/exports", {"stream": "other"}, "no recording of this name"),
    ],
)
def test_invalid_write_names_its_cause_and_changes_nothing(recording_directory, path, body, expected_message):
    files = read_files(recording_directory)
    with serve_view(recording_directory) as client:
        assert expected_message in client.send_request(path, body=body).json["error"]
    assert read_files(recording_directory) == files


def test_version_1_directory_takes_a_recount_and_a_correction(tmp_path):
    directory = shutil.copytree(FIXTURE_DIRECTORY / "fixed/output", tmp_path / "out")
    original_log = (directory / "events.db").read_bytes()
    with serve_view(directory) as client:
        name, crossing_count = client.get_json("/api/recordings")["recordings"][0]["name"], count_crossings(client)
        event = client.get_json("/api/events", type="crossed")["events"][0]
        assert client.send_request("/api/corrections", body={"action": "reject", "event": event["id"]}).status == 201
        assert not client.run_task("/api/apply/rules", client.get_json("/api/drawing", name=name), name=name)["error"]
        assert count_crossings(client) == crossing_count - 1
    assert (directory / "events.db").read_bytes() == original_log
