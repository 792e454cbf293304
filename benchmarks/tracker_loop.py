"""Measure the CPU time of `Tracker.update()` on the sample videos, with the built-in detector and with given boxes.

python benchmarks/tracker_loop.py
"""

import time
from pathlib import Path

import numpy as np

import eventcone
from eventcone_stages.sources.video.reader import read_frames

SAMPLE_DIRECTORY = Path(__file__).parents[1] / "sample_videos"


def main() -> None:
    """Print a row for each preset and kind of detections. The boxes of the first pass are the input of the second."""
    for name, config in (("campus", "surveillance"), ("drive", "dashcam")):
        frames = [(frame.picture.bgr(), frame.stamp.time_s) for frame in read_frames(SAMPLE_DIRECTORY / f"{name}.mp4")]
        detections: list[dict[str, np.ndarray]] = [{} for _ in frames]
        for description in ("built-in detector", "own detections"):
            tracker, seconds = eventcone.Tracker(config), []
            for index, (image, time_s) in enumerate(frames):
                start_s = time.process_time()
                tracks = tracker.update(image, time_s, **detections[index])
                seconds.append(time.process_time() - start_s)
                detections[index] = {"boxes": tracks.boxes, "scores": tracks.scores, "labels": tracks.labels}
            print(
                f"{name} {image.shape[1]}x{image.shape[0]}, {config}, {description}: first call {seconds[0]:.1f} s, "
                f"then median {1000 * np.median(seconds[1:]):.1f} ms and mean {1000 * np.mean(seconds[1:]):.1f} ms of CPU"
            )


if __name__ == "__main__":
    main()
