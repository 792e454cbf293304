"""Track storage: batches of track samples, packed losslessly into blobs.

A blob is zlib over a line of JSON (the shapes and the string table), then two float64 matrices: one row per sample, and
one row per track state, sorted by track. In a matrix each value's bits are XORed with those of the value above it, and
the bytes are stored by column and significance, which produces long runs of zeros. Columns are only ever appended:
those that an older blob lacks are read as NaN, or as no subclass. The JSON also has a fixed camera's view
and georeference, for each sample at which they change.
"""

import json
import math
import zlib
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby, pairwise, repeat
from typing import Any, NamedTuple

import numpy as np

from eventcone_stages.errors import InputError
from eventcone_stages.events.camera_view import CameraView
from eventcone_stages.events.samples import EgoState, TrackSample, TrackState, quantize_field
from eventcone_stages.log.reader import Log
from eventcone_stages.messages import Fix, Stamp

_NO_FIX = Fix(math.nan, math.nan, math.nan, math.nan)
_METRIC_COLUMN, _EGO_COLUMN = 12, 16
"""In the row of a sample: the index of `metric`, and that of the first of `_EGO_NAMES`."""
_EGO_NAMES = [name for name in EgoState._fields if name != "motion"]


class TrackColumns(NamedTuple):
    """One blob as arrays: S samples, and N track states sorted by track and time."""

    clock_s: np.ndarray
    is_metric: np.ndarray
    is_cut: np.ndarray
    """(S,) each."""
    image_size: tuple[int, int]
    sample_indices: np.ndarray
    run_indices: np.ndarray
    """(N,) each."""
    runs: list[tuple[int, str, str]]
    """The track id, class and subclass of each run of states in which they are constant."""
    values: np.ndarray
    """(fields, N)."""
    views: list[tuple[int, int, CameraView]]
    """The first and the end sample of each view that is not the camera's first."""
    time_s: np.ndarray
    is_lost: np.ndarray
    """(S,) each."""


class TrackBatch(NamedTuple):
    """A row of the table `tracks`."""

    time_s: float
    start_s: float
    end_s: float
    scenes: bytes


def read_batches(log: Log, stream: str) -> Iterator[TrackBatch]:
    """Yield the packed tracks of the named `stream` of `log`, in time order."""
    condition = "stream = (SELECT id FROM streams WHERE name = ?)"
    sql = f"SELECT {', '.join(TrackBatch._fields)} FROM tracks WHERE {condition} ORDER BY time_s"
    return map(TrackBatch._make, log.db.execute(sql, [stream]))


def unpack_batch(log: Log, stream: str, batch: TrackBatch, may_have_near_miss: bool = True) -> list[TrackSample]:
    """Return the samples of `batch`, each with `may_have_near_miss`. An `InputError` names `log` and `stream`."""
    try:
        return unpack_samples(batch.scenes, may_have_near_miss)
    except zlib.error as error:
        raise InputError(f"{log.path}: the tracks of {stream} are corrupt at {batch.time_s:.0f} s") from error


def scenes(log: Log, stream: str) -> Iterator[TrackSample]:
    """Yield the track samples of the named `stream` of `log`, in time order."""
    for batch in read_batches(log, stream):
        yield from unpack_batch(log, stream, batch)


def pack_samples(samples: Sequence[TrackSample]) -> bytes:
    """Serialize `samples` into a blob for `unpack_samples`."""
    texts: dict[str, int] = {}

    def intern_text(text: str) -> int:
        return texts.setdefault(text, len(texts))

    headers, rows = [], []
    for row, sample in enumerate(samples):
        stamp, fix = sample.stamp, sample.stamp.fix or _NO_FIX
        utc_s = math.nan if stamp.utc_s is None else stamp.utc_s
        timing = (stamp.index, stamp.time_s, stamp.segment, intern_text(stamp.source), stamp.offset_s, utc_s)
        location = (fix.latitude_deg, fix.longitude_deg, fix.speed_mps, fix.course_deg)
        state = (intern_text(stamp.utc_origin), intern_text(sample.ego.motion), sample.metric, sample.cut, *sample.image_size)
        headers.append((*timing, *location, *state, *sample.ego[:6], *sample.ego[7:]))
        rows += [
            (track.id, row, intern_text(track.label), *track[2:-2], intern_text(track.subclass)) for track in sample.states
        ]
    matrices = [np.array(headers, float), np.array(sorted(rows), float).reshape(-1, len(TrackState._fields))]
    ended = [(row, sample.ended) for row, sample in enumerate(samples) if sample.ended]
    runs = groupby(enumerate(samples), key=lambda item: (item[1].view, item[1].origin_deg))
    views = [(next(items)[0], *values) for values, items in runs]
    return _join_blob({"texts": list(texts), "ended": ended, "shapes": [m.shape for m in matrices], "views": views}, matrices)


def unpack_samples(blob: bytes, may_have_near_miss: bool = True) -> list[TrackSample]:
    """Deserialize a `blob` from `pack_samples`, into samples with `may_have_near_miss`."""
    metadata, header_data, row_data = _split_blob(blob)
    texts, ended, (header_shape, row_shape) = metadata["texts"], dict(metadata["ended"]), metadata["shapes"]
    matrix = _unshuffle_bytes(row_data, row_shape)
    matrix = matrix[matrix[:, 1].argsort(stable=True)]
    states, bounds = _make_states(matrix.T, texts), matrix[:, 1].searchsorted(range(header_shape[0] + 1)).tolist()
    headers, samples = _unshuffle_bytes(header_data, header_shape).tolist(), []
    for (start, view, origin_deg), (end, *_) in pairwise(
        [*metadata.get("views", [(0, None, None)]), (len(headers), None, None)]
    ):
        rest = view and CameraView(*map(tuple, view)), origin_deg and tuple(origin_deg), False, may_have_near_miss
        samples += [
            _make_sample(headers[row], texts, states[bounds[row] : bounds[row + 1]], ended.get(row, ()), *rest)
            for row in range(start, end)
        ]
    return samples


def unpack_columns(blob: bytes, field_names: Sequence[str], description: str) -> TrackColumns:
    """Deserialize the numeric `TrackState` fields `field_names` from `blob`, without an object for each state.

    An `InputError` for a corrupt blob begins with `description`.
    """
    try:
        metadata, header_data, row_data = _split_blob(blob)
    except zlib.error as error:
        raise InputError(f"{description} are corrupt or were deleted") from error
    texts, (header_shape, row_shape) = metadata["texts"], metadata["shapes"]
    time_s, utc_s, motion, metric, cut, width, height = _unshuffle_bytes(header_data, header_shape, [1, 5, *range(11, 16)]).T
    names = ["label", *field_names, "subclass"]
    indices = [0, 1, *(index for name in names if (index := TrackState._fields.index(name) + 1) < row_shape[1])]
    matrix = _unshuffle_bytes(row_data, row_shape, indices).T
    keys = matrix[[0, 2, -1] if len(indices) == len(names) + 2 else [0, 2]].astype(int)
    is_start = np.ones(row_shape[0], bool)
    is_start[1:] = (keys[:, 1:] != keys[:, :-1]).any(axis=0)
    runs = [(track, texts[label], texts[rest[0]] if rest else "") for track, label, *rest in keys[:, is_start].T.tolist()]
    clock_s = np.choose(np.isnan(utc_s), [utc_s, time_s])
    size = int(width[-1]), int(height[-1])
    values = matrix[3 : 3 + len(field_names)]
    spans = pairwise([*metadata.get("views", ()), (header_shape[0], None, None)])
    views = [(start, end, CameraView(*map(tuple, view))) for (start, view, _), (end, *_) in spans if view]
    indexed_states = matrix[1].astype(int), is_start.cumsum() - 1, runs, values
    is_lost = motion == (texts.index("lost") if "lost" in texts else -1)
    return TrackColumns(clock_s, metric > 0, cut > 0, size, *indexed_states, views, time_s, is_lost)


def replace_calibration(
    blob: bytes,
    states: Mapping[str, np.ndarray],
    ego: Mapping[str, np.ndarray | float],
    is_metric: np.ndarray,
    views: Sequence[tuple[int, int, CameraView]],
    origin_deg: tuple[float, float] | None,
) -> bytes:
    """Return `blob` with new (N,) `TrackState` fields `states`, (S,) `EgoState` fields `ego`, and georeference.

    `is_metric` and `views` are as in `TrackColumns`.
    """
    metadata, *parts = _split_blob(blob)
    headers, rows = map(_unshuffle_bytes, parts, metadata["shapes"], strict=True)
    headers = np.pad(headers, ((0, 0), (0, _EGO_COLUMN + len(_EGO_NAMES) - headers.shape[1])), constant_values=np.nan)
    headers[:, _METRIC_COLUMN] = is_metric
    for name, values in ego.items():
        headers[:, _EGO_COLUMN + _EGO_NAMES.index(name)] = quantize_field(EgoState, name, values)
    for name, values in states.items():
        rows[:, TrackState._fields.index(name) + 1] = quantize_field(TrackState, name, values)
    views_by_start = dict.fromkeys([0, *(end for _, end, _ in views)]) | {start: view for start, _, view in views}
    sites = [(start, view, origin_deg) for start, view in sorted(views_by_start.items()) if start < len(headers)]
    return _join_blob(metadata | {"shapes": [headers.shape, rows.shape], "views": sites}, [headers, rows])


def _join_blob(metadata: dict[str, Any], matrices: Sequence[np.ndarray]) -> bytes:
    return zlib.compress(b"".join([json.dumps(metadata).encode(), b"\n", *map(_shuffle_bytes, matrices)]), 4)


def _split_blob(blob: bytes) -> tuple[dict[str, Any], memoryview, memoryview]:
    """Return the metadata of `blob`, and the bytes of its two matrices."""
    content = zlib.decompress(blob)
    line_end = content.index(b"\n")
    metadata, data = json.loads(content[:line_end]), memoryview(content)[line_end + 1 :]
    header_bytes = 8 * math.prod(metadata["shapes"][0])
    return metadata, data[:header_bytes], data[header_bytes:]


def _make_states(columns: np.ndarray, texts: list[str]) -> tuple[TrackState, ...]:
    """Build the states of the (fields, N) `columns` column by column, which is three times as fast as row by row."""
    values = [columns[0].astype(int).tolist(), *(column.tolist() for column in columns[2:])]
    for index in (1, TrackState._fields.index("subclass")):
        if index < len(values):
            values[index] = np.array(texts, object)[columns[index + 1].astype(int)].tolist()
    defaults = (repeat(TrackState._field_defaults[name]) for name in TrackState._fields[len(values) :])
    return tuple(map(tuple.__new__, repeat(TrackState), zip(*values, *defaults, strict=False), strict=False))


def _make_sample(
    header: list[float], texts: list[str], states: tuple[TrackState, ...], ended: Sequence[int], *rest: Any
) -> TrackSample:
    index, time_s, segment, source, offset_s, utc_s = header[:6]
    origin, motion, metric, cut, width, height = map(int, header[10:16])
    fix = None if math.isnan(header[6]) else Fix(*header[6:10])
    optional_utc_s = None if math.isnan(utc_s) else utc_s
    stamp = Stamp(int(index), time_s, int(segment), texts[int(source)], offset_s, optional_utc_s, texts[origin], fix)
    ego = EgoState.from_numbers(header[16:], texts[motion])
    return TrackSample(stamp, (width, height), ego, bool(metric), bool(cut), states, tuple(ended), *rest)


def _shuffle_bytes(matrix: np.ndarray) -> bytes:
    bits = matrix.astype("<f8", order="C").view("<u8")
    bits[1:] ^= bits[:-1].copy()
    return bits.view(np.uint8).T.tobytes()


def _unshuffle_bytes(data: memoryview, shape: Sequence[int], columns: list[int] | slice = slice(None)) -> np.ndarray:
    planes = np.frombuffer(data, np.uint8).reshape(shape[1], 8, shape[0])[columns]
    bits = np.stack(list(planes.swapaxes(0, 1)), axis=2).view("<u8")[..., 0]
    return np.bitwise_xor.accumulate(bits, axis=1).view("<f8").T
