"""The events of a log as SQL table expressions, with corrections applied on a read-only connection.

Corrections go into the table `event_changes` of an attached in-memory database. It holds each corrected event as it was
stored, with `weight` -1, and as it is now, with `weight` 1, or 0 if it is rejected. An aggregate adds those weights to its
result on the stored events, which is three times as fast as testing each stored event for a correction.
"""

import sqlite3
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from eventcone_stages.log import correction_store
from eventcone_stages.log.correction_matching import Overlay, match_corrections
from eventcone_stages.log.query import GROUP_COLUMNS, EventGroup

CHANGES_TABLE = "overlay.event_changes"
_UNCORRECTED_COLUMNS = (
    *("id", "stream", "camera", "type", "clock_s", "utc_s", "time_s", "frame", "source", "offset_s", "duration_s", "track"),
    *("other_track", "zone", "direction", "severity", "speed_mps", "x_m", "z_m", "latitude_deg", "longitude_deg"),
    *("measurements", "snapshot", "clip", "clip_offset_s"),
)
_COLUMNS = (*_UNCORRECTED_COLUMNS, "class", "subclass", "review")
_EMPTY_TEXT = "CAST('' AS TEXT)"
"""SQLite flattens a UNION ALL into the query around it only if the columns of its parts have the same affinity."""


class _Snapshot(NamedTuple):
    """The loaded corrections of a log. Loading a thousand takes 70 ms, and the browser view opens a `Log` per request."""

    key: tuple[Any, ...]
    """Everything that the other fields depend on."""
    overlay: Overlay
    changed_groups: dict[EventGroup, int]
    database: bytes


class EventTables:
    """Table expressions on the connection `db` to the log at `path`. Corrections are loaded on first use, if `corrected`."""

    _latest_snapshot: ClassVar[_Snapshot | None] = None

    def __init__(self, db: sqlite3.Connection, path: Path, has_subclass: bool, corrected: bool) -> None:
        self._db, self._path, self._corrected = db, path, corrected
        self._is_attached = False
        subclass_sql = "subclass" if has_subclass else f"{_EMPTY_TEXT} AS subclass"
        self._select = f"SELECT {', '.join(_UNCORRECTED_COLUMNS)}, class, {subclass_sql}, {_EMPTY_TEXT} AS review FROM events"

    @cached_property
    def store_path(self) -> Path:
        return correction_store.locate_store(self._path)

    @property
    def overlay(self) -> Overlay:
        return self._snapshot.overlay

    @property
    def changed_groups(self) -> dict[EventGroup, int]:
        """The maximum `weight` of each group in `CHANGES_TABLE`."""
        return self._snapshot.changed_groups

    @property
    def has_changes(self) -> bool:
        """Whether any correction applies. Only then may `CHANGES_TABLE` be read."""
        return bool(self.overlay.event_ids)

    def invalidate_corrections(self) -> None:
        """Load the corrections again on their next use."""
        vars(self).pop("_snapshot", None)

    def select_stored(self, index: str = "") -> str:
        """Return the table of the machine's events, with `subclass` and `review`. `index` is an INDEXED BY clause."""
        return f"({self._select} {index})"

    def select_corrected(self, index: str = "", include_rejected: bool = False) -> str:
        """Like `select_stored`, with corrections applied."""
        if not self.has_changes:
            return self.select_stored(index)
        changed = f"SELECT {', '.join(_COLUMNS)} FROM {CHANGES_TABLE} WHERE weight >= {int(not include_rejected)}"
        return f"({self._select} {index} WHERE id NOT IN overlay.changed_ids UNION ALL {changed})"

    @cached_property
    def _snapshot(self) -> _Snapshot:
        if not (corrections := correction_store.read_corrections(self.store_path) if self._corrected else []):
            return _Snapshot((), Overlay(), {}, b"")
        key, latest = (corrections, *self._read_log_state()), EventTables._latest_snapshot
        if not self._is_attached:
            self._db.execute("ATTACH ':memory:' AS overlay")
            self._is_attached = True
            if latest and latest.key == key:
                self._db.deserialize(latest.database, name="overlay")
                return latest
        self._write_changes(overlay := match_corrections(self._db, corrections))
        sql = f"SELECT {', '.join(GROUP_COLUMNS)}, max(weight) FROM {CHANGES_TABLE} GROUP BY 1, 2, 3, 4, 5, 6"
        groups = {EventGroup(*row): max_weight for *row, max_weight in self._db.execute(sql)}
        EventTables._latest_snapshot = snapshot = _Snapshot(key, overlay, groups, self._db.serialize(name="overlay"))
        return snapshot

    def _read_log_state(self) -> list[Any]:
        """Return values that change with any write to the log. The last id covers one within a tick of the file times."""
        path = self._path.resolve()
        state: list[Any] = [path, self._db.execute("SELECT max(id) FROM events").fetchone()]
        for file_path in (path, path.with_name(f"{path.name}-wal")):
            with suppress(FileNotFoundError):
                status = file_path.stat()
                state.append((status.st_ino, status.st_size, status.st_mtime_ns))
        return state

    def _write_changes(self, overlay: Overlay) -> None:
        db, rows = self._db, []
        for event_id in overlay.decisions.keys() | overlay.class_changes.keys() | overlay.added_rows.keys():
            change, review = overlay.class_changes.get(event_id), overlay.get_review(event_id)
            rows.append((change and change.label, change and change.subclass, review, int(review != "rejected"), event_id))
        statements = (
            *("PRAGMA query_only = OFF", "SAVEPOINT overlay"),
            f"CREATE TABLE IF NOT EXISTS {CHANGES_TABLE} AS SELECT *, 0 AS weight FROM {self.select_stored()} LIMIT 0",
            f"CREATE INDEX IF NOT EXISTS overlay.changes_by_kind ON event_changes ({', '.join(GROUP_COLUMNS)}, clock_s)",
            "CREATE TABLE IF NOT EXISTS overlay.changed_ids (id INTEGER PRIMARY KEY)",
            *(f"DELETE FROM {CHANGES_TABLE}", "DELETE FROM overlay.changed_ids"),
        )
        for statement in statements:
            db.execute(statement)
        insert = f"""INSERT INTO {CHANGES_TABLE} SELECT {", ".join(_UNCORRECTED_COLUMNS)},
                     coalesce(?, class), coalesce(?, subclass), ?, ? FROM {self.select_stored()} WHERE id = ?"""
        db.executemany(insert, rows)
        db.execute(f"INSERT INTO overlay.changed_ids SELECT id FROM {CHANGES_TABLE}")
        db.execute(f"INSERT INTO {CHANGES_TABLE} SELECT *, -1 FROM {self.select_stored()} WHERE id IN overlay.changed_ids")
        added = (
            (*map(row.get, _UNCORRECTED_COLUMNS), *((label, subclass) if label else (row["class"], row["subclass"])), *rest)
            for label, subclass, *rest, event_id in rows
            if (row := overlay.added_rows.get(event_id))
        )
        db.executemany(f"INSERT INTO {CHANGES_TABLE} VALUES ({','.join('?' * (len(_COLUMNS) + 1))})", added)
        db.execute("RELEASE overlay")
        db.execute("PRAGMA query_only = ON")
