"""File writes that survive a kill or a power failure."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def write_atomically(path: Path, sync: bool = True) -> Iterator[Path]:
    """Yield a temporary path to write, which replaces `path` in one step when the block ends without an exception.

    With `sync`, the content is on the disk before the rename, and the rename is on the disk on return.
    """
    temporary_path = path.with_name(f".{path.name}.partial")
    try:
        yield temporary_path
        if sync:
            sync_path(temporary_path)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
    if sync:
        sync_path(path.parent)


def sync_path(path: Path) -> None:
    """Wait until the content of the file, or the entries of the directory, at `path` are on the disk."""
    if os.name == "nt" and path.is_dir():  # Windows cannot open a directory; NTFS journals its entries.
        return
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def sync_tree(path: Path) -> None:
    """Apply `sync_path` to `path` and, if it is a directory, to everything under it."""
    for child in [*path.rglob("*"), path]:
        with suppress(FileNotFoundError):  # A temporary file, or a dangling symbolic link.
            sync_path(child)
