"""What a file's name encodes: its type, its index in a sequence, and when it was recorded."""

import re
from collections import defaultdict
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path, PurePath

from eventcone_stages.media.naming_schemes import parse_clip_name

VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".3gp", ".mkv", ".webm", ".avi", ".asf", ".wmv", ".flv", ".dav", ".mjpeg", ".mjpg"}
    | {".ts", ".mts", ".m2ts", ".mpg", ".mpeg", ".h264", ".264", ".h265", ".265", ".hevc"}
)
IMAGE_SUFFIXES = frozenset({".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp", ".pgm", ".ppm"})

_PROXY_SUFFIXES = {".lrv", ".lrf", ".thm"}
_THUMBNAIL = re.compile(r"(?<![a-z])thumb(nail)?s?(?![a-z])", re.IGNORECASE)
_CLOCK = r"(?:[-_ T]|\sat\s)*(\d\d)[-_.:h]?(\d\d)[-_.:m]?(\d\d)"
_TIME_PATTERNS = (
    re.compile(r"(?<!\d)(20\d\d)[-_.]?(\d\d)[-_.]?(\d\d)" + _CLOCK),  # 2024_0131_142530, 2024-01-31 14.25.30
    re.compile(r"(?<!\d)([1-3]\d)(\d\d)(\d\d)[-_](\d\d)(\d\d)(\d\d)(?!\d)"),  # 240131_142530
)


def is_ignored_file(path: Path) -> bool:
    """Whether `path` is a hidden file, a thumbnail or a low-resolution proxy."""
    return path.name.startswith(".") or path.suffix.lower() in _PROXY_SUFFIXES or bool(_THUMBNAIL.search(path.stem))


def parse_numbers(path: Path) -> list[int]:
    """Return the numbers in the name of `path`, as a sort key: 9.png comes before 10.png."""
    return [int(digits) for digits in re.findall(r"\d+", path.stem)]


def find_numbered_images(directory: Path) -> list[Path]:
    """Return the longest sequence of images in `directory`, in order; empty if it has none, or holds videos."""
    sequences = defaultdict(list)
    for path in sorted(directory.iterdir()) if directory.is_dir() else ():
        if is_ignored_file(path):
            continue
        if path.suffix.lower() in VIDEO_SUFFIXES:
            return []
        if path.suffix.lower() in IMAGE_SUFFIXES and parse_numbers(path):
            sequences[re.sub(r"\d+", "0", path.name.lower())].append(path)
    longest: list[Path] = max(sequences.values(), key=len, default=[])
    return sorted(longest, key=parse_numbers)


def get_prefix_before_time(path: PurePath) -> str:
    """Return the part of a file's name before its date and time; empty if it has none."""
    return next((path.stem[: match.start()] for pattern in _TIME_PATTERNS if (match := pattern.search(path.stem))), "")


def parse_clock_s(path: Path) -> float | None:
    """Return the time in the name or the directories of `path`, in seconds since 1970 as if the clock showed UTC."""
    text = parse_clip_name(path).time_digits or path.stem
    for pattern in _TIME_PATTERNS:
        for match in pattern.finditer(text):
            year, month, day, hour, minute, second = map(int, match.groups())
            with suppress(ValueError):
                return datetime(2000 + year % 100, month, day, hour, minute, second, tzinfo=UTC).timestamp()
    return None
