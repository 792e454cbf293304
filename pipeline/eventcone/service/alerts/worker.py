"""Delivers the messages of one alert: in order, with backoff, and past any message that the receiver rejects."""

import logging
import time
from threading import Event, Thread

from eventcone.service.alerts.options import Alert
from eventcone.service.alerts.outbox import AlertMessage, Outbox
from eventcone.service.alerts.senders import DeliveryError, FailureScope, Mqtt, Webhook
from eventcone_stages.core.backoff import Backoff
from eventcone_stages.errors import InputError

log = logging.getLogger(__name__)

MAX_RETRY_AFTER_S = 900.0
FAILURES_BEFORE_PROBE = 3
"""Consecutive failures of unknown scope after which later messages are sent as probes."""
MAX_PROBE_COUNT = 10
"""Per attempt at the oldest message."""


class DeliveryWorker:
    """A thread that empties one alert's part of the outbox.

    Messages are in one of two queues. The main queue is sent oldest first. A message that the receiver rejects moves to
    the retry queue, which has its own backoff and is served only when the main queue has nothing to send.
    """

    def __init__(self, name: str, alert: Alert, outbox: Outbox) -> None:
        self._name, self._outbox = name, outbox
        self._sender = Webhook(alert) if alert.webhook else Mqtt(alert)
        self.sent_count = self.failure_count = 0
        self._backoff, self._retry_backoff, self._retry_time_s = Backoff(), Backoff(), 0.0
        self._head_failure_count = 0
        self._max_delivered_number = self._max_probed_number = self._last_probed_number = 0
        self._reported_reasons: set[str] = set()
        self._wakeup, self._stopping = Event(), Event()
        self.thread = Thread(target=self._run_loop, name=f"eventcone-alert-{name}", daemon=True)
        self.thread.start()

    def notify_new_message(self) -> None:
        self._wakeup.set()

    def request_stop(self) -> None:
        """End the thread after one more attempt, or at once during a `Retry-After` delay."""
        self._stopping.set()
        self._wakeup.set()

    def _run_loop(self) -> None:
        while True:
            self._wakeup.clear()
            is_last_pass, retry_after_s, wakeup = self._stopping.is_set(), 0.0, self._wakeup
            try:
                timeout_s = self._deliver_due_messages()
            except Exception as error:  # The receiver or the log is unavailable; the messages stay in the outbox.
                self._record_failure(error)
                retry_after_s, wakeup = _get_retry_after_s(error), self._stopping
                timeout_s = max(self._backoff.increase_delay() - retry_after_s, 0)
            self._sender.disconnect()
            if is_last_pass or (retry_after_s and self._stopping.wait(retry_after_s)):
                return
            wakeup.wait(timeout_s)

    def _deliver_due_messages(self) -> float | None:
        """Return the seconds until the next attempt is due, or None if the outbox is empty."""
        while True:
            if (head := self._outbox.get_next_queued(self._name)) and self._advance_queue(head):
                self._head_failure_count = 0
                continue
            rejected = self._outbox.get_next_rejected(self._name)
            retry_delay_s = self._retry_time_s - time.monotonic()
            if rejected and retry_delay_s <= 0:
                self._send_message(rejected)
            elif head:
                return self._backoff.increase_delay()
            elif rejected:
                return retry_delay_s
            else:
                if self._reported_reasons:
                    log.info("alert %s: its alerts are getting through again", self._name)
                self._reported_reasons.clear()
                return None

    def _advance_queue(self, head: AlertMessage) -> bool:
        """Send the oldest message, `head`, and return whether any message left the main queue.

        A status such as 500 does not say whether the message or the receiver is at fault. Later messages are tried
        only directly after `head` has failed again, so that a receiver that recovers still gets `head` first.
        """
        if self._send_message(head):
            return True
        self._head_failure_count += 1
        if self._head_failure_count < FAILURES_BEFORE_PROBE:
            return False
        for probe in self._select_probes(head):
            self._last_probed_number = probe.number
            self._max_probed_number = max(self._max_probed_number, probe.number)
            if self._send_message(probe):
                return True
        return False

    def _select_probes(self, head: AlertMessage) -> list[AlertMessage]:
        """Return the messages after `head` that were never tried, or else one of the others, in rotation."""
        return (
            self._outbox.list_queued(self._name, max(head.number, self._max_probed_number), MAX_PROBE_COUNT)
            or self._outbox.list_queued(self._name, max(head.number, self._last_probed_number), 1)
            or self._outbox.list_queued(self._name, head.number, 1)
        )

    def _send_message(self, message: AlertMessage) -> bool:
        """Return whether `message` was delivered or put in the retry queue. Raises if the receiver is unavailable."""
        try:
            self._sender.send(message)
        except DeliveryError as error:
            if error.scope is FailureScope.RECEIVER:
                raise
            self._record_failure(error)
            is_overtaken = message.number < self._max_delivered_number
            if error.scope is FailureScope.UNKNOWN and not (message.rejection_count or is_overtaken):
                return False
            self._outbox.record_rejection(message)
            delay_s = (self._retry_backoff if message.rejection_count else Backoff()).increase_delay()
            self._retry_time_s = max(self._retry_time_s, time.monotonic() + max(delay_s, _get_retry_after_s(error)))
            return True
        self._outbox.delete_message(message)
        self.sent_count += 1
        self._max_delivered_number = max(self._max_delivered_number, message.number)
        self._backoff = Backoff()
        if message.rejection_count:
            self._retry_backoff = Backoff()
        return True

    def _record_failure(self, error: Exception) -> None:
        """Count the failure, and log each reason once until the outbox is empty."""
        reason = str(error) if isinstance(error, DeliveryError | InputError) else type(error).__name__
        if reason not in self._reported_reasons and not self._stopping.is_set():
            log.warning("alert %s: %s; its alerts are kept, and tried again", self._name, reason)
        self._reported_reasons.add(reason)
        self.failure_count += 1


def _get_retry_after_s(error: Exception) -> float:
    return min(error.retry_after_s, MAX_RETRY_AFTER_S) if isinstance(error, DeliveryError) else 0.0
