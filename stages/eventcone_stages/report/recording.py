"""One stream of the log, with its metadata from the run's summary."""

import math
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from eventcone_stages.core.object_classes import CLASSES
from eventcone_stages.core.units import METRIC, Units
from eventcone_stages.events.options import DrivingRules
from eventcone_stages.events.samples import TrackSample
from eventcone_stages.events.stage import DECLARED_CLASSES_KEY
from eventcone_stages.log.bins import Interval
from eventcone_stages.log.reader import Log, Row
from eventcone_stages.log.run_summary import index_stream_metadata, select_time_zone
from eventcone_stages.log.track_store import scenes, unpack_samples
from eventcone_stages.output.odometer import is_informative
from eventcone_stages.report.formatting import TimeFormatter

MAX_CHUNK_COUNTS = {"driving": 1080, "site": 120}
"""Maximum number of 10 s track chunks drawn: three hours of driving, or enough for a site's trajectories."""
CONSECUTIVE_CHUNKS = 6
"""A longer recording is subsampled in one-minute blocks, so that most trajectories stay complete."""
MIN_GAP_S = 0.5
"""Shorter gaps between observed intervals are rounding errors."""


@dataclass
class Recording:
    """One log stream. Times are in seconds from its first frame."""

    log: Log
    row: Row
    metadata: dict[str, Any]
    """Its `summary.json`, or its entry in the `trips` of a batch."""
    units: Units = METRIC

    @property
    def name(self) -> str:
        return str(self.row["name"])

    @property
    def start_s(self) -> float:
        """The timestamp of the first frame."""
        return float(self.row["start_s"] or 0.0)

    @property
    def is_driving(self) -> bool:
        return bool(self.row["kind"] == "driving")

    @property
    def faces_front(self) -> bool:
        """Whether it is a drive on which incidents are judged."""
        return self.is_driving and self.row["rules"].get("facing", "front") == "front"

    @cached_property
    def driving_rules(self) -> DrivingRules:
        return DrivingRules(**{key: value for key, value in self.row["rules"].items() if key in DrivingRules.model_fields})

    @cached_property
    def colour_indices(self) -> dict[str, int | None]:
        """The `colour_index` of each built-in class and of each class that the run declared, by label."""
        declared = self.row["rules"].get(DECLARED_CLASSES_KEY, {})
        built_in = {label: spec.colour_index for label, spec in CLASSES.items()}
        return built_in | {label: spec.get("colour_index") for label, spec in declared.items()}

    @cached_property
    def formatter(self) -> TimeFormatter:
        return TimeFormatter(*select_time_zone(self.metadata, self.row["rules"]))

    @cached_property
    def observed_intervals(self) -> list[Interval]:
        """The intervals in which the rules were evaluated."""
        sql = "SELECT time_s, time_s + end_s - start_s FROM watched WHERE stream = ? AND zone = '' ORDER BY time_s"
        return self.log.db.execute(sql, [self.row["id"]]).fetchall()

    @cached_property
    def length_s(self) -> float:
        sql = "SELECT time_s + end_s - start_s FROM tracks WHERE stream = ? ORDER BY time_s DESC LIMIT 1"
        tracked_s = (self.log.db.execute(sql, [self.row["id"]]).fetchone() or (0.0,))[0]
        return float(max(tracked_s, self.observed_intervals[-1][1] if self.observed_intervals else 0.0, 0.1))

    @cached_property
    def gaps(self) -> list[Interval]:
        """The intervals in which the rules were not evaluated."""
        edges = [0.0, *(edge for interval in self.observed_intervals for edge in interval), self.length_s]
        return [interval for interval in zip(edges[::2], edges[1::2], strict=True) if interval[1] - interval[0] >= MIN_GAP_S]

    @cached_property
    def _chunk_times_s(self) -> list[float]:
        return [
            time_s
            for (time_s,) in self.log.db.execute("SELECT time_s FROM tracks WHERE stream = ? ORDER BY 1", [self.row["id"]])
        ]

    @property
    def is_subsampled(self) -> bool:
        """Whether `read_samples()` omits chunks."""
        return len(self._chunk_times_s) > self._max_chunk_count

    @property
    def _max_chunk_count(self) -> int:
        return MAX_CHUNK_COUNTS.get(self.row["kind"], MAX_CHUNK_COUNTS["site"])

    def read_samples(self) -> Iterator[TrackSample]:
        """Yield the stored track samples, or a uniform subsample of them."""
        if not self.is_subsampled:
            yield from scenes(self.log, self.name)
            return
        for first in np.linspace(
            0, len(self._chunk_times_s) - CONSECUTIVE_CHUNKS, self._max_chunk_count // CONSECUTIVE_CHUNKS
        ).astype(int):
            yield from self._read_chunks(first, first + CONSECUTIVE_CHUNKS)

    def read_interval(self, start_s: float, end_s: float) -> list[TrackSample]:
        """Return the stored track samples from `start_s` to `end_s`."""
        first, end = max(bisect_right(self._chunk_times_s, start_s) - 1, 0), bisect_right(self._chunk_times_s, end_s)
        return [sample for sample in self._read_chunks(first, end) if start_s <= sample.stamp.time_s <= end_s]

    def _read_chunks(self, first_index: int, end_index: int) -> Iterator[TrackSample]:
        for time_s in self._chunk_times_s[first_index:end_index]:
            sql = "SELECT scenes FROM tracks WHERE stream = ? AND time_s = ?"
            yield from unpack_samples(self.log.db.execute(sql, [self.row["id"], time_s]).fetchone()[0])


def list_recordings(log: Log, summary: dict[str, Any], units: Units) -> list[Recording]:
    """Return the streams of `log` that have frames, oldest first, with their metadata from `summary`."""
    metadata = index_stream_metadata(summary)
    return [Recording(log, row, metadata[row["name"]], units) for row in log.list_streams() if row["start_s"] is not None]


def get_ego_speed_mps(sample: TrackSample) -> float:
    """Return the ego speed of `sample`, or NaN if it is unknown or its sigma is too large to report it."""
    ego, fix = sample.ego, sample.stamp.fix
    if ego.motion == "lost":
        return fix.speed_mps if fix else math.nan
    return ego.speed_mps if is_informative(ego.speed_mps, ego.speed_sigma_mps) else math.nan
