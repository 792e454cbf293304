"""Interprets file and directory names: the makers' schemes first, then the words in them."""

import re
from pathlib import PurePath

from eventcone.batch.vehicles import LAYOUT_WORD, is_layout_directory
from eventcone_stages.media.naming_schemes import Mode, parse_clip_name

FACINGS = ("front", "rear")
ROAD_CAMERAS = ("", *FACINGS)
"""The dashcam cameras that are run; the empty string is a camera that the names do not identify."""

_CAMERA_BY_WORD = {"front": "front", "rear": "rear", "back": "rear", "cabin": "cabin", "interior": "cabin", "inside": "cabin"}
_CAMERA_BY_DIRECTORY = _CAMERA_BY_WORD | {"f": "front", "r": "rear"}
_CAMERA_NOUNS = ("cam", "camera", "dashcam", "view", "facing", "t")
"""The words that may follow a leading camera word; "t" separates a date from a time."""
_MODE_PATTERNS: dict[Mode, re.Pattern[str]] = {
    "parking": re.compile(r"park(ing)?(_rec)?|motion(_timelapse)?_rec|\d{3}parkm"),
    "time-lapse": re.compile(r"(time[-_ ]?)?lapse|\d{3}tlpse"),
}
"""Directory names."""
_PROTECTED_PATTERN = re.compile(r"ro|(evt|events?|emr|emergency|protected|lock(ed)?|sos|manual)(_rec)?|\d{3}(event|saved)")
_IGNORED_PATTERN = re.compile(r"[.$].*|system volume information|lost\.dir|lost\+found|__macosx|@eadir|thumb(nail)?s?|thm")


def parse_camera(path: PurePath, has_three_channels: bool = False) -> str:
    """Return the camera that the names in `path` identify: a recorder's channel, front, rear, another dashcam's, or "".

    The letter B is the rear camera, or the cabin camera if `has_three_channels`.

    >>> [parse_camera(PurePath(name)) for name in ("20300131_142530_NF.mp4", "Rear/0001.MOV", "way back.mp4")]
    ['front', 'rear', '']
    """
    name = parse_clip_name(path)
    if name.channel or name.camera:
        return "cabin" if name.camera_code == "b" and has_three_channels else name.channel or name.camera
    stem = path.stem.lower()
    words = re.findall(r"[a-z]+", stem)
    if len(words) == 1 or (words and re.search(r"\d{3}", stem)):
        if words[-1] in _CAMERA_BY_WORD:
            return _CAMERA_BY_WORD[words[-1]]
        if words[0] in _CAMERA_BY_WORD and (words[1] in _CAMERA_NOUNS or LAYOUT_WORD.fullmatch(words[1])):
            return _CAMERA_BY_WORD[words[0]]  # not rear_end_collision_001
    for directory in reversed(path.parent.parts):
        if camera := _CAMERA_BY_DIRECTORY.get(re.split(r"[-_]", directory.lower())[-1]):
            return camera
    return ""


def is_rear_camera(path: PurePath) -> bool:
    """Whether the name of the single clip at the absolute `path`, or a card's directory around it, names a rear camera."""
    if parse_clip_name(path).is_recorder:
        return False
    return parse_camera(PurePath(path.parent.name if is_layout_directory(path.parent) else "", path.name)) == "rear"


def parse_mode(path: PurePath) -> Mode:
    """Return the recording mode of the clip at `path`. Directories count only for a name that a dashcam wrote."""
    name = parse_clip_name(path)
    if name.mode or name.is_recorder or name.scheme is None:
        return name.mode
    directories = [directory.lower() for directory in path.parent.parts[-2:]]
    return next((mode for mode, pattern in _MODE_PATTERNS.items() if any(map(pattern.fullmatch, directories))), "")


def is_protected(path: PurePath) -> bool:
    """Whether `path` is in a directory for clips saved by the impact sensor or a button, which may be copies."""
    return any(_PROTECTED_PATTERN.fullmatch(directory.lower()) for directory in path.parent.parts[-2:])


def is_ignored_directory(name: str) -> bool:
    """Whether `name` is a system, trash or thumbnail directory."""
    return bool(_IGNORED_PATTERN.fullmatch(name.lower()))


def is_consecutive(first: PurePath, second: PurePath) -> bool:
    """Whether `first` and `second` are in one directory and differ only in a counter that increments by one.

    >>> is_consecutive(PurePath("clip9.mp4"), PurePath("clip10.mp4"))
    True
    >>> is_consecutive(PurePath("cam1.mp4"), PurePath("cam2.mp4"))
    False
    """
    parts = [re.split(r"(\d+)", path.name.lower()) for path in (first, second)]
    if first.parent != second.parent or parts[0][::2] != parts[1][::2]:
        return False
    changed_indices = [k for k, (old, new) in enumerate(zip(*parts, strict=True)) if old != new]
    if len(changed_indices) != 1 or re.search(r"(^|[^a-z])(cam|camera|ch|channel)[-_ ]?$", parts[0][changed_indices[0] - 1]):
        return False
    step = int(parts[1][changed_indices[0]]) - int(parts[0][changed_indices[0]])
    return step == (10_000 if _is_chapter(first) else 1)


def make_sort_key(path: PurePath) -> tuple[object, ...]:
    """Return a key for `path` that sorts clip9 before clip10, and a GoPro recording's chapters together."""
    name = path.name.lower()
    parts = re.split(r"(\d+)", f"{name[:2]}{name[4:8]}-{name[2:4]}" if _is_chapter(path) else name)
    return path.parent, parts[::2], [int(digits) for digits in parts[1::2]]


def _is_chapter(path: PurePath) -> bool:
    """GH020123.MP4 is chapter 2 of recording 123."""
    return bool(re.fullmatch(r"g[hxp][0-9]{6}", path.stem.lower()))
