"""Writes one stream into an event log."""

import json
import math
import sqlite3
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from eventcone_stages.core.files import sync_path
from eventcone_stages.events.samples import TrackSample, is_continuous
from eventcone_stages.log import schema
from eventcone_stages.log.track_store import pack_samples
from eventcone_stages.messages import Events, Stamp
from eventcone_stages.messages.events import Event, Rulebook, Watch

MAX_BATCH_SAMPLES, MAX_BATCH_STATES = 100, 20_000
"""Tracks are committed every ten seconds, or sooner with many tracks, which bounds their loss in a crash.

Only those commits sync to disk, so this also bounds the loss of events in a power failure.
"""
EVICTION_BYTES = 4 << 20
"""The size of the oldest clips evicted per attempt on a full disk; it lets SQLite's WAL reach its usual size."""


def get_clock_s(stamp: Stamp) -> float:
    return stamp.time_s if stamp.utc_s is None else stamp.utc_s


@dataclass
class _Interval:
    first: Stamp
    last: Stamp
    step_s: float = 0.0
    """The sampling interval: the last sample covers the time until the next."""

    def to_row(self, zone: str) -> dict[str, Any]:
        start_s = get_clock_s(self.first)
        end_s = start_s + self.last.time_s - self.first.time_s + self.step_s
        return {"zone": zone, "time_s": self.first.time_s, "start_s": start_s, "end_s": end_s}


class LogWriter:
    """Appends to a stream, which replaces any of the same name. An event is committed when `write()` returns."""

    def __init__(self, path: Path, write_ahead: bool = True) -> None:
        self.path, self.evicted_count = path, 0
        self._db = schema.open_to_write(path, write_ahead)
        self._stream: int | None = None
        self._metadata: dict[str, Any] = {}
        self._rulebook: Rulebook | None = None
        self._samples: list[TrackSample] = []
        self._state_count = 0
        self._open_intervals: dict[str, _Interval] = {}
        self._ended_intervals: list[dict[str, Any]] = []
        self._eviction_cursors = {"clip": 0, "snapshot": 0}

    @property
    def has_stream(self) -> bool:
        return self._stream is not None

    def begin_stream(self, name: str, camera: str, **metadata: Any) -> None:
        """Start the stream `name` of `camera`. `metadata` gives any other columns of its row."""

        def replace_stream() -> int:
            self._db.execute("DELETE FROM streams WHERE name = ?", [_to_valid_utf8(name)])
            return schema.insert_row(self._db, "streams", self._metadata | {"name": _to_valid_utf8(name)})

        self._metadata, self._rulebook = {"camera": _to_valid_utf8(camera), **metadata}, None
        self._stream = self._run_transaction(replace_stream)

    def write(self, samples: Iterable[TrackSample], events: Events | None) -> list[int]:
        """Add one tick's `samples` and `events`, and return the events' ids."""
        for sample in samples:
            self._samples.append(sample)
            self._state_count += len(sample.states)
            self._metadata.setdefault("start_s", get_clock_s(sample.stamp))
            self._metadata |= {"end_s": get_clock_s(sample.stamp), "utc_origin": sample.stamp.utc_origin}
        events = events or Events()
        for watch in events.watches:
            self._update_intervals(watch)
        if events.rulebook and events.rulebook is not self._rulebook:
            self._rulebook = events.rulebook
            self._metadata |= {"kind": events.rulebook.kind, "rules": json.dumps(events.rulebook.options)}
        is_batch_full = len(self._samples) >= MAX_BATCH_SAMPLES or self._state_count >= MAX_BATCH_STATES
        return self._flush_rows(events.events, is_batch_full) if events.events or is_batch_full else []

    def attach_media(self, column: str, path: Path, offsets_s: dict[int, float]) -> None:
        """Set `column` to the finished media file `path` for the events of `offsets_s`, clip offsets by event id."""
        name = path.relative_to(self.path.parent).as_posix()
        offset = ", clip_offset_s = :offset_s" if column == "clip" else ""
        rows = [{"name": name, "offset_s": round(offset_s, 2), "id": event_id} for event_id, offset_s in offsets_s.items()]
        update = f"UPDATE events SET {column} = :name{offset} WHERE id = :id"
        sync_path(path)
        sync_path(path.parent)
        if not self._run_transaction(lambda: self._db.executemany(update, rows).rowcount):
            path.unlink(missing_ok=True)  # Retention has deleted the events, and would never find the file.

    def close(self, finished: bool = False) -> None:
        """Commit the buffered rows. `finished` records that the stream was read to its end."""
        try:
            if self.has_stream:
                self._metadata["finished"] = finished
                self._flush_rows((), include_tracks=True)
        finally:
            schema.close_write_connection(self._db)

    def _update_intervals(self, watch: Watch) -> None:
        for zone, interval in list(self._open_intervals.items()):
            if is_continuous(interval.last, watch.stamp) and zone in watch.zones:
                interval.step_s, interval.last = watch.stamp.time_s - interval.last.time_s, watch.stamp
            else:
                self._ended_intervals.append(self._open_intervals.pop(zone).to_row(zone))
        for zone in watch.zones:
            if zone not in self._open_intervals:
                self._open_intervals[zone] = _Interval(watch.stamp, watch.stamp)

    def _flush_rows(self, events: Iterable[Event], include_tracks: bool) -> list[int]:
        stream_key, rows = {"stream": self._stream}, [self._make_event_row(event) for event in events]
        intervals = self._ended_intervals + [interval.to_row(zone) for zone, interval in self._open_intervals.items()]
        batches = []
        if include_tracks and self._samples:
            first, last = self._samples[0].stamp, self._samples[-1].stamp
            times = {"time_s": first.time_s, "start_s": get_clock_s(first), "end_s": get_clock_s(last)}
            batches.append(times | {"scenes": pack_samples(self._samples)})

        def insert_rows() -> list[int]:
            for batch in batches:
                schema.insert_row(self._db, "tracks", stream_key | batch)
            for interval in intervals:
                schema.insert_row(self._db, "watched", stream_key | interval, "REPLACE")
            assignments = ", ".join(f"{column} = ?" for column in self._metadata)
            self._db.execute(f"UPDATE streams SET {assignments} WHERE id = ?", [*self._metadata.values(), self._stream])
            return [schema.insert_row(self._db, "events", stream_key | row) for row in rows]

        ids = self._run_transaction(insert_rows, sync=include_tracks)
        self._ended_intervals = []
        if batches:
            self._samples, self._state_count = [], 0
        return ids

    def _make_event_row(self, event: Event) -> dict[str, Any]:
        stamp, fix, metadata = event.stamp, event.stamp.fix, self._metadata
        x_m, z_m = event.position_m or (None, None)
        own_deg = (
            (fix.latitude_deg, fix.longitude_deg) if fix else (metadata.get("latitude_deg"), metadata.get("longitude_deg"))
        )
        latitude_deg, longitude_deg = event.location_deg or own_deg
        measurements = {name: round(value, 3) for name, value in event.measurements.items() if math.isfinite(value)}
        if event.shown_s is not None and event.shown_s > stamp.time_s:
            measurements["shown_after_s"] = round(event.shown_s - stamp.time_s, 3)
        return {
            "camera": metadata["camera"],
            "type": event.type,
            "clock_s": get_clock_s(stamp),
            "utc_s": stamp.utc_s,
            "time_s": _round_value(stamp.time_s),
            "frame": int(stamp.index),
            "source": _to_valid_utf8(stamp.source),
            "offset_s": _round_value(stamp.offset_s),
            "duration_s": _round_value(event.duration_s),
            "track": event.track,
            "other_track": event.other_track,
            "class": event.label,
            "subclass": event.subclass,
            "zone": event.zone,
            "direction": event.direction,
            "severity": _round_value(event.severity),
            "speed_mps": _round_value(event.speed_mps),
            "x_m": _round_value(x_m),
            "z_m": _round_value(z_m),
            "latitude_deg": latitude_deg,
            "longitude_deg": longitude_deg,
            "measurements": json.dumps(measurements),
        }

    def _run_transaction[T](self, operation: Callable[[], T], sync: bool = False) -> T:
        """Run `operation` in a transaction. While the disk is full, evict the oldest clips, then snapshots."""
        evicted: dict[str, int] = {}
        with schema.translate_errors(self.path):
            self._db.execute(f"PRAGMA synchronous = {'FULL' if sync else 'NORMAL'}")
            while True:
                try:
                    with schema.begin_transaction(self._db):
                        for column, end_id in evicted.items():
                            clause = f"{column} = NULL" + (", clip_offset_s = NULL" if column == "clip" else "")
                            self._db.execute(f"UPDATE events SET {clause} WHERE id < ? AND {column} NOT NULL", [end_id])
                        return operation()
                except sqlite3.OperationalError as error:
                    if not schema.is_disk_full(error, self.path) or not any(
                        self._evict_media(c, evicted) for c in self._eviction_cursors
                    ):
                        raise

    def _evict_media(self, column: str, evicted: dict[str, int]) -> bool:
        """Delete the oldest files of `column`; False if none is left. `evicted` gets their exclusive maximum id."""
        freed_bytes, last_name = 0, None
        sql = f"SELECT id, {column} FROM events WHERE id >= ? AND {column} NOT NULL ORDER BY id"
        cursor = self._db.execute(sql, [self._eviction_cursors[column]])
        for event_id, name in cursor:
            if freed_bytes >= EVICTION_BYTES and name != last_name:
                break
            path, last_name = self.path.parent / name, name
            self._eviction_cursors[column] = evicted[column] = event_id + 1
            if path.is_file() and path.resolve().is_relative_to(self.path.parent.resolve()):
                freed_bytes, self.evicted_count = freed_bytes + path.stat().st_size, self.evicted_count + 1
                path.unlink()
        cursor.close()
        return last_name is not None


def _round_value(value: float | None) -> float | None:
    return None if value is None or not math.isfinite(value) else round(float(value), 3)


def _to_valid_utf8(name: str) -> str:
    """A file name may contain bytes that are not UTF-8, which SQLite rejects."""
    return name.encode(errors="replace").decode()
