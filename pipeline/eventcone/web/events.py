"""The routes of the event log."""

import io
from collections.abc import Iterator
from datetime import tzinfo
from functools import cache, partial
from pathlib import PurePath
from typing import Annotated, Literal

from fastapi import APIRouter, HTTPException
from fastapi import Query as QueryParam
from pydantic import Field
from starlette.responses import FileResponse, StreamingResponse

from eventcone.web import paging
from eventcone.web.context import AppContext, ContextDep, get_time_zone
from eventcone.web.footage import render_event_media
from eventcone.web.output_directory import OutputDirectory
from eventcone.web.parameters import FilterParams, RowId
from eventcone.web.responses import RedactedJSONResponse, sanitize_json
from eventcone_stages.clips import get_event_span, get_shown_time_s, has_source
from eventcone_stages.log import corrections, export
from eventcone_stages.log.reader import DRIVING_TYPES, Log, Query, Row
from eventcone_stages.report import formatting

MAX_PAGE_SIZE = 1000

router = APIRouter(prefix="/api")


class SortParams(FilterParams):
    sort: paging.SortOrder = "latest"


class PageParams(SortParams):
    limit: int = Field(default=50, ge=1, le=MAX_PAGE_SIZE)
    cursor: str | None = None


class EventSerializer:
    """Adds media URLs and display text to the events of `log`, with times in `zone`."""

    def __init__(self, context: AppContext, log: Log, zone: tzinfo) -> None:
        self._context, self._log, self._zone = context, log, zone
        self._hidden = context.directory.find_hidden_streams(log)
        self._has_source = cache(partial(has_source, log))

    def serialize_event(self, event: Row) -> Row:
        """Return `event` as exported, plus its media URLs and display text."""
        is_from_file = event["source"] and "://" not in event["source"]
        file_position = f"{PurePath(event['source']).name} at {formatting.format_elapsed(event['offset_s'] or 0)}"
        text = {
            "title": formatting.format_title(event["type"]),
            "elapsed": formatting.format_elapsed(event["time_s"]),
            "where": file_position if is_from_file else "",
            "measures": formatting.format_event_details(event, event["type"] in DRIVING_TYPES, self._context.units),
        }
        return export.to_export_row(event, self._zone) | self._describe_media(event) | {"text": text}

    def _describe_media(self, event: Row) -> Row:
        """What is not stored is rendered from the source video on request."""
        media: Row = {}
        for media_type in ("snapshot", "clip"):
            is_stored = self._context.directory.find_media(self._log, event, media_type, self._hidden)
            is_available = is_stored or self._has_source(event["stream"])
            media[f"{media_type}_url"] = f"/api/events/{event['id']}/{media_type}" if is_available else None
        if media["clip_url"] and not is_stored:
            media["clip_offset_s"] = get_shown_time_s(event) - get_event_span(self._log, event)[0]
        return media


@router.get("/events")
def list_events(context: ContextDep, params: Annotated[PageParams, QueryParam()]) -> RedactedJSONResponse:
    """Return a page of events and the next cursor."""
    with context.directory.open_log() as log:
        events, next_cursor = paging.get_page(log, params.to_query(log), params.sort, params.limit, params.cursor)
        serializer = EventSerializer(context, log, params.tzinfo)
        return RedactedJSONResponse({"events": list(map(serializer.serialize_event, events)), "next": next_cursor})


@router.get("/events.csv")
def export_events_csv(context: ContextDep, params: Annotated[SortParams, QueryParam()]) -> StreamingResponse:
    """Return every matching event, in the format of `eventcone events --format csv`."""
    with context.directory.open_log() as log:
        query = params.to_query(log)
    headers = {"Content-Disposition": 'attachment; filename="events.csv"'}
    return StreamingResponse(_generate_csv(context.directory, query, params), headers=headers, media_type="text/csv")


@router.get("/events/{key}")
def get_event(context: ContextDep, key: RowId, time_zone: str | None = None) -> RedactedJSONResponse:
    """Return the event with the id `key`."""
    with context.directory.open_log() as log:
        serializer = EventSerializer(context, log, get_time_zone(time_zone))
        return RedactedJSONResponse(serializer.serialize_event(find_event(log, key)))


@router.get("/events/{key}/{kind}")
def get_event_media(context: ContextDep, key: RowId, kind: Literal["snapshot", "clip"]) -> FileResponse:
    """Return the JPEG snapshot or MP4 clip of the event `key`."""
    with context.directory.open_log() as log:
        event = find_event(log, key)
        path = context.directory.find_media(log, event, kind, context.directory.find_hidden_streams(log))
        return FileResponse(path or render_event_media(context, log, event, kind))


@router.get("/total")
def get_total(context: ContextDep, params: Annotated[FilterParams, QueryParam()]) -> RedactedJSONResponse:
    """Return the number of matching events."""
    with context.directory.open_log() as log:
        return RedactedJSONResponse({"total": paging.count_events(log, params.to_query(log))})


def find_event(log: Log, event_id: int) -> Row:
    """Return the event `event_id` of `log`, or raise status 404."""
    if not (events := paging.get_by_id(log, [event_id])):
        raise HTTPException(404, f"there is no event {event_id}; it may have expired")
    return events[0]


def _generate_csv(directory: OutputDirectory, query: Query, params: SortParams) -> Iterator[str]:
    """Yield CSV pages. The log is closed between them, so that a slow download does not grow its WAL file."""
    cursor = None
    with directory.open_log() as log:
        statement = corrections.describe_corrections(log)
    columns = export.list_export_columns(export.EVENT_COLUMNS, statement)
    while True:
        with directory.open_log() as log:
            events, next_cursor = paging.get_page(log, query, params.sort, MAX_PAGE_SIZE, cursor)
        rows = (sanitize_json(export.to_export_row(event, params.tzinfo)) for event in events)
        export.write_csv(export.declare_corrections(rows, statement), columns, text := io.StringIO())
        yield text.getvalue().partition("\n")[2] if cursor else text.getvalue()
        if not events or not (cursor := next_cursor):
            return
