"""The calibration, speed area and quality that a recount states for each of its streams."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from eventcone.runs.results import SUMMARY_FILE, read_json
from eventcone_stages.errors import UsageError
from eventcone_stages.geometry.camera_file import format_camera_file
from eventcone_stages.log.reader import Row
from eventcone_stages.log.run_summary import ORIGINAL_KEY, index_stream_metadata, select_recording_metadata
from eventcone_stages.output import quality
from eventcone_stages.output.ground_summary import summarize_ground

if TYPE_CHECKING:
    from eventcone_stages.log.recalibration import Recalibration

CAMERA_FILE = "camera.yaml"


def check_frame_rate(directory: Path, stream: str) -> None:
    """Raise `UsageError` if the timestamps of `stream` of the run in `directory` support no speeds."""
    metadata = index_stream_metadata(read_json(directory / SUMMARY_FILE))[stream]
    if metadata.get("quality", {}).get("seconds", {}).get("assumed_frame_rate"):
        raise UsageError(f"the frame rate of {stream} was assumed, so it has no speeds; run it again with --fps and --camera")


def write_recording_metadata(
    source: Path, target: Path, streams: list[Row], recalibrations: Mapping[str, Recalibration], is_whole: bool
) -> dict[str, Any]:
    """Write the camera files of `streams` of the run in `source` to `target`, and return their entries of the summary.

    Streams that differ in calibration each get an entry in `trips`. `is_whole` says that no camera was left out.
    """
    summary = read_json(source / SUMMARY_FILE)
    original, metadata = select_recording_metadata(summary), index_stream_metadata(summary)
    entries, camera_files = {}, {}
    for name in (stream["name"] for stream in streams):
        entries[name] = select_recording_metadata(metadata[name]) | {"name": name}
        if recalibration := recalibrations.get(name):
            entries[name] |= _describe_calibration(recalibration, entries[name].get("quality"))
            camera_files[name] = format_camera_file(recalibration.camera_file).encode()
    for name in (stream["name"] for stream in streams if stream["kind"] == "site" and stream["name"] not in camera_files):
        if (path := source / metadata[name].get("folder", "") / CAMERA_FILE).is_file():
            camera_files[name] = path.read_bytes()
    contents = list(dict.fromkeys(camera_files.values()))
    is_shared = len(contents) == 1 and len(camera_files) == len(streams)
    for name, content in camera_files.items():
        if not is_shared:
            entries[name]["folder"] = f"trips/camera-{contents.index(content) + 1}"
        (directory := target / entries[name].get("folder", "")).mkdir(parents=True, exist_ok=True)
        (directory / CAMERA_FILE).write_bytes(content)
    overall_quality = summary.get("quality")
    if "trips" in original or (len(streams) > 1 and contents and (recalibrations or not is_shared)):
        original["trips"] = list(entries.values())
        if recalibrations and overall_quality:
            overall_quality = quality.aggregate_quality({"damage": [], "status": summary["status"]} | original)
    elif recalibrations:
        [entry] = entries.values()
        original, overall_quality = entry, entry.get("quality")
    return {ORIGINAL_KEY: original} | ({"quality": overall_quality} if overall_quality and is_whole else {})


def _describe_calibration(recalibration: Recalibration, old_quality: Mapping[str, Any] | None) -> dict[str, Any]:
    from eventcone.runs.session import summarize_camera  # It loads Numba.

    entries: dict[str, Any] = {"camera": summarize_camera(recalibration.camera)}
    entries |= summarize_ground(recalibration.camera, recalibration.world_from_cam)
    if old_quality:
        metric_fraction = recalibration.metric_state_count / max(recalibration.state_count, 1)
        track_counts = len(recalibration.measured_ids), len(recalibration.moving_ids)
        entries["quality"] = quality.reassess_quality(old_quality, recalibration.camera, metric_fraction, *track_counts)
    return entries
