"""Train a detector from ImageNet weights as WORK/road-users.ism: python -m training.road_users SETS WORK

--commercial uses only the sets whose stated terms allow commercial use. docs/model-card.md says what SETS contains.
A repeated command resumes.
"""

import argparse
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from training.road_users.label_sets import label_set
from training.road_users.prepare_sets import prepare_set
from training.road_users.render_views import render_views
from training.road_users.sources import SOURCES
from training.teacher import DetrTeacher

RENDERED_COUNT = 260
RUNS_FRACTION = 0.15
"""The sampling weight of all `--runs` together, relative to that of the labelled sets."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--commercial", action="store_true")
    parser.add_argument("--runs", type=Path, nargs="+", default=[], help="output directories of runs, labelled by their tracks")
    parser.add_argument("--steps", type=int, default=40_000)
    arguments = parser.parse_args()
    if not (arguments.sets / SOURCES["rendered"].pattern).exists():
        render_views(arguments.sets / "rendered", RENDERED_COUNT)
    teacher, shares = DetrTeacher(), {}
    for name, source in SOURCES.items():
        if arguments.commercial:
            source = replace(source, share=source.commercial_share, max_count=min(source.max_count, source.commercial_count))
        if source.share:
            directory = arguments.work / name
            if not (directory / "annotations.json").exists():
                label_set(source, prepare_set(source, arguments.sets, directory / "images"), directory, teacher)
            shares[directory / "annotations.json"] = source.share
    runs_share = RUNS_FRACTION * sum(shares.values())
    shares |= {directory: runs_share / len(arguments.runs) for directory in arguments.runs}
    options = {
        "kind": "learned",
        "classes": "car,truck,pedestrian,rider",
        "held-out": 0,
        "start": "imagenet",
        "steps": arguments.steps,
        "out": arguments.work / "road-users.ism",
    }
    flags = [*(f"--share={share}" for share in shares.values()), *(f"--{name}={value}" for name, value in options.items())]
    subprocess.run([sys.executable, "-m", "eventcone", "train", *shares, *flags], check=True)


if __name__ == "__main__":
    main()
