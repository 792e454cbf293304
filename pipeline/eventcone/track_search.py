"""`eventcone.find()`: the tracks of a run that match filters, or resemble an example."""

from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from eventcone.runs.arguments import check_argument_types, to_path
from eventcone_stages.errors import UsageError
from eventcone_stages.log import filters
from eventcone_stages.log.reader import Log
from eventcone_stages.parsing.errors import format_unknown_name
from eventcone_stages.search import TrackQuery, find_tracks
from eventcone_stages.search.query import MAX_IMAGE_BYTES

type Names = Sequence[str] | str


def find(
    log: str | PathLike[str],
    *,
    like: int | None = None,
    stream: str | None = None,
    image: str | PathLike[str] | bytes | None = None,
    colors: Names = (),
    classes: Names = (),
    cameras: Names = (),
    zones: Names = (),
    since: str | None = None,
    until: str | None = None,
    time_zone: str | None = None,
    near: tuple[float, float, float] | None = None,
    limit: int = 50,
) -> list[dict[str, Any]]:
    """Return tracks of the output directory `log`, best match first. The arguments are the options of `eventcone find`.

    `stream` is that of the track `like`; without `like` it is a filter. `image` is a file's path or content.
    """
    check_argument_types(locals())
    with Log(to_path("log", log)) as reader:
        names: dict[str, Any] = {"classes": _to_list(classes), "cameras": _to_list(cameras), "zones": _to_list(zones)}
        query = filters.parse_query(reader, filters.parse_time_zone(time_zone), since=since, until=until, **names)
        streams = [each["name"] for each in reader.list_streams() if each["kind"] or each["start_s"] is not None]
    if stream is not None and stream not in streams:
        raise UsageError(f"--stream: {format_unknown_name('stream', stream, streams[-20:])}")
    if like is not None and stream is None and len(streams) != 1:
        raise UsageError(f"--like needs --stream, because the log has {len(streams)} streams; `eventcone find` lists both")
    if like is None and stream is not None:
        query = replace(query, streams=[stream])
    color_names = [name for text in _to_list(colors) for name in text.split(",")]
    example = None if like is None else (stream or streams[0], int(like))
    content = image if image is None or isinstance(image, bytes) else _read_image_file(to_path("image", image))
    return find_tracks(reader.path, TrackQuery(query, color_names, example, content, near), limit)


def _to_list(names: Names) -> Sequence[str]:
    return [names] if isinstance(names, str) else names


def _read_image_file(path: Path) -> bytes:
    if not path.is_file():
        raise UsageError(f"--image: {path} is not a file")
    with path.open("rb") as file:
        return file.read(MAX_IMAGE_BYTES + 1)
