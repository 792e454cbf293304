"""Finds the low-resolution copies that cameras store beside their clips, by name."""

from collections.abc import Iterable
from pathlib import Path

from eventcone_stages.media.names import parse_clock_s, parse_numbers
from eventcone_stages.media.naming_schemes import ClipName, parse_clip_name

OFFSETS_S = (0, -1, 1, -2, 2, -3, 3)
"""A recorder starts the files of its main stream and its substream up to some seconds apart."""


def find_low_resolution_copies(paths: Iterable[Path]) -> dict[Path, Path]:
    """Return the original of each of one vehicle's `paths` that is named as a copy, and whose original is among them."""
    names = {path: parse_clip_name(path) for path in paths}
    originals: dict[object, Path] = {}
    for path, name in names.items():
        if name.scheme and not name.is_copy:
            originals.setdefault(_make_key(path, name), path)
            originals.setdefault((name.scheme.makers, path.parent), path)
    copies = {}
    for path, name in names.items():
        if name.scheme and name.is_copy:
            keys: list[object] = [_make_key(path, name, offset_s) for offset_s in OFFSETS_S]
            if not parse_numbers(path):  # Tesla's event.mp4 is an excerpt of the clips beside it.
                keys = [(name.scheme.makers, path.parent)]
            if original := next((originals[key] for key in keys if key in originals), None):
                copies[path] = original
    return copies


def _make_key(path: Path, name: ClipName, offset_s: int = 0) -> object:
    clock_s = parse_clock_s(path)
    position = tuple(parse_numbers(path)) if clock_s is None else clock_s + offset_s
    return name.scheme and name.scheme.makers, name.camera, name.channel, position
