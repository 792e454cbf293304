"""70mai: `freeGPS ` blocks in the clip, or one `GPSData*.txt` log at the root of the card."""

import re
import struct
from dataclasses import replace
from functools import cache
from itertools import groupby, pairwise
from math import inf, nan
from operator import itemgetter
from pathlib import Path

from eventcone_stages.media.names import parse_clock_s
from eventcone_stages.parsing.tables import open_text
from eventcone_stages.sources.gps.records import Record, UnsupportedFormatError, make_dated_track
from eventcone_stages.sources.gps.track import GpsTrack

HEADER = re.compile(r"\A\s*\$V(\d\d)\s")
CLOCK_BIAS_S = 8 * 3600
"""The log's times are this far behind UTC, wherever the camera is."""
MAX_CUT_STEP_S = 3.0
"""If the last row of a clip and the first of the next are this close, they give the time of the cut."""
MAX_CUT_DISTANCE_S = 600.0
"""A cut further from a clip may be from before the camera's clock was set."""
_CARD_DEPTH = 3  # from CARD/Normal/Front to CARD
_CLIP_NAME = re.compile(r"[A-Z]{2}\d{8}-\d{6}-\d+", re.IGNORECASE)
_TIME_LAPSE_PREFIX = "LA"
_ROW = re.compile(r"(?<!\d)(\d{10}),([AV])" + r",(-?\d{1,6}(?:\.\d+)?)" * 7 + r",([-.\w]*)")
_BLOCK = struct.Struct("<8xH4xH10xc3i")  # two equal words; status; degrees x 1e7, course


def parse_block(block: bytes) -> Record | None:
    """Parse a `block` from its `freeGPS ` signature on. It has no clock or speed, and is repeated for each frame."""
    if len(block) < _BLOCK.size:
        return None
    first_word, second_word, status, latitude, longitude, course = _BLOCK.unpack_from(block)
    if first_word != second_word or not first_word or status not in b"AV\0":
        return None
    return Record(nan, latitude / 1e7, longitude / 1e7, nan, course) if status == b"A" else Record()


def find_card_logs(clip: Path) -> list[Path]:
    """Return the logs on the card of `clip`, the newest first, if it has a 70mai name."""
    directories = clip.absolute().parents[:_CARD_DEPTH] if _CLIP_NAME.match(clip.name) else ()
    return [log for directory in directories for log in sorted(directory.glob("GPSData*.txt", case_sensitive=False))[::-1]]


class CardLog:
    """The rows of a log, each with the time in the name of the clip that was being recorded."""

    def __init__(self, path: Path) -> None:
        parse_name = cache(lambda name: parse_clock_s(Path(name)))
        with open_text(path) as file:
            if (header := HEADER.match(file.read(16))) and header[1] != "02":
                raise UnsupportedFormatError(f"{path}: its GPS format is not supported: 70mai $V{header[1]}")
            file.seek(0)
            self._rows = [(_parse_row(*row[:-1]), parse_name(row[-1])) for line in file for row in _ROW.findall(line)]
        named_rows = ((name_s, record.clock_s) for record, name_s in self._rows if name_s is not None)
        runs = [list(rows) for _, rows in groupby(named_rows, itemgetter(0))]
        runs = [run for run in runs if len(run) > 1]  # a name in one row only is corrupt
        self._cuts = [
            after[0]
            for before, after in pairwise(runs)
            if before[-1][0] < after[0][0] and 0 <= after[0][1] - before[-1][1] <= MAX_CUT_STEP_S
        ]
        """The time in a clip's name, and that of its first row."""

    def make_whole_track(self) -> GpsTrack:
        """Return the track of all rows."""
        return make_dated_track([record for record, _ in self._rows], 1.0)

    def make_clip_track(self, clip: Path, duration_s: float) -> GpsTrack:
        """Return the track of `clip`, which lasts `duration_s`. The nearest cut gives the error of the camera's clock."""
        clip_s, is_time_lapse = parse_clock_s(clip) or nan, clip.name.upper().startswith(_TIME_LAPSE_PREFIX)
        name_s, cut_s = min(self._cuts, key=lambda cut: abs(cut[0] - clip_s), default=(inf, nan))
        start_s = cut_s + clip_s - name_s if abs(name_s - clip_s) <= MAX_CUT_DISTANCE_S else nan
        records = [
            record
            for record, name_s in self._rows
            if name_s == clip_s or start_s - MAX_CUT_STEP_S <= record.clock_s <= start_s + duration_s + MAX_CUT_STEP_S
        ]
        track = replace(make_dated_track(records, 1.0), time_scale=None if is_time_lapse else 1.0)
        return track.move_start(start_s) if track.start_s and start_s > 0 else track


def _parse_row(seconds: str, status: str, *fields: str) -> Record:
    latitude, longitude, *hundredths = map(float, fields)
    course_deg, speed_mps, *acceleration_g = (value / 100 for value in hundredths)
    position = (latitude, longitude) if status == "A" else (nan, nan)
    return Record(int(seconds) + CLOCK_BIAS_S, *position, speed_mps, course_deg, *acceleration_g)
