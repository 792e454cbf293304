"""The overview routes: cameras and their health, or finished recordings."""

import shutil
import time
import zlib
from contextlib import suppress
from importlib.metadata import version
from typing import Annotated, Any, Literal
from urllib.parse import urlencode

from fastapi import APIRouter, Header, HTTPException
from starlette.responses import FileResponse, Response

from eventcone.web.context import AppContext, ContextDep, get_time_zone
from eventcone.web.output_directory import LogNotFoundError, OutputDirectory, Recording
from eventcone.web.responses import RedactedJSONResponse
from eventcone_stages.calibration.grid_image import IMAGE_FILE
from eventcone_stages.core.class_filters import get_subclass_filter
from eventcone_stages.core.object_classes import CLASSES
from eventcone_stages.core.units import Units
from eventcone_stages.errors import InputError, UsageError
from eventcone_stages.log.export import format_iso_time
from eventcone_stages.log.reader import Row, is_utc_timestamp
from eventcone_stages.preview.stage import PREVIEW_FILE
from eventcone_stages.report import formatting
from eventcone_stages.report.fleet import format_drive
from eventcone_stages.search import COLOR_NAMES

FILE_NAMES = {"preview": PREVIEW_FILE, "calibration": IMAGE_FILE}

router = APIRouter(prefix="/api")


@router.get("/site")
def get_site(context: ContextDep, browser_zone: str = "UTC") -> RedactedJSONResponse:
    """Return the site's metadata and the valid filter values."""
    streams, kinds = [], []
    with suppress(InputError, LogNotFoundError), context.directory.open_log() as log:  # Cameras work without it.
        streams, kinds = log.list_streams(), log.list_groups()
    rule_names = {name for stream in streams for group in ("lines", "zones") for name in stream["rules"].get(group, ())}
    labels = {kind.label for kind in kinds} - {""}
    starts_s = [stream["start_s"] for stream in streams if stream["start_s"] is not None]
    zone, is_assumed = _select_time_zone(context, streams, browser_zone)
    body = {
        "name": context.directory.path.resolve().name,
        "version": version("eventcone"),
        "live": context.cameras is not None,
        "token": context.options.token is not None,
        "read_only": context.options.read_only,
        "blur_people": context.directory.blur_people,
        "time_zone": zone,
        "time_zone_assumed": is_assumed,
        "true_time": not starts_s or is_utc_timestamp(max(starts_s)),
        "has_log": bool(streams),
        "has_fixed_camera": not streams or any(stream["kind"] == "site" for stream in streams),
        "span_s": max((stream["end_s"] or 0 for stream in streams), default=0) - min(starts_s, default=0),
        "units": {"length": context.units.length, "speed": context.units.speed},
        "colors": COLOR_NAMES,
        "assignable_classes": sorted(name for name in {*CLASSES.filter_names, *labels} if "/" not in name),
        "cameras": sorted({stream["camera"] for stream in streams}),
        "types": {name: formatting.format_title(name) for name in sorted({kind.type for kind in kinds})},
        "zones": sorted((rule_names | {kind.zone for kind in kinds}) - {""}),
        "classes": sorted(labels),
        "subclasses": sorted({get_subclass_filter(kind.label, kind.subclass) for kind in kinds if kind.subclass}),
    }
    return RedactedJSONResponse(body | _describe_recount(context.directory))


@router.get("/health")
def get_health(context: ContextDep) -> RedactedJSONResponse:
    """Return each camera's state, frame rate, lag and dropped frames; the pending alerts; and disk usage."""
    cameras = [{"name": name} | values for name, values in context.get_health().items()]
    body = {"now_s": time.time(), "ok": all(camera.get("state") == "live" for camera in cameras), "cameras": cameras}
    return RedactedJSONResponse(body | get_site_metrics(context))


def get_site_metrics(context: AppContext) -> dict[str, Any]:
    """Return the site-wide alert and disk metrics of `context`."""
    metrics = dict(context.cameras.get_site_metrics()) if context.cameras else {}
    with suppress(OSError):
        metrics["disk_free_bytes"] = shutil.disk_usage(context.directory.path).free
    return metrics


@router.get("/picture")
def get_live_image(context: ContextDep, camera: str, if_none_match: Annotated[str, Header()] = "") -> Response:
    """Return the latest image of `camera`, with overlay and map; 204 if there is none, 304 if the ETag matches."""
    if context.cameras is None or camera not in context.get_health():
        raise HTTPException(404, "there is no live camera of this name")
    if (jpeg := context.cameras.get_image(camera, "view")) is None:
        return Response(status_code=204)
    headers = {"ETag": f'"{zlib.crc32(jpeg):x}-{len(jpeg):x}"'}
    return Response(None, 304, headers) if if_none_match == headers["ETag"] else Response(jpeg, 200, headers, "image/jpeg")


@router.get("/recordings")
def list_recordings(context: ContextDep, time_zone: str | None = None) -> RedactedJSONResponse:
    """Return a finished run's recording or a batch's trips, and the input warnings."""
    summary = context.directory.read_summary()
    recordings = [
        _serialize_recording(recording, time_zone, context.units) for recording in context.directory.list_recordings()
    ]
    totals = {key: summary.get(key) for key in ("status", "frames", "tracks_by_class", "events")} | {
        "quality": _serialize_quality(context.directory.read_results_summary())
    }
    return RedactedJSONResponse(totals | {"recordings": recordings, "damage": summary.get("damage", [])})


@router.get("/recordings/{kind}")
def get_recording_file(context: ContextDep, kind: Literal["preview", "calibration"], name: str) -> FileResponse:
    """Return the preview video or calibration image of the recording `name`."""
    if not (recording := context.directory.find_recording(name)) or not (path := recording.find_media(FILE_NAMES[kind])):
        raise HTTPException(404, f"there is no {kind} available for this recording name")
    return FileResponse(path)


def _describe_recount(directory: OutputDirectory) -> Row:
    results_path = directory.find_results_directory()
    is_original = results_path == directory.path
    is_stale = is_original and not directory.is_live and bool(directory.history.read_recounts())
    return {"recount": None if is_original else str(results_path), "is_recount_stale": is_stale}


def _serialize_recording(recording: Recording, time_zone: str | None, units: Units) -> Row:
    metadata, stream, video = recording.metadata, recording.stream, recording.metadata.get("video", {})
    name = urlencode({"name": metadata["name"]}, errors="replace")
    return {
        "name": metadata["name"],
        "camera": stream.get("camera"),
        "kind": stream.get("kind"),
        "start": format_iso_time(stream.get("start_s"), get_time_zone(time_zone), "seconds"),
        "duration_s": video.get("seconds"),
        "size": video.get("size"),
        "calibration": recording.results.get("camera", {}),
        "quality": _serialize_quality(recording.results),
        "drive": metadata.get("drive"),
        "text": {
            "calibration": formatting.convert_camera(recording.results.get("camera", {}), units),
            "drive": format_drive(metadata["drive"], units) if "drive" in metadata else {},
        },
        **{f"{k}_url": f"/api/recordings/{k}?{name}" if recording.find_media(file) else None for k, file in FILE_NAMES.items()},
    }


def _serialize_quality(summary: dict[str, Any]) -> Row | None:
    quality = summary.get("quality")
    return quality | {"text": formatting.format_coverage(quality)} if quality else None


def _select_time_zone(context: AppContext, streams: list[Row], browser_zone: str) -> tuple[str, bool]:
    """Return the display time zone, and whether times are camera clock readings in an unknown zone."""
    summary = context.directory.read_summary()
    videos = [metadata.get("video", {}) for metadata in summary.get("trips", [summary])]
    if any(video.get("time_zone_assumed") for video in videos):
        return "UTC", True
    configured = [*(video.get("time_zone") for video in videos), *(s["rules"].get("time_zone") for s in streams[::-1])]
    for name in filter(None, [context.options.time_zone, *configured, browser_zone]):
        with suppress(UsageError):
            get_time_zone(name)
            return name, False
    return "UTC", False
