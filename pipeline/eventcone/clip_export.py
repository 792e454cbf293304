"""`eventcone.clip()`: an event or a time span of a finished run, as a video to share."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral
from os import PathLike
from pathlib import Path

from eventcone.runs.arguments import check_new_file, to_path
from eventcone_stages import clips
from eventcone_stages.clips.source_files import read_stream_row
from eventcone_stages.clips.stored_tracks import convert_clock_to_stream_time
from eventcone_stages.errors import UsageError
from eventcone_stages.log import filters
from eventcone_stages.log.reader import Log, Query, Row


@dataclass(frozen=True)
class Clip:
    """The result of `clip()`."""

    path: Path
    stream: str
    from_stored_clip: bool
    """A live camera has no source video, so the clip that its run stored was used."""


def clip(
    log: str | PathLike[str],
    *,
    out: str | PathLike[str],
    event: int | None = None,
    stream: str | None = None,
    since: str | float | None = None,
    until: str | float | None = None,
    time_zone: str | None = None,
    redact: bool = True,
    mark: bool = True,
    source: str | PathLike[str] | None = None,
    on_progress: Callable[[float], None] | None = None,
) -> Clip:
    """Write one `event`, or `since` to `until` of a `stream`, of the output directory `log` to the new file `out`.

    The arguments are the options of `eventcone clip`. `on_progress` receives fractions from 0 to 1.
    """
    path, source_path = check_new_file(to_path("out", out), ".mp4"), None if source is None else to_path("source", source)
    for name, value in {"redact": redact, "mark": mark}.items():
        if not isinstance(value, bool):
            raise UsageError(f"{name}: expected True or False; got {value!r}")
    if (event is None) == (stream is None and since is None and until is None):
        raise UsageError("give either --event, or a time span with --stream, --since and --until")
    with Log(to_path("log", log)) as reader:
        if event is not None:
            row = _read_event(reader, event)
            is_stored = clips.export_event_clip(
                reader, row, path, redact=redact, mark=mark, on_progress=on_progress, source=source_path
            )
            return Clip(path, row["stream"], is_stored)
        stream = _get_only_stream(reader) if stream is None else read_stream_row(reader, str(stream))["name"]
        start_s = 0.0 if since is None else _parse_stream_time(reader, stream, "since", since, time_zone)
        end_s = math.inf if until is None else _parse_stream_time(reader, stream, "until", until, time_zone)
        clips.export_clip(reader, stream, start_s, end_s, path, redact=redact, on_progress=on_progress, source=source_path)
        return Clip(path, stream, False)


def _read_event(log: Log, event_id: int) -> Row:
    if not isinstance(event_id, Integral) or not 0 <= event_id < 2**63:
        raise UsageError(f"--event: expected the id of an event; got {event_id!r}")
    if row := next(log.events(Query(ids=[int(event_id)])), None):
        return row
    raise UsageError(f"--event: {log.path} has no event {event_id}; `eventcone events` shows the ids")


def _get_only_stream(log: Log) -> str:
    names = [stream["name"] for stream in log.list_streams()]
    if len(names) != 1:
        raise UsageError(f"--stream: {log.path} has {len(names)} recordings, so name one: {', '.join(names[:10])}")
    return str(names[0])


def _parse_stream_time(log: Log, stream: str, option: str, value: str | float, time_zone: str | None) -> float:
    """Return the stream time of `value`: seconds from the start of `stream`, or a date and time in `time_zone`."""
    try:
        return float(str(value))
    except ValueError:
        query = filters.parse_query(log, filters.parse_time_zone(time_zone), **{option: str(value)})
    return convert_clock_to_stream_time(log, stream, getattr(query, f"{option}_s"))
