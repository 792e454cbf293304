"""Enforces age and size limits on a site's directory. Media files go before events; no other file is deleted."""

import json
import logging
import math
import shutil
import sqlite3
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel, Field, PositiveFloat

from eventcone.service import owned_files
from eventcone.service.alerts.outbox import TABLES as OUTBOX_TABLES
from eventcone.service.owned_files import MAX_CLIP_ID_SPAN, MEDIA_COLUMNS, MediaFile
from eventcone_stages.contract import Stage
from eventcone_stages.errors import InputError
from eventcone_stages.log import schema, search_index
from eventcone_stages.output.recent_tracks import RECENT_FILES

log = logging.getLogger(__name__)

DAY_S = 86400
TARGET_FRACTION = 0.95
"""An oversized directory is reduced to this fraction of the limit, which leaves headroom until the next pass."""
BATCH_SIZE = 1000
"""Rows per transaction, so that no camera is blocked on the log."""
WRITER_GAP_S = 0.01
"""Between batches: SQLite's waiting writers poll for the lock."""
MAX_CLIP_OPEN_S = 600.0
"""No clip is open this long. A directory unchanged since then is measured once; its partial files are from a crash."""
MIN_FREE_BYTES = 300e6
"""Old media files are evicted before free space is so low that cameras write none (`reserve_mb` of `event_log`)."""
MAX_WAL_BYTES = 8 << 20

# Cameras rewrite their open rows, which would otherwise mark an interval with deleted events as observed again.
_HORIZON_SCHEMA = """
CREATE TABLE IF NOT EXISTS retention (one INTEGER PRIMARY KEY CHECK (one = 1), horizon_s REAL NOT NULL);
INSERT OR IGNORE INTO retention VALUES (1, 0);
CREATE TRIGGER IF NOT EXISTS watched_within_horizon AFTER INSERT ON watched BEGIN
    UPDATE watched SET start_s = min(end_s, max(start_s, (SELECT horizon_s FROM retention))) WHERE rowid = new.rowid;
END;
CREATE TRIGGER IF NOT EXISTS streams_within_horizon AFTER UPDATE OF start_s ON streams BEGIN
    UPDATE streams SET start_s = min(end_s, max(start_s, (SELECT horizon_s FROM retention))) WHERE id = new.id;
END;
"""
# A stream that is still being written is kept: it is one of a camera's two latest, for tracks and for outages.
_DELETE_EXPIRED_STREAMS = """
DELETE FROM streams WHERE coalesce(end_s, 0) < :before_s AND NOT EXISTS (SELECT 1 FROM events WHERE stream = streams.id)
AND (finished OR id NOT IN (
    SELECT max(id) FROM streams GROUP BY camera, substr(name, length(camera) + 1, 8) = ' outages'))
"""


class RetentionLimits(BaseModel):
    """The `retention:` block of a site file."""

    model_config = Stage.model_config

    days: PositiveFloat = 30.0
    """Older events, tracks, media files and unsent alerts are deleted."""
    picture_days: PositiveFloat | None = None
    """A shorter age limit for snapshots, clips and thumbnails."""
    gigabytes: float = Field(20.0, ge=0.001)
    """The size limit of the whole directory."""
    every_s: float = Field(30.0, ge=0.1, le=3600)
    """How often the limits are applied."""


class _DirectoryUsage(NamedTuple):
    """The totals of the log's files in one numbered directory."""

    modified_s: float
    """The directory's modification time; NaN while its files can still change, so that it is measured again."""
    size_bytes: int
    oldest_clock_s: float


class Retention:
    """Call `apply_limits()` periodically, always from the same thread."""

    def __init__(self, directory: Path, limits: RetentionLimits) -> None:
        self._directory, self._limits = directory, limits
        self._path = directory / schema.FILE_NAME
        self._index_path = directory / search_index.FILE_NAME
        self._db = schema.open_to_write(self._path)
        with schema.translate_errors(self._path):
            self._db.executescript(OUTBOX_TABLES + _HORIZON_SCHEMA + "PRAGMA synchronous = NORMAL;")
        self._usage: dict[Path, _DirectoryUsage] = {}
        self._pruned_directories: set[Path] = set()
        self._reported_links: set[Path] = set()
        self._has_index_error = False
        self._now_s = 0.0
        self.size_bytes = 0
        """The size of the directory after the latest pass."""

    def close(self) -> None:
        schema.close_write_connection(self._db)

    def apply_limits(self, now_s: float) -> None:
        """Apply the age and size limits at the UTC timestamp `now_s`."""
        limits, max_bytes, self._now_s = self._limits, self._limits.gigabytes * 1e9, now_s
        with schema.translate_errors(self._path):
            while self._measure_usage() and (deficit := self._get_space_deficit()) > 0 and self._evict_media(deficit):
                pass
            self._expire_files(now_s - min(limits.picture_days or limits.days, limits.days) * DAY_S)
            self._delete_rows(now_s - limits.days * DAY_S)
            if self._measure_usage() > max_bytes:
                while (excess := self._measure_usage() - TARGET_FRACTION * max_bytes) > 0 and self._free_space(excess):
                    pass
            self.size_bytes = self._measure_usage()

    def _get_space_deficit(self) -> float:
        disk = shutil.disk_usage(self._directory)
        return min(MIN_FREE_BYTES, disk.total / 10) - disk.free

    def _evict_media(self, excess: float) -> bool:
        """Delete the oldest files of the larger media type, so that neither starves the other. False if none exist."""
        sizes = Counter[str]()
        for path, usage in self._usage.items():
            sizes[path.parent.name] += usage.size_bytes
        if not sizes.total():
            return False
        [(media_type, size_bytes)] = sizes.most_common(1)
        directory = next(path for path, usage in self._usage.items() if path.parent.name == media_type and usage.size_bytes)
        excess, evicted_files = min(excess, size_bytes / 4), []
        for file in owned_files.list_media_files(self._db, directory):
            evicted_files.append(file)
            if (excess := excess - file.size_bytes) <= 0:
                break
        self._delete_media_files(directory, evicted_files)
        return True

    def _free_space(self, excess: float) -> bool:
        """Delete a small amount of the lowest-priority data; False if nothing is left."""
        if self._evict_media(excess):
            return True
        if track_files := sorted(
            owned_files.list_track_files(self._db, self._directory), key=lambda path: path.name != RECENT_FILES[1]
        ):
            track_files[0].unlink(missing_ok=True)
            return True
        return self._delete_oldest_rows(excess)

    def _delete_oldest_rows(self, excess: float) -> bool:
        """Delete the oldest `excess / log size` of the log's duration, but at most 0.1, since its density varies."""
        sources = [("events", "clock_s"), ("outbox", "clock_s"), ("tracks", "end_s")]
        times_s = [self._query_value(f"SELECT {column} FROM {table} ORDER BY rowid LIMIT 1") for table, column in sources]
        if (oldest_s := min((time_s for time_s in times_s if time_s is not None), default=None)) is None:
            return False
        fraction = min(excess / (self._path.stat().st_size + self._measure_index()), 0.1)
        self._delete_rows(oldest_s + max(fraction * (time.time() - oldest_s), 1.0))
        return True

    def _delete_rows(self, before_s: float) -> None:
        """Delete rows before `before_s`. Rows are in insertion order, so the oldest tracks need no index."""
        parameters = {"before_s": before_s}
        self._delete_in_batches(self._db, "events", "SELECT id FROM events WHERE clock_s < :before_s", "clock_s", parameters)
        self._delete_in_batches(self._db, "tracks", "SELECT rowid FROM tracks ORDER BY rowid", "end_s", parameters)
        self._delete_unsent_alerts(before_s)
        with schema.begin_transaction(self._db):
            self._db.execute("UPDATE retention SET horizon_s = max(horizon_s, ?)", [min(before_s, time.time())])
            self._db.execute("DELETE FROM watched WHERE end_s < :before_s", parameters)
            self._db.execute("UPDATE watched SET start_s = :before_s WHERE start_s < :before_s", parameters)
            self._db.execute(_DELETE_EXPIRED_STREAMS, parameters)
            self._db.execute("UPDATE streams SET start_s = start_s WHERE start_s < :before_s AND start_s < end_s", parameters)
        self._compact_log()
        self._expire_index("tracks", before_s)

    def _expire_index(self, table: str, before_s: float) -> None:
        """Delete the search index's rows of `table` before `before_s`, and its streams that the log no longer has."""
        if not owned_files.stat_regular_file(self._index_path):
            return
        try:
            with search_index.open_index(self._index_path) as db:
                self._delete_in_batches(db, table, f"SELECT rowid FROM {table} ORDER BY rowid", "end_s", {"before_s": before_s})
                indexed_names = search_index.list_streams(db)  # First, because a camera adds its stream to the log first.
                names = indexed_names - {name for (name,) in self._db.execute("SELECT name FROM streams")}
                db.executemany("DELETE FROM streams WHERE name = ?", [(name,) for name in names])
            self._has_index_error = False
        except InputError as error:
            if not self._has_index_error:
                log.warning("retention: %s", error)
            self._has_index_error = True

    def _delete_unsent_alerts(self, before_s: float) -> None:
        """Log each batch as soon as it is deleted, so that no later error can hide the loss."""
        sql = f"""DELETE FROM outbox WHERE rowid IN (SELECT rowid FROM outbox ORDER BY rowid LIMIT {BATCH_SIZE})
                  AND clock_s < ? RETURNING alert"""
        while rows := self._db.execute(sql, [before_s]).fetchall():
            for (name,), count in Counter(rows).items():
                log.warning("retention: %d alerts of %s were still unsent, and are deleted", count, name)
            time.sleep(WRITER_GAP_S)

    def _delete_in_batches(
        self, db: sqlite3.Connection, table: str, select: str, time_column: str, parameters: dict[str, float]
    ) -> None:
        sql = f"DELETE FROM {table} WHERE rowid IN ({select} LIMIT {BATCH_SIZE}) AND {time_column} < :before_s"
        while deleted := db.execute(sql, parameters).rowcount:
            time.sleep(WRITER_GAP_S if deleted == BATCH_SIZE else 0)

    def _compact_log(self) -> None:
        """Return free pages to the file system, and truncate the WAL if pages were freed or it is too large."""
        freed = False
        while self._query_value("PRAGMA freelist_count"):
            self._db.executescript(f"PRAGMA incremental_vacuum({BATCH_SIZE})")
            freed = True
        wal_status = owned_files.stat_regular_file(self._path.with_name(f"{self._path.name}-wal"))
        wal_bytes = wal_status.st_size if wal_status else 0
        if freed or wal_bytes > min(MAX_WAL_BYTES, self._limits.gigabytes * 1e8):
            self._db.execute("PRAGMA busy_timeout = 100")  # Cameras are blocked while this waits for a reader.
            self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
            self._db.execute(f"PRAGMA busy_timeout = {schema.BUSY_TIMEOUT_S * 1000}")

    def _expire_files(self, before_s: float) -> None:
        """A media file has the age of its earliest event, so it is deleted while the log still refers to it."""
        for directory in [path for path, usage in self._usage.items() if usage.oldest_clock_s < before_s]:
            files = owned_files.list_media_files(self._db, directory)
            self._delete_media_files(directory, [file for file in files if file.clock_s < before_s])
        self._expire_index("thumbnails", before_s)
        for path, status in owned_files.list_track_files(self._db, self._directory).items():
            if status.st_mtime < self._now_s - self._limits.days * DAY_S:
                path.unlink(missing_ok=True)

    def _delete_media_files(self, directory: Path, files: list[MediaFile]) -> None:
        """Delete `files` first, since on a full disk the log can be updated only afterwards."""
        for file in files:
            file.path.unlink(missing_ok=True)
        del self._usage[directory]
        if files:
            self._pruned_directories.add(directory)
            column = MEDIA_COLUMNS[directory.parent.name]
            clause = f"{column} = NULL" + (", clip_offset_s = NULL" if column == "clip" else "")
            names = json.dumps([file.path.relative_to(self._directory).as_posix() for file in files])
            sql = f"UPDATE events SET {clause} WHERE id BETWEEN ? AND ? AND {column} IN (SELECT value FROM json_each(?))"
            self._db.execute(sql, [files[0].event_id, files[-1].event_id + MAX_CLIP_ID_SPAN, names])

    def _measure_usage(self) -> int:
        """Return the bytes that retention can free, without the WAL: if a reader pins it, deleting grows it."""
        cached_usage, self._usage = self._usage, {}
        for path in owned_files.list_numbered_directories(self._directory):
            if owned_files.is_link(path):
                self._report_link(path)
                continue
            modified_s, usage = path.stat().st_mtime, cached_usage.get(path)
            is_current = usage is not None and usage.modified_s == modified_s
            self._usage[path] = cached_usage[path] if is_current else self._scan_directory(path, modified_s)
        log_bytes = self._query_value("PRAGMA page_count") * self._query_value("PRAGMA page_size")
        track_bytes = sum(status.st_size for status in owned_files.list_track_files(self._db, self._directory).values())
        return sum(usage.size_bytes for usage in self._usage.values()) + log_bytes + track_bytes + self._measure_index()

    def _measure_index(self) -> int:
        status = owned_files.stat_regular_file(self._index_path)
        return status.st_size if status and not self._has_index_error else 0

    def _scan_directory(self, directory: Path, modified_s: float) -> _DirectoryUsage:
        """Measure `directory`, delete the files that a crash left unlogged, and remove it once retention has emptied it."""
        settled_s, files = self._now_s - MAX_CLIP_OPEN_S, owned_files.list_media_files(self._db, directory)
        is_settled = modified_s < settled_s
        for path, status in owned_files.list_unlogged_files(self._db, directory).items():
            is_settled = False
            if status.st_mtime < settled_s:
                path.unlink(missing_ok=True)
                self._pruned_directories.add(directory)
        if is_settled and not files and directory in self._pruned_directories:
            self._pruned_directories.remove(directory)
            with suppress(OSError):  # It contains a user's file.
                directory.rmdir()
        oldest_clock_s = min((file.clock_s for file in files), default=math.inf)
        size_bytes = sum(file.size_bytes for file in files)
        return _DirectoryUsage(modified_s if is_settled else math.nan, size_bytes, oldest_clock_s)

    def _report_link(self, path: Path) -> None:
        if path not in self._reported_links:
            self._reported_links.add(path)
            log.warning("retention: %s is a symbolic link, so its files are never deleted; use a mount point", path)

    def _query_value(self, sql: str) -> Any:
        rows = self._db.execute(sql).fetchall()
        return rows[0][0] if rows else None
