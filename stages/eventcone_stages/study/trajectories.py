"""The stored tracks of a site as arrays, in batches of whole trajectories."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

import numpy as np

from eventcone_stages.core.class_filters import get_filter_names
from eventcone_stages.events.camera_view import CameraView
from eventcone_stages.events.samples import MAX_GAP_S
from eventcone_stages.geometry.homography import transform_boxes
from eventcone_stages.log.bins import Interval
from eventcone_stages.log.corrections import list_track_classes
from eventcone_stages.log.track_store import TrackColumns, unpack_columns
from eventcone_stages.study.sites import Site

BATCH_ROW_COUNT = 200_000
"""Trajectories are completed after this many new rows, which bounds the memory."""
MIN_HOLD_S = 30.0
"""A trajectory is complete when it has had no sample for this long and for the `hidden_s` of the rules."""
MAX_STATIONARY_MPS = 0.3
"""A slower object is sampled once a second, so that parked vehicles take little memory."""
SAMPLE_BLOCK_COUNT, SAMPLE_BLOCK_S = 30, 90.0
"""The sample of a long recording: blocks that are each longer than most passages through the view."""

_FIELD_NAMES = ("x1", "y1", "x2", "y2", "x_m", "z_m", "speed_mps", "length_m")
_ROW_TYPE = np.dtype(
    [
        *(("key", "i8"), ("track", "i8"), ("clock_s", "f8"), ("pixel", "c8"), ("ground_m", "c8"), ("height_px", "f4")),
        *(("speed_mps", "f4"), ("length_m", "f4"), ("class_index", "i2"), ("starts_second", "?")),
    ]
)
"""`pixel` is the bottom centre of the box as x + iy, and `ground_m` the centre of the footprint as x + iz."""


class Chunk(NamedTuple):
    """A row of the table `tracks`."""

    stream_id: int
    row_id: int
    start_s: float
    end_s: float


@dataclass(frozen=True)
class Trajectories:
    """K trajectories of N `rows` in all, sorted by trajectory and time. The tracks of one object are joined."""

    rows: np.ndarray
    starts: np.ndarray
    """(K + 1,) the first row of each trajectory, then N."""
    classes: list[tuple[str, str]]
    """The final class and subclass of each."""
    speeds_mps: list[float | None]
    """The speed in the `left` event of each."""
    metric_seconds: np.ndarray
    """The whole clock seconds with a ground plane that were read since the previous batch."""
    breaks_s: np.ndarray
    """The sorted times so far at which the samples began or ended, because of a cut, a gap or the stream's ends."""

    @cached_property
    def indices(self) -> np.ndarray:
        """(N,) the trajectory of each row."""
        return np.repeat(np.arange(len(self.classes)), np.diff(self.starts))

    @cached_property
    def pixels(self) -> np.ndarray:
        """(N,) `pixel`, as the median of three consecutive rows. That removes a single wrong box."""
        raw = np.ascontiguousarray(self.rows["pixel"])
        before, after = np.roll(raw, 1), np.roll(raw, -1)
        before[self.starts[:-1]], after[self.starts[1:] - 1] = raw[self.starts[:-1]], raw[self.starts[1:] - 1]
        a, b, c = (values.view(np.float32) for values in (before, raw, after))
        return np.maximum(np.minimum(a, b), np.minimum(np.maximum(a, b), c)).view(np.complex64)


class TrajectoryReader:
    """Reads the tracks of `site` within its time bounds. Pixels are in the camera's first view, at `image_size`."""

    def __init__(self, site: Site) -> None:
        self._site, self._hold_s = site, MIN_HOLD_S + site.rules.get("hidden_s", 0)
        sql = "SELECT stream, rowid, start_s, end_s FROM tracks WHERE stream = ? AND end_s > ? AND start_s < ? ORDER BY time_s"
        bounds = site.recorded[0][0] - self._hold_s, site.recorded[-1][1] + self._hold_s
        self._chunks = [Chunk(*row) for stream in site.streams for row in site.log.db.execute(sql, [stream["id"], *bounds])]
        self.turned_views: dict[Interval, CameraView] = {}
        """The intervals read so far in which the camera had left its first view."""
        stream_ids = {stream["name"]: stream["id"] for stream in site.streams}
        self._corrected_runs = {
            (stream_ids.get(row["stream"]), row["id"]): (row["id"], row["class"], row["subclass"])
            for row in list_track_classes(site.log)
        }
        self._class_indices: dict[tuple[str, str], int] = {}
        self.image_size: tuple[int, int] | None = self._read_chunk(self._chunks[-1]).image_size if self._chunks else None

    def iterate_all(self) -> Iterator[Trajectories]:
        """Yield every trajectory."""
        return self._iterate_chunks(self._chunks)

    def iterate_sample(self) -> Iterator[Trajectories]:
        """Yield the trajectories in a bounded number of blocks of time, which are spread evenly over the arrivals."""
        starts_s, ends_s = np.array([chunk[2:] for chunk in self._chunks]).reshape(-1, 2).T
        if (ends_s - starts_s).sum() <= SAMPLE_BLOCK_COUNT * SAMPLE_BLOCK_S:
            return self.iterate_all()
        arrivals_s = [clock_s for _, rows in self._site.select_events("appeared") for clock_s, _ in rows] or starts_s
        blocks_s = np.quantile(arrivals_s, np.linspace(0, 1, SAMPLE_BLOCK_COUNT), method="nearest")[:, None]
        is_selected = ((ends_s >= blocks_s) & (starts_s < blocks_s + SAMPLE_BLOCK_S)).any(axis=0)
        return self._iterate_chunks(self._chunks[index] for index in np.flatnonzero(is_selected))

    def _read_chunk(self, chunk: Chunk) -> TrackColumns:
        [blob] = self._site.log.db.execute("SELECT scenes FROM tracks WHERE rowid = ?", [chunk.row_id]).fetchone() or [b""]
        return unpack_columns(blob, _FIELD_NAMES, f"{self._site.log.path}: the tracks of {self._site.name}")

    def _iterate_chunks(self, chunks: Iterable[Chunk]) -> Iterator[Trajectories]:
        for stream_id, stream_chunks in groupby(chunks, lambda chunk: chunk.stream_id):
            yield from self._iterate_stream(stream_id, stream_chunks)

    def _iterate_stream(self, stream_id: int, chunks: Iterable[Chunk]) -> Iterator[Trajectories]:
        first_tracks, speeds_mps = self._read_objects(stream_id)
        parts, seconds, new_row_count, epoch, previous_s = [np.empty(0, _ROW_TYPE)], [np.empty(0)], 0, 0, -np.inf
        breaks_s: list[float] = []
        for chunk in chunks:
            columns = self._read_chunk(chunk)
            # As in the rules, no trajectory continues over a cut or a gap.
            clock_s = np.r_[previous_s, columns.clock_s]
            is_break = columns.is_cut | (abs(np.diff(clock_s)) > MAX_GAP_S)
            epochs = epoch + np.cumsum(is_break)
            breaks_s += [*clock_s[:-1][is_break], *clock_s[1:][is_break]]
            starts_second = np.diff(np.floor(clock_s)) != 0
            self._stabilize_boxes(columns, clock_s)
            columns.runs[:] = [self._corrected_runs.get((stream_id, run[0]), run) for run in columns.runs]
            parts.append(self._make_rows(columns, epochs, starts_second, first_tracks))
            seconds.append(np.floor(columns.clock_s[starts_second & columns.is_metric]))
            new_row_count, epoch, previous_s = new_row_count + len(parts[-1]), epochs[-1], clock_s[-1]
            if new_row_count >= BATCH_ROW_COUNT:
                rows = np.concatenate(parts)
                is_open = np.isin(rows["key"], rows["key"][rows["clock_s"] > previous_s - self._hold_s])
                yield self._make_batch(rows.compress(~is_open), speeds_mps, seconds, breaks_s)
                parts, seconds, new_row_count = [rows.compress(is_open)], [np.empty(0)], 0
        yield self._make_batch(np.concatenate(parts), speeds_mps, seconds, [*breaks_s, previous_s])

    def _stabilize_boxes(self, columns: TrackColumns, clock_s: np.ndarray) -> None:
        """Move the boxes of `columns` into the camera's first view, in place. `clock_s` also has the preceding sample."""
        np.minimum(columns.values[3], columns.image_size[1] - 0.5, out=columns.values[3])
        for start, end, view in columns.views:
            step_s = min(clock_s[end] - clock_s[end - 1], MAX_GAP_S)  # The last sample covers the time until the next.
            self.turned_views[float(clock_s[start + 1]), float(clock_s[end] + step_s)] = view
            rows = (columns.sample_indices >= start) & (columns.sample_indices < end)
            if view.is_known:
                homography = np.reshape(view.reference_from_image, (3, 3))
                columns.values[:4, rows] = transform_boxes(homography, columns.values[:4, rows].T).T
            else:
                columns.values[:4, rows], columns.is_metric[start:end] = np.nan, False

    def _read_objects(self, stream_id: int) -> tuple[dict[int, int], dict[int, float]]:
        """Return the first track id of each stitched track, and the speed of each object by its first track id."""
        sql = """SELECT type, track, json_extract(measurements, '$.first_track'), speed_mps FROM events
                 INDEXED BY events_by_stream WHERE stream = ? AND (type = 'left' OR measurements LIKE '%first_track%')"""
        first_tracks, speeds_mps = {}, {}
        for event_type, track, first_track, speed_mps in self._site.log.db.execute(sql, [stream_id]):
            if first_track is not None:
                first_tracks[track] = int(first_track)
            if event_type == "left" and speed_mps is not None:
                speeds_mps[first_tracks.get(track, track)] = speed_mps
        return first_tracks, speeds_mps

    def _make_rows(
        self, columns: TrackColumns, epochs: np.ndarray, starts_second: np.ndarray, first_tracks: dict[int, int]
    ) -> np.ndarray:
        is_stationary = columns.values[_FIELD_NAMES.index("speed_mps")] < MAX_STATIONARY_MPS
        has_box = np.isfinite(columns.values[:4]).all(axis=0)
        selected = np.flatnonzero(has_box & (starts_second[columns.sample_indices] | ~is_stationary))
        x1, y1, x2, y2, x_m, z_m, speed_mps, length_m = columns.values.take(selected, axis=1)
        scale_x, scale_y = np.divide(self.image_size or columns.image_size, columns.image_size)
        rows, samples, runs = np.empty(len(x1), _ROW_TYPE), columns.sample_indices[selected], columns.run_indices[selected]
        rows["track"] = np.array([first_tracks.get(run[0], run[0]) for run in columns.runs], int)[runs]
        rows["key"] = rows["track"] << 24 | epochs[samples]
        rows["clock_s"], rows["starts_second"] = columns.clock_s[samples], starts_second[samples]
        rows["pixel"] = (x1 + x2) / 2 * scale_x + 1j * y2 * scale_y
        rows["ground_m"], rows["height_px"] = x_m + 1j * z_m, np.fmax((y2 - y1) * scale_y, 1)
        rows["speed_mps"], rows["length_m"] = speed_mps, length_m
        indices = [self._class_indices.setdefault(run[1:], len(self._class_indices)) for run in columns.runs]
        rows["class_index"] = np.array(indices, int)[runs]
        return rows

    def _make_batch(
        self, rows: np.ndarray, speeds_mps: dict[int, float], seconds: list[np.ndarray], breaks_s: list[float]
    ) -> Trajectories:
        classes, filter_names = list(self._class_indices), self._site.rules.get("classes")
        if filter_names:
            is_accepted = [
                not get_filter_names(label.lower(), subclass).isdisjoint(filter_names) for label, subclass in classes
            ]
            rows = rows[np.array(is_accepted, bool)[rows["class_index"]]]
        rows = rows.take(np.lexsort((rows["clock_s"], rows["key"])))
        starts = np.r_[np.flatnonzero(np.diff(rows["key"], prepend=-1)), len(rows)]
        last = rows[starts[1:] - 1]
        final_classes = [classes[index] for index in last["class_index"].tolist()]
        final_speeds_mps = list(map(speeds_mps.get, last["track"].tolist()))
        return Trajectories(rows, starts, final_classes, final_speeds_mps, np.concatenate(seconds), np.sort(breaks_s))
