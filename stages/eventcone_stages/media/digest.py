"""Identifies a recording by a digest of its bytes."""

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from eventcone_stages.media.names import find_numbered_images

BLOCK_BYTES, BLOCK_COUNT = 16 << 10, 16
"""Reading a whole card would take an hour. Compressed video of two scenes differs in every block."""


def compute_digest(path: Path) -> str:
    """Hash the size and evenly spaced blocks of the video file, or of some images of the directory, at `path`."""
    file_paths = find_numbered_images(path) or [path]
    digest = hashlib.sha256(str(len(file_paths)).encode())
    for file_path in file_paths[:: max(len(file_paths) // BLOCK_COUNT, 1)]:
        byte_count = file_path.stat().st_size
        digest.update(str(byte_count).encode())
        with file_path.open("rb") as file:
            for block_index in range(BLOCK_COUNT):
                file.seek(max(byte_count - BLOCK_BYTES, 0) * block_index // (BLOCK_COUNT - 1))
                digest.update(file.read(BLOCK_BYTES))
    return digest.hexdigest()[:32]


def identify_files(paths: Iterable[Path]) -> dict[str, dict[str, str]]:
    """Return the absolute `path` and the `digest` of each of `paths` that can be read, by the path as it was given."""
    records = {}
    for path in paths:
        with suppress(OSError):
            records[str(path)] = {"path": str(path.resolve()), "digest": compute_digest(path)}
    return records
