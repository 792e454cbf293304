"""Finds the snapshots and clips that a log refers to. A log is untrusted, and must not expose any other file."""

from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from eventcone_stages.errors import InputError
from eventcone_stages.log.reader import Log
from eventcone_stages.log.run_summary import read_run_summary
from eventcone_stages.log.schema import FILE_NAME

STILL_FILE = "snapshots/still.jpg"
_SHARED_NAMES = ("snapshots/**/*.jpg", "clips/**/*.mp4", "calibration.jpg", "camera.yaml")
_SHARED_PATTERNS = (*_SHARED_NAMES, *(f"trips/*/{name}" for name in _SHARED_NAMES))


def resolve_media_file(directory: Path, name: str | Path | None) -> Path | None:
    """Return the existing file `name`, which is relative to the output `directory`, with symbolic links resolved.

    It must be within `directory` or, for a replay, be a snapshot, clip or calibration file of a run that was replayed.
    """
    with suppress(OSError, ValueError):  # An invalid name.
        if name and (path := (directory / name).resolve()).is_file():
            if path.is_relative_to(directory.resolve()):
                return path
            relative_paths = (path.relative_to(root) for root in list_replayed_runs(directory) if path.is_relative_to(root))
            if any(relative.full_match(pattern) for relative in relative_paths for pattern in _SHARED_PATTERNS):
                return path
    return None


def find_run_file(log: Log, stream: str, name: str) -> Path | None:
    """Return the file `name` of the run over `stream`, which `log` may hold as a trip or as a replay."""
    for root in (log.directory.resolve(), *list_replayed_runs(log.directory)):
        for directory in (root / "trips" / stream, root):
            if path := resolve_media_file(log.directory, directory / name):
                return path
    return None


def list_replayed_runs(directory: Path) -> tuple[Path, ...]:
    """Return the output directories that `directory` is a replay of, directly or through other replays."""
    roots = [directory.resolve()]
    for root in roots:
        with suppress(OSError, InputError):
            parents = _find_parent_runs(root, (root / "summary.json").stat().st_mtime_ns)
            roots += [parent for parent in parents if parent not in roots]
    return tuple(roots[1:])


@lru_cache(64)
def _find_parent_runs(directory: Path, modified_ns: int) -> tuple[Path, ...]:
    """Return the run that encloses the replay `directory`, or the one that it names. `modified_ns` is a cache key.

    `replay_of` may be relative to a working directory that was not recorded, and is out of date once a run is moved.
    """
    if not isinstance(log_path := read_run_summary(directory).get("replay_of"), str):
        return ()
    enclosing = [parent / FILE_NAME for parent in directory.parents[:2]]
    named = [parent / log_path for parent in directory.parents]
    found = (next((path for path in paths if path.name == FILE_NAME and path.is_file()), None) for paths in (enclosing, named))
    return tuple(dict.fromkeys(path.resolve().parent for path in found if path))
