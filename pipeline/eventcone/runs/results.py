"""The output directory. It never contains the results of two runs, and a run that cannot start leaves no files."""

import json
import shutil
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock

from eventcone_stages.core.files import sync_path, sync_tree, write_atomically
from eventcone_stages.core.units import UNITS_KEY, UnitSystem
from eventcone_stages.errors import InputError, UsageError, redact_passwords
from eventcone_stages.log.schema import FILE_NAME as LOG_FILE
from eventcone_stages.log.search_index import FILE_NAME as INDEX_FILE

DEFAULT_NAME = "eventcone-out"
TRACKS_FILE = "tracks.jsonl"
SUMMARY_FILE = "summary.json"
CARD_LOCK = "card.lock"
SUMMARY_VERSION = 1
TRACK_FILES = (
    *(TRACKS_FILE, "ego.csv", "camera.yaml", "preview.mp4", "calibration.jpg"),
    *("tracks.kitti.txt", "tracks.mot.txt", "detections.csv", "poses.txt", "tracks.geojson"),
)
RESULT_NAMES = (
    *(SUMMARY_FILE, *TRACK_FILES, "report.html", INDEX_FILE, f"{INDEX_FILE}-journal"),
    *(LOG_FILE, f"{LOG_FILE}-wal", f"{LOG_FILE}-shm", "snapshots", "clips", "trips", CARD_LOCK, "card.stop", "card.json"),
    *("applied-changes.json", "first-view.npz"),
)
"""Every name that the built-in stages and a card's run may write, in the order of deletion."""


class OutputDirectory:
    """A directory reserved for one run: `path`, or by default the first unused of eventcone-out, eventcone-out-2, ...

    The exclusive creation of `summary.json` reserves it, so only one of two concurrent runs succeeds. A
    `card_record` is written to `card.json` first, so that a card's run that is killed after the reservation can resume.
    """

    def __init__(self, path: Path | None, card_record: dict[str, Any] | None = None) -> None:
        try:
            self.path, self._created_directories = (
                _create_default_directory() if path is None else (path, _create_directory(path))
            )
            self._existing_names = {child.name for child in self.path.iterdir()}
            conflicting_names = [name for name in RESULT_NAMES if name != CARD_LOCK and (self.path / name).exists()]
            if not conflicting_names:
                self._reserve_directory(card_record)
        except OSError as error:
            raise InputError(
                f"cannot write results to {path or DEFAULT_NAME}: {error.strerror or 'another run is writing there'}"
            ) from None
        if conflicting_names:
            raise UsageError(f"{path} already holds {conflicting_names[0]}; choose another --out, or move it")

    def complete(self, summary: dict[str, Any]) -> None:
        """Sync every file that the run wrote, including those of users' stages, then write the final `summary`."""
        for path in self.path.iterdir():
            if path.name not in self._existing_names:
                sync_tree(path)
        write_summary(self.path, summary)
        for directory in self._created_directories:
            sync_path(directory.parent)

    def discard(self) -> None:
        """Delete the results and the directories that this run created."""
        for path in [*(self.path / name for name in RESULT_NAMES), *self._created_directories[:1]]:
            remove_path(path)
        with suppress(OSError):  # Another run has created a sibling directory.
            for parent in self._created_directories[1:]:
                parent.rmdir()

    def _reserve_directory(self, card_record: dict[str, Any] | None) -> None:
        with FileLock(self.path / CARD_LOCK, timeout=0) if card_record else nullcontext():
            if card_record and not (self.path / SUMMARY_FILE).exists():
                write_json(self.path / "card.json", card_record)
            (self.path / SUMMARY_FILE).touch(exist_ok=False)
        write_summary(self.path, {"status": "running"})


def generate_default_directories() -> Iterator[Path]:
    """Yield the default output directories in the order in which they are tried. The sequence is infinite."""
    yield Path(DEFAULT_NAME)
    yield from (Path(f"{DEFAULT_NAME}-{number}") for number in count(2))


def remove_path(path: Path) -> None:
    """Delete the file or directory tree at `path`, if it exists."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def write_json(path: Path, value: Any, sync: bool = True) -> None:
    """Replace the JSON file at `path` atomically with `value`; with `sync`, flush it to the disk."""
    with write_atomically(path, sync) as temporary_path:
        temporary_path.write_text(redact_passwords(json.dumps(value, indent=2, default=_to_json_value)) + "\n", "utf-8")


def read_json(path: Path) -> dict[str, Any]:
    """Return the JSON object at `path`; empty if the file is missing or was truncated by a power failure."""
    try:
        value = json.loads(path.read_bytes())
    except OSError, ValueError:
        return {}
    return value if isinstance(value, dict) else {}


def read_units(directory: Path) -> UnitSystem:
    """Return the display units of the run that wrote `directory`."""
    return "imperial" if read_json(directory / SUMMARY_FILE).get(UNITS_KEY) == "imperial" else "metric"


def has_results(directory: Path) -> bool:
    """Whether a run has written into `directory`."""
    return {"version", "status"} <= read_json(directory / SUMMARY_FILE).keys()


def write_summary(directory: Path, summary: dict[str, Any]) -> None:
    """Write `summary` to `summary.json` in `directory`."""
    write_json(directory / SUMMARY_FILE, {"version": SUMMARY_VERSION} | summary)


def _to_json_value(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _create_directory(path: Path) -> list[Path]:
    """Create the directory `path`, and return the directories that were created, innermost first."""
    if path.exists() and not path.is_dir():
        raise UsageError(f"--out {path} is a file; expected a directory")
    created_directories = [directory for directory in [path, *path.parents] if not directory.exists()]
    path.mkdir(parents=True, exist_ok=True)
    return created_directories


def _create_default_directory() -> tuple[Path, list[Path]]:
    directories = generate_default_directories()
    while True:
        with suppress(FileExistsError):
            (path := next(directories)).mkdir()
            return path, [path]
