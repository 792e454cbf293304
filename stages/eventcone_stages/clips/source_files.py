"""Finds the files that a stream was read from, and verifies that they have not changed."""

import glob
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any, Self

from eventcone_stages.errors import InputError, UsageError
from eventcone_stages.log.media_files import list_replayed_runs
from eventcone_stages.log.reader import Log, Row
from eventcone_stages.log.run_summary import index_stream_metadata, read_run_summary
from eventcone_stages.media.digest import compute_digest
from eventcone_stages.media.image import Size
from eventcone_stages.media.probe import Recording, open_recording
from eventcone_stages.media.views import View
from eventcone_stages.parsing.errors import format_unknown_name


class SourceMissingError(InputError):
    """The video of a stream has gone or changed, or was never stored."""


def read_stream_row(log: Log, stream: str) -> Row:
    """Return the row of `stream` in `log`, or raise `UsageError`."""
    if row := next(log.query_rows("SELECT * FROM streams WHERE name = ?", [stream]), None):
        return row
    raise UsageError(f"{log.path}: {format_unknown_name('stream', stream, [each['name'] for each in log.list_streams()])}")


def is_live_stream(log: Log, stream: str) -> bool:
    """Return whether `stream` of `log` came from a live camera, whose frames have the host's clock."""
    return bool(read_stream_row(log, stream)["utc_origin"] == "clock")


@dataclass(frozen=True)
class SourceFiles:
    """The input of one stream. Only regular files and directories of images are opened, never a URL or a device."""

    video: dict[str, Any]
    """The stream's `video` in `summary.json`. Version 0.1 wrote no `source` in it."""
    base_directories: tuple[Path, ...]
    """What a relative name may be relative to."""
    moved_to: Path | None = None
    """The user's new location: the file, or a directory that contains the files at any depth."""

    @classmethod
    def from_log(cls, log: Log, stream: str, moved_to: Path | None = None) -> Self:
        """Return the input of `stream`, or raise `SourceMissingError` if it was not read from files."""
        if is_live_stream(log, stream):
            raise SourceMissingError(f"{stream}: a live camera has no source video, only the stored clips of its events")
        video = index_stream_metadata(read_run_summary(log.directory))[stream].get("video", {})
        if not video.get("clips"):
            problem = "the run had no video file, or did not finish"
            raise SourceMissingError(f"{stream}: {log.directory / 'summary.json'} names no source video; {problem}")
        if moved_to and not moved_to.exists():
            raise SourceMissingError(f"--source {moved_to}: there is no such file or directory")
        runs = (log.directory.resolve(), *list_replayed_runs(log.directory))
        return cls(video, (*dict.fromkeys(base for run in runs for base in (run, *run.parents)), Path.cwd()), moved_to)

    @property
    def frame_size(self) -> Size:
        """The (width, height) that every file is decoded at, before `view` is cropped from it."""
        width, height = self.video.get("source", {}).get("frame_size", self.video["size"])
        return width, height

    @property
    def view(self) -> View:
        source = self.video.get("source", {})
        return View(tuple(source.get("bounds", (0, 0, *self.frame_size))), source.get("inset") and tuple(source["inset"]))

    def find_file(self, name: str) -> Path:
        """Return where the input `name`, as in `Stamp.source`, is now, or raise `SourceMissingError`."""
        record = self.video.get("source", {}).get("files", {}).get(name, {})
        changed_path = None
        for path in self._list_candidates(name, record) if name in self.video["clips"] else ():
            if path.is_file() or path.is_dir():
                if self._has_same_content(path, name, record):
                    return path
                changed_path = changed_path or (path if path.is_file() or path.name == PurePath(name).name else None)
        if changed_path:
            problem = f"{changed_path}: this is not the video that was analysed as {name}; its content has changed"
        else:
            problem = f"{record.get('path', name)}: the source video has gone"
        raise SourceMissingError(f"{problem}. If the original is elsewhere, give its path or directory with --source")

    def open_file(self, path: Path) -> Recording:
        """Open `path` with the video stream and the frame rate of the run."""
        fps = self.video["fps"] if self.video.get("fps_origin") == "given" else None
        return open_recording(path, self.video.get("source", {}).get("stream"), fps)

    def _list_candidates(self, name: str, record: dict[str, str]) -> Iterator[Path]:
        base_name = PurePath(record.get("path", name)).name
        if self.moved_to:
            if len(self.video["clips"]) == 1 or self.moved_to.name == base_name:
                yield self.moved_to
            if self.moved_to.is_dir():
                yield from self.moved_to.rglob(glob.escape(base_name))
            else:
                yield self.moved_to.with_name(base_name)
            if len(self.video["clips"]) == 1:
                return
        if record:
            yield Path(record["path"])
        yield from dict.fromkeys(base / name for base in self.base_directories)

    def _has_same_content(self, path: Path, name: str, record: dict[str, str]) -> bool:
        """Without a digest in `record`, only the size and the frame rate of a stream's first file can be compared."""
        with suppress(OSError, InputError):
            if record:
                return compute_digest(path) == record["digest"]
            with closing(self.open_file(path)) as recording:
                has_same_rate = self.video.get("fps_origin") != "file" or abs(recording.fps - self.video["fps"]) < 0.01
                return name != self.video["clips"][0] or (recording.size == self.frame_size and has_same_rate)
        return False


def describe_missing_source(log: Log, stream: str) -> str | None:
    """Return why the source video of `stream` cannot be read; None if it, or at least one file of a trip, can."""
    try:
        files = SourceFiles.from_log(log, stream)
        *other_names, last_name = files.video["clips"]
        for name in other_names:
            with suppress(SourceMissingError):
                files.find_file(name)
                return None
        files.find_file(last_name)
    except SourceMissingError as error:
        return str(error)
    return None


def has_source(log: Log, stream: str) -> bool:
    """Return whether `describe_missing_source` finds nothing."""
    return describe_missing_source(log, stream) is None
