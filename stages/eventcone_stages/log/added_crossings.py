"""Validates a crossing that a reviewer adds, and locates it in the recording."""

import json
import math

from eventcone_stages.errors import UsageError
from eventcone_stages.events.samples import TrackSample
from eventcone_stages.log.correction_matching import FIRST_TRACK_SQL, list_line_directions
from eventcone_stages.log.reader import Log, Row, is_utc_timestamp
from eventcone_stages.log.track_store import unpack_samples
from eventcone_stages.messages import Stamp
from eventcone_stages.parsing.errors import format_unknown_name

SEARCH_RADIUS_S = 10.0
"""The duration of a stored batch. A crossing's track is sought this far from it, since it may be lost at the line."""
MAX_SAMPLE_OFFSET_S = 0.1
"""A sample covers this time. The position of one that is further from the crossing is not used."""
_MAX_STITCH_AGE_S = 3600.0


def make_crossing_row(log: Log, stream: Row, time_s: float, line: str, direction: str, track: int | None) -> tuple[Row, Row]:
    """Return the columns of the crossing that `add_crossing` describes: those that identify it, and the others.

    Raises `UsageError`.
    """
    if not (directions := list_line_directions(stream["rules"], line)):
        raise UsageError(format_unknown_name("line", line, list(stream["rules"].get("lines", ()))))
    if direction not in directions:
        raise UsageError(format_unknown_name("direction", direction, directions))
    sql = "SELECT scenes FROM tracks WHERE stream = ?1 AND time_s <= ?2 + ?3 AND time_s >= ?2 - 2 * ?3"
    blobs = log.db.execute(sql, [stream["id"], time_s, SEARCH_RADIUS_S])
    samples = [sample for (blob,) in blobs for sample in unpack_samples(blob)]
    samples.sort(key=lambda sample: abs(sample.stamp.time_s - time_s))
    stamp = samples[0].stamp if samples else _estimate_stamp(log, stream, time_s)
    shift_s = time_s - stamp.time_s
    clock_s = time_s if stamp.utc_s is None else stamp.utc_s + shift_s
    if stream["start_s"] is None or not stream["start_s"] <= clock_s <= stream["end_s"] + MAX_SAMPLE_OFFSET_S:
        raise UsageError(f"time_s: {time_s:g} s is outside the recording {stream['name']}")
    event = {"type": "crossed", "zone": line, "direction": direction, "time_s": round(time_s, 3), "clock_s": clock_s}
    details = {
        "utc_s": None if stamp.utc_s is None else clock_s,
        "frame": stamp.index,
        "source": stamp.source.encode(errors="replace").decode(),
        "offset_s": round(max(stamp.offset_s + shift_s, 0), 3),
        "latitude_deg": stream["latitude_deg"],
        "longitude_deg": stream["longitude_deg"],
        "measurements": "{}",
    }
    if track is not None:
        details |= _locate_track(samples, track, time_s) | _read_stitching(log, stream, track, clock_s)
    return event | {"track": track}, details


def _estimate_stamp(log: Log, stream: Row, time_s: float) -> Stamp:
    """Return a stamp with no frame that relates `time_s` to the clock of `stream`, where it has no stored tracks."""
    sql = "SELECT time_s, start_s FROM watched WHERE stream = ? AND zone = '' ORDER BY time_s > ?, time_s DESC LIMIT 1"
    origin_s, clock_s = log.db.execute(sql, [stream["id"], time_s]).fetchone() or (0.0, stream["start_s"] or 0.0)
    return Stamp(0, origin_s, offset_s=origin_s, utc_s=clock_s if is_utc_timestamp(clock_s) else None)


def _locate_track(samples: list[TrackSample], track: int, time_s: float) -> Row:
    """Return the position of `track` at `time_s`, if it is known. `samples` are sorted by their distance from that time."""
    for sample in samples:
        for state in sample.states:
            if state.id == track:
                is_known = abs(sample.stamp.time_s - time_s) <= MAX_SAMPLE_OFFSET_S and math.isfinite(state.x_m + state.z_m)
                return {"x_m": round(state.x_m, 3), "z_m": round(state.z_m, 3)} if is_known else {}
    raise UsageError(f"track: the stored tracks have no id {track} near {time_s:g} s")


def _read_stitching(log: Log, stream: Row, track: int, clock_s: float) -> Row:
    """Return `measurements` with the first id of the object of `track`, if its events near `clock_s` have another."""
    sql = f"""SELECT {FIRST_TRACK_SQL} FROM events INDEXED BY events_by_stream
              WHERE stream = ? AND clock_s BETWEEN ? AND ? AND track = ? LIMIT 1"""
    row = log.db.execute(sql, [stream["id"], clock_s - _MAX_STITCH_AGE_S, clock_s + _MAX_STITCH_AGE_S, track]).fetchone()
    return {"measurements": json.dumps({"first_track": row[0]})} if row and row[0] != track else {}
