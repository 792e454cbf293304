"""What the `summary.json` beside a log says about its streams."""

import json
from collections import defaultdict
from collections.abc import Mapping
from datetime import UTC, tzinfo
from pathlib import Path
from typing import Any

from eventcone_stages.errors import InputError
from eventcone_stages.media.start_time import parse_zone

ORIGINAL_KEY = "original"
"""In the summary of a replay: the entries of the original run that describe its recordings."""
_RECORDING_KEYS = ("name", "video", "camera", "quality", "damage", "scene_outlines", "speed_area", "image_from_ground")


def read_run_summary(directory: Path) -> dict[str, Any]:
    """Return the `summary.json` in `directory`; empty if there is none."""
    path = directory / "summary.json"
    try:
        return json.loads(path.read_bytes()) if path.exists() else {}
    except ValueError as error:
        raise InputError(f"{path}: this is not valid JSON: {error}") from None


def select_recording_metadata(summary: dict[str, Any]) -> dict[str, Any]:
    """Return the entries of `summary`, and of each of its `trips`, that a replay with other rules does not change."""
    summary = summary.get(ORIGINAL_KEY, summary)
    trips = {"trips": list(map(select_recording_metadata, summary["trips"]))} if "trips" in summary else {}
    return {key: summary[key] for key in _RECORDING_KEYS if key in summary} | trips


def index_stream_metadata(summary: dict[str, Any]) -> Mapping[str, dict[str, Any]]:
    """Return a mapping from any stream name to `summary` or, for a batch, to the stream's entry in its `trips`."""
    summary = summary.get(ORIGINAL_KEY, {}) | summary
    trips = {trip["name"]: trip for trip in summary.get("trips", ())}
    return defaultdict(lambda: {} if trips else summary, trips)


def select_time_zone(metadata: Mapping[str, Any], rules: Mapping[str, Any]) -> tuple[tzinfo, bool]:
    """Return the display time zone of a stream with `metadata` and `rules`, and whether it is assumed.

    If it is assumed, the stream's timestamps are unconverted readings of the camera's clock.
    """
    video = metadata.get("video", {})
    name, is_assumed = video.get("time_zone") or rules.get("time_zone"), bool(video.get("time_zone_assumed"))
    return parse_zone(name) if name and not is_assumed else UTC, is_assumed
