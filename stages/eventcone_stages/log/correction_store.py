"""`corrections.db`: a reviewer's corrections, stored beside the original log and shared with its replays."""

import json
import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Literal, NamedTuple

from eventcone_stages.errors import InputError
from eventcone_stages.log import schema

FILE_NAME = "corrections.db"
APPLICATION_ID = 0x45564352
VERSION = 1

Action = Literal["reject", "confirm", "reclassify", "add"]

_TABLE = """CREATE TABLE corrections (
    id INTEGER PRIMARY KEY AUTOINCREMENT, action TEXT NOT NULL, created_s REAL NOT NULL, stream TEXT NOT NULL,
    type TEXT NOT NULL, zone TEXT NOT NULL, direction TEXT NOT NULL, time_s REAL NOT NULL, clock_s REAL NOT NULL,
    start_s REAL, end_s REAL, track INTEGER, first_track INTEGER, other_track INTEGER, event_id INTEGER,
    label TEXT NOT NULL, subclass TEXT NOT NULL, details TEXT NOT NULL
)"""


class Correction(NamedTuple):
    """A row of the table `corrections`. It describes its event by values that a replay preserves."""

    id: int
    action: Action
    created_s: float
    stream: str
    type: str
    zone: str
    direction: str
    time_s: float
    clock_s: float
    start_s: float | None
    end_s: float | None
    """The clock interval in which a matching event lies; None if it is unbounded on that side."""
    track: int | None
    first_track: int | None
    """The id under which the object first appeared."""
    other_track: int | None
    event_id: int | None
    """In the log that was corrected. It identifies an added event, and otherwise only breaks ties."""
    label: str
    subclass: str
    """The new class for "reclassify"; else that of the event."""
    details: str = "{}"
    """For "add": the other columns of the event, as JSON."""


def locate_store(log_path: Path) -> Path:
    """Return the corrections file of the log at `log_path`, whether or not it exists. A replay has its original's."""
    path, visited = log_path.resolve(), set()
    while True:
        store_path = path.with_name(FILE_NAME if path.name == schema.FILE_NAME else f"{path.stem}.{FILE_NAME}")
        visited.add(path)
        if store_path.exists() or (original := _find_original_log(path.parent)) is None or original in visited:
            return store_path
        path = original


def read_corrections(path: Path) -> list[Correction]:
    """Return the corrections in the file `path`, oldest first; empty if it does not exist."""
    if not path.exists():
        return []
    with _connect(path, schema.make_uri(path)) as db:
        rows = (
            db.execute(f"SELECT {', '.join(Correction._fields)} FROM corrections ORDER BY id") if _has_table(db, path) else ()
        )
        return list(map(Correction._make, rows))


def insert_correction(path: Path, correction: Correction) -> int:
    """Store `correction` under a new id in the file `path`, which is created if necessary, and return that id."""
    with _open_transaction(path) as db:
        return schema.insert_row(db, "corrections", correction._asdict() | {"id": None})


def delete_correction(path: Path, correction_id: int) -> None:
    """Delete the correction `correction_id` from the file `path`. Its id is never reused."""
    with _open_transaction(path) as db:
        db.execute("DELETE FROM corrections WHERE id = ?", [correction_id])


def _find_original_log(directory: Path) -> Path | None:
    """Return the log that `directory` is a replay of. OUT/replay-N belongs to OUT, even after OUT is moved or copied."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        recorded = Path(json.loads((directory / "summary.json").read_bytes())["replay_of"])
        enclosing = directory.parent / recorded.name
        candidates = [enclosing] if re.fullmatch(r"replay-\d+", directory.name) else []
        return next(
            (path.resolve() for path in (*candidates, recorded, enclosing) if path.is_absolute() and path.is_file()), None
        )
    return None


@contextmanager
def _connect(path: Path, uri: str) -> Iterator[sqlite3.Connection]:
    try:
        with closing(sqlite3.connect(uri, timeout=schema.BUSY_TIMEOUT_S, isolation_level=None, uri=True)) as db:
            yield db
    except sqlite3.DatabaseError as error:
        raise InputError(f"{path}: cannot access the corrections: {error}") from error


@contextmanager
def _open_transaction(path: Path) -> Iterator[sqlite3.Connection]:
    """One durable transaction. The rollback journal leaves a single file, which is readable on a read-only disk."""
    with _connect(path, schema.make_uri(path, "rwc")) as db:
        db.execute("PRAGMA synchronous = EXTRA")
        with schema.begin_transaction(db):
            if not _has_table(db, path):
                for statement in (_TABLE, f"PRAGMA application_id = {APPLICATION_ID}", f"PRAGMA user_version = {VERSION}"):
                    db.execute(statement)
            yield db


def _has_table(db: sqlite3.Connection, path: Path) -> bool:
    """Return False for an empty file, which an interrupted first write leaves. Raises `InputError` for another format."""
    if schema.is_empty(db):
        return False
    if (db.execute("PRAGMA application_id").fetchone()[0], schema.read_version(db)) != (APPLICATION_ID, VERSION):
        raise InputError(f"{path}: this is not a corrections file of format version {VERSION}")
    return True
