"""`search.db`, beside the event log: one row for each track, with its appearance.

It has a rollback journal, so it also works on a network file system. Streams are named as in the log.
"""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from eventcone_stages.errors import InputError
from eventcone_stages.log import schema

FILE_NAME = "search.db"
APPLICATION_ID, VERSION = 0x45564353, 1

_TABLES = f"""
PRAGMA auto_vacuum = FULL;
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS streams (name TEXT PRIMARY KEY);
CREATE TABLE IF NOT EXISTS tracks (
    stream TEXT NOT NULL REFERENCES streams ON DELETE CASCADE,
    id INTEGER NOT NULL,
    class TEXT NOT NULL,
    subclass TEXT,
    start_s REAL NOT NULL,
    end_s REAL NOT NULL,
    time_s REAL NOT NULL,
    latitude_deg REAL,
    longitude_deg REAL,
    color TEXT,
    descriptor BLOB,
    PRIMARY KEY (stream, id)
);
CREATE INDEX IF NOT EXISTS tracks_by_end ON tracks (end_s);
CREATE TABLE IF NOT EXISTS thumbnails (
    stream TEXT NOT NULL,
    id INTEGER NOT NULL,
    end_s REAL NOT NULL,
    jpeg BLOB NOT NULL,
    PRIMARY KEY (stream, id),
    FOREIGN KEY (stream, id) REFERENCES tracks ON DELETE CASCADE
);
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {VERSION};
COMMIT
"""


class IndexedTrack(NamedTuple):
    """The columns of `tracks` after `stream`, then the thumbnail."""

    id: int
    label: str
    subclass: str | None
    start_s: float
    end_s: float
    """Clock values, as in the log."""
    time_s: float
    """The stream time of the best view, to which the position refers."""
    latitude_deg: float | None = None
    longitude_deg: float | None = None
    color: str | None = None
    descriptor: bytes | None = None
    thumbnail: bytes | None = None


@contextmanager
def open_index(
    path: Path | None, create: bool = False, timeout_s: float = schema.BUSY_TIMEOUT_S
) -> Iterator[sqlite3.Connection]:
    """Open the index at `path`, or an empty one in memory if that is None. SQLite's errors become an `InputError`."""
    try:
        name = ":memory:" if path is None else schema.make_uri(path.resolve()) + "c" * create
        with closing(sqlite3.connect(name, timeout=timeout_s, isolation_level=None, uri=True)) as db:
            if not db.execute("SELECT count(*) FROM sqlite_schema").fetchone()[0]:
                db.executescript(_TABLES)
            if (db.execute("PRAGMA application_id").fetchone()[0], schema.read_version(db)) != (APPLICATION_ID, VERSION):
                raise sqlite3.DatabaseError(f"expected eventcone's format version {VERSION}")
            db.execute("PRAGMA foreign_keys = ON")
            yield db
    except sqlite3.DatabaseError as error:
        raise InputError(f"{path}: cannot use this as a search index: {error}") from error


def write_tracks(db: sqlite3.Connection, stream: str, tracks: Iterable[IndexedTrack]) -> None:
    """Add `stream` to the index `db` if necessary, and add or replace its `tracks`, in one transaction."""
    with schema.begin_transaction(db):
        db.execute("INSERT OR IGNORE INTO streams VALUES (?)", [stream])
        for track in tracks:
            db.execute(f"REPLACE INTO tracks VALUES ({', '.join('?' * len(track))})", [stream, *track[:-1]])
            if track.thumbnail:
                db.execute("REPLACE INTO thumbnails VALUES (?, ?, ?, ?)", [stream, track.id, track.end_s, track.thumbnail])


def list_streams(db: sqlite3.Connection) -> set[str]:
    return {name for (name,) in db.execute("SELECT name FROM streams")}


def merge_index(target_log: Path, source_log: Path) -> None:
    """Copy the index beside `source_log`, if it has one, into that beside `target_log`. A stream replaces its namesake."""
    source_path, target_path = source_log.with_name(FILE_NAME), target_log.with_name(FILE_NAME)
    if not source_path.exists() or source_path.resolve() == target_path.resolve():
        return
    with open_index(source_path) as source, open_index(target_path, create=True) as target, schema.begin_transaction(target):
        source.execute("BEGIN")
        target.executemany("DELETE FROM streams WHERE name = ?", source.execute("SELECT name FROM streams"))
        for table in ("streams", "tracks", "thumbnails"):
            rows = source.execute(f"SELECT * FROM {table}")
            target.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(rows.description))})", rows)


def delete_indexed_stream(log_path: Path, stream: str) -> None:
    """Delete `stream` from the index beside `log_path`, if it has one."""
    if (path := log_path.with_name(FILE_NAME)).exists():
        with open_index(path) as db:
            db.execute("DELETE FROM streams WHERE name = ?", [stream])
