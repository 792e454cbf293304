"""Read access to an output directory. No request contains a file path: each is resolved through the log."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any

from starlette.exceptions import HTTPException

from eventcone.runs.results import SUMMARY_FILE, read_json
from eventcone.web.recounts import RecountHistory
from eventcone_stages.errors import InputError, UsageError
from eventcone_stages.geometry.camera_file import CameraFile, read_camera_file
from eventcone_stages.log.media_files import resolve_media_file
from eventcone_stages.log.reader import Log, Row
from eventcone_stages.log.run_summary import ORIGINAL_KEY, index_stream_metadata
from eventcone_stages.log.schema import FILE_NAME

SUFFIXES = {"snapshot": ".jpg", "clip": ".mp4"}


class LogNotFoundError(HTTPException):
    """No camera has started yet, or the run wrote no event log."""


@dataclass(frozen=True)
class OutputDirectory:
    """An output directory. Nothing is cached or kept open: cameras write and retention deletes concurrently."""

    path: Path
    blur_people: bool = False
    """Serve only media files that were saved with people blurred."""
    is_live: bool = False
    """Cameras are writing to it, so no recount replaces its log."""

    @property
    def history(self) -> RecountHistory:
        return RecountHistory(self.path)

    def find_results_directory(self) -> Path:
        """Return the directory whose log is shown: that of the applied recount, or else `path`."""
        return self.path if self.is_live else self.history.find_current_directory()

    def resolve_file(self, name: str | None, suffix: str) -> Path | None:
        """Return the file `name` if it has `suffix` and is within the directory, or is media of the run that it replays."""
        path = resolve_media_file(self.path, name)
        return path if path and path.suffix == suffix else None

    @contextmanager
    def open_log(self) -> Iterator[Log]:
        """Open the event log for one request."""
        if not self.has_log:
            raise LogNotFoundError(404, "there is no event log in the output directory yet")
        with Log(self.find_results_directory()) as log:
            yield log

    @property
    def has_log(self) -> bool:
        path = self.resolve_file(FILE_NAME, ".db")
        return path is not None and path.stat().st_size > 0

    def read_streams(self) -> list[Row]:
        """Return the log's streams, oldest first; empty if there is no log."""
        if not self.has_log:
            return []
        with self.open_log() as log:
            return log.list_streams()

    def select_site_streams(self, name: str) -> list[Row]:
        """Return the fixed camera's stream called `name`, or else the streams of the camera `name`, oldest first."""
        streams = [stream for stream in self.read_streams() if stream["kind"] == "site"]
        return [stream for stream in streams if stream["name"] == name] or [s for s in streams if s["camera"] == name]

    def must_redact(self, log: Log, stream: str) -> bool:
        """Return whether people must be hidden in what is read from the source video of `stream`."""
        is_blurred = log.db.execute("SELECT 1 FROM streams WHERE name = ? AND blurred", [stream]).fetchone()
        return bool(is_blurred) or stream in self.find_hidden_streams(log)

    def find_hidden_streams(self, log: Log) -> set[str]:
        """Return the unblurred streams of `log` whose media is hidden because the site or their camera now blurs."""
        latest_ids = "SELECT max(id) FROM streams WHERE kind != '' GROUP BY camera"
        blurred_cameras = f"SELECT camera FROM streams WHERE blurred AND id IN ({latest_ids})"
        sql = f"SELECT name FROM streams WHERE NOT blurred AND (? OR camera IN ({blurred_cameras}))"
        return {name for (name,) in log.db.execute(sql, [self.blur_people])}

    def find_media(self, log: Log, event: Row, media_type: str, hidden: set[str]) -> Path | None:
        """Return the "snapshot" or "clip" file of `event` in `log`, unless its stream is in `hidden`."""
        path = None if event["stream"] in hidden else resolve_media_file(log.directory, event[media_type])
        return path if path and path.suffix == SUFFIXES[media_type] else None

    def read_summary(self) -> dict[str, Any]:
        """Return the run's summary. That of a replay includes what it kept of the original's."""
        summary = read_json(path) if (path := self.resolve_file(SUMMARY_FILE, ".json")) else {}
        return summary.get(ORIGINAL_KEY, {}) | summary

    def read_results_summary(self) -> dict[str, Any]:
        """Like `read_summary`, for the applied recount if there is one."""
        return OutputDirectory(self.find_results_directory()).read_summary()

    def list_recordings(self) -> list[Recording]:
        """Return the trips of a batch, or the single recording of a run. A site's directory has none."""
        summary, streams = self.read_summary(), self.read_streams()
        if "trips" not in summary and "video" not in summary:
            return []
        by_name, results = {stream["name"]: stream for stream in streams}, index_stream_metadata(self.read_results_summary())
        trips = summary.get("trips", [summary | {"name": next(iter(by_name), self.path.resolve().name)}])
        return [Recording(self, trip, results[trip["name"]], by_name.get(trip["name"], {})) for trip in trips]

    def find_recording(self, name: str) -> Recording | None:
        return next((recording for recording in self.list_recordings() if recording.metadata["name"] == name), None)


@dataclass(frozen=True)
class Recording:
    """A finished run over one stream."""

    directory: OutputDirectory
    metadata: dict[str, Any]
    """Its `summary.json`, or its entry in the `trips` of a batch."""
    results: dict[str, Any]
    """The same for the applied recount, which may have another calibration and quality."""
    stream: Row
    """Its row in the log; empty if it wrote no log."""

    def find_media(self, name: str) -> Path | None:
        """Return the preview video or calibration image with the file name `name`."""
        if self.directory.blur_people and not self.stream.get("blurred"):
            return None
        return self.directory.resolve_file(str(PurePath(self.metadata.get("folder", ""), name)), PurePath(name).suffix)

    def load_camera_file(self) -> CameraFile | None:
        """Return the calibration of the results that are shown."""
        path = resolve_media_file(self.directory.find_results_directory(), Path(self.results.get("folder", ""), "camera.yaml"))
        with suppress(UsageError, InputError):
            return read_camera_file(path) if path else None
        return None
