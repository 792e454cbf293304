"""A card's output directory: creating or resuming it, and its top-level files."""

import hashlib
import os
import shutil
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from itertools import takewhile
from pathlib import Path, PurePath
from typing import Any

from filelock import FileLock, Timeout

from eventcone.batch.naming import FACINGS, ROAD_CAMERAS
from eventcone.batch.record import RECORD_VERSION, TripRecord
from eventcone.batch.vehicles import get_name_labels
from eventcone.runs.configuration import list_presets, resolve_config_path
from eventcone.runs.job import Job
from eventcone.runs.results import (
    SUMMARY_FILE,
    TRACK_FILES,
    OutputDirectory,
    generate_default_directories,
    read_json,
    remove_path,
)
from eventcone_stages.errors import UsageError
from eventcone_stages.parsing import normalize_name

LEGACY_PRESET_DIGESTS = {
    "c47cfbb1f324a755": "dashcam",
    "4fd560567644ea01": "surveillance",
    "052916bbdc176df3": "live",
    "9a3e86c4c36d21be": "live",
}
"""Versions 0.1 and 0.2 stored the digest of a preset's contents."""


def compute_option_digests(job: Job) -> dict[str, str]:
    """Return a digest of each option of `job` that changes the results. Files count by contents, presets by name."""
    values = {field.name: getattr(job, field.name) for field in fields(job) if field.name not in ("inputs", "serial", "units")}
    values |= {"camera": job.load_camera_file(), "settings": sorted(job.settings.items())}
    values["config"] = job.config and (_get_preset_name(job) or resolve_config_path(job.config).read_bytes())
    return {name: hashlib.sha256(repr(value).encode()).hexdigest()[:16] for name, value in values.items()}


def _get_preset_name(job: Job) -> str | None:
    return normalize_name(job.config) if isinstance(job.config, str) and normalize_name(job.config) in list_presets() else None


def _read_card_record(directory: Path, job: Job) -> dict[str, Any]:
    """Return the record in `directory`, with a legacy digest of the preset of `job` replaced by the current one."""
    record = read_json(directory / "card.json")
    if LEGACY_PRESET_DIGESTS.get(record.get("options", {}).get("config"), "") == _get_preset_name(job):
        record["options"]["config"] = compute_option_digests(job)["config"]
    return record


@contextmanager
def lock_output_directory(job: Job, directory: Path | None) -> Iterator[Path]:
    """Lock and yield `directory`: that of an earlier run with the options of `job`, or else a new one.

    If `directory` is None, the default directories are searched for an earlier run that also had the same inputs.
    """
    record = {"version": RECORD_VERSION, "inputs": sorted(str(path.resolve()) for path in job.inputs)}
    record["options"] = options = compute_option_digests(job)
    if directory is None:
        candidates = takewhile(Path.exists, generate_default_directories())
        directory = next((each for each in candidates if _read_card_record(each, job) == record), None)
    new_output = None
    if directory is None or not (previous := _read_card_record(directory, job)):
        new_output = OutputDirectory(directory, record)
        directory = new_output.path
    elif changed := [name for name in options if previous["options"].get(name) != options[name]]:
        raise UsageError(f"{directory} has results from other options ({', '.join(changed)}); choose another --out")
    try:
        lock = FileLock(directory / "card.lock").acquire(blocking=False)
    except Timeout:
        raise UsageError(f"another run is writing to {directory}") from None
    try:
        with lock:
            yield directory
    finally:
        if new_output and not any(directory.glob("trips/*/summary.json")):
            new_output.discard()


def link_single_trip_files(directory: Path) -> None:
    """If the summary lists exactly one trip, link its files into `directory`, as for a single video."""
    for source in _list_single_trip_files(directory):
        if not (directory / source.name).exists():
            try:
                os.link(source, directory / source.name)
            except OSError:  # FAT and exFAT have no links.
                shutil.copyfile(source, directory / source.name)


def unlink_single_trip_files(directory: Path) -> None:
    """Remove the links of `link_single_trip_files` from `directory`. Call before the trips change."""
    for source in _list_single_trip_files(directory):
        remove_path(directory / source.name)


def _list_single_trip_files(directory: Path) -> list[Path]:
    trips = read_json(directory / SUMMARY_FILE).get("trips", [])
    paths = [directory / trips[0]["folder"] / name for name in TRACK_FILES] if len(trips) == 1 else []
    return [path for path in paths if path.exists()]


def aggregate_summaries(records: list[TripRecord]) -> dict[str, Any]:
    """Return the combined summary of all `records`, including those of earlier runs."""
    summaries = [record.read_summary() for record in records]
    stages: dict[str, Counter[str]] = defaultdict(Counter)
    for summary in summaries:
        for name, timing in summary.get("stages", {}).items():
            stages[name].update(timing)
    total = dict(summaries[0]) if len(summaries) == 1 else {}
    total |= {key: sum(summary.get(key, 0) for summary in summaries) for key in ("frames", "dropped_frames")}
    for key in ("tracks_by_class", "tracks_by_subclass", "events"):
        if counts := [Counter(summary[key]) for summary in summaries if isinstance(summary.get(key), dict)]:
            total[key] = dict(sum(counts, Counter()).most_common())
    total["stages"] = {name: {key: round(value, 4) for key, value in timing.items()} for name, timing in stages.items()}
    total["damage"] = [warning for summary in summaries for warning in summary.get("damage", [])]
    total["trips"] = [
        {"name": record.name, "folder": f"trips/{record.name}", "facing": record.camera if record.camera in FACINGS else None}
        | ({} if record.camera in ROAD_CAMERAS else {"channel": record.camera})
        | {"vehicle": record.vehicle, "vehicle_label": _get_vehicle_label(summary)}
        | {key: summary[key] for key in ("status", "config", "frames", "video", "camera", "quality", "drive") if key in summary}
        for record, summary in zip(records, summaries, strict=True)
    ]
    return total


def _get_vehicle_label(summary: dict[str, Any]) -> str:
    """Return the labels in the first clip's name in a trip's `summary`, which distinguish vehicles in one directory."""
    clips = summary.get("video", {}).get("clips", [])[:1]
    return " ".join(word + number for clip in clips for word, number in get_name_labels(PurePath(clip)))
