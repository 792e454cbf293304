"""Write one sequence directory."""

from dataclasses import dataclass, field
from pathlib import Path

import av
import cv2
import numpy as np
import yaml


@dataclass
class SourceSequence:
    """Frames of a public sequence. `poses` is (N, 4, 4), camera to world; `camera` has camera file keys."""

    image_paths: list[Path]
    fps: int
    preset: str
    label_format: str | None = None
    label_rows: list[str] = field(default_factory=list)
    camera: dict[str, float] = field(default_factory=dict)
    poses: np.ndarray | None = None


def read_image(path: Path) -> np.ndarray:
    """Return the BGR image at `path`, cropped to the even width and height that 4:2:0 video requires."""
    image = cv2.imread(str(path))
    if image is None:
        raise ValueError(f"cannot read the image {path}")
    height, width = image.shape[:2]
    return np.ascontiguousarray(image[: height - height % 2, : width - width % 2])


def encode_video(sequence: SourceSequence, path: Path, image_size: list[int]) -> None:
    """Encode the images of `sequence` to `path` as H.264; `image_size` is width and height."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", rate=sequence.fps, options={"crf": "18"})
        stream.cctx.width, stream.cctx.height = image_size
        for image_path in sequence.image_paths:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(read_image(image_path), format="bgr24")))
        container.mux(stream.encode())


def write_sequence(sequence: SourceSequence, directory: Path, include_video: bool) -> None:
    """Write `sequence` to `directory`, with poses relative to its first frame."""
    height, width = read_image(sequence.image_paths[0]).shape[:2]
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "camera.yaml").write_text(yaml.safe_dump({"image_size": [width, height], **sequence.camera}))
    if sequence.label_format:
        (directory / "labels.txt").write_text("".join(f"{row}\n" for row in sequence.label_rows))
    if sequence.poses is not None:
        relative_poses = np.linalg.inv(sequence.poses[0]) @ sequence.poses
        np.savetxt(directory / "poses.txt", relative_poses[:, :3].reshape(-1, 12), fmt="%.6f")
    if include_video:
        encode_video(sequence, directory / "video.mp4", [width, height])
    metadata = {"frames": len(sequence.image_paths), "fps": sequence.fps, "labels": sequence.label_format}
    (directory / "sequence.yaml").write_text(yaml.safe_dump(metadata | {"preset": sequence.preset}))
