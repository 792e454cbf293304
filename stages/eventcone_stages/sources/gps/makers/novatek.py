"""Novatek chipsets: Viofo, Vantrue and many others. An MP4 has `freeGPS ` blocks; an MPEG-TS has the bare record."""

import struct
from contextlib import suppress
from math import isfinite

from eventcone_stages.sources.gps.nmea import parse_rmc_sentences
from eventcone_stages.sources.gps.records import Record, convert_position, to_clock_s

SIGNATURE = b"freeGPS "
_RECORD = struct.Struct("<6I3sx4f")  # hour, minute, second, year, month, day; status and hemispheres; position, knots, course
_RECORD_OFFSETS = (12, 44)  # from the signature, in newer and older firmware
_VANTRUE_ACCELERATION = struct.Struct("<88x3i")  # in thousandths of g


def parse_block(block: bytes) -> Record | None:
    """Parse a `block` that starts with `SIGNATURE`. The speed is in knots."""
    if records := parse_rmc_sentences(block):
        if block[24:25] == b"A" and len(block) >= _VANTRUE_ACCELERATION.size:
            return records[0].with_acceleration(count / 1000 for count in _VANTRUE_ACCELERATION.unpack_from(block))
        return records[0]
    if block[12:15] == b"IQS":  # the same header, with other units
        return None
    for offset in _RECORD_OFFSETS:
        if record := parse_record(block[offset:]):
            return record
    return None if any(block[_RECORD_OFFSETS[-1] :][: _RECORD.size * 2]) else Record()


def parse_record(data: bytes) -> Record | None:
    """Parse the binary record at the start of `data`. The speed is in knots."""
    with suppress(struct.error, ValueError):
        hour, minute, second, year, month, day, flags, latitude, longitude, knots, course = _RECORD.unpack_from(data)
        clock_s, (status, north_south, east_west) = to_clock_s(year, month, day, hour, minute, second), flags.decode("ascii")
        if status == "V" or (isfinite(clock_s) and (status != "A" or latitude == longitude == 0)):
            return Record(clock_s)
        if isfinite(clock_s) and (latitude > 90 or longitude > 180):  # smaller values are another layout's decimal degrees
            return Record(clock_s, *convert_position(latitude, north_south, longitude, east_west), knots, course)
    return None
