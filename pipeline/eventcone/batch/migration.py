"""Adds the content of clips to trip records from version 0.1, which stored only camera, name, time and size."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from eventcone.batch.clips import CardClip
from eventcone.batch.naming import ROAD_CAMERAS
from eventcone.batch.record import TripRecord
from eventcone_stages.media.digest import compute_digest


def identify_recorded_clips(records: Iterable[TripRecord], clips: Iterable[CardClip]) -> None:
    """Match the unidentified entries of `records` to `clips`, and rewrite each record that gains a match."""
    clips_by_key = defaultdict(list)
    for clip in clips:
        for key in _list_possible_keys(clip):
            clips_by_key[key].append(clip)
    for record in records:
        if not (keys := [key for key in record.clips if key not in record.contents and key in clips_by_key]):
            continue
        summary = record.read_summary()
        paths = {Path(path).name.lower(): Path(path) for path in summary.get("video", {}).get("clips", [])}
        for key in keys:
            path = paths.get(clips_by_key[key][0].path.name.lower())
            if match := _match_clip(clips_by_key[key], record.clips[key], path):
                record.add_content(key, match)
                record.vehicle = record.vehicle or match.vehicles[0]
        if record.contents.keys() & keys:
            record.write()


def _list_possible_keys(clip: CardClip) -> set[str]:
    """Return the keys that `clip` may have in a record of version 0.1, which did not know every naming scheme."""
    _, name, position = clip.key.split("/")
    positions = (position, clip.byte_count) if clip.is_recorder else (position,)
    cameras = ROAD_CAMERAS if clip.is_recorder else ("", clip.camera)
    return {clip.key} | {f"{camera}/{name}/{each}" for camera in cameras for each in positions}


def _match_clip(candidates: list[CardClip], byte_count: int, recorded_path: Path | None) -> CardClip | None:
    """Return the candidate with `byte_count` that was read from `recorded_path`, which may since have been moved."""
    candidates = [clip for clip in candidates if clip.byte_count == byte_count]
    if recorded_path is None:
        return next(iter(candidates), None)
    with suppress(OSError):  # A file that is still at the recorded path excludes other vehicles' clips.
        digest = compute_digest(recorded_path)
        candidates = [clip for clip in candidates if clip.digest == digest]

    def compare_path_ends(clip: CardClip) -> list[bool]:
        return [a == b for a, b in zip(reversed(clip.path.parts), reversed(recorded_path.parts), strict=False)]

    return max(candidates, key=compare_path_ends, default=None)
