"""Fills in the `color` of tracks.jsonl. It comes from a track's best views, so it is known only once the track has ended."""

import re
from pathlib import Path

from eventcone_stages.core.files import write_atomically
from eventcone_stages.core.object_classes import CLASSES, ClassRegistry
from eventcone_stages.log import search_index

_UNSET_COLOR = re.compile(rb'"id":(\d+),"color":null')
_BATCH_BYTES = 1 << 22


def insert_colors(tracks_path: Path, classes: ClassRegistry = CLASSES) -> None:
    """Give each vehicle in `tracks_path` its colour from the search index beside it, if both files exist."""
    if not (tracks_path.is_file() and (index_path := tracks_path.with_name(search_index.FILE_NAME)).is_file()):
        return
    with search_index.open_index(index_path) as db:
        rows = db.execute("SELECT id, class, color FROM tracks WHERE color NOT NULL").fetchall()
    replacements = {
        b"%d" % track_id: f'"id":{track_id},"color":"{color}"'.encode()
        for track_id, label, color in rows
        if classes.get_group(label) == "vehicle"
    }
    if replacements:
        with write_atomically(tracks_path) as path, tracks_path.open("rb") as source, path.open("wb") as target:
            while lines := source.readlines(_BATCH_BYTES):
                target.write(_UNSET_COLOR.sub(lambda match: replacements.get(match[1], match[0]), b"".join(lines)))
