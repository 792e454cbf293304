"""Images and video that are rendered from a source video on request."""

import secrets
import threading
from collections.abc import Callable, Hashable
from pathlib import Path

MAX_CACHE_BYTES = 200_000_000


class MediaCache:
    """Keeps the most recently used files in the temporary `directory`."""

    def __init__(self, directory: Path) -> None:
        self._directory, self._entries, self._lock = directory, dict[Hashable, tuple[Path, int]](), threading.Lock()
        # Images have their own lock, so that a page of them does not delay a video.
        self._render_locks = {".jpg": threading.Lock(), ".mp4": threading.Lock()}

    def get_file(self, key: Hashable, suffix: str, render: Callable[[Path], object]) -> Path:
        """Return the file for `key`, which `render` writes if it is not cached. `suffix` is ".jpg" or ".mp4"."""
        if path := self._find_file(key):
            return path
        with self._render_locks[suffix]:
            if path := self._find_file(key):
                return path
            render(path := self._directory / f"{secrets.token_hex(8)}{suffix}")
            with self._lock:
                while sum(size for _, size in self._entries.values()) > MAX_CACHE_BYTES:
                    self._entries.pop(next(iter(self._entries)))[0].unlink(missing_ok=True)
                self._entries[key] = path, path.stat().st_size
        return path

    def _find_file(self, key: Hashable) -> Path | None:
        with self._lock:
            if entry := self._entries.pop(key, None):
                self._entries[key] = entry
        return entry[0] if entry else None
