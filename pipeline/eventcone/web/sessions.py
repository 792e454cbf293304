"""Browser sessions: one for each sign-in, valid until sign-out or expiry."""

import asyncio
import hmac
import logging
import secrets
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from eventcone_stages.core.files import write_atomically

log = logging.getLogger(__name__)

SESSION_FILE_NAME = "web-sessions.json"
SESSION_LIFETIME_S = 30 * 86400
MAX_SESSION_COUNT = 1000
"""A sign-in beyond this ends the oldest session."""
_EXPIRY_TIMES = TypeAdapter(dict[str, float])


class SessionStore:
    """The valid sessions, saved at `path` if one is given. Use it from the event loop's thread only.

    A session is stored under the HMAC of its cookie with `token`. So the file reveals neither, and a new token
    invalidates every session.
    """

    def __init__(self, token: str, path: Path | None) -> None:
        self._token, self._path = token, path
        self._expiry_times_s: dict[str, float] = {}
        self._request_timeouts: dict[asyncio.Timeout, str] = {}
        if path:
            try:
                with suppress(FileNotFoundError):
                    self._expiry_times_s = _EXPIRY_TIMES.validate_json(path.read_bytes())
            except OSError, ValidationError:
                log.warning("%s cannot be read, so every browser must sign in again", path)

    def create_session(self) -> str:
        """Return the cookie value of a new session."""
        cookie, now_s = secrets.token_urlsafe(32), time.time()
        self._expiry_times_s = {key: time_s for key, time_s in self._expiry_times_s.items() if time_s > now_s}
        if len(self._expiry_times_s) >= MAX_SESSION_COUNT:
            self._delete_session(next(iter(self._expiry_times_s)))
        self._expiry_times_s[self._compute_key(cookie)] = now_s + SESSION_LIFETIME_S
        self._save_sessions()
        return cookie

    def end_session(self, cookie: str) -> None:
        """Invalidate the session of `cookie`, if there is one, and cancel its requests in progress."""
        if (key := self._compute_key(cookie)) in self._expiry_times_s:
            self._delete_session(key)
            self._save_sessions()

    def get_remaining_s(self, cookie: str) -> float:
        """Return the seconds until the session of `cookie` expires; 0 if it is not valid."""
        return max(self._expiry_times_s.get(self._compute_key(cookie), 0) - time.time(), 0)

    @asynccontextmanager
    async def limit_to_session(self, cookie: str) -> AsyncIterator[None]:
        """Cancel the block, and raise `TimeoutError`, when the session of `cookie` ends or expires."""
        async with asyncio.timeout(self.get_remaining_s(cookie)) as timeout:
            self._request_timeouts[timeout] = self._compute_key(cookie)
            try:
                yield
            finally:
                del self._request_timeouts[timeout]

    def _compute_key(self, cookie: str) -> str:
        return hmac.new(self._token.encode(), cookie.encode(), "sha256").hexdigest()

    def _delete_session(self, key: str) -> None:
        del self._expiry_times_s[key]
        for timeout, request_key in self._request_timeouts.items():
            if request_key == key and not timeout.expired():
                timeout.reschedule(0)

    def _save_sessions(self) -> None:
        """If the write fails, as on a full disk, delete the file: a stale one would restore ended sessions."""
        if self._path is None:
            return
        try:
            with write_atomically(self._path) as temporary_path:
                temporary_path.write_bytes(_EXPIRY_TIMES.dump_json(self._expiry_times_s))
        except OSError as error:
            log.warning("%s cannot be written (%s), so a restart ends every session", self._path, error.strerror)
            self._path.unlink(missing_ok=True)
