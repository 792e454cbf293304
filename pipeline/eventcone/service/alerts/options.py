"""The user-facing options of an alert."""

import re
from datetime import datetime, tzinfo
from functools import cached_property
from typing import Annotated, Literal, Self
from urllib.parse import unquote

from pydantic import AfterValidator, Field, SecretStr, field_validator, model_validator

from eventcone_stages.core.class_filters import get_filter_names
from eventcone_stages.events.options import Filter
from eventcone_stages.events.schedule import Period, parse_schedule
from eventcone_stages.log.reader import DRIVING_TYPES, LEVELS, LIVE_TYPES, SITE_TYPES, Row
from eventcone_stages.parsing import normalize_name
from eventcone_stages.parsing.errors import format_unknown_name
from eventcone_stages.parsing.url import Url

EVENT_TYPES = (*SITE_TYPES, *DRIVING_TYPES, *LIVE_TYPES)
SCHEMES = {"webhook": ("https", "http"), "mqtt": ("mqtt", "mqtts")}


def _validate_event_type(name: str) -> str:
    if normalize_name(name) not in EVENT_TYPES:
        raise ValueError(format_unknown_name("event type", name, EVENT_TYPES))
    return normalize_name(name)


class Alert(Filter):
    """Which events to send, and where. An empty list matches all."""

    model_config = Filter.model_config | {"hide_input_in_errors": True}

    webhook: SecretStr | None = None
    """An http:// or https:// URL that accepts a POST of JSON."""
    headers: dict[str, SecretStr] = Field(default_factory=dict)
    """Additional headers for the webhook, such as Authorization."""
    mqtt: SecretStr | None = None
    """mqtt://USER:PASSWORD@HOST:PORT/TOPIC, or mqtts:// for TLS."""
    types: tuple[Annotated[str, AfterValidator(_validate_event_type)], ...] = ()
    cameras: tuple[str, ...] = ()
    zones: tuple[str, ...] = ()
    """Lines and zones."""
    directions: tuple[str, ...] = ()
    severity: Literal["minor", "moderate", "severe"] | None = None
    """The minimum severity level."""
    cooldown_s: float = Field(0.0, ge=0)
    """After an alert, others of the same camera, type and zone are suppressed for this long."""

    @field_validator("headers")
    @classmethod
    def _check_headers(cls, headers: dict[str, SecretStr]) -> dict[str, SecretStr]:
        for name, value in headers.items():
            if not re.fullmatch(r"[\w-]+", name, re.ASCII) or not re.fullmatch(r"[ -~]*", value.get_secret_value()):
                raise ValueError("a header's name is letters, digits and -, and its value is one line of ASCII")
        return headers

    @model_validator(mode="after")
    def _check_receiver(self) -> Self:
        if (self.webhook is None) == (self.mqtt is None):
            raise ValueError("an alert goes to either a `webhook` or `mqtt`; for both, write two alerts")
        if "${" in (self.webhook or self.mqtt or SecretStr("")).get_secret_value()[:2]:
            return self  # The missing variable has been reported.
        if self.url and self.mqtt and (self.headers or not re.fullmatch(r"[^#+\0]{1,1000}", self.topic)):
            raise ValueError("MQTT takes a topic without # or + after the host, and no headers")
        return self

    @cached_property
    def url(self) -> Url:
        secret_url = self.webhook or self.mqtt
        assert secret_url is not None
        return Url.parse(secret_url.get_secret_value(), SCHEMES["webhook" if self.webhook else "mqtt"], strict=True)

    @property
    def topic(self) -> str:
        return unquote(self.url.rest.removeprefix("/")) or "eventcone/alerts"

    @cached_property
    def _periods(self) -> list[Period]:
        return parse_schedule(self.schedule)

    def matches(self, event: Row, zone: tzinfo) -> bool:
        """Return whether the log row `event` passes the filters, and the schedule in the time `zone`."""
        filters = {"type": self.types, "camera": self.cameras, "zone": self.zones, "direction": self.directions}
        class_names = {normalize_name(name) for name in get_filter_names(event["class"], event["subclass"])}
        if self.classes and class_names.isdisjoint(map(normalize_name, self.classes)):
            return False
        if any(names and normalize_name(event[column]) not in map(normalize_name, names) for column, names in filters.items()):
            return False
        if self.severity and (event["severity"] is None or event["severity"] < LEVELS[self.severity]):
            return False
        local_time = datetime.fromtimestamp(event["clock_s"], zone)
        return not self._periods or any(period.contains(local_time) for period in self._periods)
