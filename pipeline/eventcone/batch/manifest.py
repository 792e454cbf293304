"""Tracks the trips in a card's output directory, so that a rerun processes each missing clip exactly once.

Each trip has a directory, trips/NAME, whose `trip.json` lists its clips and whose `summary.json` records whether it
finished. A finished trip that is run again is kept in trips/.superseded until its successor finishes. No other state
exists, so a kill at any moment loses no finished trip.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from itertools import count, groupby
from pathlib import Path

from filelock import FileLock, Timeout

from eventcone.batch.clips import CardClip, SkipReport
from eventcone.batch.migration import identify_recorded_clips
from eventcone.batch.record import LOCK_FILE, RECORD_FILE, SharedCameraRecord, TripRecord
from eventcone.batch.trips import Trip
from eventcone.runs.results import SUMMARY_FILE, remove_path
from eventcone_stages.core.files import sync_path
from eventcone_stages.errors import UsageError
from eventcone_stages.log.merge import delete_stream, merge
from eventcone_stages.log.reader import Log
from eventcone_stages.log.schema import FILE_NAME as LOG_FILE

LOCK_TIMEOUT_S = 15
"""How long to wait for a trip's process that has outlived its run. It exits within a second of its parent."""


class TripManifest:
    """The trips under `output_directory`, and the event log that merges them."""

    def __init__(self, output_directory: Path) -> None:
        self._log_path, self._trips_directory = output_directory / LOG_FILE, output_directory / "trips"
        self._superseded_directory = self._trips_directory / ".superseded"
        self.records: dict[str, TripRecord] = {}
        self._owners: dict[str, TripRecord] = {}
        """The finished trip that covers a clip, by `CardClip.content_id`."""
        for path in sorted(self._trips_directory.glob(f"*/{RECORD_FILE}")):
            if (record := TripRecord.read(path.parent)) and record.read_summary():
                self.records[record.name] = record
            else:
                self.delete_trip(path.parent.name)
        self.resolve_superseded()

    def find_missing(self, trips: list[Trip], report: SkipReport) -> list[Trip]:
        """Return the segments of `trips` that have to be run, after deleting the unfinished attempts at them.

        A finished trip is run again when it has grown or a clip has changed. But a dashcam overwrites its oldest clips:
        a finished trip that has lost some keeps its results, and only the new clips are run.
        """
        clips = [clip for trip in trips for clip in trip]
        identify_recorded_clips(self.records.values(), clips)
        self._assign_owners(clips, report)
        return [segment for trip in trips for segment in self._find_missing_segments(trip, report)]

    def add_trip(self, trip: Trip, shared_camera: SharedCameraRecord | None = None) -> TripRecord:
        """Create the directory for a `trip` from `find_missing`, and supersede the finished trips that it contains."""
        superseded = {owner.name: owner for clip in trip if (owner := self._owners.get(clip.content_id))}
        for name in superseded:
            self._delete_stream(name)
            self._superseded_directory.mkdir(exist_ok=True)
            self.records.pop(name).directory.rename(self._superseded_directory / name)
            sync_path(self._superseded_directory)
        name = next(
            name
            for name in _generate_names(trip[0])
            if name not in self.records and (name in superseded or not (self._superseded_directory / name).exists())
        )
        self._delete_stream(name)
        remove_path(directory := self._trips_directory / name)
        directory.mkdir(parents=True)
        record = TripRecord(directory, trip[0].camera, {clip.key: clip.byte_count for clip in trip})
        record.vehicle, record.supersedes = trip[0].vehicles[0], [each.digest for each in superseded.values()]
        record.shared_camera = shared_camera
        for clip in trip:
            record.add_content(clip.key, clip)
        record.write()
        sync_path(self._trips_directory)
        self.records[name] = record
        return record

    def delete_trip(self, name: str) -> None:
        """Delete the trip `name` and its events. The summary is deleted first, so a kill leaves it unfinished."""
        directory = self._trips_directory / name
        try:
            FileLock(directory / LOCK_FILE).acquire(LOCK_TIMEOUT_S).lock.release()
        except Timeout:
            raise UsageError(f"a worker is still writing to {directory}; stop it, or let it finish") from None
        remove_path(directory / SUMMARY_FILE)
        self._delete_stream(name)
        remove_path(directory)
        self.records.pop(name, None)

    def resolve_superseded(self) -> None:
        """Delete each superseded trip whose successor has finished, and restore the others."""
        for directory in sorted(self._superseded_directory.glob("*")):
            if record := TripRecord.read(directory):
                successors = [each for each in self.records.values() if record.digest in each.supersedes]
                if not any(successor.is_finished() for successor in successors):
                    for successor in successors:
                        self.delete_trip(successor.name)
                    remove_path(self._trips_directory / record.name)
                    record.directory = directory.rename(self._trips_directory / record.name)
                    self.records[record.name] = record
            remove_path(directory)
        with suppress(OSError):
            self._superseded_directory.rmdir()

    def merge_logs(self, names: list[str]) -> None:
        """Copy the events of the trips with these `names` into the common log, unless it has them."""
        stream_names = self._read_stream_names()
        for name in names:
            if name not in stream_names and (self._trips_directory / name / LOG_FILE).exists():
                merge(self._log_path, self._trips_directory / name / LOG_FILE)

    def _assign_owners(self, clips: list[CardClip], report: SkipReport) -> None:
        """Find the finished trip that covers each of `clips`, and delete the other trips that contain any of them."""
        content_ids, clips_by_key = {clip.content_id for clip in clips}, defaultdict(list)
        for clip in clips:
            clips_by_key[clip.key].append(clip)
        self._owners = {}
        for record in list(self.records.values()):
            present = {key: each["id"] for key, each in record.contents.items() if each["id"] in content_ids}
            for key in record.clips.keys() - present.keys():
                if changed_clip := next(filter(record.has_earlier_version, clips_by_key[key]), None):
                    present[key] = changed_clip.content_id
            absent_names = sorted(key.split("/")[1] for key in record.clips.keys() - present.keys())
            is_duplicate = not absent_names and all(content_id in self._owners for content_id in present.values())
            if record.is_finished() and not is_duplicate:
                self._owners |= {each: record for each in present.values() if each not in self._owners}
                continue
            if absent_names:
                missing = ", ".join(absent_names)
                report.warnings.append(f"trip {record.name} did not finish, and the input lacks its clips {missing}")
            if present:
                self.delete_trip(record.name)

    def _find_missing_segments(self, trip: Trip, report: SkipReport) -> list[Trip]:
        owners = [self._owners.get(clip.content_id) for clip in trip]
        replaceable_names = set()
        for name, group in groupby(filter(None, owners), lambda owner: owner.name):
            if len(list(group)) == len(self.records[name].clips):
                replaceable_names.add(name)
        is_covered = {
            clip: owner is not None and owner.name not in replaceable_names for clip, owner in zip(trip, owners, strict=True)
        }
        segments = []
        for is_segment_covered, clips in groupby(trip, is_covered.__getitem__):
            segment = list(clips)
            if is_segment_covered:
                for clip in segment:
                    self._report_if_changed(clip, report)
            elif {clip.content_id for clip in segment} != self._get_recorded_ids(segment[0]):
                segments.append(segment)
        return segments

    def _report_if_changed(self, clip: CardClip, report: SkipReport) -> None:
        if clip.content_id not in self._get_recorded_ids(clip):
            name = self._owners[clip.content_id].name
            report.reasons[clip.path] = f"it has changed since trip {name}, whose other clips are gone, processed it"
            report.warnings.append(f"{clip.path}: {report.reasons[clip.path]}")

    def _get_recorded_ids(self, clip: CardClip) -> set[str]:
        """Return the content ids in the record of the trip that covers `clip`."""
        owner = self._owners.get(clip.content_id)
        return {content["id"] for content in owner.contents.values()} if owner else set()

    def _read_stream_names(self) -> set[str]:
        if not self._log_path.exists():
            return set()
        with Log(self._log_path) as log:
            return {stream["name"] for stream in log.list_streams()}

    def _delete_stream(self, name: str) -> None:
        if self._log_path.exists():
            delete_stream(self._log_path, name)


def _generate_names(clip: CardClip) -> Iterator[str]:
    """Yield the directory names for a trip that starts with `clip`: TIME_CAMERA, TIME_CAMERA_2, and so on."""
    start_time = clip.clock_s and datetime.fromtimestamp(clip.clock_s, UTC).strftime("%Y-%m-%d_%H-%M-%S")
    stem, camera = (re.sub(r"[^\w-]+", "-", text)[:60] for text in (clip.path.stem, clip.camera))
    base_name = "_".join(filter(None, [start_time or stem, camera, clip.mode]))
    yield base_name
    yield from (f"{base_name}_{number}" for number in count(2))
