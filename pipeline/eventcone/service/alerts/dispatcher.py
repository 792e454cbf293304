"""Drains the outbox with one thread per alert, so that a slow receiver blocks only its own messages."""

import logging
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from eventcone.service.alerts.options import Alert
from eventcone.service.alerts.outbox import Outbox
from eventcone.service.alerts.worker import DeliveryWorker
from eventcone_stages.errors import InputError
from eventcone_stages.log.filters import parse_time_zone

log = logging.getLogger(__name__)

SHUTDOWN_TIMEOUT_S = 2.0
"""How long closing waits for the last alerts. The rest are sent after the next start."""


class Dispatcher:
    """Call `collect_events()` a few times per second."""

    def __init__(self, path: Path, alerts: Mapping[str, Alert], zone: str | None) -> None:
        self._outbox = Outbox(path, alerts, parse_time_zone(zone))
        self._last_event_id = self._outbox.get_last_event_id()
        for name, count in self._outbox.count_pending().items():
            if name not in alerts:
                log.warning(
                    "alert %s is not in the site's file, but has %d unsent alerts; restore that name to send them", name, count
                )
        self._workers = {name: DeliveryWorker(name, alert, self._outbox) for name, alert in alerts.items()}

    def collect_events(self) -> None:
        """Enqueue alerts for the events that existed at the previous call, which by now have their snapshots."""
        previous_event_id, self._last_event_id = self._last_event_id, self._outbox.get_last_event_id()
        for name in self._outbox.collect_events(previous_event_id):
            self._workers[name].notify_new_message()

    def get_counts(self) -> dict[str, dict[str, int]]:
        """Return the numbers of pending messages, sent messages and failed attempts, each by alert name."""
        return {
            "outbox": self._outbox.count_pending(),
            "alerts_sent": {name: worker.sent_count for name, worker in self._workers.items()},
            "alerts_failed": {name: worker.failure_count for name, worker in self._workers.items()},
        }

    def close(self) -> None:
        with suppress(InputError):  # The events stay ahead of the cursor, for the next start.
            self._outbox.collect_events(self._outbox.get_last_event_id())
        for worker in self._workers.values():
            worker.request_stop()
        deadline_s = time.monotonic() + SHUTDOWN_TIMEOUT_S
        for worker in self._workers.values():
            worker.thread.join(max(deadline_s - time.monotonic(), 0))
        self._outbox.close()
