"""Detections from `detections.csv` or from a MOTChallenge `det.txt`."""

from pathlib import Path
from unicodedata import normalize

import numpy as np

from eventcone_stages.core.object_classes import CLASSES, PERSON_LABEL, ClassRegistry
from eventcone_stages.messages import Detections, Stamp
from eventcone_stages.messages.detector_names import DetectorNames
from eventcone_stages.parsing.tables import Table, read_table_chunks

MAX_FRAME_COUNT = 10_000_000
"""Nearly four days at 30 frames a second. A larger number is a timestamp or a typing error, and would never finish."""

_COLUMNS = {
    "frame": ("frame_id", "frame_index", "frame_number"),
    "class": ("class_name", "label", "name", "category", "type"),
    "x1": ("xmin", "left"),
    "y1": ("ymin", "top"),
    "x2": ("xmax", "right"),
    "y2": ("ymax", "bottom"),
    "score": ("confidence", "conf"),
    "subclass": (),
}
_MOT = ("mot frame", "id", "x", "y", "width", "height", "score")


class DetectionFile:
    """All the detections of a file, by frame."""

    def __init__(self, path: Path, classes: ClassRegistry = CLASSES) -> None:
        self._codes: dict[tuple[str, str], int] = {}
        """By the text of the columns class and subclass."""
        chunks, is_mot = [], False
        for table in read_table_chunks(path, _COLUMNS, optional=["subclass"], headerless=_MOT):
            is_mot = "id" in table
            chunks.append(self._parse_mot_rows(table) if is_mot else self._parse_rows(table))
        frames, boxes, scores, codes = map(np.concatenate, zip(*chunks, strict=True))
        self.frame_count = int(frames.max(initial=-1)) + 1
        """The last frame that has a detection, plus one."""
        scores = _to_probabilities(scores) if is_mot else scores
        rows = np.flatnonzero((boxes[:, 2:] > boxes[:, :2]).all(axis=1))
        rows = rows[np.argsort(frames[rows], kind="stable")]
        self._frames, self._boxes, self._scores, self._labels = frames[rows], boxes[rows], scores[rows], codes[rows]
        names = [name for name, _ in self._codes]
        self._names = DetectorNames(names, list(map(classes.resolve_label, names)), classes, [sub for _, sub in self._codes])

    def get_detections(self, stamp: Stamp) -> Detections:
        """Return the detections of the frame with `stamp`."""
        rows = slice(*self._frames.searchsorted([stamp.index, stamp.index + 1]))
        return self._names.make_detections(stamp, self._boxes[rows], self._scores[rows], self._labels[rows])

    def _parse_rows(self, table: Table) -> tuple[np.ndarray, ...]:
        boxes = np.column_stack([table.parse_numbers(edge) for edge in ("x1", "y1", "x2", "y2")])
        table.check_rows((boxes[:, 2:] - boxes[:, :2]).min(axis=1) >= 0, "x2, y2 must be the bottom right corner, not a size")
        scores = table.parse_numbers("score")
        table.check_rows((scores >= 0) & (scores <= 1), "score must be from 0 to 1")
        names = [normalize("NFKC", name).lower().rstrip(".") for name in table.get_strings("class")]
        subclasses = map(str.lower, table.get_strings("subclass")) if "subclass" in table else [""] * len(names)
        invalid_names = {name for name in set(names) if not any(map(str.isalpha, name))}
        table.check_rows(np.array([name not in invalid_names for name in names], bool), "class must be a name, such as car")
        return (
            _parse_frame_indices(table, "frame", 0),
            boxes,
            scores,
            np.array([self._encode_label(*pair) for pair in zip(names, subclasses, strict=True)], int),
        )

    def _parse_mot_rows(self, table: Table) -> tuple[np.ndarray, ...]:
        x, y, width, height = (table.parse_numbers(name) for name in ("x", "y", "width", "height"))
        table.check_rows((width >= 0) & (height >= 0), "a box's width and height cannot be negative")
        codes = np.full(len(table), self._encode_label(PERSON_LABEL))
        return (
            _parse_frame_indices(table, "mot frame", 1),
            np.c_[x, y, x + width, y + height],
            table.parse_numbers("score"),
            codes,
        )

    def _encode_label(self, name: str, subclass: str = "") -> int:
        return self._codes.setdefault((name, subclass), len(self._codes))


def _parse_frame_indices(table: Table, column: str, first: int) -> np.ndarray:
    frames = table.parse_numbers(column) - first
    is_valid = (frames >= 0) & (frames < MAX_FRAME_COUNT) & (frames == frames.round())
    table.check_rows(is_valid, f"{column} must be a whole number from {first} to {MAX_FRAME_COUNT:,}")
    return frames.astype(int)


def _to_probabilities(scores: np.ndarray) -> np.ndarray:
    """MOTChallenge leaves the scale to each detector: -1 for none, 0 to 1, a margin about 0, or a percentage."""
    if (scores == -1).all():
        return np.ones_like(scores)
    if scores.min() >= 0 and scores.max() <= 1:
        return scores
    return (scores / 100).clip(0, 1) if scores.max() > 10 else 0.5 + np.tanh(scores / 2) / 2
