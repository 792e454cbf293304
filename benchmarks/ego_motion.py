"""Ego-motion and the ground plane against KITTI's poses and labels: time, errors, and how often two sigmas cover them.

    python benchmarks/ego_motion.py DATA/video

Each sequence with `poses.txt` runs with its camera file, and then without one from a narrow and from a wide guess at
the lens. `--repeat N` also drives the first sequence N times over, to show that time and memory stay flat.
"""

import argparse
import resource
import time
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

import cv2
import numpy as np

from eventcone_stages.contract import Run
from eventcone_stages.detection.ism.stage import IsmDetector
from eventcone_stages.geometry.camera_file import CameraFile, read_camera_file
from eventcone_stages.ground.stage import RoadPlane
from eventcone_stages.lifting.stage import Lift3d
from eventcone_stages.messages import Detections, GroundPlane, Objects, Pose
from eventcone_stages.sfm.stage import StructureFromMotion
from eventcone_stages.sources.video.reader import read_frames

GUESSES_DEG = (60.0, 105.0)
WARM_UP = 10
"""Frames that are left out of the time: compiled code is loaded during them."""
Step = tuple[Pose, GroundPlane, float]


def run_stages(video: Path, detections: list[Detections], camera: CameraFile, laps: int = 1) -> Iterator[Step]:
    """Each frame's pose and plane, and the CPU seconds that the two stages took, shrinking the image included."""
    motion, ground, lift = StructureFromMotion(), RoadPlane(), Lift3d(colours=False)
    for stage in (motion, ground, lift):
        stage.open(Run(camera=camera))
    previous: list[Objects | None] = [None, None]
    start_s = 0.0
    for _ in range(laps):
        for frame, actual in zip(read_frames(video), detections, strict=True):
            frame = replace(frame, stamp=replace(frame.stamp, time_s=start_s + frame.stamp.time_s))
            began = time.thread_time()
            pose = motion.process(frame, previous[0])
            plane = ground.process(pose, previous[0])
            seconds = time.thread_time() - began
            previous = [previous[1], lift.process(frame, actual, pose, plane)]
            yield pose, plane, seconds
        start_s = frame.stamp.time_s + 0.1


def format_speed_errors(sequence: Path, poses: list[Pose]) -> str:
    """The true speed is taken over six frames, because the recorded positions jitter."""
    positions = np.loadtxt(sequence / "poses.txt")[:, 3::4]
    times_s = np.array([pose.stamp.time_s for pose in poses])
    ground_truth = np.linalg.norm(positions[6:] - positions[:-6], axis=1) / (times_s[6:] - times_s[:-6])
    speeds, sigmas = np.array([(abs(pose.speed_mps), pose.speed_sigma_mps) for pose in poses[3:-3]]).T
    errors = np.abs(speeds - ground_truth)
    return f"speed off by {3.6 * errors.mean():.1f} km/h, {np.mean(errors < 2 * sigmas):.0%} within 2 sigma"


def format_plane_errors(sequence: Path, planes: list[GroundPlane]) -> str:
    """How far above or below the plane the labelled cars and pedestrians within 50 m stand."""
    labels, residuals = sequence / "labels.txt", []
    for row in map(str.split, labels.read_text().splitlines() if labels.exists() else []):
        foot, camera = np.array(row[13:16], float), planes[int(row[0])].camera
        if row[2] in ("Car", "Pedestrian") and foot[2] < 50:
            tilts = np.radians([camera.roll_sigma_deg, camera.pitch_sigma_deg]) * foot[::2]
            residuals.append(
                (abs(camera.ground_normal @ foot - camera.height_m), np.linalg.norm([camera.height_sigma_m, *tilts]))
            )
    if not residuals:
        return "no labels"
    errors, sigmas = np.transpose(residuals)
    return f"plane off by {errors.mean():.2f} m, {np.mean(errors < 2 * sigmas):.0%} within 2 sigma"


def print_sequence_errors(sequence: Path, detections: list[Detections]) -> None:
    """Print the lines for one sequence."""
    video, provided = sequence / "video.mp4", read_camera_file(sequence / "camera.yaml")
    poses, planes, seconds = zip(*run_stages(video, detections, provided), strict=True)
    parts = (format_speed_errors(sequence, list(poses)), format_plane_errors(sequence, list(planes)))
    print(f"{sequence.name}: {1000 * np.mean(seconds[WARM_UP:]):.1f} ms a frame; {'; '.join(parts)}")
    for fov_deg in GUESSES_DEG:
        guess = CameraFile(fov_deg=fov_deg, origins={"focal": "assumed"})
        guessed = [pose for pose, _, _ in run_stages(video, detections, guess)]
        actual, ground_truth = guessed[-1].camera, poses[0].camera
        focal = f"{actual.lens.fx / ground_truth.lens.fx - 1:+.0%} (sigma {actual.focal_sigma:.0%})"
        true_m = ground_truth.height_m
        height = f"{actual.height_m / true_m - 1:+.0%} (sigma {actual.height_sigma_m / true_m:.0%})"
        print(f"  from {fov_deg:.0f} degrees: focal length {focal}, height {height}; {format_speed_errors(sequence, guessed)}")


def run_soak_test(video: Path, detections: list[Detections], laps: int) -> None:
    """Print the time and peak memory of each lap."""
    steps = run_stages(video, detections, CameraFile(), laps)
    for lap in range(laps):
        seconds = [step[2] for step in islice(steps, len(detections))]
        peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(f"lap {lap + 1}: {1000 * np.mean(seconds):.1f} ms a frame, peak memory {peak_mb:.0f} MB")


def main() -> None:
    """Run the detector once on each sequence, and the two stages on its boxes."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="a directory of sequences")
    parser.add_argument("--repeat", type=int, default=0, metavar="N", help="laps of the first sequence")
    args, detector = parser.parse_args(), IsmDetector()
    detector.open(Run())
    cv2.setNumThreads(1)
    for number, sequence in enumerate(sorted(path.parent for path in args.data.glob("*/poses.txt"))):
        detections = [detector.process(frame) for frame in read_frames(sequence / "video.mp4")]
        print_sequence_errors(sequence, detections)
        if number == 0:
            run_soak_test(sequence / "video.mp4", detections, args.repeat)


if __name__ == "__main__":
    main()
