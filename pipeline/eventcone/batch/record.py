"""`trip.json`: which clips the results in one trip's directory cover. It is written before the trip runs."""

import hashlib
from base64 import b64decode, b64encode
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self, TypedDict

from eventcone.batch.clips import CardClip
from eventcone.batch.content import is_same_frame
from eventcone.runs.results import SUMMARY_FILE, TRACKS_FILE, read_json, write_json

RECORD_FILE, LOCK_FILE = "trip.json", "trip.lock"
RECORD_VERSION = 1
_READ_ERROR_SUFFIXES = ("there is no such file", "Input/output error", "No such device")


class ClipContent(TypedDict):
    """What identifies a clip: its `CardClip.content_id`, its absolute path, and its thumbnail in base 64."""

    id: str
    path: str
    thumbnail: str


class SharedCameraRecord(TypedDict):
    """The `SharedCamera.digest` when a trip started, and the camera file, if any, that it took its prior from."""

    digest: str
    estimates: list[dict[str, Any]]


@dataclass
class TripRecord:
    """The record of the trip in `directory`."""

    directory: Path
    camera: str
    clips: dict[str, int]
    """The byte count by `CardClip.key`."""
    contents: dict[str, ClipContent] = field(default_factory=dict)
    """By `CardClip.key`. A record from version 0.1 gains an entry when its clip is next seen."""
    vehicle: str | None = None
    supersedes: list[str] = field(default_factory=list)
    """The `digest` of each finished trip that this one replaces once it has finished too."""
    shared_camera: SharedCameraRecord | None = None

    @classmethod
    def read(cls, directory: Path) -> Self | None:
        """Return the record in `directory`, or None if it is missing or unreadable."""
        values = read_json(directory / RECORD_FILE)
        if not {"camera", "clips"} <= values.keys():
            return None
        optional = {name: values[name] for name in ("contents", "vehicle", "supersedes", "shared_camera") if name in values}
        return cls(directory, values["camera"], values["clips"], **optional)

    def write(self) -> None:
        """Replace `trip.json`."""
        values = {name: value for name, value in vars(self).items() if name != "directory"}
        write_json(self.directory / RECORD_FILE, {"version": RECORD_VERSION} | values)

    @property
    def name(self) -> str:
        """The name of the directory, and of the trip's stream in the event log."""
        return self.directory.name

    @property
    def digest(self) -> str:
        """Identifies the set of clips."""
        return hashlib.sha256(repr(sorted(each["id"] for each in self.contents.values())).encode()).hexdigest()[:32]

    def read_summary(self) -> dict[str, Any]:
        """Return the trip's current `summary.json`; empty if it never started."""
        return read_json(self.directory / SUMMARY_FILE)

    def is_finished(self) -> bool:
        """Whether every clip was read and the results are intact.

        Version 0.1 also wrote `done` after a card was removed, and before the tracks were on the disk.
        """
        summary, tracks_path = self.read_summary(), self.directory / TRACKS_FILE
        lost_tracks = summary.get("tracks_by_class") and tracks_path.exists() and not tracks_path.stat().st_size
        lost_clips = any(warning.endswith(_READ_ERROR_SUFFIXES) for warning in summary.get("damage", []))
        return summary.get("status") == "done" and not lost_tracks and not lost_clips

    def add_content(self, key: str, clip: CardClip) -> None:
        """Record that the entry `key` of `clips` is `clip`."""
        thumbnail = b64encode(clip.thumbnail).decode()
        self.contents[key] = {"id": clip.content_id, "path": str(clip.path.resolve()), "thumbnail": thumbnail}

    def has_earlier_version(self, clip: CardClip) -> bool:
        """Whether this trip read the file at the path of `clip` when that began with the same frame."""
        content = self.contents.get(clip.key)
        return (
            content is not None
            and content["path"] == str(clip.path.resolve())
            and is_same_frame(b64decode(content["thumbnail"]), clip.thumbnail)
        )
