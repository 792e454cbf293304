"""Delivers one alert to its receiver. No error message contains the URL, since a webhook's URL is a credential."""

import base64
import re
import ssl
import time
from collections.abc import Callable
from contextlib import closing, suppress
from datetime import UTC
from email.utils import parsedate_to_datetime
from enum import Enum, auto
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from typing import Any
from urllib.parse import quote, urlsplit

from paho.mqtt import client as mqtt
from paho.mqtt.enums import CallbackAPIVersion

from eventcone.service.alerts.options import Alert
from eventcone.service.alerts.outbox import AlertMessage

TIMEOUT_S = 10.0
REJECTION_STATUSES = (400, 409, 413, 415, 422)
"""HTTP statuses that concern one message. 409 is a usual answer to a repeated `Idempotency-Key`."""
UNAVAILABLE_STATUSES = (*range(300, 400), 401, 407, 408, 429, 503)
"""HTTP statuses that every message would get."""
UNAVAILABLE_REASON_CODES = (0x87, 0x90, 0x97)
"""MQTT reason codes that every message would get: not authorized, invalid topic and quota exceeded."""


class FailureScope(Enum):
    """What a failed delivery concerns."""

    MESSAGE = auto()
    RECEIVER = auto()
    UNKNOWN = auto()


class DeliveryError(Exception):
    """The receiver may not have the message. `retry_after_s` is the delay that it requested, or 0."""

    def __init__(self, reason: str, scope: FailureScope = FailureScope.RECEIVER, retry_after_s: float = 0.0) -> None:
        super().__init__(reason)
        self.scope, self.retry_after_s = scope, retry_after_s


class Webhook:
    """Only a 2xx status is a success. A redirect is not followed, since that would turn the POST into a GET."""

    def __init__(self, alert: Alert) -> None:
        self._url = url = alert.url
        self._headers = {"Content-Type": "application/json", "User-Agent": "eventcone"}
        for login in url.logins[:1]:
            self._headers["Authorization"] = f"Basic {base64.b64encode(':'.join(login).encode()).decode()}"
        self._headers |= {name.title(): value.get_secret_value() for name, value in alert.headers.items()}
        self._path = quote("/" + url.rest.partition("#")[0].removeprefix("/"), safe="/%?=&:@;,+!$'()*[]")

    def send(self, message: AlertMessage) -> None:
        connection_class = HTTPSConnection if self._url.scheme == "https" else HTTPConnection
        try:
            with closing(connection_class(self._url.host, timeout=TIMEOUT_S)) as connection:
                connection.request("POST", self._path, message.body, self._headers | {"Idempotency-Key": message.id})
                response = connection.getresponse()
        except (OSError, HTTPException, UnicodeError) as error:
            # A handler that crashes on one message closes the connection without a response.
            scope = FailureScope.UNKNOWN if isinstance(error, HTTPException) else FailureScope.RECEIVER
            raise DeliveryError(_describe_error(error), scope) from None
        if response.status // 100 == 2:
            return
        retry_after_s = parse_retry_after(response.headers.get("Retry-After", ""), time.time())
        if response.status in REJECTION_STATUSES:
            scope = FailureScope.MESSAGE
        elif response.status in UNAVAILABLE_STATUSES or retry_after_s:
            scope = FailureScope.RECEIVER
        else:
            scope = FailureScope.UNKNOWN
        raise DeliveryError(f"the receiver answered with status {response.status}", scope, retry_after_s)

    def disconnect(self) -> None:
        """Do nothing: each request has its own connection."""


class Mqtt:
    """Publishes with QoS 1, and waits for the broker to acknowledge. It is connected only while there is work."""

    def __init__(self, alert: Alert) -> None:
        self._url, self._topic = alert.url, alert.topic
        self._client: mqtt.Client | None = None
        self._reason_codes: list[Any] = []

    def send(self, message: AlertMessage) -> None:
        try:
            client = self._client or self._connect()
            client.publish(self._topic, message.body, qos=1)
            self._wait_for_acknowledgement(client, FailureScope.UNKNOWN)
        except (OSError, ValueError, DeliveryError) as error:
            self.disconnect()
            raise (error if isinstance(error, DeliveryError) else DeliveryError(_describe_error(error))) from None

    def disconnect(self) -> None:
        """Close the connection, if there is one."""
        client, self._client = self._client, None
        if client:
            with suppress(OSError):
                client.disconnect()

    def _connect(self) -> mqtt.Client:
        """Use MQTT 5, because under 3.1.1 a broker acknowledges even a message that its access rules discard."""
        self._client = client = mqtt.Client(CallbackAPIVersion.VERSION2, protocol=mqtt.MQTTv5, reconnect_on_failure=False)
        self._reason_codes = reason_codes = []
        on_ack: Callable[..., None] = lambda _client, _data, _info, reason, _properties: reason_codes.append(reason)  # noqa: E731
        client.on_connect, client.on_publish, client.connect_timeout = on_ack, on_ack, TIMEOUT_S
        for login in self._url.logins[:1]:
            client.username_pw_set(*login)
        if secure := self._url.scheme == "mqtts":
            client.tls_set_context(ssl.create_default_context())
        authority = urlsplit(f"//{self._url.host}")
        client.connect(authority.hostname or "", authority.port or (8883 if secure else 1883))
        self._wait_for_acknowledgement(client, FailureScope.RECEIVER)
        return client

    def _wait_for_acknowledgement(self, client: mqtt.Client, scope: FailureScope) -> None:
        """Raise `DeliveryError` with `scope` if the broker refuses or disconnects."""
        deadline_s = time.monotonic() + TIMEOUT_S
        while not self._reason_codes and client.loop(0.5) == mqtt.MQTT_ERR_SUCCESS:
            if time.monotonic() > deadline_s:
                raise DeliveryError("the broker does not answer")
        if not self._reason_codes:
            raise DeliveryError("the broker closed the connection", scope)
        if (reason_code := self._reason_codes.pop()).is_failure:
            scope = FailureScope.RECEIVER if reason_code.value in UNAVAILABLE_REASON_CODES else scope
            raise DeliveryError(f"the broker returned: {reason_code}", scope)


def parse_retry_after(header: str, now_s: float) -> float:
    """Return the delay in seconds of a `Retry-After` `header`, which holds seconds or a date; 0 if it is invalid."""
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", header.strip()):
        return float(header)
    try:
        date = parsedate_to_datetime(header)
    except ValueError, OverflowError:
        return 0.0
    return max(date.replace(tzinfo=date.tzinfo or UTC).timestamp() - now_s, 0.0)


def _describe_error(error: Exception) -> str:
    return getattr(error, "strerror", None) or type(error).__name__
