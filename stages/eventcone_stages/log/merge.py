"""Merges the logs of trips, which ran in other processes or on other machines."""

import os
import sqlite3
from pathlib import Path

from eventcone_stages.log import schema
from eventcone_stages.log.reader import Log
from eventcone_stages.log.search_index import delete_indexed_stream, merge_index


def merge(target: Path, source: Path) -> None:
    """Copy every stream of the log `source` into the log `target`, which is created if necessary.

    The copy is one transaction, and idempotent: a stream replaces any of the same name. Snapshots and clips are not
    moved; `target` refers to them by relative path. The search index beside `source` is copied into that beside `target`.
    """
    prefix = Path(os.path.relpath(schema.resolve_log_path(source).parent.resolve(), target.parent.resolve())).as_posix()
    with Log(source, corrected=False) as log, schema.open_transaction(target) as db:
        merge_index(target, log.path)
        log.db.execute("BEGIN")
        for stream in list(log.query_rows("SELECT * FROM streams")):
            old_id = stream.pop("id")
            db.execute("DELETE FROM streams WHERE name = ?", [stream["name"]])
            new_id = schema.insert_row(db, "streams", stream)
            for table in ("events", "watched", "tracks"):
                _copy_rows(log.db, db, table, old_id, new_id, f"{prefix}/")


def delete_stream(target: Path, stream: str) -> None:
    """Delete `stream` with its events and tracks from the log `target`. The caller deletes its media files."""
    with schema.open_transaction(target) as db:
        db.execute("DELETE FROM streams WHERE name = ?", [stream])
    delete_indexed_stream(target, stream)


def _copy_rows(
    source: sqlite3.Connection, target: sqlite3.Connection, table: str, old_id: int, new_id: int, prefix: str
) -> None:
    names = [name for _, name, *_ in source.execute(f"PRAGMA table_info({table})") if name != "id"]
    expressions = {"stream": ":new_id", "snapshot": ":prefix || snapshot", "clip": ":prefix || clip"}
    select = f"SELECT {', '.join(expressions.get(name, name) for name in names)} FROM {table} WHERE stream = :old_id"
    rows = source.execute(f"{select} ORDER BY rowid", {"old_id": old_id, "new_id": new_id, "prefix": prefix})
    target.executemany(f"INSERT INTO {table} ({', '.join(names)}) VALUES ({', '.join('?' * len(names))})", rows)
