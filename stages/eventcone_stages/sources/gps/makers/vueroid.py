"""Vueroid: 72-byte samples, 20 a second, in a track whose handler is `tvxt`."""

import struct
from contextlib import suppress

from eventcone_stages.sources.gps.records import Record, convert_position

_SAMPLE = struct.Struct("<40x3f2?2x3fI")  # acceleration; north, east; km/h, latitude, longitude; local clock


def parse_sample(sample: bytes) -> Record | None:
    """Parse a `sample`. The speed is in km/h."""
    with suppress(struct.error, ValueError):
        *acceleration_g, is_north, is_east, speed, latitude, longitude, clock_s = _SAMPLE.unpack(sample)
        position = convert_position(latitude, "SN"[is_north], longitude, "WE"[is_east])
        return Record(clock_s, *position, speed).with_acceleration(acceleration_g) if clock_s else Record()
    return None
