"""Applies other rules to the stored tracks, and writes the events to a new log."""

import os
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from itertools import batched, chain
from pathlib import Path
from typing import TYPE_CHECKING

from eventcone_stages.contract import Run
from eventcone_stages.core.object_classes import CLASSES, ClassRegistry
from eventcone_stages.events.stage import RuleStage
from eventcone_stages.log import schema, track_store
from eventcone_stages.log.near_miss_index import list_skippable_batches
from eventcone_stages.log.reader import DRIVING_TYPES, SITE_TYPES, Log, Row
from eventcone_stages.log.writer import LogWriter
from eventcone_stages.messages import Events

if TYPE_CHECKING:
    from eventcone_stages.log.recalibration import Recalibration

TRANSACTION_BATCH_COUNT = 30
"""The tracks and the events of this many batches, five minutes, are committed together."""
_STREAM_COLUMNS = ("latitude_deg", "longitude_deg", "blurred", "start_s", "end_s", "utc_origin")
_EVENT_KEY_COLUMNS = ("clock_s", "type", "coalesce(json_extract(measurements, '$.first_track'), track)", "zone")
"""Version 0.1 stored the first track of an object that was tracked under several ids."""


def replay_stream(
    log: Log,
    stream: Row,
    rules: RuleStage,
    target: Path,
    classes: ClassRegistry = CLASSES,
    recalibration: Recalibration | None = None,
    on_batch: Callable[[], None] | None = None,
) -> Counter[str]:
    """Apply `rules` to `stream` of `log`, write the result to the log `target`, and return the event counts by type.

    An event that the original rules also produced refers to the original snapshot and clip. `recalibration` converts the
    tracks first, and `on_batch` is called after each row of the table `tracks`.
    """
    rules.open(Run(classes=classes))
    name, skippable_times_s = stream["name"], set() if recalibration else list_skippable_batches(log, stream, rules, classes)
    batches = track_store.read_batches(log, name)
    if recalibration:
        batches = recalibration.convert_batches(batches, f"{log.path}: the tracks of {name}")
    writer = LogWriter(target, write_ahead=False)
    with ExitStack() as cleanup:
        cleanup.callback(writer.close)
        writer.begin_stream(name, stream["camera"], **{column: stream[column] for column in _STREAM_COLUMNS})
        for chunk in batched(batches, TRANSACTION_BATCH_COUNT, strict=False):
            messages = []
            for batch in chunk:
                samples = track_store.unpack_batch(log, name, batch, batch.time_s not in skippable_times_s)
                messages.append(rules.evaluate_samples(samples))
                if on_batch:
                    on_batch()
            writer.write((), _concatenate_messages(messages))
            _insert_batches(target, name, chunk)
        writer.write((), rules.finish())
        cleanup.pop_all()
    writer.close(bool(stream["finished"]))
    counts = Counter(rules.summary()["events"]) + _copy_custom_events(log, stream, target)
    _link_media_files(log, stream, target)
    return counts


def _concatenate_messages(messages: list[Events]) -> Events:
    events, watches = (tuple(chain.from_iterable(getattr(each, name) for each in messages)) for name in ("events", "watches"))
    return Events(events, watches, (), messages[-1].rulebook)


def _insert_batches(target: Path, stream: str, batches: Iterable[track_store.TrackBatch]) -> None:
    columns = ", ".join(track_store.TrackBatch._fields)
    insert = f"INSERT INTO tracks ({columns}, stream) SELECT ?, ?, ?, ?, id FROM streams WHERE name = ?"
    with schema.open_transaction(target) as db:
        db.executemany(insert, ((*batch, stream) for batch in batches))


def _copy_custom_events(log: Log, stream: Row, target: Path) -> Counter[str]:
    """Copy the events of users' own stages, which no rule recreates, into the log `target`; count them by type."""
    rule_types, counts = (*DRIVING_TYPES, *SITE_TYPES), Counter[str]()
    select = f"SELECT * FROM events WHERE stream = ? AND type NOT IN ({', '.join('?' * len(rule_types))}) ORDER BY id"
    with schema.open_transaction(target) as db:
        [stream_id] = db.execute("SELECT id FROM streams WHERE name = ?", [stream["name"]]).fetchone()
        for row in log.query_rows(select, [stream["id"], *rule_types]):
            schema.insert_row(db, "events", row | {"id": None, "stream": stream_id})
            counts[row["type"]] += 1
    return counts


def _link_media_files(log: Log, stream: Row, target: Path) -> None:
    directory = Path(os.path.relpath(log.directory.resolve(), target.parent.resolve())).as_posix() + "/"
    select = f"""SELECT ?1 || snapshot, ?1 || clip, clip_offset_s, ?2, {", ".join(_EVENT_KEY_COLUMNS)} FROM events
                  WHERE stream = ?3 AND (snapshot NOT NULL OR clip NOT NULL)"""
    condition = " AND ".join(f"{column} IS ?" for column in _EVENT_KEY_COLUMNS)
    update = f"""UPDATE events INDEXED BY events_by_stream SET snapshot = ?, clip = ?, clip_offset_s = ?
                 WHERE stream = (SELECT id FROM streams WHERE name = ?) AND {condition}"""
    with schema.open_transaction(target) as db:
        db.executemany(update, log.db.execute(select, [directory, stream["name"], stream["id"]]))
