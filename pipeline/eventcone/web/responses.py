"""The API's JSON responses."""

import json
import math
import re
from collections.abc import Mapping
from typing import Any

from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse

from eventcone_stages.clips import SourceMissingError
from eventcone_stages.errors import InputError, UsageError, redact_passwords


class RedactedJSONResponse(JSONResponse):
    """A JSON response with URL passwords redacted and non-finite numbers replaced by null."""

    def render(self, content: Any) -> bytes:
        return json.dumps(sanitize_json(content), separators=(",", ":")).encode()


def make_error_response(status_code: int, message: str, headers: Mapping[str, str] | None = None) -> RedactedJSONResponse:
    """Return the API's error response: `{"error": message}` with `status_code` and `headers`."""
    return RedactedJSONResponse({"error": message}, status_code, headers)


def describe_error(error: Exception) -> tuple[int, str]:
    """Return the HTTP status and the message for `error`. Only expected errors reveal their text."""
    match error:
        case HTTPException():
            return error.status_code, error.detail
        case UsageError():
            return 400, re.sub(r"(^| )--(?=[a-z])", r"\1", str(error))
        case SourceMissingError():
            return 404, str(error)
        case InputError():
            return 503, str(error)
        case OSError(strerror=str(reason)):
            return 503, f"a file cannot be read or written: {reason}"
    return 500, "internal server error; see the server's log"


def sanitize_json(value: Any) -> Any:
    """Return a JSON-serializable copy of `value`, with URL passwords redacted and non-finite floats as None.

    >>> sanitize_json({"source": ["rtsp://admin:secret@gate/main"], "lag_s": math.nan})
    {'source': ['rtsp://***@gate/main'], 'lag_s': None}
    """
    if isinstance(value, str):
        return redact_passwords(value) if "://" in value else value
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, dict):
        return {sanitize_json(key): sanitize_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [sanitize_json(item) for item in value]
    return sanitize_json(value.tolist()) if hasattr(value, "tolist") else value
