"""Images and video from a recording's source file, for the player, for events that have none stored, and for sharing."""

from collections.abc import Sequence
from pathlib import Path

import cv2

from eventcone.web.context import AppContext
from eventcone_stages.clips import export_clip, get_event_span, get_shown_time_s, read_source_frame
from eventcone_stages.log.media_writer import get_event_marks
from eventcone_stages.log.reader import Log, Row

PREVIEW_SIZE = (960, 540)


def render_video(context: AppContext, log: Log, stream: str, span_s: tuple[float, float], tracks: Sequence[int] = ()) -> Path:
    """Return a cached MP4 file of `span_s` of `stream`, in which `tracks` are marked."""
    redact = context.directory.must_redact(log, stream)

    def render(path: Path) -> None:
        export_clip(log, stream, *span_s, path, redact=redact, marked_tracks=tracks, max_size=PREVIEW_SIZE)

    return context.media_cache.get_file((stream, span_s, *tracks, redact), ".mp4", render)


def render_image(context: AppContext, log: Log, stream: str, time_s: float, tracks: Sequence[int] = ()) -> Path:
    """Like `render_video`, for a JPEG file of the frame at `time_s`."""
    redact = context.directory.must_redact(log, stream)

    def render(path: Path) -> None:
        bgr = read_source_frame(log, stream, time_s, redact=redact, marked_tracks=tracks, max_size=PREVIEW_SIZE)
        path.write_bytes(cv2.imencode(".jpg", bgr)[1])

    return context.media_cache.get_file((stream, time_s, *tracks, redact), ".jpg", render)


def render_event_media(context: AppContext, log: Log, event: Row, media_type: str) -> Path:
    """Return the "snapshot" or "clip" of `event`, with its own objects marked."""
    tracks = list(get_event_marks(event["track"], event["other_track"], event["measurements"]))
    if media_type == "clip":
        return render_video(context, log, event["stream"], get_event_span(log, event), tracks)
    return render_image(context, log, event["stream"], get_shown_time_s(event), tracks)
