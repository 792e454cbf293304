"""Finds the GPS files that belong to a clip, and reads one of any format."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from eventcone_stages.media.names import VIDEO_SUFFIXES, is_ignored_file, parse_clock_s
from eventcone_stages.parsing.tables import open_text
from eventcone_stages.sources.gps.gpx import read_gpx
from eventcone_stages.sources.gps.makers import escort, seventy_mai
from eventcone_stages.sources.gps.nmea import SENTENCE, read_nmea
from eventcone_stages.sources.gps.table import read_gps_table
from eventcone_stages.sources.gps.track import GpsTrack

GPS_SUFFIXES = (".gpx", ".nmea", ".nma", ".gps", ".csv", ".tsv", ".log", ".txt", ".map")
"""In order of preference."""
ACCELERATION_SUFFIX = ".3gf"
MAX_UNMATCHED_LOG_COUNT = 50
"""Logs that are named after no clip must be read to learn their times."""
_GPS_ONLY_SUFFIXES = GPS_SUFFIXES[:3]
_LATITUDE = re.compile(r"(?<![a-z])lat(itude)?(?![a-z])", re.IGNORECASE)


def read_track(path: Path, warnings: list[str], near_s: float | None = None) -> GpsTrack:
    """Read the GPS log at `path`. `near_s`, its approximate UTC time, resolves an ambiguous date."""
    head = _read_head(path)
    if path.suffix.lower() == ".gpx" or "<gpx" in head.lower():
        return read_gpx(path, warnings)
    if seventy_mai.HEADER.match(head):
        return seventy_mai.CardLog(path).make_whole_track()
    if escort.LINE.search(head):
        return escort.read_map(path)
    if path.suffix.lower() in _GPS_ONLY_SUFFIXES or SENTENCE.search(head):
        return read_nmea(path, near_s)
    return read_gps_table(path, near_s)


def is_track_file(path: Path) -> bool:
    """Whether `path` is a GPS log, as opposed to notes, subtitles, detections or an empty file."""
    head = _read_head(path)
    if path.suffix.lower() in _GPS_ONLY_SUFFIXES:
        return bool(head.strip())
    return any(pattern.search(head) for pattern in (SENTENCE, _LATITUDE, seventy_mai.HEADER, escort.LINE))


def _read_head(path: Path) -> str:
    with open_text(path) as file:
        return file.read(1 << 14)


class GpsDirectory:
    """The files in a directory of clips that may be GPS logs."""

    def __init__(self, directory: Path) -> None:
        files = sorted(path for path in directory.iterdir() if not is_ignored_file(path))
        logs = [path for path in files if path.suffix.lower() in GPS_SUFFIXES and path.is_file()]
        logs.sort(key=lambda path: GPS_SUFFIXES.index(path.suffix.lower()))
        videos = [path for path in files if path.suffix.lower() in VIDEO_SUFFIXES]
        self.has_logs = bool(logs)
        self.clip_clocks_s = [clock_s for path in videos if (clock_s := parse_clock_s(path)) is not None]
        self._by_key: dict[object, list[Path]] = defaultdict(list)
        for log in logs + [path for path in files if path.suffix.lower() == ACCELERATION_SUFFIX]:
            for key in _get_match_keys(log):
                self._by_key[key].append(log)
        matched_logs = {log for path in videos for log in self.find_clip_logs(path)}
        self.unmatched_logs = [log for log in logs if log not in matched_logs and log.suffix.lower() in _GPS_ONLY_SUFFIXES][
            :MAX_UNMATCHED_LOG_COUNT
        ]
        """GPX and NMEA files named after no clip, such as a phone's log of the whole day."""

    def find_clip_logs(self, clip: Path, suffixes: Sequence[str] = GPS_SUFFIXES) -> list[Path]:
        """Return the logs with the name of `clip` or, as front and rear clips share one, with the time in its name."""
        logs = (log for key in (clip.name.lower(), *_get_match_keys(clip)) for log in self._by_key.get(key, ()))
        return [log for log in dict.fromkeys(logs) if log.suffix.lower() in suffixes]


def _get_match_keys(path: Path) -> list[object]:
    clock_s = parse_clock_s(path)
    return [re.sub(r"[-_. ]gps$", "", path.stem.lower()), *([] if clock_s is None else [clock_s])]
