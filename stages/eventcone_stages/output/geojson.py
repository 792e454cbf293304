"""Trajectories as a GeoJSON feature collection (RFC 7946)."""

import math
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np
import orjson

from eventcone_stages.messages import Stamp, TrackFrame

HEADER, FOOTER = '{"type": "FeatureCollection", "features": [', "\n]}\n"
MIN_STEP_M = 0.5
"""The distance between the vertices of a trajectory, so that a parked vehicle does not accumulate them."""


@dataclass
class _Trajectory:
    first: Stamp
    last: Stamp
    names: tuple[str, str] = ("", "")
    """The class and the subclass."""
    position_m: tuple[float, float] = (math.inf, math.inf)
    """Of the last vertex."""
    coordinates: list[tuple[float, float]] = field(default_factory=list)
    times_s: list[float] = field(default_factory=list)


class TrajectoryFormatter:
    """Formats a feature for each track when it ends. The texts belong between `HEADER` and `FOOTER`."""

    def __init__(self) -> None:
        self._trajectories: dict[int, _Trajectory] = {}
        self._separator = "\n"

    def add_frame(self, frame: TrackFrame, locations_deg: np.ndarray) -> str:
        """Add `frame` with the (N, 2) latitudes and longitudes of its tracks, and return the features that ended."""
        columns = (column.tolist() for column in (frame.ids, frame.labels, frame.position_m[:, ::2], locations_deg.round(7)))
        for subclass, track_id, label, position_m, location_deg in zip(frame.list_subclasses(), *columns, strict=True):
            trajectory = self._trajectories.setdefault(track_id, _Trajectory(frame.stamp, frame.stamp))
            trajectory.last, trajectory.names = frame.stamp, (label, subclass)
            if math.isfinite(sum(location_deg)) and math.dist(position_m, trajectory.position_m) >= MIN_STEP_M:
                trajectory.position_m = position_m
                trajectory.coordinates.append((location_deg[1], location_deg[0]))
                trajectory.times_s.append(round(float(frame.stamp.time_s), 3))
        return "".join(self._format_feature(int(track_id)) for track_id in frame.ended if track_id in self._trajectories)

    def finish(self) -> str:
        """Return the features of the remaining tracks."""
        return "".join(map(self._format_feature, list(self._trajectories)))

    def _format_feature(self, track_id: int) -> str:
        trajectory, separator, self._separator = self._trajectories.pop(track_id), self._separator, ",\n"
        first, (label, subclass) = trajectory.first, trajectory.names
        properties = {
            "id": track_id,
            "class": label,
            "subclass": subclass or None,
            "start_s": round(float(first.time_s), 3),
            "end_s": round(float(trajectory.last.time_s), 3),
            "start_utc_s": None if first.utc_s is None else round(float(first.utc_s), 3),
            "times_s": trajectory.times_s,
        }
        feature = {
            "type": "Feature",
            "id": track_id,
            "geometry": _make_geometry(trajectory.coordinates),
            "properties": properties,
        }
        return separator + orjson.dumps(feature).decode()


def _make_geometry(coordinates: list[tuple[float, float]]) -> dict[str, Any] | None:
    """Return a point or a line through (longitude, latitude) `coordinates`, cut where it crosses the antimeridian."""
    if len(coordinates) < 2:
        return {"type": "Point", "coordinates": coordinates[0]} if coordinates else None
    parts = [coordinates[:1]]
    for start, end in pairwise(coordinates):
        if abs(end[0] - start[0]) > 180:
            meridian = math.copysign(180, start[0])
            fraction = (meridian - start[0]) / (end[0] + 2 * meridian - start[0] or 1)
            latitude_deg = round(start[1] + fraction * (end[1] - start[1]), 7)
            parts[-1].append((meridian, latitude_deg))
            parts.append([(-meridian, latitude_deg)])
        parts[-1].append(end)
    return {"type": "MultiLineString", "coordinates": parts} if parts[1:] else {"type": "LineString", "coordinates": parts[0]}
