"""The recounts that were applied to a finished directory. Each is a replay beside the original log, which is only read."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock
from pydantic import BaseModel, Field, ValidationError

from eventcone.runs.recount import SiteChange, recount
from eventcone.runs.results import SUMMARY_FILE
from eventcone_stages.core.files import write_atomically
from eventcone_stages.errors import InputError, UsageError
from eventcone_stages.geometry.camera_file import CameraFile
from eventcone_stages.log.reader import Log

FILE_NAME = "recounts.json"


class Change(BaseModel):
    """What was applied to one stream. None keeps what it was run with."""

    lines: dict[str, dict[str, Any]] | None = None
    zones: dict[str, dict[str, Any]] | None = None
    camera: CameraFile | None = None


class Recount(BaseModel):
    directory: str = Field(pattern=r"^replay-\d+$")
    changes: dict[str, Change]
    """By stream, including those of the earlier recounts."""
    log_digest: tuple[float, ...]
    """Of the original log when it was recounted."""


class _RecountFile(BaseModel):
    version: int = 1
    recounts: list[Recount] = []


@dataclass(frozen=True)
class RecountHistory:
    """The stack of recounts of the output directory `path`."""

    path: Path

    def read_recounts(self) -> list[Recount]:
        """Return the recounts whose directories still exist, oldest first."""
        try:
            recounts = _RecountFile.model_validate_json((self.path / FILE_NAME).read_bytes()).recounts
        except FileNotFoundError:
            return []
        except ValidationError:
            raise InputError(f"{self.path / FILE_NAME} is damaged; move it away to see the original results") from None
        return [entry for entry in recounts if (self.path / entry.directory / SUMMARY_FILE).is_file()]

    def find_current_directory(self) -> Path:
        """Return the latest recount's directory; `path` if there is none, or if the log has gained recordings since."""
        recounts = self.read_recounts()
        return self.path / recounts[-1].directory if recounts and recounts[-1].log_digest == self._digest_log() else self.path

    def read_changes(self) -> dict[str, Change]:
        """Return what is applied, by stream."""
        return recounts[-1].changes if (recounts := self.read_recounts()) else {}

    def apply_changes(self, changes: Mapping[str, Change], on_progress: Callable[[float], None]) -> Path:
        """Recount with `changes` on top of those already applied, and return the new directory."""
        with self._lock():
            merged, digest = self.read_changes(), self._digest_log()
            for stream, change in changes.items():
                merged[stream] = merged.get(stream, Change()).model_copy(update={k: v for k, v in change if v is not None})
            site_changes = {stream: SiteChange(**dict(change)) for stream, change in merged.items()}
            directory = recount(self.path, site_changes, on_progress=on_progress)
            self._write_recounts([*self.read_recounts(), Recount(directory=directory.name, changes=merged, log_digest=digest)])
        return directory

    def undo_recount(self) -> None:
        """Return to the results before the latest recount. Its directory is kept."""
        with self._lock():
            if not (recounts := self.read_recounts()):
                raise UsageError("there is no applied change to undo")
            self._write_recounts(recounts[:-1])

    def _lock(self) -> FileLock:
        return FileLock(self.path / f".{FILE_NAME}.lock")

    def _digest_log(self) -> tuple[float, ...]:
        with Log(self.path) as log:
            return tuple(log.db.execute("SELECT count(*), total(id), total(end_s) FROM streams").fetchone())

    def _write_recounts(self, recounts: list[Recount]) -> None:
        with write_atomically(self.path / FILE_NAME) as path:
            path.write_text(_RecountFile(version=1, recounts=recounts).model_dump_json(exclude_unset=True), "utf-8")
