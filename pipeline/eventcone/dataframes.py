"""The tracks and events of a finished run, as pandas tables."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import batched
from os import PathLike
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import orjson
import pandas as pd

from eventcone.runs.arguments import to_path
from eventcone.runs.results import TRACKS_FILE
from eventcone_stages.errors import InputError
from eventcone_stages.log.corrections import describe_corrections, list_track_classes
from eventcone_stages.log.reader import COLUMNS, Log
from eventcone_stages.log.schema import FILE_NAME as LOG_FILE

BATCH_LINE_COUNT = 50_000
"""Lines are converted to columns in batches, because a dictionary takes ten times the memory of a row."""

_VECTOR_COLUMNS = {
    "box": ("x1", "y1", "x2", "y2"),
    "position_m": ("x_m", "y_m", "z_m"),
    "velocity_mps": ("vx_mps", "vy_mps", "vz_mps"),
    "size_m": ("length_m", "width_m", "height_m"),
}
_TRACK_KEYS = (
    *("frame", "time_s", "id", "class", "subclass", "box", "score", "position_m", "velocity_mps", "range_m", "range_sigma_m"),
    *("speed_mps", "speed_sigma_mps", "heading_deg", "size_m", "ttc_s", "parked", "observed", "utc_s"),
)
"""These give columns even if a file lacks them, because it is empty or older."""
_TEXT_COLUMNS = ("stream", "camera", "type", "source", "class", "subclass", "color", "zone", "direction", "snapshot", "clip")
_COLUMN_TYPES = {
    "id": "int64",
    "frame": "int64",
    "track": "Int64",
    "other_track": "Int64",
    "parked": "bool",
    "observed": "bool",
}
_COLUMN_TYPES |= dict.fromkeys(_TEXT_COLUMNS, "str") | {"measurements": "object", "review": "str"}
"""Any other column is float64 if it has no values."""


def read_events(out: str | PathLike[str]) -> pd.DataFrame:
    """Return the events of the output directory or log `out` in time order, with the columns of the log's table.

    `time` is added as a UTC timestamp. `measurements` holds dictionaries. Unknown values are missing.
    Corrections are applied, marked in `review` and declared in `attrs["corrections"]`.
    """
    with Log(to_path("out", out)) as log:
        table = _set_types(pd.DataFrame(log.events(), columns=[*COLUMNS, "review"]))
        table.attrs["corrections"] = describe_corrections(log)
    return table.assign(subclass=table["subclass"].mask(table["subclass"] == ""), time=_to_timestamps(table))


def read_tracks(out: str | PathLike[str]) -> pd.DataFrame:
    """Return the rows of the output directory or tracks.jsonl file `out`, with a column for each element of a vector.

    `stream` names the directory of a card's trip or a site's camera, and is empty for a single run.
    `time` is added as a UTC timestamp. Unknown values are missing.
    Corrected classes are applied, and the log's corrections are declared in `attrs["corrections"]`.
    """
    path = to_path("out", out)
    if path.is_file() or (path := path / TRACKS_FILE).is_file():
        paths = {"": path}
    else:
        nested = sorted(file for name in ("trips", "cameras") for file in (path.parent / name).glob(f"*/{TRACKS_FILE}"))
        paths = {file.parent.name: file for file in nested}
    if not paths:
        raise InputError(f"{path.parent}: there is no {TRACKS_FILE} here; give the --out directory of a run, not of a replay")
    tables = [_make_track_table(name, records) for name, file in paths.items() for records in _read_batches(file)]
    table = _set_types(pd.concat(tables or [_make_track_table("", [])], ignore_index=True))
    table.attrs["corrections"] = ""
    if path.name == TRACKS_FILE and (log_path := path.with_name(LOG_FILE)).is_file():
        with Log(log_path) as log:
            _correct_classes(table, log)
    return table.assign(time=_to_timestamps(table))


def _correct_classes(table: pd.DataFrame, log: Log) -> None:
    """Apply the class changes of `log` to the tracks in `table`, whose `stream` is a trip, a camera or empty."""
    table.attrs["corrections"] = describe_corrections(log)
    changes = list_track_classes(log)
    groups = table.groupby(["stream", "id"]).indices if changes else {}
    row_indices = {(unquote(name), track): indices for (name, track), indices in groups.items()}
    labels, subclasses = table["class"].to_numpy(object, True), table["subclass"].to_numpy(object, True)
    for change in changes:
        keys = [(name, change["id"]) for name in (change["stream"], change["camera"], "")]
        if key := next((key for key in keys if key in row_indices), None):
            labels[row_indices[key]], subclasses[row_indices[key]] = change["class"], change["subclass"] or None
    table["class"], table["subclass"] = pd.array(labels, "str"), pd.array(subclasses, "str")


def _read_batches(path: Path) -> Iterator[list[dict[str, Any]]]:
    """Yield the records of `path`. A last line with no newline is still being written, and is omitted."""
    with path.open("rb") as file:
        for batch in batched(enumerate(file, 1), BATCH_LINE_COUNT, strict=False):
            if records := [_parse_record(path, number, line) for number, line in batch if line.endswith(b"\n")]:
                yield records


def _parse_record(path: Path, line_number: int, line: bytes) -> dict[str, Any]:
    with suppress(orjson.JSONDecodeError):
        if isinstance(record := orjson.loads(line), dict) and {"frame", "id"} <= record.keys():
            return record
    raise InputError(f"{path}:{line_number}: this is not a line of {TRACKS_FILE}")


def _make_track_table(stream: str, records: list[dict[str, Any]]) -> pd.DataFrame:
    columns: dict[str, Any] = {"stream": [stream] * len(records)}
    for key in dict.fromkeys([*_TRACK_KEYS, *(records[-1] if records else ())]):
        values = [record.get(key) for record in records]
        if names := _VECTOR_COLUMNS.get(key):
            matrix = np.array([vector or [None] * len(names) for vector in values], float).reshape(-1, len(names))
            columns |= zip(names, matrix.T, strict=True)
        elif key != "version":
            columns[key] = values
    return _set_types(pd.DataFrame(columns))


def _set_types(table: pd.DataFrame) -> pd.DataFrame:
    empty_names = [name for name in table if table[name].isna().all()]
    return table.astype(
        dict.fromkeys(empty_names, "float64") | {name: _COLUMN_TYPES[name] for name in table if name in _COLUMN_TYPES}
    )


def _to_timestamps(table: pd.DataFrame) -> pd.Series:
    return pd.to_datetime((table["utc_s"] * 1000).round().astype("Int64"), unit="ms", utc=True)
