"""The routes of the Draw page. They modify no file."""

import time
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from fastapi import APIRouter, HTTPException
from pydantic import BaseModel, ConfigDict, Field
from starlette.responses import FileResponse, JSONResponse, Response

from eventcone.web import paging, snippets
from eventcone.web.context import AppContext, ContextDep
from eventcone.web.footage import render_image
from eventcone.web.responses import RedactedJSONResponse
from eventcone_stages.clips import find_still, has_source
from eventcone_stages.core.object_classes import CLASSES
from eventcone_stages.events.options import MAX_GEOMETRY_COUNT, SiteRules
from eventcone_stages.events.stage import DECLARED_CLASSES_KEY
from eventcone_stages.log.media_writer import ROUTINE_EVENT_TYPES
from eventcone_stages.log.reader import SITE_TYPES, Log, Query, Row
from eventcone_stages.study.sites import list_sites
from eventcone_stages.study.survey import survey_layout

STILL_TIMEOUT_S = 2.0
"""A camera encodes a still image only on request."""
MAX_PATH_COUNT = 400

router = APIRouter(prefix="/api/drawing")
RuleOptions = dict[str, str | bool | float | list[str | float | list[float]] | None]
RuleGeometries = Annotated[dict[str, RuleOptions], Field(max_length=MAX_GEOMETRY_COUNT)]


class RulesRequest(BaseModel):
    """Lines and zones by name, each with its options as in a configuration."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    lines: RuleGeometries = {}
    zones: RuleGeometries = {}


@router.get("")
def get_rules(context: ContextDep, name: str = "") -> RedactedJSONResponse:
    """Return the lines and zones of the camera or recording `name`."""
    rules = SiteRules(**_read_rules(context, name)).model_dump(mode="json", exclude_defaults=True)
    return RedactedJSONResponse({group: rules.get(group, {}) for group in snippets.GROUPS})


@router.get("/state")
def get_state(context: ContextDep, name: str = "") -> RedactedJSONResponse:
    """Return how many changes to `name` can be undone, and how many recordings its camera has."""
    if context.cameras:
        change_count = context.cameras.count_changes(name) if name in context.get_health() else 0
        return RedactedJSONResponse({"change_count": change_count, "recording_count": 1})
    directory, streams = context.directory, context.directory.select_site_streams(name)
    recording_count = len(directory.select_site_streams(streams[0]["camera"])) if len(streams) == 1 else 1
    return RedactedJSONResponse({"change_count": len(directory.history.read_recounts()), "recording_count": recording_count})


@router.get("/traffic")
def get_traffic(context: ContextDep, name: str = "") -> RedactedJSONResponse:
    """Return a sample of the trajectories of `name` in fractions of the image, and the lines and arms proposed for them."""
    streams = [stream["name"] for stream in context.directory.select_site_streams(name)]
    with context.directory.open_log() as log:
        site = next((site for site in list_sites(log, Query()) if any(s["name"] in streams for s in site.streams)), None)
        if site is None:
            raise HTTPException(404, "there are no tracks from this camera yet")
        survey = survey_layout(site)
    body: dict[str, Any] = {}
    for group, paths in (("vehicles", survey.sample.vehicles), ("pedestrians", survey.sample.pedestrians)):
        pixels = (np.c_[path.pixels.real, path.pixels.imag] for path in paths[:: len(paths) // MAX_PATH_COUNT + 1])
        body[group] = [(points / survey.image_size).round(4) for points in pixels]
    proposal = SiteRules(lines=survey.proposal.lines, zones=survey.proposal.arms)
    return RedactedJSONResponse(body | {"proposal": proposal.model_dump(mode="json", exclude_defaults=True)})


@router.get("/still")
def get_still(context: ContextDep, name: str = "") -> Response:
    """Return a frame of `name` with nothing drawn on it: a live camera's latest, or one of the recording."""
    if context.cameras and name in context.get_health():
        deadline = time.monotonic() + STILL_TIMEOUT_S
        while (jpeg := context.cameras.get_image(name, "still")) is None and time.monotonic() < deadline:
            time.sleep(0.1)
        if jpeg:
            return Response(jpeg, media_type="image/jpeg")
    if streams := context.directory.select_site_streams(name):
        with context.directory.open_log() as log:
            if path := _find_still(context, log, streams):
                return FileResponse(path)
    raise HTTPException(404, "there is no image from this camera yet")


@router.post("/rules")
def export_rules(context: ContextDep, body: RulesRequest, name: str = "") -> Response:
    """Return lines and zones as YAML: a camera's block for a site, or a full configuration for a recording."""
    rules = parse_rules_request(context, body, name)
    is_site = bool(name) and not context.directory.find_recording(name)
    text = snippets.format_site_block(rules) if is_site else snippets.format_configuration(rules, _is_blurred(context, name))
    return JSONResponse({"yaml": text, "for": "site" if is_site else "run"})


def parse_rules_request(context: AppContext, body: RulesRequest, name: str) -> SiteRules:
    """Return the rules of the camera or recording `name`, with the lines and zones of `body`. Raises `UsageError`."""
    return snippets.parse_rules(body.model_dump(), _read_rules(context, name))


def _find_still(context: AppContext, log: Log, streams: list[Row]) -> Path | None:
    """Without a stored still or the source video, return a snapshot, which has a box drawn on it."""
    directory, stream = context.directory, streams[-1]["name"]
    hidden = directory.find_hidden_streams(log)
    if stream not in hidden and (path := find_still(log, stream)):
        return path
    if has_source(log, stream):
        return render_image(context, log, stream, 0.0)
    large_types = [name for name in SITE_TYPES if name not in ROUTINE_EVENT_TYPES]
    selection: dict[str, Any] = {"streams": [stream]} if len(streams) == 1 else {"cameras": [streams[0]["camera"]]}
    pages = (paging.get_page(log, Query(types, **selection), "latest", 20)[0] for types in (large_types, ()))
    events = chain.from_iterable(pages)
    return next(filter(None, (directory.find_media(log, event, "snapshot", hidden) for event in events)), None)


def _read_rules(context: AppContext, name: str) -> dict[str, Any]:
    """Return the logged rules of `name`. The view never reads a configuration, which may contain passwords."""
    streams = context.directory.select_site_streams(name)
    stream: Row = max(streams, key=lambda stream: stream["id"]) if streams else {"name": "", "rules": {}}
    rules = dict(stream["rules"])
    if context.cameras and name in context.get_health():
        rules |= context.cameras.get_rules(name)
    elif change := context.directory.history.read_changes().get(stream["name"]):
        rules |= change.model_dump(include=set(snippets.GROUPS), exclude_none=True)
    if declared_names := [label for label in rules.get(DECLARED_CLASSES_KEY, ()) if label not in CLASSES]:
        rules["own_classes"] = list(dict.fromkeys([*rules.get("own_classes", ()), *declared_names]))
    return {key: value for key, value in rules.items() if key in SiteRules.model_fields}


def _is_blurred(context: AppContext, name: str) -> bool:
    """Return whether the view blurs, or the recording `name` ran with `blur_people`; with no name, any recording."""
    streams = (stream for stream in context.directory.read_streams() if name in ("", stream["name"]))
    return context.directory.blur_people or any(stream["blurred"] for stream in streams)
