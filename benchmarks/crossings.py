"""Compare the crossings of three lines on pets09-s2l1 with those of its labelled boxes.

    python benchmarks/crossings.py DATA [--detections FILE] [--out DIR]

The labels are counted twice: by the same rule as the tracks, and with no dead band, as every step over a line.
"""

import argparse
import tempfile
from collections import Counter
from itertools import pairwise
from pathlib import Path

import numpy as np

import eventcone
from eventcone_stages.contract import Run
from eventcone_stages.events.samples import EgoState, TrackSample, TrackState
from eventcone_stages.events.shapes import compute_crossing
from eventcone_stages.events.stage import SiteEvents
from eventcone_stages.log.reader import Log, Query
from eventcone_stages.messages import Stamp

SIZE, FPS = (768, 576), 7
LINES = {
    "upright": {"points": [[0.5, 0.2], [0.5, 0.95]], "classes": ["pedestrian"]},
    "level": {"points": [[0.1, 0.5], [0.95, 0.5]], "classes": ["pedestrian"]},
    "slanting": {"points": [[0.6, 0.25], [0.9, 0.75]], "classes": ["pedestrian"]},
}
Crossing = tuple[str, str, float]
"""Line, direction and time."""


def count_label_crossings(labels: np.ndarray) -> list[Crossing]:
    """Rows are MOTChallenge's: frame, id, left, top, width, height."""
    scenes = []
    for index in range(int(labels[:, 0].max())):
        rows = labels[labels[:, 0] == index + 1].tolist()
        states = [TrackState(int(k), "pedestrian", x, y, x + w, y + h, 1, *[np.nan] * 11, 0, 1) for _, k, x, y, w, h in rows]
        scenes.append(
            TrackSample(Stamp(index, index / FPS), SIZE, EgoState(0, 0, 0, 0, 0, 0, "fixed"), False, False, (*states,), ())
        )
    rules = SiteEvents(lines=LINES)
    rules.open(Run())
    actual = rules.evaluate_samples(scenes).events + rules.finish().events
    return [(event.zone, event.direction, event.stamp.time_s) for event in actual if event.type == "crossed"]


def count_raw_crossings(labels: np.ndarray, name: str) -> int:
    """How often a labelled box's foot point steps over a line."""
    ends = [complex(x * SIZE[0], y * SIZE[1]) for x, y in LINES[name]["points"]]
    feet = labels[:, 2] + labels[:, 4] / 2 + 1j * (labels[:, 3] + labels[:, 5])
    paths = (feet[labels[:, 1] == track].tolist() for track in np.unique(labels[:, 1]))
    return sum(abs(compute_crossing(*ends, *step)) for path in paths for step in pairwise(path))


def count_matches(actual: list[Crossing], ground_truth: list[Crossing]) -> int:
    """How many have a true crossing of their own, in the same direction and within two seconds."""
    unmatched = sorted(ground_truth)
    for line, direction, time_s in sorted(actual):
        if partner := next((t for t in unmatched if t[:2] == (line, direction) and abs(t[2] - time_s) <= 2), None):
            unmatched.remove(partner)
    return len(ground_truth) - len(unmatched)


def main() -> None:
    """Print a row for each line."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--detections", type=Path, help="skip the detector")
    parser.add_argument("--out", type=Path, help="keep the results in this new directory")
    args = parser.parse_args()
    sequence = args.data / "video" / "pets09-s2l1"
    options = {"config": "surveillance", "settings": {"events.lines": LINES}, "detections": args.detections}
    with tempfile.TemporaryDirectory() as temporary_directory:
        eventcone.run(sequence / "video.mp4", out=args.out or temporary_directory, preview=False, **options)
        with Log(args.out or temporary_directory) as log:
            actual = [(e["zone"], e["direction"], e["time_s"]) for e in log.events(Query(types=["crossed"]))]
    labels = np.loadtxt(sequence / "labels.txt", delimiter=",")[:, :6]
    ground_truth = count_label_crossings(labels)
    for name in LINES:
        ours, expected = ([crossing for crossing in side if crossing[0] == name] for side in (actual, ground_truth))
        directions = [dict(sorted(Counter(direction for _, direction, _ in side).items())) for side in (ours, expected)]
        print(
            f"{name}: {len(ours)} {directions[0]}; labels {len(expected)} {directions[1]}: "
            f"{len(ours) / len(expected) - 1:+.1%}; "
            f"{count_matches(ours, expected)} matched; labels with no dead band {count_raw_crossings(labels, name)}"
        )


if __name__ == "__main__":
    main()
