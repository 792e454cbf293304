"""The routes of the player: a recording's timeline, and the tracks and events of a part of it."""

import math
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from fastapi import APIRouter, HTTPException, Query
from starlette.responses import FileResponse

from eventcone.web import paging
from eventcone.web.context import ContextDep, get_time_zone
from eventcone.web.events import EventSerializer
from eventcone.web.footage import render_video
from eventcone.web.responses import RedactedJSONResponse
from eventcone_stages.clips import describe_missing_source
from eventcone_stages.events.camera_view import has_turned
from eventcone_stages.events.options import Line
from eventcone_stages.events.samples import TrackSample
from eventcone_stages.geometry.geodesy import to_metres
from eventcone_stages.log.corrections import list_track_classes
from eventcone_stages.log.media_writer import ROUTINE_EVENT_TYPES
from eventcone_stages.log.reader import BY_STREAM, Log, get_severity_level
from eventcone_stages.log.run_summary import index_stream_metadata, read_run_summary
from eventcone_stages.log.writer import get_clock_s
from eventcone_stages.report.formatting import format_title
from eventcone_stages.report.maps import iter_rule_outlines, make_ground_transform
from eventcone_stages.report.recording import Recording, get_ego_speed_mps

WINDOW_S = 20.0
SEGMENT_S = 5.0
"""The player requests video in parts of this length. The first one must be encoded before playback starts."""
MAX_WINDOW_EVENT_COUNT = 200
COLUMN_COUNT = 400
"""Events of one type in one column of the timeline share a mark."""
MAX_DRIVE_POINT_COUNT = 1000

router = APIRouter(prefix="/api/playback")
StreamTime = Annotated[float, Query(ge=0, le=1e9)]


@router.get("/timeline")
def get_timeline(context: ContextDep, stream: str) -> RedactedJSONResponse:
    """Return the length of `stream`, its unobserved intervals, a mark for its events, and why it has no source, if so."""
    with context.directory.open_log() as log:
        recording, source_error = find_recording(log, stream), describe_missing_source(log, stream)
        body = {"duration_s": recording.length_s, "gaps": recording.gaps, "marks": list(_iterate_marks(recording))}
    return RedactedJSONResponse(body | {"source_error": source_error})


@router.get("/drive")
def get_drive(context: ContextDep, stream: str) -> RedactedJSONResponse:
    """Return `points` along the drive `stream`: time in seconds, speed in m/s, and metres east and north."""
    with context.directory.open_log() as log:
        row = find_recording(log, stream).row
    return RedactedJSONResponse({"points": _read_drive(log.path, stream, row["id"], row["end_s"])})


@router.get("/window")
def get_window(context: ContextDep, stream: str, start_s: StreamTime, time_zone: str | None = None) -> RedactedJSONResponse:
    """Return the track samples and events of `stream` in the 20 s from `start_s`, and its lines and zones."""
    with context.directory.open_log() as log:
        recording = find_recording(log, stream)
        samples = recording.read_interval(start_s - 1, start_s + WINDOW_S + 1)
        clock_s = [get_clock_s(sample.stamp) for sample in samples] or [0]
        sql = f"""SELECT id FROM {log.tables.select_corrected(BY_STREAM)}
                  WHERE stream = ? AND clock_s BETWEEN ? AND ? AND time_s >= ? AND time_s < ?
                  AND {_is_notable_sql()} ORDER BY time_s LIMIT {MAX_WINDOW_EVENT_COUNT}"""
        bounds = [min(clock_s) - 1, max(clock_s) + 1, start_s, start_s + WINDOW_S]
        events = paging.get_by_id(log, [key for (key,) in log.db.execute(sql, [recording.row["id"], *bounds])])
        serializer = EventSerializer(context, log, get_time_zone(time_zone))
        corrected = {row["id"]: row["subclass"] or row["class"] for row in list_track_classes(log) if row["stream"] == stream}
        body = {
            "samples": [_serialize_sample(sample, corrected) for sample in samples],
            "events": list(map(serializer.serialize_event, events)),
            "shapes": _list_shapes(recording, samples[0]) if samples and not recording.is_driving else [],
        }
    return RedactedJSONResponse(body | {"driving": recording.is_driving})


@router.get("/video")
def get_video(context: ContextDep, stream: str, start_s: StreamTime) -> FileResponse:
    """Return the 5 s of the source video of `stream` from `start_s`, reduced in size."""
    with context.directory.open_log() as log:
        end_s = min(start_s + SEGMENT_S, find_recording(log, stream).length_s)
        return FileResponse(render_video(context, log, stream, (start_s, end_s)))


def find_recording(log: Log, stream: str) -> Recording:
    """Return the stream of `log` called `stream`, or raise status 404."""
    if not (row := next((row for row in log.list_streams() if row["name"] == stream), None)):
        raise HTTPException(404, "stream: the log has no recording of this name")
    return Recording(log, row, index_stream_metadata(read_run_summary(log.directory))[stream])


def _is_notable_sql() -> str:
    return f"type NOT IN ({', '.join(map(repr, ROUTINE_EVENT_TYPES))})"


def _iterate_marks(recording: Recording) -> Iterator[dict[str, Any]]:
    """Yield the most severe event of each type in each column, with the number that it stands for."""
    sql = f"""SELECT max(coalesce(severity, -1)) AS severity, type, time_s, track, count(*) AS count
              FROM {recording.log.tables.select_corrected(BY_STREAM)}
              WHERE stream = ? AND {_is_notable_sql()} GROUP BY type, CAST(time_s * ? AS INTEGER) ORDER BY severity, time_s"""
    for row in recording.log.query_rows(sql, [recording.row["id"], COLUMN_COUNT / recording.length_s]):
        severity = row.pop("severity")
        yield row | {"title": format_title(row["type"]), "level": get_severity_level(None if severity < 0 else severity)}


def _list_shapes(recording: Recording, sample: TrackSample) -> list[dict[str, Any]]:
    """Return each line and zone in fractions of the image and in metres, where those are known."""
    rules, to_ground = recording.row["rules"], make_ground_transform(recording, sample)
    image = {name: outline for name, outline, _ in iter_rule_outlines(recording, np.asarray, None)}
    ground = {name: outline for name, outline, _ in iter_rule_outlines(recording, to_ground, np.asarray)}
    directions = {name: Line(**options).direction_names for name, options in rules.get("lines", {}).items()}
    names = [*rules.get("zones", ()), *directions]
    return [{"name": n, "image": image.get(n), "ground": ground.get(n), "directions": directions.get(n)} for n in names]


def _serialize_sample(sample: TrackSample, corrected_classes: dict[int, str]) -> dict[str, Any]:
    """Boxes are fractions of the image. `turned` means that the stored lines and zones are not where they were drawn."""
    ego, sizes = sample.ego, sample.image_size * 2
    objects = [
        {
            "id": state.id,
            "class": corrected_classes.get(state.id) or state.subclass or state.label,
            "box": [round(value / size, 4) for value, size in zip(state.box, sizes, strict=True)],
            "pose": [state.x_m, state.z_m, state.heading_rad],
            "size_m": [state.width_m, state.length_m],
        }
        for state in sample.states
    ]
    pose = [ego.x_m, ego.z_m, ego.heading_rad]
    is_turned = has_turned(None, sample.view)
    return {"time_s": sample.stamp.time_s, "size": sample.image_size, "pose": pose, "objects": objects, "turned": is_turned}


@lru_cache(maxsize=32)
def _read_drive(path: Path, stream: str, *_version: object) -> np.ndarray:
    """Positions are from GPS if the drive has any, and else from odometry; NaN where they are unknown."""
    rows, next_s = [], -math.inf
    with Log(path) as log:
        recording = find_recording(log, stream)
        for sample in recording.read_samples():
            if (time_s := sample.stamp.time_s) >= next_s:
                next_s, fix, ego = time_s + recording.length_s / MAX_DRIVE_POINT_COUNT, sample.stamp.fix, sample.ego
                position_m = (math.nan, math.nan) if ego.motion == "lost" else (ego.x_m, ego.z_m)
                location_deg = (fix.latitude_deg, fix.longitude_deg) if fix else (math.nan, math.nan)
                rows.append((time_s, get_ego_speed_mps(sample), *position_m, *location_deg))
    points = np.reshape(rows, (-1, 6))
    if len(locations_deg := points[np.isfinite(points[:, 4]), 4:]):
        points[:, 2:4] = to_metres(tuple(locations_deg[0]), points[:, 4:])
    return points[:, :4].round(2)
