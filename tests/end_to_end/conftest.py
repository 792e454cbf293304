"""A rendered drive with ground truth, and the command line run in this process."""

import json
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from eventcone.cli import main
from eventcone_stages.geometry.camera import Camera
from eventcone_stages.geometry.camera_file import CameraFile, write_camera_file
from eventcone_stages.media.writer import VideoWriter
from eventcone_stages.output import formats
from eventcone_stages.synthetic import Actor, Route, Scene, pinhole


@pytest.fixture(scope="session")
def drive(tmp_path_factory):
    """Three seconds at 10 m/s behind a car that keeps 12 m ahead."""
    directory = tmp_path_factory.mktemp("drive")
    camera, lead_car = Camera(pinhole((512, 288)), 1.4), Actor("car", Route.straight((0.5, 12), 0, 10))
    scene = Scene(camera, Route.straight((0, 0), 0, 10), [lead_car], frames=30)
    frames, images = range(scene.frames), [scene.render(index).bgr for index in range(scene.frames)]

    def write_video(path, first=0, end=None):
        path.parent.mkdir(parents=True, exist_ok=True)
        with VideoWriter(path, camera.lens.image_size, scene.fps, crf=18, preset="ultrafast") as writer:
            for image in images[first:end]:
                writer.write(image)
        return path

    write_camera_file(directory / "camera.yaml", CameraFile().with_camera(camera))
    lines = [formats.format_detection_lines(scene.detections(index)) for index in frames]
    (directory / "detections.csv").write_text(formats.DETECTIONS_HEADER + "".join(lines))
    (directory / "poses.txt").write_text("".join(formats.format_pose_line(scene.track_frame(index)) for index in frames))
    recorded = {
        "camera": directory / "camera.yaml",
        "detections": directory / "detections.csv",
        "poses": directory / "poses.txt",
    }
    flags = [part for name, path in recorded.items() for part in (f"--{name}", path)]
    video = write_video(directory / "drive.mp4")
    return SimpleNamespace(images=images, write_video=write_video, video=video, recorded=recorded, flags=flags, **recorded)


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    """An empty working directory."""
    (directory := tmp_path / "here").mkdir()
    monkeypatch.chdir(directory)
    return directory


@pytest.fixture
def run_cli(working_directory, monkeypatch, capfd):
    def invoke_main(*arguments):
        monkeypatch.setattr(sys, "argv", ["eventcone", *map(str, arguments)])
        with pytest.raises(SystemExit) as exc_info:
            main()
        out, err = capfd.readouterr()
        return SimpleNamespace(status=exc_info.value.code, out=out, err=err)

    return invoke_main


@pytest.fixture
def read_results():
    def read_files(directory):
        lines = (directory / "tracks.jsonl").read_text().splitlines()
        return json.loads((directory / "summary.json").read_text()), [json.loads(line) for line in lines]

    return read_files


SITE_CONFIG = """\
stages:
  frame:      {use: video}
  gate:       {use: fake_stages:BlockingStage, in: frame, folder: ., match: "1200"}
  pose:       {use: fixed_pose, in: frame}
  ground:     {use: fixed_ground, in: pose}
  detections: {use: fake_stages:MovingBoxDetector, in: frame}
  objects:    {use: lift_3d, in: [frame, detections, pose, ground]}
  tracks:     {use: event_cone_tracker, in: objects}
  files:      {use: track_files, in: [detections, tracks]}
  events:     {use: site_events, in: tracks, lines: {door: {points: [[0.32, 0.5], [0.32, 0.9]]}}}
  log:        {use: event_log, in: [frame, detections, tracks, events]}
"""


@pytest.fixture
def site(working_directory):
    (working_directory / "fake_stages.py").write_text(Path(__file__).with_name("fake_stages.py").read_text())
    (working_directory / "site.yaml").write_text(SITE_CONFIG)
    (working_directory / "bare.yaml").write_text("".join(SITE_CONFIG.splitlines(keepends=True)[:3]) + "max_in_flight: 2")


@pytest.fixture
def card(drive, working_directory, site):
    """A morning trip in two overlapping clips from each of two cameras, a noon trip, and invalid files."""
    movie_directory = working_directory / "card/DCIM/Movie"
    for camera in "FR":
        drive.write_video(movie_directory / f"2030_0131_080000_001{camera}.MP4", 0, 20)
        drive.write_video(movie_directory / f"2030_0131_080001_002{camera}.MP4", 10)
    drive.write_video(movie_directory / "2030_0131_120000_003F.MP4")
    (movie_directory / "2030_0131_130000_004F.MP4").write_bytes(bytes(5000))
    for ignored_name in ("._2030_0131_080000_001F.MP4", "2030_0131_080000_001F.LRV", "../../.Trashes/old.mp4", "../../1.JPG"):
        (movie_directory / ignored_name).parent.mkdir(exist_ok=True)
        (movie_directory / ignored_name).write_text("litter")
    return working_directory / "card"
