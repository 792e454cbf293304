"""Event cards, with their snapshots and clips."""

from base64 import b64encode
from dataclasses import dataclass
from pathlib import Path, PurePath
from urllib.parse import quote

import cv2
import numpy as np

from eventcone_stages.log.media_files import resolve_media_file
from eventcone_stages.log.reader import Row, get_severity_level
from eventcone_stages.media.drawing import get_track_colour
from eventcone_stages.report import formatting
from eventcone_stages.report.recording import Recording

MAX_SNAPSHOT_SIDE_PX = 480
"""Sufficient for a card's width. At about 25 kB per image, a full page loads quickly."""
LEAD_IN_S = 4.0
"""Events close in time share one clip; playback starts this long before the card's event."""


@dataclass(frozen=True)
class EventCard:
    """An event with its fields formatted for display."""

    event: Row
    rank: int | None
    level: str
    title: str
    marks: list[tuple[int, str]]
    """The id and the CSS colour on the box of each of its objects."""
    subject: str
    time_text: str
    source_text: str
    measurements: list[tuple[str, str]]
    image_url: str
    """A data URL, so that the page keeps its images when it is copied without its directory."""
    snapshot_url: str
    clip_url: str
    """Relative URLs. Each is empty if its file does not exist."""

    @property
    def anchor(self) -> str:
        return f"event-{self.event['id']}"


def make_event_card(event: Row, recording: Recording, rank: int | None = None) -> EventCard:
    """Return the card of `event` in `recording`. An incident has a `rank`, starting at 1."""
    directory = recording.log.directory
    snapshot, clip = (resolve_media_file(directory, event[media_type]) for media_type in ("snapshot", "clip"))
    track_ids = [track_id for track_id in (event["track"], event["other_track"]) if track_id is not None]
    start_s = max((event["clip_offset_s"] or 0) - LEAD_IN_S, 0)
    return EventCard(
        event,
        rank,
        get_severity_level(event["severity"]),
        formatting.format_title(event["type"]),
        [(track_id, "#" + bytes(get_track_colour(track_id)[::-1]).hex()) for track_id in track_ids],
        " · ".join(filter(None, [event["subclass"] or event["class"], event["zone"], event["direction"]])),
        recording.formatter.format_datetime(event["time_s"] if event["utc_s"] is None else event["utc_s"]),
        f"{PurePath(event['source']).name or recording.name} at {formatting.format_elapsed(event['offset_s'])}",
        formatting.format_event_details(event, recording.is_driving, recording.units),
        to_data_url(snapshot, MAX_SNAPSHOT_SIDE_PX),
        quote(event["snapshot"]) if snapshot else "",
        f"{quote(event['clip'])}#t={start_s:g}" if clip else "",
    )


def to_data_url(path: Path | None, max_side_px: int) -> str:
    """Return the image at `path` as a data URL, scaled to at most `max_side_px`; empty if it is unreadable."""
    data = np.fromfile(path, np.uint8) if path else ()
    if not len(data) or (image := cv2.imdecode(data, cv2.IMREAD_COLOR)) is None:
        return ""
    if (scale := max_side_px / max(image.shape)) < 1:
        size = [max(round(side * scale), 1) for side in image.shape[1::-1]]
        image = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
    return "data:image/jpeg;base64," + b64encode(cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 78])[1]).decode()
