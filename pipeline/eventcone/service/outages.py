"""Logs the intervals in which a camera was not observed: `outage` at the start, and `restored` at the end."""

import time
from collections import deque
from datetime import UTC, datetime
from itertools import takewhile
from pathlib import Path

from eventcone_stages.log.reader import Log
from eventcone_stages.log.writer import LogWriter
from eventcone_stages.messages import Events, Stamp
from eventcone_stages.messages.events import Event

SERVICE_REASONS = SERVICE_DOWN_REASON, SERVICE_STOPPED_REASON = "the service was down", "the service was stopped"
MAX_PENDING_EVENTS = 10_000
"""The maximum number of events buffered in memory while the disk is full."""


class OutageRecorder:
    """Buffers one camera's outage events from any thread; `flush()` writes them to a separate stream."""

    def __init__(self, path: Path, camera: str, source: str) -> None:
        self._camera, self._source, self._origin_s = camera, source, time.time()
        self._writer = LogWriter(path)
        self._pending: deque[Event] = deque(maxlen=MAX_PENDING_EVENTS)
        self._last_frame_s: float | None = None
        self._start_s: float | None = None
        """Since when the camera has not been observed; None while it is."""
        self._reason, self._reason_s = "", 0.0
        """The `direction` and the time of the latest `outage` event."""
        self.count = 0
        self._resume_outage(path)

    def record_frame(self, utc_s: float) -> None:
        """Record that the frame at `utc_s` was tracked, so the next outage begins no earlier."""
        self._last_frame_s = utc_s

    def begin_outage(self, reason: str) -> float:
        """Log an outage unless one is open, and return the time of its event.

        One of the service does not explain a camera that fails after the restart, so that gets an event of its own.
        """
        if self._start_s is None:
            self._start_s = self._reason_s = self._last_frame_s or self._origin_s
        elif self._reason in SERVICE_REASONS and reason not in SERVICE_REASONS:
            self._reason_s = max(self._origin_s, self._reason_s)
        else:
            return self._reason_s
        self._pending.append(Event("outage", self._make_stamp(self._reason_s), direction=reason))
        self._reason, self.count = reason, self.count + 1
        return self._reason_s

    def end_outage(self) -> None:
        if self._start_s is not None:
            now_s = max(self._last_frame_s or time.time(), self._reason_s)
            event = Event("restored", self._make_stamp(now_s), direction=self._reason, duration_s=now_s - self._start_s)
            self._pending.append(event)
            self._start_s = None

    def flush(self) -> None:
        """Write the pending events. Raises `InputError` on a full disk, and keeps them for a retry."""
        while self._pending:
            if not self._writer.has_stream:
                start_time = datetime.fromtimestamp(self._origin_s, UTC).isoformat(timespec="milliseconds")
                self._writer.begin_stream(f"{self._camera} outages {start_time}", self._camera)
            self._writer.write((), Events((self._pending[0],)))
            self._pending.popleft()

    def close(self) -> None:
        try:
            self.flush()
        finally:
            self._writer.close(finished=True)

    def _resume_outage(self, path: Path) -> None:
        """Continue an open outage, or begin one at the camera's latest time in the log."""
        with Log(path) as log:
            sql = """SELECT type, clock_s, direction FROM events INDEXED BY events_by_kind
                     WHERE type IN ('outage', 'restored') AND camera = ? ORDER BY id DESC LIMIT 2"""
            rows = log.db.execute(sql, [self._camera]).fetchall()
            (end_s,) = log.db.execute("SELECT max(end_s) FROM streams WHERE camera = ?", [self._camera]).fetchone()
        if open_rows := list(takewhile(lambda row: row[0] == "outage", rows)):
            self._start_s, (_, self._reason_s, self._reason) = open_rows[-1][1], open_rows[0]
        elif rows or end_s:
            self.record_frame(max(rows[0][1] if rows else 0, end_s or 0))
            self.begin_outage(SERVICE_DOWN_REASON)

    def _make_stamp(self, utc_s: float) -> Stamp:
        time_s = max(utc_s - self._origin_s, 0.0)
        return Stamp(0, time_s, source=self._source, offset_s=time_s, utc_s=utc_s, utc_origin="clock")
