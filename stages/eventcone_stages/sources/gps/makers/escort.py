"""Escort's `.map` log: a line a second of status, date, time, position, km/h and acceleration."""

import re
from contextlib import suppress
from math import nan
from pathlib import Path

from eventcone_stages.parsing.tables import open_text
from eventcone_stages.sources.gps.nmea import parse_clock_s, parse_position
from eventcone_stages.sources.gps.records import Record, make_dated_track
from eventcone_stages.sources.gps.track import GpsTrack
from eventcone_stages.sources.gps.velocity import MPS_PER_UNIT

LINE = re.compile(r"([AV]),(\d{6}),(\d{6})" + r",([-.\w]*)" * 8 + ";")


def read_map(path: Path) -> GpsTrack:
    """Read the log at `path`. Corrupt lines are skipped."""
    with open_text(path) as file:
        lines = [fields for line in file for fields in LINE.findall(line)]
    records = []
    for status, date, time, *fields in lines:
        with suppress(ValueError):
            fix = (*parse_position(fields[:4]), float(fields[4])) if status == "A" else (nan, nan, nan)
            records.append(Record(parse_clock_s(date, time), *fix, nan, *map(float, fields[5:])))
    return make_dated_track(records, MPS_PER_UNIT["km/h"])
