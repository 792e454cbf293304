"""Pair the sequences of a data directory with their results."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import yaml

LABEL_FORMATS = ("kitti", "mot15", "mot17")
TRACKS_FILE = "tracks.kitti.txt"


@dataclass(frozen=True)
class Sequence:
    """One recording. `label_format` is in `LABEL_FORMATS`, or None if it has no object labels."""

    data_directory: Path
    results_directory: Path
    frame_count: int
    label_format: str | None

    @property
    def name(self) -> str:
        return self.data_directory.name


def find_sequences(data_directory: Path, results_directory: Path) -> list[Sequence]:
    """Return the sequences of `data_directory` that have a subdirectory in `results_directory`, sorted by name."""
    sequences = []
    for path in sorted(data_directory.glob("*/sequence.yaml")):
        sequence_results = results_directory / path.parent.name
        if not sequence_results.is_dir():
            continue
        metadata = yaml.safe_load(path.read_text())
        label_format = metadata.get("labels")
        if label_format not in (*LABEL_FORMATS, None):
            raise ValueError(f"{path}: labels is {label_format!r}; expected null or one of {LABEL_FORMATS}")
        sequences.append(Sequence(path.parent, sequence_results, metadata["frames"], label_format))
    if not sequences:
        raise ValueError(f"no sequence of {data_directory} has a subdirectory in {results_directory}")
    return sequences


def group_by_label_format(sequences: list[Sequence], result_file: str) -> dict[str, list[Sequence]]:
    """Group the labelled `sequences` whose results contain `result_file`."""
    groups = defaultdict(list)
    for sequence in sequences:
        if sequence.label_format and (sequence.results_directory / result_file).exists():
            groups[sequence.label_format].append(sequence)
    return dict(groups)
