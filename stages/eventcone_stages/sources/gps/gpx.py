"""GPX tracks."""

from datetime import UTC
from math import nan
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError, XMLPullParser

from dateutil.parser import isoparse

from eventcone_stages.errors import InputError
from eventcone_stages.parsing.tables import open_text
from eventcone_stages.sources.gps.track import GpsTrack, make_track


def read_gpx(path: Path, warnings: list[str]) -> GpsTrack:
    """Read the track points at `path`. A truncated file gives the points before the cut, and adds to `warnings`."""
    parser: XMLPullParser = XMLPullParser()
    rows: list[tuple[float, ...]] = []
    untimed_count = 0
    with open_text(path) as file:
        try:
            chunk = file.read(1 << 16).lstrip()
            while chunk:
                parser.feed(chunk)
                for *_, element in parser.read_events():
                    if isinstance(element, Element) and _get_local_name(element.tag) == "trkpt":
                        row = _parse_point(element, path, len(rows) + untimed_count + 1)
                        rows += [row] if row else []
                        untimed_count += row is None
                        element.clear()
                chunk = file.read(1 << 16)
            parser.close()
        except ParseError as error:
            if not rows:
                raise InputError(f"{path}: this is not a GPX file in UTF-8: {error}") from None
            warnings.append(f"{path}: it is broken off ({error}); the {len(rows)} points before that were used")
    if untimed_count and not rows:
        raise InputError(f"{path}: its points have no times, so it is a planned route and not a recording")
    return make_track(rows, mps_per_unit=nan, infer_unit=True)  # extensions put km/h under the standard's name for m/s


def _get_local_name(tag: str) -> str:
    return tag.rpartition("}")[2].lower()


def _parse_point(point: Element, path: Path, number: int) -> tuple[float, ...] | None:
    fields = {_get_local_name(child.tag): (child.text or "").strip() for child in point.iter()}
    fields |= {_get_local_name(key): value for key, value in point.attrib.items()}
    if not fields.get("time"):
        return None
    try:
        time = isoparse(fields["time"].upper())
        values = [float(fields.get(name, "").replace(",", ".") or nan) for name in ("lat", "lon", "speed", "course")]
    except ValueError as error:
        raise InputError(f"{path}: track point {number} cannot be read: {error}") from None
    if abs(values[0]) > 90 or abs(values[1]) > 180:
        raise InputError(f"{path}: track point {number} is not on the globe; are lat and lon swapped?")
    if fields.get("fix", "").lower() == "none":
        values[0] = nan
    return (time.replace(tzinfo=time.tzinfo or UTC).timestamp(), *values)
