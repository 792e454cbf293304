"""Delivery order and timing after a receiver fails."""

import json
import sqlite3
import time
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pytest

from eventcone.service.alerts import worker
from eventcone.service.alerts.dispatcher import Dispatcher
from eventcone.service.alerts.options import Alert
from eventcone.service.alerts.senders import parse_retry_after
from eventcone_stages.core import backoff
from live_servers import Broker, wait_until

NEVER_S = 3600.0
"""A delay longer than any test."""


class WebhookServer(HTTPServer):
    """Responds with `get_status(event)` and `response_headers`. For a status of None it closes the connection."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), WebhookHandler)
        self.get_status, self.response_headers = lambda event: 200, {}
        self.attempted_ids, self.attempt_times_s, self.delivered_ids = [], [], []
        Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()


class WebhookHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        event = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["event"]
        self.server.attempt_times_s.append(time.monotonic())
        status = self.server.get_status(event)
        self.server.attempted_ids.append(event["id"])
        if status == 200:
            self.server.delivered_ids.append(event["id"])
        if status is not None:
            with suppress(OSError):
                self.send_response_only(status)
                for name, value in self.server.response_headers.items():
                    self.send_header(name, value)
                self.end_headers()


@pytest.fixture
def webhook():
    with WebhookServer() as server:
        yield server
        server.shutdown()


@pytest.fixture
def start_dispatcher(tmp_path, webhook, defer_close, monkeypatch):
    monkeypatch.setattr(backoff, "INITIAL_BACKOFF_S", 0.01)
    monkeypatch.setattr(backoff, "MAX_BACKOFF_S", 0.05)

    def start(**receiver):
        alert = Alert(**(receiver or {"webhook": f"http://127.0.0.1:{webhook.server_port}"}))
        return defer_close(Dispatcher(tmp_path / "events.db", {"all": alert}, "UTC"))

    return start


def enqueue_events(dispatcher):
    dispatcher.collect_events()
    dispatcher.collect_events()


def wait_for_outbox_size(dispatcher, expected_size):
    wait_until(lambda: dispatcher.get_counts()["outbox"]["all"] == expected_size)


@pytest.mark.parametrize(
    ("header", "expected_s"),
    [
        ("120", 120),
        (" 1.5 ", 1.5),
        ("Thu, 01 Jan 1970 00:18:40 GMT", 120),
        ("Thu Jan  1 00:18:40 1970", 120),
        ("Thu, 01 Jan 1970 00:00:00 GMT", 0),
        *((header, 0) for header in ("", "-5", "nan", "soon", "Thu, 99 Jan 1970 00:00:00 GMT")),
    ],
)
def test_parse_retry_after(header, expected_s):
    assert parse_retry_after(header, now_s=1000.0) == expected_s


@pytest.mark.parametrize(("status", "header"), [(429, "0.4"), (503, "0.4"), (500, "0.4"), (429, "86400")])
def test_retry_after_delays_all_alerts_up_to_cap(start_dispatcher, webhook, write_event, monkeypatch, status, header):
    monkeypatch.setattr(worker, "MAX_RETRY_AFTER_S", 0.5)
    webhook.get_status = lambda event: 200 if webhook.attempted_ids else status
    webhook.response_headers = {"Retry-After": header}
    dispatcher, event_ids = start_dispatcher(), [write_event()]
    enqueue_events(dispatcher)
    wait_until(lambda: webhook.attempted_ids)
    event_ids.append(write_event())
    enqueue_events(dispatcher)
    wait_for_outbox_size(dispatcher, 0)
    assert webhook.delivered_ids == event_ids
    assert webhook.attempt_times_s[1] - webhook.attempt_times_s[0] >= 0.4


def test_shutdown_sends_nothing_during_retry_after(tmp_path, webhook, write_event):
    webhook.get_status, webhook.response_headers = lambda event: 429, {"Retry-After": "120"}
    alerts = {"all": Alert(webhook=f"http://127.0.0.1:{webhook.server_port}")}
    with closing(Dispatcher(tmp_path / "events.db", alerts, "UTC")) as dispatcher:
        event_id = write_event()
        enqueue_events(dispatcher)
        wait_until(lambda: dispatcher.get_counts()["alerts_failed"]["all"])
    assert webhook.attempted_ids == [event_id]


@pytest.mark.parametrize("status", [409, 500, 502, 403, None])
@pytest.mark.parametrize("failing_count", [1, 12])
def test_failing_alerts_are_kept_and_block_no_others(start_dispatcher, webhook, write_event, status, failing_count):
    webhook.get_status = lambda event: status if event["type"] == "left" else 200
    dispatcher = start_dispatcher()
    failing_ids, other_ids = [write_event("left") for _ in range(failing_count)], [write_event() for _ in range(36)]
    enqueue_events(dispatcher)
    wait_for_outbox_size(dispatcher, failing_count)
    assert webhook.delivered_ids == other_ids
    webhook.get_status = lambda event: 200
    wait_for_outbox_size(dispatcher, 0)
    assert sorted(webhook.delivered_ids) == failing_ids + other_ids


def test_order_is_kept_when_every_alert_fails_with_500(start_dispatcher, webhook, write_event):
    dispatcher, event_ids = start_dispatcher(), [write_event() for _ in range(5)]

    def get_status(event):
        """The receiver recovers during a backoff delay, that is, before an attempt at the oldest alert."""
        is_recovered = webhook.delivered_ids or (len(webhook.attempted_ids) > 20 and event["id"] == event_ids[0])
        return 200 if is_recovered else 500

    webhook.get_status = get_status
    enqueue_events(dispatcher)
    wait_for_outbox_size(dispatcher, 0)
    assert webhook.delivered_ids == event_ids


@pytest.mark.parametrize(("status", "attempt_count"), [(422, 2), (500, worker.FAILURES_BEFORE_PROBE)])
def test_new_alert_skips_the_backoff_of_a_failing_one(
    start_dispatcher, webhook, write_event, monkeypatch, status, attempt_count
):
    def increase_delay(self):
        return NEVER_S if len(webhook.attempted_ids) >= attempt_count else 0.01

    monkeypatch.setattr(backoff.Backoff, "increase_delay", increase_delay)
    webhook.get_status = lambda event: status if event["type"] == "left" else 200
    dispatcher = start_dispatcher()
    write_event("left")
    enqueue_events(dispatcher)
    wait_until(lambda: dispatcher.get_counts()["alerts_failed"]["all"] >= attempt_count)
    new_id = write_event()
    enqueue_events(dispatcher)
    wait_for_outbox_size(dispatcher, 1)
    assert webhook.delivered_ids == [new_id]


@pytest.mark.parametrize("limit_option", ["message_size_limit", "max_packet_size"])
def test_oversized_mqtt_message_does_not_block_the_rest(
    start_dispatcher, write_event, defer_close, require_programs, tmp_path, limit_option
):
    require_programs("mosquitto")
    broker = defer_close(Broker(tmp_path, f"{limit_option} 2000\n"))
    dispatcher = start_dispatcher(mqtt=f"mqtt://127.0.0.1:{broker.port}")
    write_event(zone="z" * 2000), write_event(), write_event()
    enqueue_events(dispatcher)
    wait_until(lambda: dispatcher.get_counts()["alerts_sent"]["all"] == 2)
    assert dispatcher.get_counts()["outbox"] == {"all": 1}


def test_old_outbox_is_delivered_and_unknown_names_are_logged(start_dispatcher, webhook, write_event, tmp_path, caplog):
    event_id = write_event()
    rows = [("all", 7, 101), ("all", 0, 102), ("all", 0, 103), ("renamed", 0, 104)]
    with closing(sqlite3.connect(tmp_path / "events.db")) as db, db:
        db.executescript("""
            CREATE TABLE outbox (
                number INTEGER PRIMARY KEY AUTOINCREMENT, alert TEXT NOT NULL, refusals INTEGER NOT NULL DEFAULT 0,
                clock_s REAL NOT NULL, id TEXT NOT NULL, body TEXT NOT NULL);
            CREATE INDEX outbox_in_turn ON outbox (alert, refusals, number);
            CREATE TABLE alert_cursor (one INTEGER PRIMARY KEY CHECK (one = 1), event INTEGER NOT NULL);
            INSERT INTO alert_cursor VALUES (1, 0)""")
        sql = "INSERT INTO outbox VALUES (NULL, ?, ?, 0, 'id', json_object('event', json_object('id', ?)))"
        db.executemany(sql, rows)
    dispatcher = start_dispatcher()
    wait_for_outbox_size(dispatcher, 0)
    dispatcher.collect_events()
    wait_for_outbox_size(dispatcher, 0)
    assert webhook.delivered_ids == [102, 103, 101, event_id]
    assert dispatcher.get_counts()["outbox"] == {"all": 0, "renamed": 1}
    assert "alert renamed is not in the site's file, but has 1 unsent" in caplog.text
