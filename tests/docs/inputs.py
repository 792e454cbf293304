"""Small rendered inputs, under the names that the pages use."""

import json
import shutil
from pathlib import Path

import cv2
import numpy as np

from eventcone_stages.geometry.camera import Camera
from eventcone_stages.synthetic import Actor, Route, Scene, pinhole
from eventcone_stages.synthetic.files import write_truth, write_video
from release.cli_helpers import run_cli

IMAGE_SIZE = (320, 180)
DRIVE_FRAME_COUNT, GATE_FRAME_COUNT, CLIP_FRAME_COUNT = 20, 20, 4
LEAD_RANGE_M = 9
"""Of the car that the drive follows at 12 m/s, which is a short headway."""
GATE_RULES = """\
    lines:
      gate: {points: [[0.2, 0.6], [0.8, 0.6]], directions: [in, out]}
    zones:
      far: {points: [[0, 0.1], [1, 0.1], [1, 0.5], [0, 0.5]]}
      near: {points: [[0, 0.6], [1, 0.6], [1, 1], [0, 1]]}
"""


def make_drive(frame_count):
    lead = Actor("car", Route.straight((0, LEAD_RANGE_M), 0, 12), colour=(40, 40, 170))
    return Scene(Camera(pinhole(IMAGE_SIZE, 70), 1.4), Route.straight((0, 0), 0, 12), [lead], frame_count, fps=6)


def make_gate_scene():
    """A car comes down the image at 36 km/h, across the line `gate`, just behind a crossing pedestrian."""
    car = Actor("car", Route.straight((0, 34), 180, 10), colour=(40, 40, 170))
    pedestrian = Actor("pedestrian", Route.straight((-0.9, 12), 90, 1.4))
    camera = Camera(pinhole(IMAGE_SIZE, 60), height_m=4.5, pitch_deg=18)
    return Scene(camera, actors=[car, pedestrian], frames=GATE_FRAME_COUNT, fps=6)


def write_detections(scene, path):
    rows = ["frame,class,x1,y1,x2,y2,score"]
    for index in range(scene.frames):
        detections = scene.detections(index)
        for label, box in zip(detections.labels, detections.boxes, strict=True):
            rows.append(",".join(map(str, [index, label, *box.round(2), 0.9])))
    path.write_text("\n".join(rows) + "\n")


def write_gpx(path):
    """Five seconds northwards at 12 m/s. Its scale makes the drive's headway certain enough for an incident."""
    points = "".join(
        f'<trkpt lat="{52.52 + second * 12 / 111_280:.7f}" lon="13.4"><time>2026-05-01T06:00:0{second}Z</time></trkpt>'
        for second in range(6)
    )
    path.write_text(f"<gpx><trk><trkseg>{points}</trkseg></trk></gpx>")


def write_training_set(directory):
    """Images and masks of a rendered car, which stands in for the pages' forklift."""
    for name in ("images", "masks"):
        (directory / name).mkdir(parents=True)
    for seed in range(6):
        car = Actor("car", Route.standing((seed % 3 / 2 - 0.5, 7), 0), colour=(20, 170, 230))
        rendering = Scene(Camera(pinhole((128, 96), 35), 1.4, 5), actors=[car], frames=1, seed=seed).render(0)
        cv2.imwrite(str(directory / f"images/{seed}.png"), rendering.bgr)
        cv2.imwrite(str(directory / f"masks/{seed}.png"), np.uint8(255 * (rendering.ids == 1)))


def add_gate_rules(config_path):
    """Edit a copy of the surveillance preset as the pages ask the reader to."""
    before, stage_line, after = config_path.read_text().partition("    use: site_events\n")
    assert stage_line, f"{config_path} has no site_events stage in block style"
    config_path.write_text(before + stage_line + GATE_RULES + after)


def write_inputs(directory):
    """Write every input that an example names, and `OUT`, the output directory of a run of `gate.mp4`."""
    drive, gate = make_drive(DRIVE_FRAME_COUNT), make_gate_scene()
    for name, scene in (("drive", drive), ("gate", gate)):
        write_video(scene, directory / f"{name}.mp4")
        write_truth(scene, directory / name)
    write_gpx(directory / "drive.gpx")
    write_detections(drive, directory / "detections.csv")
    write_detections(gate, directory / "gate.detections.csv")
    write_training_set(directory / "forklifts")
    cv2.imwrite(str(directory / "street.jpg"), drive.render(0).bgr)
    write_video(make_drive(CLIP_FRAME_COUNT), directory / "clip.mp4")
    for source, target in [
        ("drive.mp4", "sample_videos/drive.mp4"),
        ("gate.mp4", "sample_videos/campus.mp4"),
        ("drive.camera.yaml", "camera.yaml"),
        ("drive.poses.txt", "poses.txt"),
        ("gate.camera.yaml", "gate-camera.yaml"),
        ("clip.mp4", "media/card/DCIM/2030_0131_142530_001F.MP4"),
        ("drive.mp4", "mnt/fleet/archive/van-1/2030_0131_142530_001F.MP4"),
    ]:
        (directory / target).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(directory / source, directory / target)
    rear_camera = Camera(pinhole(IMAGE_SIZE, 70), 1.4, yaw_deg=180)
    rear = Scene(rear_camera, Route.straight((0, 0), 0, 12), frames=CLIP_FRAME_COUNT, fps=6)
    write_video(rear, directory / "media/card/DCIM/2030_0131_142530_001R.MP4")

    run_cli("init", "surveillance", directory / "gate.yaml")
    add_gate_rules(directory / "gate.yaml")
    files = {"--config": "gate.yaml", "--camera": "gate-camera.yaml", "--detections": "gate.detections.csv"}
    options = [argument for flag, name in files.items() for argument in (flag, directory / name)]
    options += ["--set", "frame.start_time=2026-05-01T07:30:00", "--time-zone", "Europe/Berlin"]
    run_cli("run", directory / "gate.mp4", *options, "--out", directory / "OUT")


def read_summary(directory):
    return json.loads(Path(directory, "summary.json").read_text())


def read_tracks(directory):
    return [json.loads(line) for line in Path(directory, "tracks.jsonl").read_text().splitlines()]
