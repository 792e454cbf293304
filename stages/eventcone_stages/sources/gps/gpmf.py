"""The GPS track inside a GoPro video.

Its telemetry stream is GPMF: nested records of a four-letter key, a type, an item's size, a count, and big-endian data
padded to four bytes. A packet holds about a second. Cameras up to the HERO10 write GPS5 records, later ones GPS9.
"""

import struct
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from eventcone_stages.sources.gps.containers import read_packets
from eventcone_stages.sources.gps.track import DAY_S, GpsTrack, make_track

HANDLER_NAME = "GoPro MET"
MAX_DILUTION = 10.0
"""With a worse spread of satellites, positions wander by tens of metres."""
_GPS9 = np.dtype([("values", ">i4", 7), ("dilution", ">u2"), ("fix", ">u2")])
_YEAR_2000_S = 946_684_800


def read_gpmf(path: Path) -> GpsTrack | None:
    """Return the track in the video at `path`, in its own time, or None with no fix. Only the telemetry is read."""
    packets = read_packets(path, lambda stream: HANDLER_NAME in stream.metadata.get("handler_name", ""))
    return parse_packets(packets)


def parse_packets(packets: Iterable[tuple[float, float, bytes]]) -> GpsTrack | None:
    """Return the track in `packets` of (time, duration, bytes), or None with no fix."""
    rows, starts_s = [], []
    for time_s, duration_s, payload in packets:
        for stream in _parse_streams(payload):
            with suppress(KeyError, ValueError, IndexError):
                samples, utc_s = _parse_gps9(stream) if b"GPS9" in stream else _parse_gps5(stream)
                times_s = time_s + duration_s * np.arange(len(samples)) / max(len(samples), 1)
                rows.append(np.c_[times_s, samples, np.full(len(samples), np.nan)])
                starts_s += [utc_s - time_s] if np.isfinite(samples[0]).all() else []
    if not starts_s:
        return None
    return replace(make_track(np.concatenate(rows), dated=False), start_s=float(np.median(starts_s)), time_scale=1.0)


def _parse_records(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    start = 0
    while start + 8 <= len(data):
        key, _, size, count = struct.unpack_from(">4scBH", data, start)
        yield key, data[start + 8 : start + 8 + size * count]
        start += 8 + -(-size * count // 4) * 4


def _parse_streams(payload: bytes) -> Iterator[dict[bytes, bytes]]:
    """The records of each sensor of each device."""
    for key, device in _parse_records(payload):
        if key == b"DEVC":
            yield from (dict(_parse_records(stream)) for key, stream in _parse_records(device) if key == b"STRM")


def _parse_scales(stream: dict[bytes, bytes]) -> np.ndarray:
    return np.frombuffer(stream[b"SCAL"], ">i4").clip(1)


def _parse_gps5(stream: dict[bytes, bytes]) -> tuple[np.ndarray, float]:
    """(N, 3) latitude, longitude and speed, NaN with no fix; and the time of the first."""
    samples = (np.frombuffer(stream[b"GPS5"], ">i4").reshape(-1, 5) / _parse_scales(stream))[:, [0, 1, 3]]
    if int.from_bytes(stream[b"GPSF"]) < 2 or int.from_bytes(stream.get(b"GPSP", b"")) / 100 > MAX_DILUTION:
        samples[:] = np.nan
    return samples, datetime.strptime(stream[b"GPSU"].decode(), "%y%m%d%H%M%S.%f").replace(tzinfo=UTC).timestamp()


def _parse_gps9(stream: dict[bytes, bytes]) -> tuple[np.ndarray, float]:
    """The same, from samples that each carry their own day, second and quality."""
    records, scales = np.frombuffer(stream[b"GPS9"], _GPS9), _parse_scales(stream)
    values = records["values"] / scales[:7]
    is_valid = (records["fix"] >= 2) & (records["dilution"] / scales[7] <= MAX_DILUTION)
    return np.where(is_valid[:, None], values[:, [0, 1, 3]], np.nan), _YEAR_2000_S + values[0, 5] * DAY_S + values[0, 6]
