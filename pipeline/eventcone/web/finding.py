"""The routes that search tracks by appearance."""

from typing import Annotated
from urllib.parse import quote

from fastapi import APIRouter, Depends, HTTPException, Request
from fastapi import Query as QueryParam
from pydantic import Field
from starlette.responses import Response

from eventcone.web.context import AppContext, ContextDep
from eventcone.web.parameters import FilterParams, Names
from eventcone.web.responses import RedactedJSONResponse
from eventcone_stages.errors import UsageError
from eventcone_stages.log.export import format_iso_time
from eventcone_stages.report.formatting import format_elapsed
from eventcone_stages.search import TrackQuery, find_tracks, read_thumbnail

MAX_RESULT_COUNT = 500

router = APIRouter(prefix="/api/find")


class FindParams(FilterParams):
    color: Names = Field(default=[])
    like: int | None = Field(default=None, ge=0, lt=1 << 63)
    like_stream: str = ""
    """The stream of the track `like`."""
    limit: int = Field(default=48, ge=1, le=MAX_RESULT_COUNT)


async def _read_body(request: Request) -> bytes:
    return await request.body()


@router.get("")
def find_by_filters(context: ContextDep, params: Annotated[FindParams, QueryParam()]) -> RedactedJSONResponse:
    """Return the tracks that match the filters, the most similar to the track `like` first."""
    return _find_tracks(context, params, None)


@router.post("")
def find_by_image(
    context: ContextDep, params: Annotated[FindParams, QueryParam()], image: Annotated[bytes, Depends(_read_body)]
) -> RedactedJSONResponse:
    """Like the GET request, for the image in the body. It is not stored."""
    return _find_tracks(context, params, image)


@router.get("/thumbnail")
def get_thumbnail(context: ContextDep, stream: str, track: Annotated[int, QueryParam(ge=0, lt=1 << 63)]) -> Response:
    """Return a small JPEG of `track` in `stream`."""
    with context.directory.open_log() as log:
        is_hidden = stream in context.directory.find_hidden_streams(log)
    if is_hidden or not (jpeg := read_thumbnail(context.directory.path, stream, track)):
        raise HTTPException(404, "this track has no thumbnail available")
    return Response(jpeg, media_type="image/jpeg")


def _find_tracks(context: AppContext, params: FindParams, image: bytes | None) -> RedactedJSONResponse:
    if params.type or params.severity or params.direction:
        raise UsageError("type, direction and severity filter events, not tracks")
    with context.directory.open_log() as log:
        like = None if params.like is None else (params.like_stream, params.like)
        colors = [name for names in params.color for name in names.split(",")]
        query = TrackQuery(params.to_query(log), colors=colors, like=like, image=image)
    tracks = [
        row
        | {
            "time": format_iso_time(row["start_s"], params.tzinfo, "seconds"),
            "elapsed": format_elapsed(row["time_s"]),
            "thumbnail_url": f"/api/find/thumbnail?track={row['id']}&stream={quote(row['stream'], errors='replace')}",
        }
        for row in find_tracks(log.directory, query, params.limit)
    ]
    return RedactedJSONResponse({"tracks": tracks})
