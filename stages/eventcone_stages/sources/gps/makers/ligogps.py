"""LigoGPS: lines of text, either plain or packed, in an MP4's trailer, an `ssmd` track or an MPEG-TS."""

import re
from itertools import accumulate

from eventcone_stages.sources.gps.records import Record, to_clock_s

SIGNATURE = b"LIGOGPSINFO"
_HEADER_SIZE, _SLOT_SIZE = 20, 132
_NUMBER = rb"(-?\d{1,5}(?:\.\d+)?)"
_LINE = re.compile(
    rb"(\d{4})/(\d\d)/(\d\d) (\d\d):(\d\d):(\d\d) +([NS?]):%b +([EW?]):%b +%b(?: km/h)?" % ((_NUMBER,) * 3)
    + rb"(?:\sx:%b\sy:%b\sz:%b)?(?: A:%b)?" % ((_NUMBER,) * 4)
)
_MASKS_BY_MODE = {
    2: (None, 0x01, 0x06, 0x18),
    3: (0x03, None, 0x04, 0x18),
    4: (0x03, 0x0C, None, 0x10),
    5: (0x01, 0x06, 0x18, None),
    6: (0x01, 0x02, 0x0C, 0x30),
    7: (0x01, 0x02, 0x0C, 0x30),
}
"""The top three bits of a control byte are its mode. For each of the four characters that follow, the control bits that
belong to it; None for a space, which is not stored."""


def parse_line(data: bytes) -> Record | None:
    """Parse the first plain line in `data`. The speed is labelled km/h, but some cameras write knots."""
    if not (match := _LINE.search(data)):
        return None
    *clock, north_south, latitude, east_west, longitude, speed, x_g, y_g, z_g, course = match.groups(b"nan")
    clock_s = to_clock_s(*map(int, clock))
    if b"?" in (north_south, east_west):
        return Record(clock_s)
    position = (
        -abs(float(degrees)) if hemisphere in b"SW" else float(degrees)
        for degrees, hemisphere in ((latitude, north_south), (longitude, east_west))
    )
    return Record(clock_s, *position, *map(float, (speed, course, x_g, y_g, z_g)))


def parse_packed_sample(sample: bytes) -> Record | None:
    """Parse a `sample` of an `ssmd` track. Packed lines elsewhere may have obfuscated coordinates, and are not read."""
    slot = sample.partition(SIGNATURE)[2][_HEADER_SIZE - len(SIGNATURE) :]
    if not slot.startswith(b"####"):
        return parse_line(slot)
    return parse_line(_unpack_line(slot[8 : 8 + min(int.from_bytes(slot[4:8], "little"), _SLOT_SIZE)]))


def split_trailer(trailer: bytes) -> list[bytes]:
    """Return the slots of the table in `trailer` that has the most plain lines, without its unused ones."""
    tables = [table[_HEADER_SIZE - len(SIGNATURE) :] for table in trailer.split(SIGNATURE)[1:]]
    table = max(tables, key=lambda table: len(_LINE.findall(table)), default=b"")
    slots = [table[start : start + _SLOT_SIZE] for start in range(0, len(table) - _SLOT_SIZE + 1, _SLOT_SIZE)]
    return slots[: sum(accumulate(map(any, reversed(slots)), max))]


def _unpack_line(packed: bytes) -> bytes:
    line, stream = bytearray(), iter(packed)
    for control in stream:
        if control >> 5 == 0:  # one character
            line.append(next(stream, 0) | control & 0x13)
        for mask in _MASKS_BY_MODE.get(control >> 5, ()):
            if mask is None:
                line += b" "
            else:
                line.append((next(stream, 0x20) | control & mask & 0x1F) ^ 0x20 | control & mask & 0x20)
    return bytes(line)
