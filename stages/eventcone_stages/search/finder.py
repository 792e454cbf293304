"""Searches an output directory's index: filters in SQL, then an exact nearest-neighbour scan."""

import heapq
import json
import sqlite3
from collections.abc import Collection
from dataclasses import replace
from operator import itemgetter
from pathlib import Path

import numpy as np

from eventcone_stages.appearance.descriptor import compute_similarities
from eventcone_stages.errors import UsageError
from eventcone_stages.log import schema, search_index
from eventcone_stages.log.reader import Log, Query, Row
from eventcone_stages.log.run_summary import read_run_summary
from eventcone_stages.log.track_store import scenes
from eventcone_stages.log.track_summaries import TrackSummarizer
from eventcone_stages.search.query import TrackQuery, make_condition, read_corrected_classes

MAX_LIMIT = 100_000
BATCH_SIZE = 20_000
"""Descriptors in memory at once."""
MAX_UNINDEXED_BLOBS = 2160
"""Six hours of the log's tracks, which are unpacked for each search of streams that have no index."""
COLUMNS = ("stream", "id", "class", "subclass", "color", "start_s", "end_s", "time_s", "latitude_deg", "longitude_deg")


def find_tracks(directory: Path, query: TrackQuery, limit: int = 50) -> list[Row]:
    """Return up to `limit` tracks of the output `directory` that match `query`, with `COLUMNS`, `camera` and `similarity`.

    With an example the most similar is first. Otherwise the one seen last is, and `similarity` is None.
    """
    if not 1 <= limit <= MAX_LIMIT:
        raise UsageError(f"--limit: expected 1 to {MAX_LIMIT:,}; got {limit}")
    filters, needs_appearance = query.filters, bool(query.like or query.image is not None or query.colors)
    with Log(directory) as log, search_index.open_index(path := _find_index_path(log.directory)) as db:
        if path is None and needs_appearance:
            raise UsageError(
                f"{log.directory} has no {search_index.FILE_NAME}, so it can be searched by class, time and place only; "
                "run its video again to search by colour or example"
            )
        streams = {stream["name"]: stream for stream in log.list_streams() if _is_selected(stream, filters)}
        example = _read_example(db, query)
        condition = make_condition(db, log, query, streams)
        rows = _select_similar(db, condition, example, query.like, limit) if example else _select_latest(db, condition, limit)
        if not needs_appearance:
            remaining = replace(filters, since_s=rows[-1]["end_s"]) if len(rows) == limit else filters
            unindexed = [streams[name] for name in sorted(streams.keys() - search_index.list_streams(db))]
            rows += _select_unindexed(log, [each for each in unindexed if _overlaps(each, remaining)], query, limit)
            rows = heapq.nlargest(limit, rows, key=itemgetter("end_s"))
        corrected = read_corrected_classes(log)
    for row in rows:
        if names := corrected.get((row["stream"], row["id"])):
            row["class"], row["subclass"] = names[0], names[1] or None
    return [{"stream": row["stream"], "camera": streams[row["stream"]]["camera"]} | row for row in rows]


def read_thumbnail(directory: Path, stream: str, track_id: int) -> bytes | None:
    """Return the JPEG of the best view of the track `track_id` of `stream`; None if it has none."""
    with search_index.open_index(_find_index_path(schema.resolve_log_path(directory).parent)) as db:
        return _read_blob(db, "SELECT jpeg FROM thumbnails", stream, track_id)


def _find_index_path(directory: Path) -> Path | None:
    """A replay has the tracks of the run whose directory contains it."""
    if (path := directory / search_index.FILE_NAME).is_file():
        return path
    parents = directory.resolve().parents if "replay_of" in read_run_summary(directory) else ()
    return next((_find_index_path(parent) for parent in parents if (parent / schema.FILE_NAME).is_file()), None)


def _is_selected(stream: Row, filters: Query) -> bool:
    return all(stream[key] in names for key, names in [("name", filters.streams), ("camera", filters.cameras)] if names)


def _overlaps(stream: Row, filters: Query) -> bool:
    since_s, until_s = filters.since_s or 0, np.inf if filters.until_s is None else filters.until_s
    return stream["start_s"] is not None and stream["end_s"] >= since_s and stream["start_s"] < until_s


def _read_blob(db: sqlite3.Connection, select: str, stream: str, track_id: int) -> bytes | None:
    """The key is passed as JSON, which has no overflow and no invalid text."""
    row = db.execute(f"{select} WHERE stream = (:key ->> 0) AND id = (:key ->> 1)", {"key": json.dumps([stream, track_id])})
    return next((blob for (blob,) in row), None)


def _read_example(db: sqlite3.Connection, query: TrackQuery) -> bytes | None:
    if query.image is not None:
        from eventcone_stages.search.example_image import describe_image

        return describe_image(query.image)
    descriptor = _read_blob(db, "SELECT descriptor FROM tracks", *query.like) if query.like else None
    if query.like and not descriptor:
        raise UsageError(f'--like: the stream "{query.like[0]}" has no track {query.like[1]} with a stored appearance')
    return descriptor


def _select_latest(db: sqlite3.Connection, condition: tuple[str, list[object]], limit: int) -> list[Row]:
    sql = f"SELECT {', '.join(COLUMNS)} FROM tracks WHERE {condition[0]} ORDER BY end_s DESC LIMIT {limit}"
    return [dict(zip(COLUMNS, row, strict=True), similarity=None) for row in db.execute(sql, condition[1])]


def _select_similar(
    db: sqlite3.Connection, condition: tuple[str, list[object]], example: bytes, excluded: tuple[str, int] | None, limit: int
) -> list[Row]:
    sql = f"""SELECT rowid, descriptor FROM tracks NOT INDEXED
              WHERE length(descriptor) = {len(example)} AND (stream, id) IS NOT (?, ?) AND {condition[0]}"""
    db.execute("BEGIN")  # A commit renumbers the rows of open tracks.
    cursor, best = db.execute(sql, [*(excluded or (None, None)), *condition[1]]), list[tuple[float, int]]()
    while batch := cursor.fetchmany(BATCH_SIZE):
        similarities = compute_similarities([descriptor for _, descriptor in batch], example)
        best = heapq.nlargest(limit, best + [(float(similarities[i]), batch[i][0]) for i in np.argsort(-similarities)[:limit]])
    sql = f"SELECT {', '.join(COLUMNS)} FROM tracks WHERE rowid = ?"
    return [
        dict(zip(COLUMNS, db.execute(sql, [row_id]).fetchone(), strict=True), similarity=round(similarity, 4))
        for similarity, row_id in best
    ]


def _select_unindexed(log: Log, streams: Collection[Row], query: TrackQuery, limit: int) -> list[Row]:
    """Index the log's own tracks of `streams` in memory, and search those."""
    sql = "SELECT count(*) FROM tracks WHERE stream = ?"
    if sum(log.db.execute(sql, [stream["id"]]).fetchone()[0] for stream in streams) > MAX_UNINDEXED_BLOBS:
        raise UsageError(
            f"{log.path}: the selected streams have over six hours with no search index; narrow --since and --until"
        )
    with search_index.open_index(None) as db:
        for stream in streams:
            summarizer = TrackSummarizer((stream["latitude_deg"], stream["longitude_deg"]))
            for sample in scenes(log, stream["name"]):
                summarizer.update(sample)
            search_index.write_tracks(db, stream["name"], summarizer.list_open())
        return _select_latest(db, make_condition(db, log, query, [stream["name"] for stream in streams]), limit)
