"""Addresses as people paste them, with any character in the password."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from urllib.parse import quote, unquote, urlsplit

from eventcone_stages.errors import SECRET_PARAMETER

CAMERA_SCHEMES = ("rtsp", "rtsps", "http", "https")
_URL = re.compile(r"(?s)(?P<scheme>\w+)://(?P<body>.*)")
_RAW_PASSWORD_BODY = re.compile(r"(?s)(?P<user>[^/?:\[]*):(?P<password>.*)@(?P<host>[^/?#@]*)(?P<rest>[^@]*)")
"""The password extends to the last @, so it may contain unencoded delimiters."""
_STANDARD_BODY = re.compile(r"(?s)(?:(?P<user>[^/?#:]*)(?::(?P<password>[^/?#]*))?@)?(?P<host>[^/?#@]*)(?P<rest>.*)")
"""RFC 3986: the authority ends at the first /, ? or #."""
_AMBIGUOUS_PASSWORD = re.compile(r"(?s)^\d+[/?]|@[^/?#@]+[/?]|\?.*=")
"""Text that may instead be a port or a host followed by a path or a query, or be a query itself."""
_HOST = re.compile(r"(?:[\w.-]+|\[[^\s\]]+\])(?::\d*)?")
_ENCODED = re.compile(r"(?:[^@#/?%]|%[0-9a-fA-F]{2})*")


@dataclass(frozen=True)
class Url:
    """A URL in parts. As text it is only the scheme and the host, since paths and queries hold secrets too.

    >>> url = Url.parse("RTSP://admin:p@s#/s%@cam.local:554/main", CAMERA_SCHEMES)
    >>> str(url), url.logins
    ('rtsp://cam.local:554', (('admin', 'p@s#/s%'),))
    """

    scheme: str
    host: str
    """With the port, if one was given."""
    rest: str = field(repr=False)
    logins: tuple[tuple[str, str], ...] = field(repr=False)
    """(user, password): the likelier reading first, if it is open whether %41 stands for itself or for A."""

    @classmethod
    def parse(cls, text: str, schemes: Collection[str], strict: bool = False) -> Url:
        """Split `text`, whose password may be unencoded as long as only one part of `text` can be the host.

        With `strict`, an unencoded / in the password is always an error. Raises `ValueError`, whose message contains
        no part of `text`.
        """
        url_match = _URL.fullmatch(text.strip())
        if not url_match or url_match["scheme"].lower() not in schemes:
            prefixes = " or ".join(f"{scheme}://" for scheme in schemes)
            raise ValueError(f"expected an address that starts with {prefixes}")
        parts = _RAW_PASSWORD_BODY.fullmatch(url_match["body"]) or _STANDARD_BODY.fullmatch(url_match["body"])
        assert parts is not None
        user, password = raw_login = parts["user"] or "", parts["password"] or ""
        if _AMBIGUOUS_PASSWORD.search(password) or (strict and "/" in password):
            raise ValueError(
                "the address is ambiguous: write / and ? in the password as %2F and %3F, and @ after the host as %40"
            )
        if not _is_valid_host(parts["host"]):
            raise ValueError("the address needs a host, and a port from 1 to 65535 if any: USER:PASSWORD@HOST:PORT")
        decoded_login = (unquote(user), unquote(password)) if _ENCODED.fullmatch(password) else raw_login
        logins = tuple(dict.fromkeys([decoded_login, raw_login])) if any(raw_login) else ()
        return cls(url_match["scheme"].lower(), parts["host"], parts["rest"], logins)

    def __str__(self) -> str:
        return f"{self.scheme}://{self.host}"

    def spellings(self) -> list[str]:
        """The whole URL, properly encoded, for each reading of the login."""
        logins = [f"{quote(user, safe='')}:{quote(password, safe='')}@" for user, password in self.logins]
        return [f"{self.scheme}://{login}{self.host}{self.rest}" for login in logins or [""]]

    def secrets(self) -> set[str]:
        """The password and the values of secret parameters, both decoded and percent-encoded."""
        parameter_values = [match["value"] for match in SECRET_PARAMETER.finditer(self.rest)]
        values = {*(password for _, password in self.logins), *parameter_values, *map(unquote, parameter_values)}
        return {text for value in values if value for text in (value, quote(value, safe=""))}


def _is_valid_host(host: str) -> bool:
    try:
        return bool(_HOST.fullmatch(host)) and urlsplit(f"//{host}").port != 0
    except ValueError:
        return False


def is_url(text: object) -> bool:
    return "://" in str(text)


def is_device(text: object) -> bool:
    """Whether this names a Video4Linux camera."""
    return str(text).startswith(("/dev/video", "/dev/v4l/"))
