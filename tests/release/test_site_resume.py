"""A site that the release stopped with undelivered alerts continues."""

import json
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import pytest
import yaml

from live_servers import WebServer
from release.cli_helpers import start_cli
from release.expectations import assert_contains, load_expected
from release.observations import FIXTURE_DIRECTORY, read_events

STORED_DIRECTORY = FIXTURE_DIRECTORY / "site/eventcone-site"


def query_stored_log(sql):
    with closing(sqlite3.connect(f"{(STORED_DIRECTORY / 'events.db').as_uri()}?immutable=1", uri=True)) as database:
        return database.execute(sql).fetchall()


@pytest.fixture(scope="module")
def resumed_site(tmp_path_factory):
    """The site after it has been served until a new track was alerted and the outbox was empty."""
    directory = (FIXTURE_DIRECTORY / "site").copy(tmp_path_factory.mktemp("resumed") / "site")
    stored_events = load_expected("site-queries")["python"]
    last_event_id = max(event["id"] for event in stored_events)
    with closing(WebServer()) as webhook, pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("ALERT_URL", webhook.url)
        with start_cli("serve", directory / "site.yaml") as service:
            service.wait_until(
                lambda: any(item["alert"] == "arrivals" and item["event"]["id"] > last_event_id for item in webhook.alerts)
            )
            service.wait_until(lambda: not any(json.loads(service.fetch("api/health"))["outbox"].values()))
    events = read_events(directory / "eventcone-site")
    return SimpleNamespace(
        output_directory=directory / "eventcone-site",
        webhook=webhook,
        last_event_id=last_event_id,
        old_events=[event for event in events if event["id"] <= last_event_id],
        new_events=[event for event in events if event["id"] > last_event_id],
    )


def test_waiting_alerts_are_delivered_once_in_order_and_unchanged(resumed_site):
    waiting = [json.loads(body) for (body,) in query_stored_log("SELECT body FROM outbox ORDER BY number")]
    assert {alert["alert"] for alert in waiting} == {"arrivals", "crossings", "outages"}
    delivered = [alert for alert in resumed_site.webhook.alerts if alert["event"]["id"] <= resumed_site.last_event_id]
    # Order is defined only within one alert name, and the sort is stable.
    assert sorted(delivered, key=lambda alert: alert["alert"]) == sorted(waiting, key=lambda alert: alert["alert"])
    idempotency_keys = {headers["Idempotency-Key"] for _, headers in resumed_site.webhook.requests}
    assert {alert["id"] for alert in waiting} <= idempotency_keys


def test_stored_events_and_media_are_kept(resumed_site):
    assert_contains(resumed_site.old_events, load_expected("site-queries")["python"])
    media_paths = {event[column] for event in resumed_site.old_events for column in ("snapshot", "clip")} - {None}
    assert media_paths
    for path in media_paths:
        assert (resumed_site.output_directory / path).read_bytes() == (STORED_DIRECTORY / path).read_bytes()


def test_track_ids_continue_and_the_outage_ends(resumed_site):
    [(last_track_id,)] = query_stored_log("SELECT last_track FROM cameras")
    assert min(event["track"] for event in resumed_site.new_events if event["track"]) > last_track_id > 0
    assert [event["type"] for event in resumed_site.new_events].count("restored") == 1


def test_the_stored_camera_gives_metres_from_the_first_event(resumed_site):
    first_stored, first_new = (
        next(event for event in events if event["type"] == "appeared")
        for events in (resumed_site.old_events, resumed_site.new_events)
    )
    assert first_stored["z_m"] is None, "the release started without a camera estimate"
    assert first_new["z_m"] is not None
    stored, current = (
        yaml.safe_load((directory / "cameras/gate/camera.yaml").read_text())
        for directory in (STORED_DIRECTORY, resumed_site.output_directory)
    )
    assert current["origins"]["height"] == "estimated"
    assert current["height_m"] == pytest.approx(stored["height_m"], abs=stored["height_sigma_m"])
