"""Exports a time span or an event as an MP4 file, and reads single frames."""

import math
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import numpy as np

from eventcone_stages.clips.source_files import SourceFiles, SourceMissingError, is_live_stream
from eventcone_stages.clips.span import ProgressCallback, Span
from eventcone_stages.core.sample_rate import RATE_HZ
from eventcone_stages.log.media_files import STILL_FILE, find_run_file, resolve_media_file
from eventcone_stages.log.media_writer import get_event_marks
from eventcone_stages.log.reader import Log, Row
from eventcone_stages.log.run_summary import index_stream_metadata, read_run_summary
from eventcone_stages.media.image import Size
from eventcone_stages.media.probe import probe_clip
from eventcone_stages.messages import Stamp

LEAD_IN_S, TAIL_S = 4.0, 2.0
MAX_EVENT_DURATION_S = 10.0
"""Of a longer incident, this much is shown to either side of its peak."""


def export_clip(
    log: Log,
    stream: str,
    start_s: float,
    end_s: float,
    path: Path,
    *,
    redact: bool = True,
    marked_tracks: Sequence[int] = (),
    max_size: Size | None = None,
    on_progress: ProgressCallback | None = None,
    source: Path | None = None,
) -> None:
    """Write the source video of `stream` to the H.264 file `path`, whose time 0 is the stream time `start_s`.

    The clip ends at `end_s` or with the recording. `redact` blurs people, faces and plates, and `marked_tracks` get a
    box and their id. `max_size` (width, height) bounds the resolution and selects a faster encoder. `on_progress`
    receives fractions from 0 to 1; after any exception, `path` is unchanged. `source` is the video's new location.
    """
    span = Span(log, stream, SourceFiles.from_log(log, stream, source), start_s, end_s)
    span.write_video(path, redact, {track: track for track in marked_tracks}, max_size, on_progress)


def export_event_clip(
    log: Log,
    event: Row,
    path: Path,
    *,
    redact: bool = True,
    mark: bool = True,
    on_progress: ProgressCallback | None = None,
    source: Path | None = None,
) -> bool:
    """Write the `get_event_span` of `event` as `export_clip` does, with its objects marked if `mark` is set.

    A live camera has no source video, so its stored clip is used, which has marks. Returns whether that was so.
    """
    stream, stored_path = event["stream"], resolve_media_file(log.directory, event["clip"])
    marks = get_event_marks(event["track"], event["other_track"], event["measurements"]) if mark else {}
    if stored_path and is_live_stream(log, stream):
        # Redaction blurs the stored marks of people, so they are drawn again.
        _make_stored_span(log, event, stored_path).write_video(path, redact, marks if redact else {}, None, on_progress)
        return True
    try:
        span = Span(log, stream, SourceFiles.from_log(log, stream, source), *get_event_span(log, event))
        span.write_video(path, redact, marks, None, on_progress)
    except SourceMissingError as error:
        raise SourceMissingError(f"{error}. The run stored a smaller clip: {stored_path}") if stored_path else error from None
    return False


def _make_stored_span(log: Log, event: Row, clip_path: Path) -> Span:
    """Return the part of the stored clip at `clip_path` that shows `event`."""
    clip, shown_s = probe_clip(clip_path), get_shown_time_s(event)
    first = Stamp(0, shown_s - event["clip_offset_s"], source=str(clip_path))
    video = {"clips": [first.source], "size": clip.size, "fps": RATE_HZ, "seconds": first.time_s + (clip.duration_s or 0.0)}
    start_s = max(shown_s - LEAD_IN_S, first.time_s, 0.0)
    return Span(log, event["stream"], SourceFiles(video, (Path(),)), start_s, shown_s + TAIL_S, [first])


def get_event_span(log: Log, event: Row) -> tuple[float, float]:
    """Return the start and the end, in stream seconds, of a clip that shows `event`, which is a row of `Log.events`.

    The time of a graded event is its peak, so its duration may lie to either side of it.
    """
    duration_s = min(event["duration_s"] or 0.0, MAX_EVENT_DURATION_S) if event["severity"] is not None else 0.0
    video = index_stream_metadata(read_run_summary(log.directory))[event["stream"]].get("video", {})
    end_s = min(event["time_s"] + max(TAIL_S, duration_s), video.get("seconds", math.inf))
    return max(event["time_s"] - max(LEAD_IN_S, duration_s), 0.0), end_s


def get_shown_time_s(event: Row) -> float:
    """Return the stream time that the snapshot of `event` shows, and that is `clip_offset_s` into its clip."""
    return float(event["time_s"] + event["measurements"].get("shown_after_s", 0.0))


def read_source_frame(
    log: Log, stream: str, time_s: float, *, redact: bool, marked_tracks: Sequence[int] = (), max_size: Size | None = None
) -> np.ndarray:
    """Return the (height, width, 3) BGR frame of `stream` that is on display at `time_s`. Options are as in `export_clip`."""
    span = Span(log, stream, SourceFiles.from_log(log, stream), time_s, time_s + 1e-2)
    with closing(span.render_frames(redact, {track: track for track in marked_tracks}, max_size)) as frames:
        return next(frames)[1]


def find_still(log: Log, stream: str) -> Path | None:
    """Return the frame without overlays that the run over a fixed camera's recording `stream` saved."""
    return find_run_file(log, stream, STILL_FILE)
