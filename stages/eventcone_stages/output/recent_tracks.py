"""The `recent_tracks` stage."""

import time
from contextlib import suppress
from pathlib import Path
from typing import ClassVar

from pydantic import Field

from eventcone_stages.contract import Run, Stage
from eventcone_stages.messages import Tracks
from eventcone_stages.output.formats import format_json_lines

RECENT_FILES = ("tracks.jsonl", "tracks.previous.jsonl")
ROTATION_S = 3600.0
"""The maximum time span of a track file, so that retention can use the file's age."""


class RecentTracks(Stage):
    """Appends to the camera's tracks.jsonl, and rotates it to tracks.previous.jsonl every hour or at `max_mb`."""

    writes_files: ClassVar[bool] = True

    max_mb: float = Field(20.0, gt=0)
    """The size limit of each of the two files. The event log stores the older tracks."""

    _path: Path

    def open(self, run: Run) -> None:
        self._path = (run.camera_directory or run.out or Path()) / RECENT_FILES[0]

    def process(self, tracks: Tracks) -> None:
        if lines := "".join(format_json_lines(frame) for frame in tracks.committed if len(frame)).encode():
            with suppress(OSError):  # A full disk must not stop the events; the log also stores the tracks.
                self._rotate_file()
                self._append_lines(lines)

    def _rotate_file(self) -> None:
        with suppress(FileNotFoundError):
            stat = self._path.stat()
            if stat.st_size >= self.max_mb * 1e6 or stat.st_mtime // ROTATION_S != time.time() // ROTATION_S:
                self._path.replace(self._path.with_name(RECENT_FILES[1]))

    def _append_lines(self, lines: bytes) -> None:
        with self._path.open("ab", buffering=0) as file:
            end = file.tell()
            if file.write(lines) != len(lines):
                file.truncate(end)
