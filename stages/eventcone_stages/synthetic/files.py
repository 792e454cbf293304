"""Writes a scene as a video, and its ground truth in the formats that a run reads and writes."""

from pathlib import Path

import numpy as np

from eventcone_stages.geometry.camera_file import CameraFile, write_camera_file
from eventcone_stages.media.writer import VideoWriter
from eventcone_stages.messages import TrackFrame
from eventcone_stages.output import formats
from eventcone_stages.synthetic.scene import Scene

MIN_VISIBLE = 0.2
"""An actor is in a frame's ground truth if its visible pixels cover this fraction of its box."""


def write_video(scene: Scene, path: Path, crf: int = 21, preset: str = "veryfast") -> list[TrackFrame]:
    """Render `scene` to the H.264 file `path` with the encoder's `crf` and `preset`.

    Returns the visible tracks of each frame, with the boxes of the rendered meshes.
    """
    ground_truth = []
    with VideoWriter(path, scene.camera.lens.image_size, scene.fps, crf, preset) as writer:
        for index in range(scene.frames):
            rendering = scene.render(index)
            writer.write(rendering.bgr)
            ground_truth.append(rendering.tracks.take(np.mean(rendering.compute_masks(), axis=(1, 2)) >= MIN_VISIBLE))
    return ground_truth


def write_truth(scene: Scene, stem: Path, frames: list[TrackFrame] | None = None) -> None:
    """Write `stem` + .camera.yaml, .poses.txt and .tracks.jsonl; `frames` defaults to `scene.track_frame`."""
    frames = frames or [scene.track_frame(index) for index in range(scene.frames)]
    camera_file = CameraFile(mount="vehicle" if scene.route else "fixed").with_camera(scene.camera)
    no_sigmas = dict.fromkeys(("focal_sigma", "height_sigma_m", "pitch_sigma_deg", "roll_sigma_deg"))
    write_camera_file(Path(f"{stem}.camera.yaml"), camera_file.model_copy(update=no_sigmas | {"origins": {}}))
    Path(f"{stem}.poses.txt").write_text("".join(map(formats.format_pose_line, frames)), "utf-8")
    Path(f"{stem}.tracks.jsonl").write_text("".join(map(formats.format_json_lines, frames)), "utf-8")
