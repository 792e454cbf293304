"""Finds the files in a live output directory that eventcone wrote. The event log is the proof; a name is not.

No function here follows a symbolic link below the output directory.
"""

import os
import re
import sqlite3
import stat
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from eventcone_stages.output.recent_tracks import RECENT_FILES

SITE_LOCK = "site.lock"
"""Present in the output directory of a site, and absent from that of a single live run."""
MEDIA_COLUMNS = {"clips": "clip", "snapshots": "snapshot"}
"""By directory name, the column of `events` that refers to its files."""
EVENTS_PER_DIRECTORY = 1000
MAX_CLIP_ID_SPAN = 20_000
"""The events that share a clip have ids within this of its first."""
MAX_WRITE_DELAY_S = 86400
"""A clip is written within this of the time of its event, which a rule may backdate."""


class MediaFile(NamedTuple):
    """A snapshot or a clip."""

    event_id: int
    """Of the first event that refers to it."""
    path: Path
    size_bytes: int
    clock_s: float
    """Of the earliest event that refers to it."""


def get_camera_directory(output_directory: Path, camera_name: str) -> Path:
    """Return the directory for the files of a site's camera."""
    return output_directory / "cameras" / quote(camera_name, safe=" ").replace(".", "%2E")


def is_link(path: Path) -> bool:
    return path.is_symlink() or path.is_junction()


def list_numbered_directories(output_directory: Path) -> list[Path]:
    """Return the directories, such as `clips/0012`, that can hold the log's files, and links in their place."""
    paths = []
    for parent in (output_directory / name for name in MEDIA_COLUMNS):
        if is_link(parent):
            paths.append(parent)
        else:
            paths += [path for path in parent.glob("*/") if re.fullmatch(r"[0-9]{4,12}", path.name)]
    return sorted(paths, key=lambda path: (len(path.name), path.name))


def list_media_files(db: sqlite3.Connection, directory: Path) -> list[MediaFile]:
    """Return the files in the numbered `directory` that an event refers to, by ascending event id."""
    column, first_id = MEDIA_COLUMNS[directory.parent.name], int(directory.name) * EVENTS_PER_DIRECTORY
    end_id = first_id + EVENTS_PER_DIRECTORY + (MAX_CLIP_ID_SPAN if column == "clip" else 0)
    prefix = f"{directory.parent.name}/{directory.name}/"
    sql = f"""SELECT {column}, min(id), min(clock_s) FROM events WHERE id >= ? AND id < ? AND {column} GLOB ?
              GROUP BY {column} ORDER BY min(id)"""
    paths = {prefix + path.name: path for path in directory.iterdir()}
    return [
        MediaFile(event_id, paths[name], status.st_size, clock_s)
        for name, event_id, clock_s in db.execute(sql, [first_id, end_id, f"{prefix}*"]).fetchall()
        if name in paths and (status := stat_regular_file(paths[name]))
    ]


def list_unlogged_files(db: sqlite3.Connection, directory: Path) -> dict[Path, os.stat_result]:
    """Return the files in the numbered `directory` with the name and time of an event that refers to no such file."""
    column, first_id = MEDIA_COLUMNS[directory.parent.name], int(directory.name) * EVENTS_PER_DIRECTORY
    sql = f"SELECT id, type, clock_s FROM events WHERE id >= ? AND id < ? AND {column} IS NULL"
    event_times_s = {
        f"{event_id:07d}-{''.join(filter(str.isidentifier, event_type))}{suffix}": clock_s
        for event_id, event_type, clock_s in db.execute(sql, [first_id, first_id + EVENTS_PER_DIRECTORY]).fetchall()
        for suffix in ((".part", ".mp4") if column == "clip" else (".jpg",))
    }
    statuses = {path: stat_regular_file(path) for path in directory.iterdir() if path.name in event_times_s}
    return {path: s for path, s in statuses.items() if s and abs(s.st_mtime - event_times_s[path.name]) < MAX_WRITE_DELAY_S}


def list_track_files(db: sqlite3.Connection, output_directory: Path) -> dict[Path, os.stat_result]:
    """Return the recent-track files of a single run, or those of every camera that has run in a site."""
    if not (output_directory / SITE_LOCK).exists():
        directories = [output_directory]
    elif is_link(output_directory / "cameras") or not db.execute("PRAGMA table_info(cameras)").fetchall():
        directories = []
    else:
        names = db.execute("SELECT name FROM cameras").fetchall()
        directories = [path for (name,) in names if not is_link(path := get_camera_directory(output_directory, name))]
    paths = (directory / name for directory in directories for name in RECENT_FILES)
    return {path: status for path in paths if (status := stat_regular_file(path))}


def stat_regular_file(path: Path) -> os.stat_result | None:
    """Return None if `path` is missing, a link or a directory."""
    try:
        status = path.lstat()
    except FileNotFoundError, NotADirectoryError:
        return None
    return status if stat.S_ISREG(status.st_mode) else None
