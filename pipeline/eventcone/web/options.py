"""The view's listening address and access control."""

import os
import re
from ipaddress import ip_address
from typing import Self

from pydantic import BaseModel, Field, SecretStr, field_validator, model_validator

from eventcone_stages.contract import Stage
from eventcone_stages.core.units import UnitSystem

TOKEN_VARIABLE = "EVENTCONE_TOKEN"
TOKEN_LENGTHS = range(16, 513)
"""16 random characters resist brute force over a network, so no rate limit (which could lock users out) is needed."""


def read_environment_token() -> str | None:
    """Return the value of `TOKEN_VARIABLE`, or None if it is unset or blank."""
    return os.environ.get(TOKEN_VARIABLE, "").strip() or None


def is_loopback(host: str) -> bool:
    """Return whether `host`, a name or an IP address, is reachable from this machine only.

    >>> [is_loopback(host) for host in ("::1", "LocalHost", "0.0.0.0", "127.0.0.1.example.org")]
    [True, True, False, False]
    """
    return ip_address(host).is_loopback if is_ip_address(host) else host.lower() == "localhost"


def is_ip_address(host: str) -> bool:
    """Return whether `host` is an IP address, which DNS rebinding cannot redirect."""
    try:
        ip_address(host)
    except ValueError:
        return False
    return True


class WebOptions(BaseModel):
    """The `web:` block of a site's file, and the options of `eventcone view`."""

    model_config = Stage.model_config | {"hide_input_in_errors": True}

    host: str = Field(default="127.0.0.1", min_length=1)
    """The address to listen on. Any but loopback needs `token`."""
    port: int = Field(default=8377, ge=0, le=65535)
    """0 selects any free port."""
    token: SecretStr | None = None
    """The sign-in secret of browsers, and the bearer token of API clients."""
    names: tuple[str, ...] = ()
    """Additional host names of the view, such as a proxy's. They require `token`."""
    time_zone: str | None = None
    """The display time zone. Defaults to the recording's or the rules', then the browser's."""
    units: UnitSystem | None = None
    """The display units. Defaults to the run's, then metric."""
    read_only: bool = False
    """Refuse changes, corrections, uploads and exports."""

    @field_validator("host")
    @classmethod
    def _check_host(cls, host: str) -> str:
        if not is_ip_address(unbracketed := host.strip("[]")) and not re.fullmatch(r"[\w.-]+", host):
            raise ValueError("expected an IP address or a host name alone, such as 0.0.0.0; set the port with `port`")
        return unbracketed.lower()

    @field_validator("names")
    @classmethod
    def _check_names(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if not all(re.fullmatch(r"[\w.-]+", name, re.ASCII) for name in names):
            raise ValueError("expected host names alone, such as cameras.example.org, with no scheme, port or wildcard")
        return tuple(name.lower() for name in names)

    @field_validator("time_zone")
    @classmethod
    def _check_zone(cls, name: str | None) -> str | None:
        if name is not None:
            from eventcone_stages.media.start_time import parse_zone

            parse_zone(name)
        return name

    @field_validator("token")
    @classmethod
    def _check_token_format(cls, token: SecretStr | None) -> SecretStr | None:
        text = None if token is None else token.get_secret_value()
        if text is not None and not (len(text) in TOKEN_LENGTHS and re.fullmatch(r"[!-~]+", text)):
            raise ValueError(f"a token is {TOKEN_LENGTHS[0]} to {TOKEN_LENGTHS[-1]} ASCII characters, with no spaces")
        return token

    @model_validator(mode="after")
    def _check_token(self) -> Self:
        if self.token is None and (self.names or not is_loopback(self.host)):
            raise ValueError(
                f"other machines could access the cameras at {(*self.names, self.host)[0]}, so a token is required; "
                f"make one with `openssl rand -hex 16` and pass it in {TOKEN_VARIABLE}"
            )
        return self
