"""Read MOTChallenge training sequences."""

from pathlib import Path

from .layout import SourceSequence

MOT15_FPS = {"ETH-Sunnyday": 14, "PETS09-S2L1": 7, "TUD-Stadtmitte": 25}
MOT17_FPS = 30
MOVING_CAMERAS = {"ETH-Sunnyday"}


def read_mot_sequence(directory: Path, frame_indices: range, label_format: str, fps: int) -> SourceSequence:
    """Read the 0-based `frame_indices` of `directory`, and renumber their labels from frame 1."""
    label_rows = []
    for line in (directory / "gt/gt.txt").read_text().split():
        frame_number, fields = line.split(",", 1)
        if int(frame_number) - 1 in frame_indices:
            label_rows.append(f"{int(frame_number) - frame_indices.start},{fields}")
    image_paths = [directory / f"img1/{index + 1:06}.jpg" for index in frame_indices]
    preset = "dashcam" if directory.name in MOVING_CAMERAS else "surveillance"
    return SourceSequence(image_paths, fps, preset, label_format, label_rows)


def read_mot15_sequence(root: Path, name: str, frame_indices: range) -> SourceSequence:
    """Read the MOT15 sequence `root`/train/`name`."""
    return read_mot_sequence(root / "train" / name, frame_indices, "mot15", MOT15_FPS[name])


def read_mot17_sequence(root: Path, name: str, frame_indices: range) -> SourceSequence:
    """Read the MOT17 sequence `root`/train/`name`."""
    return read_mot_sequence(root / "train" / name, frame_indices, "mot17", MOT17_FPS)
