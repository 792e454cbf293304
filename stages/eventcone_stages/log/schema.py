"""The schema of `events.db`, and functions that open it.

A "clock" is seconds since 1970 in UTC if the recording has UTC timestamps, and otherwise seconds since its first frame.
"""

import os
import shutil
import sqlite3
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path, PurePath
from urllib.parse import quote

from eventcone_stages.errors import InputError

FILE_NAME = "events.db"
APPLICATION_ID = 0x45564345
VERSION = 2
"""Version 1 has no `events.subclass`. It is read as it is, and upgraded when it is opened for writing."""
BUSY_TIMEOUT_S = 60
"""The timeout for another process's transaction; merging a long trip takes about a second."""

_KIND_INDEX = "CREATE INDEX events_by_kind ON events (type, zone, class, direction, camera, subclass, clock_s, speed_mps)"
_SUBCLASS_COLUMN = "subclass TEXT NOT NULL DEFAULT ''"
_UPGRADE = f"ALTER TABLE events ADD COLUMN {_SUBCLASS_COLUMN}; DROP INDEX events_by_kind; {_KIND_INDEX}"
_TABLES = f"""
CREATE TABLE streams (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    name TEXT NOT NULL UNIQUE,
    camera TEXT NOT NULL,
    kind TEXT NOT NULL DEFAULT '',
    rules TEXT NOT NULL DEFAULT '{{}}',
    start_s REAL,
    end_s REAL,
    utc_origin TEXT NOT NULL DEFAULT '',
    latitude_deg REAL,
    longitude_deg REAL,
    blurred INTEGER NOT NULL DEFAULT 0,
    finished INTEGER NOT NULL DEFAULT 0
);
CREATE TABLE events (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    stream INTEGER NOT NULL REFERENCES streams ON DELETE CASCADE,
    camera TEXT NOT NULL,
    type TEXT NOT NULL,
    clock_s REAL NOT NULL,
    utc_s REAL,
    time_s REAL NOT NULL,
    frame INTEGER NOT NULL,
    source TEXT NOT NULL,
    offset_s REAL NOT NULL,
    duration_s REAL,
    track INTEGER,
    other_track INTEGER,
    class TEXT NOT NULL,
    zone TEXT NOT NULL,
    direction TEXT NOT NULL,
    severity REAL,
    speed_mps REAL,
    x_m REAL,
    z_m REAL,
    latitude_deg REAL,
    longitude_deg REAL,
    measurements TEXT NOT NULL,
    snapshot TEXT,
    clip TEXT,
    clip_offset_s REAL,
    {_SUBCLASS_COLUMN}
);
CREATE INDEX events_by_clock ON events (clock_s);
{_KIND_INDEX};
CREATE INDEX events_by_stream ON events (stream, clock_s);
CREATE INDEX events_by_severity ON events (severity) WHERE severity IS NOT NULL;
CREATE TABLE watched (
    stream INTEGER NOT NULL REFERENCES streams ON DELETE CASCADE,
    zone TEXT NOT NULL,
    time_s REAL NOT NULL,
    start_s REAL NOT NULL,
    end_s REAL NOT NULL,
    PRIMARY KEY (stream, zone, time_s)
);
CREATE TABLE tracks (
    stream INTEGER NOT NULL REFERENCES streams ON DELETE CASCADE,
    time_s REAL NOT NULL,
    start_s REAL NOT NULL,
    end_s REAL NOT NULL,
    scenes BLOB NOT NULL,
    PRIMARY KEY (stream, time_s)
)
"""


def resolve_log_path(path: Path | str) -> Path:
    """Return the log file for `path`, which is that file or its directory."""
    path = Path(path)
    return path / FILE_NAME if path.is_dir() else path


def open_to_read(path: Path) -> sqlite3.Connection:
    """Open the log at `path` read-only. Writers may run concurrently."""
    if not path.is_file():
        raise InputError(f"{path}: there is no event log here; give the --out directory of a run")
    with translate_errors(path):
        db = sqlite3.connect(make_uri(path.resolve()), timeout=BUSY_TIMEOUT_S, uri=True, check_same_thread=False)
        db.execute("PRAGMA query_only = ON")
        _check_version(db, path)
    return db


def make_uri(path: PurePath, mode: str = "rw") -> str:
    r"""Return the SQLite URI that opens the file at the absolute `path`. It must exist, unless `mode` is "rwc".

    SQLite accepts only an empty authority, so the host of a Windows share goes into the URI's path.

    >>> from pathlib import PureWindowsPath
    >>> make_uri(PureWindowsPath(r"\\nas\share\events.db"))
    'file:////nas/share/events.db?mode=rw'
    """
    prefix = "" if path.as_posix().startswith("/") else "/"
    return f"file://{prefix}{quote(os.fsencode(path.as_posix()), safe='/:')}?mode={mode}"


def open_to_write(path: Path, write_ahead: bool = True) -> sqlite3.Connection:
    """Open the log at `path` for writing, creating it if necessary. Several processes may do so.

    With `write_ahead`, readers never block the writer, but all connections must be on one host. Without it the journal
    mode is left unchanged; a new or closed log has a rollback journal, which works on a network file system.
    """
    with translate_errors(path):
        db = sqlite3.connect(path, timeout=BUSY_TIMEOUT_S, isolation_level=None, check_same_thread=False)
        if is_empty(db):
            db.execute("PRAGMA auto_vacuum = INCREMENTAL")
            with begin_transaction(db):
                if is_empty(db):
                    _apply_schema(db, _TABLES)
        _check_version(db, path)
        if read_version(db) < VERSION:
            with begin_transaction(db):
                if read_version(db) < VERSION:
                    _apply_schema(db, _UPGRADE)
        if write_ahead:
            _enable_write_ahead(db)
        db.executescript("PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON")
    return db


def close_write_connection(db: sqlite3.Connection) -> None:
    """Close `db`. The last connection checkpoints the WAL, so the log opens even on a full or read-only disk."""
    db.execute("PRAGMA busy_timeout = 0")
    with suppress(sqlite3.OperationalError):
        db.execute("PRAGMA journal_mode = DELETE")
    db.close()


@contextmanager
def begin_transaction(db: sqlite3.Connection) -> Iterator[None]:
    """An atomic transaction on `db`. It survives a crash and, if `synchronous` is FULL, a power failure."""
    db.execute("BEGIN IMMEDIATE")
    with db:
        yield


@contextmanager
def open_transaction(path: Path) -> Iterator[sqlite3.Connection]:
    """Open the log at `path` for the duration of one transaction."""
    db = open_to_write(path, write_ahead=False)
    try:
        with translate_errors(path), begin_transaction(db):
            yield db
    finally:
        close_write_connection(db)


def insert_row(db: sqlite3.Connection, table: str, row: Mapping[str, object], verb: str = "INSERT") -> int:
    """Insert `row`, keyed by column name, into `table`, and return its id."""
    sql = f"{verb} INTO {table} ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})"
    return db.execute(sql, tuple(row.values())).lastrowid or 0


@contextmanager
def translate_errors(path: Path) -> Iterator[None]:
    """Convert SQLite errors into an `InputError` that names `path`."""
    try:
        yield
    except sqlite3.DatabaseError as error:
        if is_disk_full(error, path):
            raise InputError(f"{path}: the disk is full; the events committed so far are safe") from error
        raise InputError(f"{path}: cannot use this as an event log: {error}") from error


def is_disk_full(error: sqlite3.Error, path: Path) -> bool:
    """Return whether `error` means a full disk at `path`. SQLite reports other codes for its auxiliary files."""
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    is_ambiguous = code in (sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN) and path.parent.is_dir()
    return code == sqlite3.SQLITE_FULL or (is_ambiguous and shutil.disk_usage(path.parent).free < 1 << 20)


def read_version(db: sqlite3.Connection) -> int:
    """Return the format version of the log `db`."""
    return int(db.execute("PRAGMA user_version").fetchone()[0])


def _apply_schema(db: sqlite3.Connection, script: str) -> None:
    """Execute `script` in the open transaction, which `executescript` would commit, and set the version."""
    for statement in f"{script}; PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {VERSION}".split(";"):
        db.execute(statement)


def _check_version(db: sqlite3.Connection, path: Path) -> None:
    if db.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
        raise InputError(f"{path}: this is not an eventcone log")
    if not 1 <= (version := read_version(db)) <= VERSION:
        raise InputError(f"{path}: the log has format version {version}, and this eventcone reads versions 1 to {VERSION}")


def is_empty(db: sqlite3.Connection) -> bool:
    """Return whether `db` has no table."""
    return not db.execute("SELECT count(*) FROM sqlite_schema").fetchone()[0]


def _enable_write_ahead(db: sqlite3.Connection) -> None:
    """Keep readers from blocking a camera. SQLite's busy timeout does not cover this change, so it is retried."""
    deadline = time.monotonic() + BUSY_TIMEOUT_S
    while True:
        try:
            db.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.02)
