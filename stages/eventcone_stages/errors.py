"""Errors that the user can correct. They are reported as one message, with no traceback."""

import re

SECRET_PARAMETER = re.compile(r'(?i)(?<=[?&;/_])(?P<name>pass(?:word|wd)?|pwd|token)=(?P<value>[^&\s"\\]*)')
"""A credential in the path or the query of a URL."""
_CHARACTER = r'(?:\\.|(?!"[:,]?(?:\s|$))[^\\\n])'
"""Any character or escape sequence of a line, except a quotation mark that ends a string, so that JSON stays valid."""
_USERINFO_WITH_SPACES = rf"[^\s/:]*:(?!(?:\d+:)? )(?:(?!://){_CHARACTER})*@(?=[\w\[])"
_URL_BODY = re.compile(rf"(?<=://)(?:{_USERINFO_WITH_SPACES})?(?:(?!\s){_CHARACTER})+")
_PASSWORD_WITHOUT_HOST = re.compile(r"[^/?:\[]*:(?!\d+[/?]|\d*\W*$)")


class InputError(Exception):
    """A file or stream cannot be used. The message names it and the likely cause. Exit status 1."""


class UsageError(Exception):
    """An option, configuration or camera file is invalid. The message gives the location and the fix. Exit status 2."""


def redact_passwords(text: str) -> str:
    """Return `text` with the userinfo, the query and the secret path parameters of every URL replaced by `***`.

    The URLs may be malformed, and their secrets may contain unencoded delimiters.

    >>> redact_passwords("cannot open rtsp://admin:p@ss/1@cam.local/main")
    'cannot open rtsp://***@cam.local/main'
    >>> redact_passwords("http://cam.local/video?user=admin&pwd=secret&size=2")
    'http://cam.local/video?***'
    """
    return SECRET_PARAMETER.sub(r"\g<name>=***", _URL_BODY.sub(_redact_url_body, text))


def _redact_url_body(match: re.Match[str]) -> str:
    userinfo, at_sign, location = match[0].rpartition("@")
    # After a query or a parameter has begun, the text that follows an @ may be the end of a secret instead of the host.
    if "?" in userinfo or SECRET_PARAMETER.search(userinfo) or _PASSWORD_WITHOUT_HOST.match(location):
        return "***"
    location, question_mark, _ = location.partition("?")
    if parameter := SECRET_PARAMETER.search(location):
        location = location[: parameter.start("value")] + "***"
    elif question_mark:
        location += "?***"
    return f"***@{location}" if at_sign else location
