"""Count line crossings on pets09-s2l1 with a camera that moves or is slow, against a still camera at the full rate.

    python benchmarks/moving_cameras.py DATA [CASE ...]

The moving views are windows into the video, so their true motion is known. No option is given except the lines.
"""

import argparse
import tempfile
from collections.abc import Callable
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
from crossings import FPS, LINES, SIZE, Crossing, count_matches

import eventcone
from eventcone_stages.geometry.homography import make_grid, transform_points
from eventcone_stages.log.reader import Log, Query
from eventcone_stages.log.track_store import scenes
from eventcone_stages.media.writer import VideoWriter
from eventcone_stages.sources.video.reader import read_frames

WINDOW_SIZE, WINDOW_DURATION_S = (512, 384), 60
Window = tuple[float, float, float, float]
"""The centre's x and y in the video, the zoom, and the roll in degrees."""
FIRST_WINDOW = (500, 288, 1, 0)
MOTIONS: dict[str, Callable[[float], Window]] = {
    "still": lambda time_s: FIRST_WINDOW,
    "knock": lambda time_s: (460, 310, 1, 4) if time_s > 20 else FIRST_WINDOW,
    "pan": lambda time_s: (500 - 45 * (1 - np.cos(time_s / 2)), 288, 1, 0),
    "zoom": lambda time_s: (500, 288, np.interp(time_s, (10, 20, 40, 45), (1, 1.3, 1.3, 1)), 0),
    "away": lambda time_s: (np.interp(time_s, (15, 17, 30, 32), (500, 256, 256, 500)), 288, 1, 0),
}
FRAME_STEPS = {"7-fps": 1, "1-fps": 7, "0.5-fps": 14}
"""These cases use the whole image and the whole video."""


def make_warp(window: Window) -> np.ndarray:
    """Return the (3, 3) transform from the video's pixels to those of `window`."""
    x, y, zoom, roll_deg = window
    warp = np.vstack([cv2.getRotationMatrix2D((x, y), roll_deg, zoom), (0, 0, 1)])
    warp[:2, 2] += np.divide(WINDOW_SIZE, 2) - (x, y)
    return warp


def write_case(case: str, source: Path, path: Path) -> None:
    """Write the video of `case` to `path`."""
    motion, step = MOTIONS.get(case), FRAME_STEPS.get(case, 1)
    with VideoWriter(path, WINDOW_SIZE if motion else SIZE, FPS / step, crf=20, preset="veryfast") as writer:
        for frame in islice(read_frames(source), 0, WINDOW_DURATION_S * FPS if motion else None, step):
            image, time_s = frame.picture.bgr(), frame.stamp.time_s
            writer.write(cv2.warpAffine(image, make_warp(motion(time_s))[:2], WINDOW_SIZE) if motion else image, time_s)


def measure_view_errors(log: Log, motion: Callable[[float], Window]) -> list[float]:
    """Return each sample's largest error in pixels of the position of a point in the first view."""
    grid, errors_px = make_grid(WINDOW_SIZE), []
    for sample in scenes(log, log.list_streams()[0]["name"]):
        expected = transform_points(make_warp(motion(sample.stamp.time_s)) @ np.linalg.inv(make_warp(FIRST_WINDOW)), grid)
        errors_px.append(np.hypot(*((sample.view.to_image(grid) if sample.view else grid) - expected).T).max())
    return errors_px


def main() -> None:
    """Print a row for each case."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("cases", nargs="*", choices=[*MOTIONS, *FRAME_STEPS], help="with a control first; by default, all")
    args = parser.parse_args()
    control: list[Crossing] = []
    for case in args.cases or [*MOTIONS, *FRAME_STEPS]:
        with tempfile.TemporaryDirectory() as directory:
            write_case(case, args.data / "video/pets09-s2l1/video.mp4", video := Path(directory, "video.mp4"))
            settings = {"events.lines": LINES, "log.clips": "none", "log.snapshots": "none"}
            summary = eventcone.run(video, out=Path(directory, "out"), preview=False, settings=settings)
            with Log(summary["out"]) as log:
                crossings = [(e["zone"], e["direction"], e["time_s"]) for e in log.events(Query(types=["crossed"]))]
                intervals = log.db.execute("SELECT zone, start_s, end_s FROM watched WHERE zone != ''").fetchall()
                errors_px = measure_view_errors(log, MOTIONS[case]) if case in MOTIONS else [0.0]
        control = crossings if case in ("still", "7-fps") else control
        actual, expected = (
            [row for row in rows if any(row[0] == zone and start_s <= row[2] < end_s for zone, start_s, end_s in intervals)]
            for rows in (crossings, control)
        )
        observed_s = sum(end_s - start_s for _, start_s, end_s in intervals) / len(LINES)
        print(
            f"{case}: {summary['config']}; {observed_s:.0f} s observed, with {len(actual)} crossings "
            f"({len(crossings)} in all), control {len(expected)}, {count_matches(actual, expected)} matched; "
            f"{summary['tracks_by_class'].get('pedestrian')} people; view error median {np.median(errors_px):.1f} px, "
            f"max {np.max(errors_px):.1f} px; height {summary['camera']['height']['value']:.1f} m; "
            f"pose {1000 * summary['stages']['pose']['cpu_seconds'] / summary['frames']:.1f} ms a frame",
            flush=True,
        )


if __name__ == "__main__":
    main()
