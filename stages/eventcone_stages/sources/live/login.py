"""The back-off after rejected logins, which prevents an account lockout on a camera or a recorder."""

import json
import math
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from eventcone_stages.core.files import write_atomically

LOGIN_BACKOFF_S = (30.0, 300.0, 1860.0)
"""After the first, the second and each later refused login.

Hikvision cameras lock a user for 30 minutes after 5 failures; with these delays no 30 minutes contain more than 4.
"""
LOCK_TIMEOUT_S = 2.0
"""A refusal takes less time than this, so a channel that holds the lock for longer is waiting for video."""


class _History(NamedTuple):
    """The logins of one channel. Times are values of `time.monotonic()`."""

    login_index: int = 0
    """Which of `Url.logins` to try first."""
    failure_count: int = 0
    """Refused logins since the last accepted one."""
    refused_s: float = -math.inf
    accepted_s: float = -math.inf


class LoginState:
    """One channel's logins, saved at `path` for its later processes. The other files there are of the same account."""

    def __init__(self, path: Path | None = None) -> None:
        self._path = path
        self.history = self._read_files().get(path, _History())

    def record_login(self, login_index: int, is_accepted: bool) -> None:
        """Record the result of a login, and `login_index` as the one to try next."""
        now_s, old = time.monotonic(), self.history
        refused = _History(login_index, old.failure_count + 1, now_s, old.accepted_s)
        self.history = _History(login_index, accepted_s=now_s) if is_accepted else refused
        if self._path:
            with suppress(OSError), write_atomically(self._path, sync=False) as temporary_path:
                temporary_path.write_text(json.dumps(self.history))

    def get_login_index(self) -> int:
        """Return the index in `Url.logins` that the account's latest login selected."""
        return max(self._list_histories(), key=lambda each: max(each.refused_s, each.accepted_s)).login_index

    def get_remaining_backoff_s(self) -> float:
        """Return the delay that this channel's refusals require, or the account's.

        A channel that was never accepted, while another was, lacks a permission and delays only itself. It also waits
        `LOCK_TIMEOUT_S` longer than an untried channel, which can then show that the password is right.
        """
        histories = self._list_histories()
        accepted_s = max(each.accepted_s for each in histories)
        refused = [each for each in histories if each.refused_s > accepted_s]
        retry_s = _compute_retry_s([each for each in refused if math.isinf(accepted_s) or math.isfinite(each.accepted_s)])
        retry_s += LOCK_TIMEOUT_S * bool(self._path and self.history.failure_count)
        return max(retry_s, _compute_retry_s([self.history]), now_s := time.monotonic()) - now_s

    @contextmanager
    def lock_account(self) -> Iterator[None]:
        """Let one channel log in at a time. Once a login has been accepted, wait for `LOCK_TIMEOUT_S` at most."""
        with ExitStack() as stack:
            with suppress(OSError):  # A full disk must not keep the camera offline.
                while self._path:
                    with suppress(Timeout):
                        stack.enter_context(FileLock(self._path.with_name("lock"), LOCK_TIMEOUT_S))
                        break
                    if any(math.isfinite(each.accepted_s) for each in self._list_histories()):
                        break
            yield

    def _read_files(self) -> dict[Path | None, _History]:
        paths = self._path.parent.glob("*.json") if self._path else ()
        return {path: _History(*json.loads(path.read_text())) for path in paths}

    def _list_histories(self) -> list[_History]:
        return list((self._read_files() | {self._path: self.history}).values())


def _compute_retry_s(histories: list[_History]) -> float:
    """Return the earliest time of a login after the refusals in `histories`."""
    failure_count = sum(each.failure_count for each in histories)
    refused_s = max((each.refused_s for each in histories), default=-math.inf)
    return refused_s + LOGIN_BACKOFF_S[min(failure_count, len(LOGIN_BACKOFF_S)) - 1]
