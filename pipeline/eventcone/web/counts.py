"""The routes of the Counts page: tables over the log, and the study's turning movements and workbook."""

from dataclasses import replace
from functools import cache
from typing import Annotated

from fastapi import APIRouter, HTTPException
from fastapi import Query as QueryParam
from starlette.responses import Response

from eventcone.web.context import ContextDep
from eventcone.web.parameters import BinParams, FilterParams
from eventcone.web.responses import RedactedJSONResponse
from eventcone_stages.errors import UsageError
from eventcone_stages.log import bins, filters, statistics
from eventcone_stages.log.reader import Log, Query, Row
from eventcone_stages.report.study import MAX_SITE_COUNT, to_image_url
from eventcone_stages.study import turning_diagram
from eventcone_stages.study.compute import compute_study
from eventcone_stages.study.sites import list_sites
from eventcone_stages.study.survey import Survey, survey_layout
from eventcone_stages.study.workbook import render_workbook

MAX_ROW_COUNT = 50_000
"""Rows per response: a year of hourly bins for five lines. `eventcone events` writes longer tables."""
WORKBOOK_MEDIA_TYPE = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"

router = APIRouter(prefix="/api")


@router.get("/counts")
def get_counts(context: ContextDep, params: Annotated[BinParams, QueryParam()]) -> RedactedJSONResponse:
    """Return event counts by time bin, class and direction, with the observed fraction of each bin."""
    with context.directory.open_log() as log:
        query, bin_s = params.to_query(log), filters.parse_bin_seconds(params.bin)
        if _estimate_row_count(log, query, bin_s) > MAX_ROW_COUNT:
            raise UsageError(f"the counts may exceed {MAX_ROW_COUNT:,} rows; increase bin or narrow since and until")
        return RedactedJSONResponse({"counts": statistics.compute_counts(log, query, bin_s, params.tzinfo)})


@router.get("/speeds")
def get_speeds(context: ContextDep, params: Annotated[FilterParams, QueryParam()]) -> RedactedJSONResponse:
    """Return the mean and 85th percentile speed, with one sample per vehicle."""
    with context.directory.open_log() as log:
        return RedactedJSONResponse({"speeds": statistics.compute_speeds(log, params.to_query(log))})


@router.get("/movements")
def get_movements(context: ContextDep, params: Annotated[FilterParams, QueryParam()]) -> RedactedJSONResponse:
    """Return the track count for each pair of origin and destination zones."""
    with context.directory.open_log() as log:
        return RedactedJSONResponse({"movements": statistics.count_movements(log, params.to_query(log))})


@router.get("/turns")
def get_turns(context: ContextDep, params: Annotated[FilterParams, QueryParam()]) -> RedactedJSONResponse:
    """Return, for each of the first sites that has drawn arms, its vehicles' movements with their turns, and a diagram."""
    with context.directory.open_log() as log:
        query = params.to_query(log)
        surveys = map(survey_layout, [site for site in list_sites(log, query) if len(site.zones) > 1][:MAX_SITE_COUNT])
        return RedactedJSONResponse({"sites": [_describe_turns(survey, query) for survey in surveys if survey.movements]})


@router.get("/study.xlsx")
def export_workbook(context: ContextDep, params: Annotated[BinParams, QueryParam()]) -> Response:
    """Return the workbook of `eventcone study`. Only the filters `camera`, `stream`, `since` and `until` apply."""
    with context.directory.open_log() as log:
        zone = params.tzinfo if params.time_zone else None
        sites = list(compute_study(log, context.units, params.to_query(log), filters.parse_bin_seconds(params.bin), zone))
    if not sites:
        raise HTTPException(404, "a study needs a fixed camera's recording, and none matches these filters")
    headers = {"Content-Disposition": 'attachment; filename="study.xlsx"'}
    return Response(render_workbook(sites), headers=headers, media_type=WORKBOOK_MEDIA_TYPE)


def _describe_turns(survey: Survey, query: Query) -> Row:
    """`filter` selects the site. Of `query`, only the classes are still to be applied."""
    site, layout, is_selected = survey.site, survey.layout, cache(query.matches_class)
    flows = [replace(f, passages=[p for p in f.passages if is_selected(p.label, p.subclass)]) for f in survey.movements]
    turns = [
        {"from": f.name, "to": f.direction, "turn": f.turn, "count": len(f.passages) if f.observed or f.passages else None}
        for f in flows
    ]
    diagram = None
    if layout and len(layout.bearings) <= turning_diagram.MAX_ARM_COUNT:
        diagram = to_image_url(turning_diagram.draw_turning_diagram(layout, flows, ""))
    selection = {"camera": site.streams[0]["camera"]} if site.is_dated else {"stream": site.streams[0]["name"]}
    return {"name": site.name, "filter": selection, "turns": turns, "diagram": diagram}


def _estimate_row_count(log: Log, query: Query, bin_s: int) -> float:
    """Estimate the row count in advance, since the rows are built in the process that supervises the cameras."""
    sql = """SELECT coalesce(?, max(end_s), 0) - coalesce(?, min(start_s), 0), total(end_s - start_s), count(*)
             FROM streams"""
    span_s, recorded_s, count = log.db.execute(sql, [query.until_s, query.since_s]).fetchone()
    kinds = [kind for kind in log.list_groups(query) if query.types or kind.type not in statistics.UNCOUNTED_TYPES]
    return min(span_s / bin_s, recorded_s / bin_s + (count + 1) * bins.MAX_EMPTY_BINS) * max(len(kinds), 1)
