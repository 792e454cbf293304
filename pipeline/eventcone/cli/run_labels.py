"""Turns the output directory of a run into labels for `eventcone train`."""

import hashlib
from pathlib import Path

from eventcone.dataframes import TRACKS_FILE, read_tracks
from eventcone.runs.results import SUMMARY_FILE, read_json
from eventcone_stages.detection.ism.labels.run_export import write_coco_set
from eventcone_stages.detection.ism.labels.tracked import select_labels
from eventcone_stages.errors import InputError
from eventcone_stages.output.stage import FILE_NAMES
from eventcone_stages.sources.recorded.detections import DetectionFile


def export_run_labels(directory: Path, model_path: Path) -> Path:
    """Return the COCO file of the run in `directory`, beside `model_path`. An existing one is kept, with any corrections."""
    summary, detections_path = read_json(directory / SUMMARY_FILE), directory / FILE_NAMES["detections"]
    if summary.get("status") != "done" or "video" not in summary or not (directory / TRACKS_FILE).is_file():
        raise InputError(f"{directory}: not a finished run of one video; for a card, give its directories in trips/")
    if not detections_path.is_file():
        raise InputError(f"{directory}: there is no {detections_path.name}; repeat the run with --export detections")
    with (directory / TRACKS_FILE).open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()[:8]
    path = model_path.with_name(f"{model_path.name}.{digest}.labels") / "annotations.json"
    if not path.exists():
        tracks = read_tracks(directory)
        if not (labels := len(tracks) and select_labels(tracks, DetectionFile(detections_path))):
            raise InputError(f"{directory}: the detector missed no object of a confirmed track, so there is nothing to learn")
        write_coco_set(labels, summary["video"], path)
        missed_count = sum(frame_labels.is_missed.sum() for frame_labels in labels.values())
        print(f"{directory}: labelled {len(labels)} frames, with {missed_count} objects that the detector missed, in {path}")
    return path
