"""SigmaStar chipsets, such as Neoline's: 40-byte samples in an `ssmd` track."""

import struct
from collections.abc import Sequence
from datetime import UTC, datetime
from math import nan

import numpy as np

from eventcone_stages.sources.gps.records import Record, to_clock_s
from eventcone_stages.sources.gps.track import DAY_S

MAX_DROPOUTS_PER_FIX = 0.25
MIN_DROPOUT_COUNT = 10
_SAMPLE = struct.Struct("<2d4x2H5B11x")  # degrees; km/h, flags; day, hour, minute, second, half of the course
_FORMAT_MASK, _FORMAT_FLAGS, _FIX_FLAG = 0xFCFF, 0x047E, 0x0100


def parse_sample(sample: bytes, near_s: float | None) -> Record | None:
    """Parse a `sample`, which has no month or year: they come from `near_s`. The speed is in km/h and the clock in UTC."""
    if len(sample) != _SAMPLE.size:
        return None
    latitude, longitude, speed, flags, day, hour, minute, second, half_course = _SAMPLE.unpack(sample)
    if flags & _FORMAT_MASK != _FORMAT_FLAGS:
        return None
    if not flags & _FIX_FLAG:
        return Record()
    dates = [] if near_s is None else [datetime.fromtimestamp(near_s + days * DAY_S, UTC) for days in (-1, 0, 1)]
    clock_s = next((to_clock_s(date.year, date.month, day, hour, minute, second) for date in dates if date.day == day), nan)
    return Record(clock_s, latitude, longitude, speed, 2 * half_course or nan)  # 0 means that it was not updated


def is_signal_weak(records: Sequence[Record]) -> bool:
    """Whether the fix in `records` is lost so often that this receiver reports motion while parked."""
    has_fix = np.isfinite([record.latitude_deg for record in records])
    dropout_count = np.sum(has_fix[:-1] & ~has_fix[1:])
    return bool(dropout_count >= max(MIN_DROPOUT_COUNT, MAX_DROPOUTS_PER_FIX * has_fix.sum()))
