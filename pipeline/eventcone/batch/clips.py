"""Finds the clips among the other files on a card or in a fleet's archive."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

from eventcone.batch import naming
from eventcone.batch.content import make_thumbnail
from eventcone.batch.copies import find_low_resolution_copies
from eventcone.batch.vehicles import get_name_labels, get_vehicle
from eventcone.runs.results import RESULT_NAMES, has_results
from eventcone_stages.errors import InputError
from eventcone_stages.media.digest import compute_digest
from eventcone_stages.media.names import VIDEO_SUFFIXES, find_numbered_images, is_ignored_file, parse_clock_s
from eventcone_stages.media.naming_schemes import Mode, parse_clip_name
from eventcone_stages.media.probe import check_frame_rate, describe_recording, open_recording

MAX_CLIP_COUNT = 100_000
"""A 512 GB card holds about 5,000 one-minute clips."""
SIDECAR_SUFFIXES = (".gpx", ".nmea", ".nma", ".gps", ".csv", ".txt", ".log", ".jpg", ".3gf", ".map")
"""Files that are stored beside clips, and that a shell's `*` therefore also names."""


@dataclass(frozen=True)
class CardClip:
    """A readable clip."""

    path: Path
    camera: str
    """One of `naming.ROAD_CAMERAS`, or a recorder's channel."""
    size: tuple[int, int]
    """Width and height in pixels."""
    byte_count: int
    clock_s: float | None
    """The start time by the camera's clock."""
    duration_s: float | None
    digest: str
    thumbnail: bytes = field(repr=False)
    """The thumbnail of its first frame."""
    vehicles: tuple[str, ...]
    """The `get_vehicle` of `path`, then that of each identical copy."""
    mode: Mode = ""
    frame_count: int | None = None
    capture_fps: float | None = None
    """For a time-lapse, the frames per real second. `duration_s` is then the real duration."""
    is_recorder: bool = False

    @property
    def camera_id(self) -> object:
        """Equal for the clips of one camera of one vehicle."""
        return self.vehicles[0], tuple(get_name_labels(self.path)), self.camera

    @property
    def content_id(self) -> str:
        """Identifies this recording independently of its file name and mount point."""
        return f"{self.camera or 'front'}/{'' if self.clock_s is None else round(self.clock_s)}/{self.digest}"

    @property
    def key(self) -> str:
        """Names the clip in `trip.json`. It is unique within a trip, but not within a fleet."""
        return f"{self.camera}/{self.path.name.lower()}/{self.byte_count if self.clock_s is None else self.clock_s:.0f}"


@dataclass
class SkipReport:
    """The input that a run does not process."""

    reasons: dict[Path, str] = field(default_factory=dict)
    """The reason for skipping each clip."""
    warnings: list[str] = field(default_factory=list)
    """A message for each omission of unique video, as opposed to a duplicate. Any entry causes exit status 3."""


def is_image_directory(path: Path) -> bool:
    """Whether `path` is one sequence of numbered images, and not a card that also contains some photographs."""
    return path.is_dir() and bool(find_numbered_images(path)) and next(_find_videos(path, [], set()), None) is None


def find_clips(inputs: Sequence[Path], report: SkipReport, fps: float | None = None) -> list[CardClip]:
    """Return each usable recording in `inputs` once, and add every other clip to `report`. `fps` is `--fps`."""
    relative_paths = dict(islice(_find_candidates(inputs, report.warnings), MAX_CLIP_COUNT + 1))
    if len(relative_paths) > MAX_CLIP_COUNT:
        raise InputError(f"more than the limit of {MAX_CLIP_COUNT:,} clips; run one part at a time")
    directories = {path: parse_clip_name(path).root or path.parent for path in relative_paths}
    vehicles = {directory: get_vehicle(Path(directory).resolve()) for directory in set(directories.values())}
    paths_by_vehicle = defaultdict(list)
    for path, directory in directories.items():
        paths_by_vehicle[vehicles[directory], tuple(get_name_labels(path))].append(path)
    clips, skipped_cameras = [], Counter[str]()
    for (vehicle, _), paths in paths_by_vehicle.items():
        originals, has_three_channels = find_low_resolution_copies(paths), _has_three_channels(paths)
        for path in paths:
            channel = parse_clip_name(path).channel
            camera = channel or naming.parse_camera(relative_paths[path], has_three_channels)
            if path in originals:
                report.reasons[path] = f"a low-resolution copy of {originals[path].name.lower()}"
            elif not channel and camera not in naming.ROAD_CAMERAS:
                report.reasons[path] = f"from the {camera} camera"
                skipped_cameras[camera] += 1
            elif clip := _probe_clip(path, camera, vehicle, report, fps):
                clips.append(clip)
    for camera, clip_count in skipped_cameras.items():
        reason = "shows the same drive as the front camera" if camera == "telephoto" else "does not face the road"
        report.warnings.append(f"{clip_count} clips of the {camera} camera, which {reason}")
    return _remove_identical_copies(clips, report)


def _has_three_channels(paths: list[Path]) -> bool:
    """Whether one vehicle's `paths` include clips lettered B and C that start in the same minute, or have no time."""
    minutes = defaultdict(set)
    for path in paths:
        minutes[parse_clip_name(path).camera_code].add((parse_clock_s(path) or 0) // 60)
    return bool(minutes["b"] & minutes["c"])


def _remove_identical_copies(clips: list[CardClip], report: SkipReport) -> list[CardClip]:
    """Keep the copy from the vehicle directory with the most clips, which is the likeliest to have its GPS file."""
    clip_counts = Counter(clip.vehicles for clip in clips)
    originals: dict[str, CardClip] = {}
    for clip in sorted(clips, key=lambda clip: (-clip_counts[clip.vehicles], naming.is_protected(clip.path))):
        if (original := originals.setdefault(clip.content_id, clip)) is not clip:
            originals[clip.content_id] = replace(original, vehicles=original.vehicles + clip.vehicles)
            report.reasons[clip.path] = f"a copy of {original.path}"
    return list(originals.values())


def _find_candidates(inputs: Sequence[Path], warnings: list[str]) -> Iterator[tuple[Path, Path]]:
    """Yield each clip's path with the part of it that may name its camera: from the input directory on."""
    visited_directories: set[Path] = set()
    for input_path in inputs:
        if input_path.is_dir() and not is_image_directory(input_path):
            for path in _find_videos(input_path, warnings, visited_directories):
                yield path, input_path.resolve().name / path.relative_to(input_path)
        elif input_path.is_dir() or not (is_ignored_file(input_path) or input_path.suffix.lower() in SIDECAR_SUFFIXES):
            yield input_path, Path(input_path.parent.name, input_path.name)


def _find_videos(root: Path, warnings: list[str], visited_directories: set[Path]) -> Iterator[Path]:
    """Yield the videos under `root`. Symbolic links are followed, except to `visited_directories` and above `root`."""

    def add_warning(error: OSError) -> None:
        warnings.append(f"{error.filename}: cannot be listed: {error.strerror}")

    ancestors = set(root.resolve().parents)
    for directory, directory_names, file_names in os.walk(root, onerror=add_warning, followlinks=True):
        if (real_path := Path(directory).resolve()) in visited_directories or real_path in ancestors:
            directory_names.clear()
            continue
        visited_directories.add(real_path)
        output_names = RESULT_NAMES if has_results(real_path) else ()
        directory_names[:] = sorted(
            name for name in directory_names if name not in output_names and not naming.is_ignored_directory(name)
        )
        paths = [Path(directory, name) for name in sorted(file_names) if name not in output_names]
        yield from (path for path in paths if path.suffix.lower() in VIDEO_SUFFIXES and not is_ignored_file(path))


def _probe_clip(path: Path, camera: str, vehicle: str, report: SkipReport, fps: float | None) -> CardClip | None:
    try:
        with closing(open_recording(path, threads=1)) as recording:
            check_frame_rate(recording, fps)
            clip, mode = describe_recording(recording, None), naming.parse_mode(path)
            is_retimed = fps and clip.frame_count and (mode or not recording.has_valid_fps)
            duration_s = (clip.frame_count or 0) / (fps or 1) if is_retimed else clip.duration_s
            thumbnail = make_thumbnail(next(recording.read_images(clip.size))[1])
        byte_count = sum(file_path.stat().st_size for file_path in find_numbered_images(path) or [path])
        digest = compute_digest(path)
    except (InputError, OSError) as error:
        message = f"{path}: it cannot be read: {error.strerror}" if isinstance(error, OSError) else str(error)
        report.reasons[path] = message.removeprefix(f"{path}: ")
        report.warnings.append(message)
        return None
    card_clip = CardClip(path, camera, clip.size, byte_count, clip.clock_s, duration_s, digest, thumbnail, (vehicle,))
    return replace(card_clip, mode=mode, frame_count=clip.frame_count, is_recorder=parse_clip_name(path).is_recorder)
