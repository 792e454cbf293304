"""When a recording started, from its name and its metadata.

A name holds the camera's local time. Metadata claims to be UTC, and is on phones, but dashcams and action cameras write
their local time there too. So both are read in the camera's time zone unless the file proves otherwise.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from pathlib import Path
from zoneinfo import ZoneInfo, available_timezones

from dateutil.parser import isoparse

from eventcone_stages.media.names import parse_clock_s
from eventcone_stages.media.naming_schemes import parse_clip_name
from eventcone_stages.parsing import format_suggestion

ZONE_STEP_S = 900
"""Every time zone is a whole number of quarter hours from UTC."""
MAX_ZONE_S = 14 * 3600
TOLERANCE_S = 5.0
"""Between a camera naming a file and stamping it."""
_MIN_YEAR = 2000  # a clock that was never set writes 1904 or 1970


@dataclass(frozen=True)
class RecordingStartTime:
    """The time of a recording's first frame, in seconds since 1970."""

    utc_s: float
    origin: str
    """As `Stamp.utc_origin`."""
    clock_s: float
    """What the camera's own clock showed, counted as if that were UTC."""
    zone_known: bool
    """False when nothing says what the clock was set to, and UTC is assumed."""

    def add_seconds(self, seconds: float) -> RecordingStartTime:
        """Return the time of the frame that is `seconds` later, by the same clock."""
        return RecordingStartTime(self.utc_s + seconds, self.origin, self.clock_s + seconds, self.zone_known)


def parse_zone(name: str) -> tzinfo:
    """Return the zone for a `name` such as Europe/Berlin, in any letter case, or an offset such as +02:00 or UTC-5."""
    offset = re.fullmatch(r"(?:UTC|GMT)?\s*([-+])(\d\d?)(?::?([0-5]\d))?", name.strip(), re.IGNORECASE)
    if offset and int(offset[2]) * 3600 <= MAX_ZONE_S:
        return timezone(int(offset[1] + "1") * timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0)))
    zones = {zone.lower(): zone for zone in available_timezones()}
    if (key := name.strip().lower().replace(" ", "_")) not in zones:
        hint = format_suggestion(name, sorted(zones.values())) or "; give a name such as Europe/Berlin, or an offset: +02:00"
        raise ValueError(f'unknown time zone "{name}"{hint}')
    return ZoneInfo(zones[key])


def find_nearest_zone_s(difference_s: float) -> int | None:
    """Return the zone offset nearest to `difference_s` between two clocks; None if no zone is so far from UTC."""
    zone_s = round(difference_s / ZONE_STEP_S) * ZONE_STEP_S
    return zone_s if abs(zone_s) <= MAX_ZONE_S else None


def find_start_time(
    path: Path, metadata: Mapping[str, str], duration_s: float | None, zone: tzinfo | None
) -> RecordingStartTime | None:
    """Return the start time from the name of `path` and its `metadata`, for a camera whose clock is set to `zone`."""
    name_clock_s, created = parse_clock_s(path), _parse_date(metadata.get("creation_time"))
    if (local := _parse_date(metadata.get("com.apple.quicktime.creationdate"))) and local.tzinfo:
        return RecordingStartTime(local.timestamp(), "metadata", local.replace(tzinfo=UTC).timestamp(), True)
    created_s = created.replace(tzinfo=created.tzinfo or UTC).timestamp() if created else None
    if name_clock_s is not None:
        zone = UTC if (scheme := parse_clip_name(path).scheme) and scheme.is_utc else zone
        shift_s = None if created_s is None else _infer_zone_s(name_clock_s, created_s, duration_s or 0.0)
        if shift_s:
            return RecordingStartTime(name_clock_s - shift_s, "metadata", name_clock_s, True)
        return RecordingStartTime(to_utc_s(name_clock_s, zone), "file name", name_clock_s, zone is not None)
    if created_s is None:
        return None
    if "com.android.version" in metadata:  # true UTC, written when the recording stops
        return RecordingStartTime(created_s - (duration_s or 0.0), "metadata", created_s - (duration_s or 0.0), True)
    return RecordingStartTime(to_utc_s(created_s, zone), "metadata", created_s, zone is not None)


def _infer_zone_s(name_clock_s: float, created_s: float, duration_s: float) -> int | None:
    """Metadata, written at the start or the end, that differs from the name by a whole zone offset is UTC."""
    differences_s = (name_clock_s - created_s, name_clock_s + duration_s - created_s)
    zones_s = [z for d in differences_s if (z := find_nearest_zone_s(d)) is not None and abs(d - z) <= TOLERANCE_S]
    return min(zones_s, key=abs, default=None)


def to_utc_s(clock_s: float, zone: tzinfo | None) -> float:
    """Convert `clock_s` in `zone` to UTC. Of the hour that occurs twice in autumn, this takes the first."""
    return datetime.fromtimestamp(clock_s, UTC).replace(tzinfo=zone or UTC).timestamp()


def _parse_date(text: str | None) -> datetime | None:
    try:
        date = isoparse(text or "")
    except ValueError:
        return None
    return date if date.year >= _MIN_YEAR else None
