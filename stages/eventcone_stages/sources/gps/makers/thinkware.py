"""Thinkware, and other cameras that write NMEA in a subtitle track."""

import re

from eventcone_stages.sources.gps.nmea import parse_rmc_sentences
from eventcone_stages.sources.gps.records import Record

_ACCELERATION = re.compile(rb"gsensori,(\d\d?),([1-9]\d{0,4})" + rb",(-?\d{1,5})" * 3)
"""The sensor's range in g, the count at that range, and three counts."""
_BARE_SENTENCE = re.compile(rb"(?<!\$)(?=G[A-Z]RMC,)")


def parse_cue(cue: bytes) -> Record | None:
    """Parse a subtitle `cue`. The speed is in knots. Most cues have only the accelerometer."""
    record = next(iter(parse_rmc_sentences(_BARE_SENTENCE.sub(b"$", cue))), None)
    if match := _ACCELERATION.search(cue):
        range_g, full_count, *counts = map(int, match.groups())
        return (record or Record()).with_acceleration(count * range_g / full_count for count in counts)
    return record
