"""NMEA 0183 logs, as dashcams write them."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import reduce
from math import nan
from operator import xor
from pathlib import Path

import numpy as np

from eventcone_stages.errors import InputError
from eventcone_stages.parsing.tables import open_text
from eventcone_stages.sources.gps.records import Record, convert_position, make_dated_track
from eventcone_stages.sources.gps.track import GpsTrack, make_track, unwrap_days
from eventcone_stages.sources.gps.velocity import MPS_PER_UNIT

SENTENCE = re.compile(r"\$(G[A-Z](RMC|GGA),[^*$\r\n\0]*)(?:\*([0-9A-F]{2}))?", re.IGNORECASE)
"""Found anywhere in a line, since some cameras put their own clock in front."""
MIN_SENTENCE_COUNT = 5
MIN_VALID_FRACTION = 0.1
"""If fewer checksums match, in `MIN_SENTENCE_COUNT` or more sentences, the log was edited and they are ignored."""
_LOG_ENTRY = re.compile(SENTENCE.pattern + r"|\$GSENSORD" + r",\s*(-?\d+\.\d+)" * 3, re.IGNORECASE)  # Mio MiVue's, in g


def read_nmea(path: Path, near_s: float | None = None) -> GpsTrack:
    """Read the RMC sentences at `path` or, failing those, GGA, dated by `near_s`. Corrupt sentences are skipped."""
    with open_text(path) as file:
        entries = [entry for line in file for entry in _LOG_ENTRY.findall(line.upper())]
    if not (sentences := [entry[:3] for entry in entries if entry[0]]):
        raise InputError(f"{path}: it has no NMEA sentence with a position ($GPRMC or $GPGGA) in plain text")
    records: dict[str, list[Record]] = {"RMC": [], "GGA": []}
    parsed = _parse_sentences(sentences)
    for body, sentence_type, _, *acceleration_g in entries:
        if body and (record := next(parsed)):
            records[sentence_type].append(record)
        elif not body and records["RMC"]:
            records["RMC"].append(records["RMC"][-1].with_acceleration(map(float, acceleration_g)))
    if records["RMC"] or not records["GGA"]:
        return make_dated_track(records["RMC"], MPS_PER_UNIT["knots"])
    table = np.array(records["GGA"])[:, :5]
    table[:, 0], dated = unwrap_days(table[:, 0], near_s)
    return make_track(table, dated)


def parse_rmc_sentences(data: bytes) -> list[Record]:
    """Return a record for each RMC sentence in `data`, with the speed in knots. A corrupt sentence gives an empty one."""
    sentences = [sentence for sentence in SENTENCE.findall(data.upper().decode("latin-1")) if sentence[1] == "RMC"]
    return [record or Record() for record in _parse_sentences(sentences)]


def parse_clock_s(ddmmyy: str, hhmmss: str) -> float:
    """Return the seconds since 1970 for NMEA's date and time fields, or raise `ValueError`."""
    day, month, year = (int(ddmmyy[i : i + 2]) for i in (0, 2, 4))
    return datetime(2000 + year, month, day, tzinfo=UTC).timestamp() + _parse_time_s(hhmmss)


def parse_position(fields: list[str]) -> tuple[float, float]:
    """Return degrees from the `fields` ddmm.mmmm, N or S, dddmm.mmmm, E or W, or raise `ValueError`."""
    return convert_position(float(fields[0]), fields[1], float(fields[2]), fields[3])


def _parse_sentences(sentences: Sequence[tuple[str, str, str]]) -> Iterator[Record | None]:
    """Yield a record, or None if it is corrupt, for each (body, type, checksum). GGA has only the time of day."""
    is_valid = [not checksum or int(checksum, 16) == reduce(xor, body.encode()) for body, _, checksum in sentences]
    is_edited = len(sentences) >= MIN_SENTENCE_COUNT and sum(is_valid) < MIN_VALID_FRACTION * len(sentences)
    for (body, sentence_type, _), has_valid_checksum in zip(sentences, is_valid, strict=True):
        record, fields = None, [field.strip() for field in body.split(",")]
        if has_valid_checksum or is_edited:
            with suppress(ValueError, IndexError):
                record = _parse_rmc(fields) if sentence_type == "RMC" else _parse_gga(fields)
        yield record


def _parse_rmc(fields: list[str]) -> Record:
    clock_s = parse_clock_s(fields[9], fields[1])
    if fields[2] != "A":
        if int(fields[9][4:6]) >= 80:
            raise ValueError("a receiver with no fix reports dates from 1980")
        return Record(clock_s)
    return Record(clock_s, *parse_position(fields[3:7]), float(fields[7] or nan), float(fields[8] or nan))


def _parse_gga(fields: list[str]) -> Record:
    return Record(_parse_time_s(fields[1]), *(parse_position(fields[2:6]) if int(fields[6]) else (nan, nan)))


def _parse_time_s(hhmmss: str) -> float:
    return int(hhmmss[:2]) * 3600 + int(hhmmss[2:4]) * 60 + int(hhmmss[4:6]) + float("0" + hhmmss[6:])
