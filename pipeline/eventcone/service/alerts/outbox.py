"""The unsent alerts, in tables of the event log.

The log is the queue's input: a cursor marks the last processed event, and advances in the transaction that creates the
messages. A crash therefore neither loses nor duplicates an alert, and no camera ever waits for a receiver.
"""

import json
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import tzinfo
from pathlib import Path
from threading import Lock
from typing import NamedTuple

from eventcone.service.alerts.options import Alert
from eventcone_stages.log import schema
from eventcone_stages.log.export import to_export_row
from eventcone_stages.log.reader import COLUMNS, Row

VERSION = 1
"""The version of the JSON payload."""
BATCH_SIZE = 500
TABLES = """
CREATE TABLE IF NOT EXISTS outbox (
    number INTEGER PRIMARY KEY AUTOINCREMENT, alert TEXT NOT NULL, refusals INTEGER NOT NULL DEFAULT 0,
    clock_s REAL NOT NULL, id TEXT NOT NULL, body TEXT NOT NULL);
CREATE INDEX IF NOT EXISTS outbox_in_turn ON outbox (alert, refusals, number);
CREATE TABLE IF NOT EXISTS alerted (
    alert TEXT, camera TEXT, type TEXT, zone TEXT, clock_s REAL NOT NULL, PRIMARY KEY (alert, camera, type, zone));
CREATE TABLE IF NOT EXISTS alert_cursor (one INTEGER PRIMARY KEY CHECK (one = 1), event INTEGER NOT NULL);
INSERT OR IGNORE INTO alert_cursor SELECT 1, coalesce(max(id), 0) FROM events;
"""
_OMITTED_COLUMNS = ("stream", "frame", "time_s", "offset_s", "source", "clip", "clip_offset_s")


class AlertMessage(NamedTuple):
    """One alert, ready to be sent."""

    number: int
    id: str
    body: str
    rejection_count: int


class Outbox:
    """The persistent queue of alert messages. Thread-safe."""

    def __init__(self, path: Path, alerts: Mapping[str, Alert], zone: tzinfo) -> None:
        self._path, self._alerts, self._zone = path, alerts, zone
        self._db, self._lock = schema.open_to_write(path), Lock()
        with self._lock_database():
            self._db.executescript(TABLES + "PRAGMA synchronous = NORMAL;")

    def close(self) -> None:
        with self._lock:
            schema.close_write_connection(self._db)

    def get_last_event_id(self) -> int:
        with self._lock_database():
            return self._db.execute("SELECT coalesce(max(id), 0) FROM events").fetchall()[0][0]

    def collect_events(self, last_event_id: int) -> set[str]:
        """Enqueue messages for the events up to `last_event_id`. Return the names of the alerts that got any."""
        names: set[str] = set()
        columns = (*COLUMNS, "clock_s")
        sql = f"""SELECT {", ".join(columns)} FROM events WHERE id > (SELECT event FROM alert_cursor) AND id <= ?
                  ORDER BY id LIMIT {BATCH_SIZE}"""
        while True:
            with self._lock_database():
                if not (rows := self._db.execute(sql, [last_event_id]).fetchall()):
                    return names
                with schema.begin_transaction(self._db):
                    for event in (dict(zip(columns, row, strict=True)) for row in rows):
                        names |= {name for name, alert in self._alerts.items() if self._add_message(name, alert, event)}
                    self._db.execute("UPDATE alert_cursor SET event = ?", [rows[-1][0]])

    def list_queued(self, alert: str, after_number: int, limit: int) -> list[AlertMessage]:
        """Return up to `limit` messages of `alert` after `after_number` that were never rejected, oldest first."""
        return self._select_messages("refusals = 0 AND number > ? ORDER BY number LIMIT ?", alert, after_number, limit)

    def get_next_queued(self, alert: str) -> AlertMessage | None:
        """Return the oldest message of `alert` that was never rejected."""
        return next(iter(self.list_queued(alert, 0, 1)), None)

    def get_next_rejected(self, alert: str) -> AlertMessage | None:
        """Return the oldest of the rejected messages of `alert` that have the fewest rejections."""
        return next(iter(self._select_messages("refusals > 0 ORDER BY refusals, number LIMIT 1", alert)), None)

    def delete_message(self, message: AlertMessage) -> None:
        with self._lock_database():
            self._db.execute("DELETE FROM outbox WHERE number = ?", [message.number])

    def record_rejection(self, message: AlertMessage) -> None:
        with self._lock_database():
            self._db.execute("UPDATE outbox SET refusals = refusals + 1 WHERE number = ?", [message.number])

    def count_pending(self) -> dict[str, int]:
        with self._lock_database():
            counts = dict(self._db.execute("SELECT alert, count(*) FROM outbox GROUP BY alert").fetchall())
        return dict.fromkeys(self._alerts, 0) | counts

    @contextmanager
    def _lock_database(self) -> Iterator[None]:
        with self._lock, schema.translate_errors(self._path):
            yield

    def _select_messages(self, condition: str, alert: str, *values: int) -> list[AlertMessage]:
        sql = f"SELECT number, id, body, refusals FROM outbox WHERE alert = ? AND {condition}"
        with self._lock_database():
            return [AlertMessage(*row) for row in self._db.execute(sql, [alert, *values]).fetchall()]

    def _add_message(self, name: str, alert: Alert, event: Row) -> bool:
        if not alert.matches(event, self._zone) or (alert.cooldown_s and self._is_in_cooldown(name, alert, event)):
            return False
        key = str(uuid.uuid4())
        payload = to_export_row(event | {"measurements": json.loads(event["measurements"])}, self._zone)
        payload = {column: value for column, value in payload.items() if column not in (*_OMITTED_COLUMNS, "clock_s")}
        body = json.dumps({"version": VERSION, "id": key, "alert": name, "text": _format_text(event), "event": payload})
        schema.insert_row(self._db, "outbox", {"alert": name, "clock_s": event["clock_s"], "id": key, "body": body})
        return True

    def _is_in_cooldown(self, name: str, alert: Alert, event: Row) -> bool:
        """Compare event times, so that a backlog yields the same alerts as timely processing."""
        key = {"alert": name, **{column: event[column] for column in ("camera", "type", "zone")}}
        sql = f"SELECT clock_s FROM alerted WHERE {' AND '.join(f'{column} = :{column}' for column in key)}"
        if any(abs(event["clock_s"] - last_s) < alert.cooldown_s for (last_s,) in self._db.execute(sql, key).fetchall()):
            return True
        schema.insert_row(self._db, "alerted", key | {"clock_s": event["clock_s"]}, "REPLACE")
        return False


def _format_text(event: Row) -> str:
    """Return a human-readable summary of `event`; chat services display the field `text`."""
    words = " ".join(filter(None, (event["subclass"] or event["class"], event["type"].replace("_", " "), event["zone"])))
    return f"{event['camera']}: {words}" + (f" ({event['direction']})" if event["direction"] else "")
