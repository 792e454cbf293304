import json
from datetime import datetime
from threading import Event

import pytest
from paho.mqtt.client import CallbackAPIVersion, Client

from eventcone.service.alerts.dispatcher import Dispatcher
from eventcone.service.alerts.options import Alert
from live_servers import Broker, WebServer, wait_until


@pytest.fixture
def restart_dispatcher(tmp_path):
    dispatchers = []

    def start(**alerts):
        while dispatchers:
            dispatchers.pop().close()
        parsed = {name: Alert(**options) for name, options in alerts.items()}
        dispatchers.append(Dispatcher(tmp_path / "events.db", parsed, "Europe/Berlin"))
        return dispatchers[0]

    yield start
    dispatchers.pop().close()


def drain_outbox(dispatcher):
    dispatcher.collect_events()
    dispatcher.collect_events()
    wait_until(lambda: not any(dispatcher.get_counts()["outbox"].values()))


def get_event_ids(webhook, name):
    return [alert["event"]["id"] for alert in webhook.alerts if alert["alert"] == name]


def test_alerts_apply_filters_schedules_and_cooldowns(restart_dispatcher, write_event, defer_close):
    webhook = defer_close(WebServer())
    write_event()  # History is not sent to a new alert.
    filters = {
        "people": {"types": ["Crossed"], "classes": ["pedestrian"], "zones": ["Front door"], "directions": ["in"]},
        "yard": {"cameras": ["yard"]},
        "severe": {"severity": "severe"},
        "night": {"schedule": ["mon-fri 22:00-06:00"]},
        "limited": {"types": ["crossed"], "cooldown_s": 60},
    }
    dispatcher = restart_dispatcher(**{name: {"webhook": webhook.url} | options for name, options in filters.items()})
    noon_s, night_s = (datetime.fromisoformat(f"2026-07-03T{time}+02:00").timestamp() for time in ("12:00", "22:01"))
    person = write_event("crossed", noon_s, label="pedestrian", zone="front door", direction="in")
    write_event("crossed", noon_s + 30, label="pedestrian", zone="front door", direction="out")
    car = write_event("crossed", noon_s + 61, label="car", zone="front door", direction="in")
    other = write_event("crossed", noon_s + 62, "yard", label="car", zone="front door")
    write_event("speeding", noon_s, severity=0.5)
    late = write_event("speeding", night_s, severity=0.8)
    drain_outbox(dispatcher)
    expected = {"people": [person], "yard": [other], "severe": [late], "night": [late], "limited": [person, car, other]}
    assert {name: get_event_ids(webhook, name) for name in filters} == expected
    alert = next(alert for alert in webhook.alerts if alert["alert"] == "people")
    assert alert["text"] == "gate: pedestrian crossed front door (in)"
    assert alert["event"]["time"] == "2026-07-03T12:00:00.000+02:00"


def test_alerts_keep_ids_across_failures_and_restart(restart_dispatcher, write_event, defer_close, caplog):
    webhook, attempted_ids = defer_close(WebServer()), []
    webhook.status = lambda alert: attempted_ids.append(alert["id"]) or 302
    alert = {"webhook": webhook.url.replace("//", "//me:s3@cret@") + "/s3cret?a=b", "headers": {"x-key": "k"}}
    dispatcher, ids = restart_dispatcher(all=alert), [write_event() for _ in range(3)]
    wait_until(lambda: dispatcher.collect_events() or attempted_ids)
    assert dispatcher.get_counts()["outbox"] == {"all": 3}
    dispatcher = restart_dispatcher(all=alert)
    ids.append(write_event())
    webhook.status = lambda alert: 200
    drain_outbox(dispatcher)
    assert get_event_ids(webhook, "all") == ids
    assert set(attempted_ids) == {webhook.alerts[0]["id"]}
    path, headers = webhook.requests[-1]
    sent = path, headers["X-Key"], headers["Authorization"], headers["Idempotency-Key"]
    assert sent == ("/s3cret?a=b", "k", "Basic bWU6czNAY3JldA==", webhook.alerts[-1]["id"])
    assert "status 302" in caplog.text and "cret" not in caplog.text


def test_blocked_receiver_or_rejected_alert_delays_no_others(restart_dispatcher, write_event, defer_close):
    blocked, selective, released = defer_close(WebServer()), defer_close(WebServer()), Event()
    blocked.status = lambda alert: released.wait(60) and 200
    selective.status = lambda alert: 400 if alert["event"]["type"] == "left" and not released.is_set() else 200
    dispatcher = restart_dispatcher(blocked={"webhook": blocked.url}, selective={"webhook": selective.url})
    rejected_id, accepted_id = write_event("left"), write_event()
    wait_until(lambda: dispatcher.collect_events() or selective.alerts)
    assert (get_event_ids(selective, "selective"), blocked.alerts) == ([accepted_id], [])
    released.set()
    drain_outbox(dispatcher)
    assert (get_event_ids(selective, "selective"), get_event_ids(blocked, "blocked")) == (
        [accepted_id, rejected_id],
        [rejected_id, accepted_id],
    )


def subscribe_client(broker, received):
    client, ready = Client(CallbackAPIVersion.VERSION2), Event()
    client.on_message = lambda _client, _data, message: received.append((message.topic, json.loads(message.payload)))
    client.on_subscribe = lambda *_: ready.set()
    client.connect("127.0.0.1", broker.port)
    client.subscribe("site/#", 1)
    wait_until(lambda: client.loop(0.05) or ready.is_set())
    return client


def test_mqtt_keeps_undelivered_alerts(restart_dispatcher, write_event, defer_close, require_programs, tmp_path, caplog):
    require_programs("mosquitto")
    (tmp_path / "rules").write_text("topic readwrite site/#\n")
    broker, received = defer_close(Broker(tmp_path, f"acl_file {tmp_path / 'rules'}\n")), []
    broker.close()
    broker_url = f"mqtt://127.0.0.1:{broker.port}"
    dispatcher, ids = restart_dispatcher(gate={"mqtt": f"{broker_url}/site/gate"}), [write_event(), write_event()]
    wait_until(lambda: dispatcher.collect_events() or dispatcher.get_counts()["alerts_failed"]["gate"])
    restart_dispatcher()
    broker.start()
    client = subscribe_client(broker, received)
    dispatcher = restart_dispatcher(gate={"mqtt": f"{broker_url}/elsewhere"})
    wait_until(lambda: "Not authorized" in caplog.text)
    assert dispatcher.get_counts()["outbox"] == {"gate": 2}
    drain_outbox(restart_dispatcher(gate={"mqtt": f"{broker_url}/site/gate"}))
    wait_until(lambda: client.loop(0.05) or len(received) == 2)
    client.disconnect()
    assert [(topic, alert["event"]["id"]) for topic, alert in received] == [("site/gate", event_id) for event_id in ids]


def test_alerts_filter_by_subclass(restart_dispatcher, write_event, defer_close):
    webhook, filters = defer_close(WebServer()), {"buses": "Bus", "heavy": "truck", "lorries": "truck/truck"}
    dispatcher = restart_dispatcher(**{name: {"webhook": webhook.url, "classes": [value]} for name, value in filters.items()})
    bus, truck, undecided = (write_event("crossed", label="truck", subclass=name) for name in ("bus", "truck", ""))
    drain_outbox(dispatcher)
    expected = {"buses": [bus], "heavy": [bus, truck, undecided], "lorries": [truck]}
    assert {name: get_event_ids(webhook, name) for name in filters} == expected
    alert = next(alert for alert in webhook.alerts if alert["alert"] == "buses")
    assert (alert["text"], alert["event"]["subclass"]) == ("gate: bus crossed", "bus")
