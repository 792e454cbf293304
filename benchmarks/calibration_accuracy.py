"""Self-calibration of fixed cameras with no camera file, and its error where the ground truth is known.

python benchmarks/calibration_accuracy.py DATA [--only pets09-s2l1,junction] [--detections-from DIR] [--no-pictures]
"""

import argparse
from pathlib import Path

import numpy as np
import yaml

import eventcone
from eventcone_stages.calibration.grid_image import describe_camera
from eventcone_stages.geometry.boxes import compute_iou_matrix, get_bottom_centers
from eventcone_stages.geometry.camera import Camera
from eventcone_stages.geometry.camera_file import read_camera_file
from eventcone_stages.messages import TrackFrame

SEQUENCES = ("pets09-s2l1", "tud-stadtmitte", "mot17-09")
CLIPS = ("junction", "highway-fixed")
SPAN_S = 1.0
"""A true speed is measured from this long before a frame to this long after."""
WALKING_MPS = 0.5


def compute_true_speeds(directory: Path, ground_truth: Camera, fps: float) -> dict[int, np.ndarray]:
    """By frame, (N, 5) the labelled boxes of people who walk, and their speeds by the true camera."""
    labels, span = np.loadtxt(directory / "labels.txt", delimiter=","), round(SPAN_S * fps)
    walks: dict[int, list[np.ndarray]] = {}
    for person in np.unique(labels[:, 1]):
        rows = labels[labels[:, 1] == person]
        boxes = np.c_[rows[:, 2:4], rows[:, 2:4] + rows[:, 4:6]]
        positions = ground_truth.project_to_ground(get_bottom_centers(boxes))
        seconds = (rows[2 * span :, 0] - rows[: -2 * span, 0]) / fps
        speeds = np.linalg.norm(positions[2 * span :] - positions[: -2 * span], axis=1) / seconds
        for frame, box, speed in zip(rows[span:-span, 0], boxes[span:-span], speeds, strict=True):
            if speed > WALKING_MPS:
                walks.setdefault(int(frame) - 1, []).append(np.r_[box, speed])
    return {frame: np.array(rows) for frame, rows in walks.items()}


def print_errors(frames: list[TrackFrame], directory: Path, fps: float) -> None:
    """Print the errors of the first and last camera, and of walking speeds."""
    truth = read_camera_file(directory / "true-camera.yaml").to_camera(frames[0].pose.camera.lens.image_size, "fixed")
    for when, camera in (("first", frames[0].pose.camera), ("last", frames[-1].pose.camera)):
        height, focal = camera.height_m / truth.height_m - 1, camera.lens.fy / truth.lens.fy - 1
        pitch, roll = camera.pitch_deg - truth.pitch_deg, camera.roll_deg - truth.roll_deg
        print(f"  {when} frame: height {height:+.1%}, pitch {pitch:+.1f}°, roll {roll:+.1f}°, focal {focal:+.1%}")
    walks, pairs = compute_true_speeds(directory, truth, fps), []
    for frame in frames:
        if (walk := walks.get(frame.stamp.index)) is not None:
            actual, expected = np.nonzero(compute_iou_matrix(frame.boxes, walk[:, :4]) > 0.5)
            pairs += np.c_[frame.speed_mps[actual], frame.speed_sigma_mps[actual], walk[expected, 4]].tolist()
    speed, sigma, ground_truth = np.array([pair for pair in pairs if np.isfinite(pair).all()]).T
    bias, error = speed.mean() / ground_truth.mean() - 1, np.median(np.abs(speed / ground_truth - 1))
    covered = np.mean(np.abs(speed - ground_truth) < 2 * sigma)
    print(f"  walking speeds: mean {bias:+.1%}; one reading {error:.1%} (median), within two sigma {covered:.0%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", default=",".join(SEQUENCES + CLIPS))
    parser.add_argument("--detections-from", type=Path, help="a directory of NAME.csv, in place of the detector")
    parser.add_argument("--no-pictures", action="store_true", help="use only those detections")
    args = parser.parse_args()
    for name in args.only.split(","):
        directory = args.data / "video" / name
        video, options = args.data / "clips" / f"{name}.mp4", {}
        if name not in CLIPS:
            video, fps = directory / "video.mp4", yaml.safe_load((directory / "sequence.yaml").read_text())["fps"]
            options = {"fps": fps, "camera": directory / "camera.yaml"} if args.no_pictures else {}
        if args.detections_from:
            options["detections"] = args.detections_from / f"{name}.csv"
        frames = list(eventcone.track(None if args.no_pictures else video, config="surveillance", **options))
        speeds = 3.6 * np.concatenate([frame.speed_mps[frame.speed_mps > WALKING_MPS] for frame in frames])
        print(f"{name}: " + "; ".join(describe_camera(frames[-1].pose.camera)))
        print(f"  plane known on {np.mean([frame.ground.known for frame in frames]):.0%} of frames", end="; ")
        print(f"{sum(frame.pose.cut for frame in frames)} knocks; median moving speed {np.median(speeds):.1f} km/h")
        if (directory / "true-camera.yaml").exists():
            print_errors(frames, directory, fps)


if __name__ == "__main__":
    main()
