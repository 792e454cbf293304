"""Clips and frames from the source video of a log, in the pixel geometry and on the time axis of its tracks."""

from eventcone_stages.clips.export import (
    export_clip,
    export_event_clip,
    find_still,
    get_event_span,
    get_shown_time_s,
    read_source_frame,
)
from eventcone_stages.clips.source_files import SourceMissingError, describe_missing_source, has_source
from eventcone_stages.clips.span import MAX_CLIP_S

__all__ = [
    "MAX_CLIP_S",
    "SourceMissingError",
    "describe_missing_source",
    "export_clip",
    "export_event_clip",
    "find_still",
    "get_event_span",
    "get_shown_time_s",
    "has_source",
    "read_source_frame",
]
