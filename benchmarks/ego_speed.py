"""Own speed on consumer dashcam clips, run with no options, against per-frame bounds.

    python benchmarks/ego_speed.py DATA/field

A clip is a directory with `video.mp4` and `ego-speed.csv`, whose columns include frame, min_mps and max_mps. Only frames
with a minimum of at least 3 m/s count. The error is the distance outside the bounds, as a fraction of the minimum.
"""

import argparse
import csv
from pathlib import Path

import numpy as np

import eventcone

MIN_SPEED_MPS = 3.0


def score_clip(directory: Path) -> str:
    """Return the table row of the clip in `directory`."""
    with (directory / "ego-speed.csv").open(newline="") as file:
        bounds = {int(row["frame"]): (float(row["min_mps"]), float(row["max_mps"])) for row in csv.DictReader(file)}
    bounds = {index: pair for index, pair in bounds.items() if pair[0] >= MIN_SPEED_MPS}
    rows, parked = [], []
    for frame in eventcone.track(directory / "video.mp4"):
        parked += frame.parked.tolist()
        if frame.pose.has_speed and frame.stamp.index in bounds:
            rows.append((abs(frame.pose.speed_mps), frame.pose.speed_sigma_mps, *bounds[frame.stamp.index]))
    speeds, sigmas, minima, maxima = np.reshape(rows, (-1, 4)).T
    errors = np.abs(speeds - speeds.clip(minima, maxima))
    fractions = (
        len(rows) / len(bounds),
        np.mean(errors / minima),
        np.median(sigmas / np.maximum(speeds, 1e-9)),
        np.median(sigmas / minima),
        np.sum(errors > 3 * sigmas) / len(bounds),
        np.mean(parked or [0]),
    )
    return " | ".join([directory.name, *(f"{fraction:.1%}" for fraction in fractions)])


def main() -> None:
    """Print a row for each clip."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    print("clip | known | error | sigma / estimate | sigma / minimum | beyond 3 sigma | parked")
    for path in sorted(parser.parse_args().data.glob("*/ego-speed.csv")):
        print(score_clip(path.parent), flush=True)


if __name__ == "__main__":
    main()
