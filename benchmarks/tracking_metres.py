"""Score ranges, speeds, parked flags and error bars against KITTI's 3D labels and poses.

    python benchmarks/accuracy.py DATA/video --only kitti --out RESULTS
    python benchmarks/tracking_metres.py DATA/video RESULTS

A label counts if it is not truncated, at most partly hidden, at least 25 pixels tall and within 50 m, and a reported
box of its class overlaps it by half. Its true velocity is the slope of its world positions over the second around it.
"""

import argparse
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from eventcone_stages.geometry.boxes import compute_iou_matrix

MOVING_MPS, STANDING_MPS = 1.5, 0.5
"""A car is moving above the first speed and standing below the second; the labels cannot tell in between."""
SPEED_RANGE_M = 30.0
REPORTED = ("range_m", "range_sigma_m", "speed_mps", "speed_sigma_mps", "parked")


def read_labels(sequence: Path) -> Iterator[dict[str, Any]]:
    """The labels that count, each with its true range and speed."""
    fps = yaml.safe_load((sequence / "sequence.yaml").read_text())["fps"]
    poses = np.loadtxt(sequence / "poses.txt").reshape(-1, 3, 4)
    tracks = defaultdict(list)
    for row in map(str.split, (sequence / "labels.txt").read_text().splitlines()):
        if row and row[2] in ("Car", "Pedestrian"):
            tracks[row[2].lower(), row[1]].append([row[0], *row[3:16]])
    for (name, number), rows in tracks.items():
        table = np.array(rows, float)
        frames, boxes, places_m = table[:, 0].astype(int), table[:, 4:8], table[:, 11:14]
        world_m = np.einsum("nij,nj->ni", poses[frames, :, :3], places_m) + poses[frames, :, 3]
        ranges_m = np.hypot(places_m[:, 0], places_m[:, 2])
        counted = (table[:, 1] <= 0) & (table[:, 2] <= 1) & (boxes[:, 3] - boxes[:, 1] >= 25) & (ranges_m <= 50)
        for n in np.flatnonzero(counted):
            near = abs(frames - frames[n]) <= fps / 2
            slope = np.polyfit(frames[near] / fps, world_m[near][:, ::2], 1)[0] if near.sum() > 2 else np.nan
            ground_truth = {"true_range_m": ranges_m[n], "true_speed_mps": np.linalg.norm(slope)}
            yield {"frame": frames[n], "class": name, "object": number, "box": boxes[n]} | ground_truth


def match_labels(ground_truth: Iterable[dict[str, Any]], records: Iterable[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """Each label that was found, with what was reported of it; NaN for unknown."""
    actual = defaultdict(list)
    for record in records:
        actual[record["frame"], record["class"]].append(record)
    for label in ground_truth:
        candidates = actual[label["frame"], label["class"]]
        shared = compute_iou_matrix(label["box"][None], np.reshape([record["box"] for record in candidates], (-1, 4)))[0]
        if (shared >= 0.5).any():
            record = candidates[shared.argmax()]
            yield label | {key: np.nan if record[key] is None else record[key] for key in REPORTED}


def compute_metrics(pairs: list[dict[str, Any]]) -> dict[str, tuple[float, int]]:
    """Each figure, and the number of boxes that it rests on."""
    column = {key: np.array([pair[key] for pair in pairs]) for key in (*REPORTED, "class", "true_range_m", "true_speed_mps")}
    range_error_m = abs(column["range_m"] - column["true_range_m"])
    speed_error_mps = abs(column["speed_mps"] - column["true_speed_mps"])
    timed, near = np.isfinite(speed_error_mps), column["true_range_m"] <= SPEED_RANGE_M
    cars, people, everything = column["class"] == "car", column["class"] == "pedestrian", np.full(len(pairs), True)
    moving, standing = cars & (column["true_speed_mps"] > MOVING_MPS), cars & (column["true_speed_mps"] < STANDING_MPS)
    expected = {}
    for name, rows in (("car", cars), ("pedestrian", people), ("all", everything)):
        expected |= {
            f"{name} range error %": (100 * np.fmin(range_error_m / column["true_range_m"], 1), rows),
            f"{name} range within 2 sigma %": (
                100 * (range_error_m <= 2 * column["range_sigma_m"]),
                rows & np.isfinite(range_error_m),
            ),
            f"{name} speed within 2 sigma %": (100 * (speed_error_mps <= 2 * column["speed_sigma_mps"]), rows & timed),
        }
    expected |= {
        "speed unknown %": (100 * np.isnan(column["speed_mps"]), everything),
        "pedestrian speed error km/h": (3.6 * speed_error_mps, people & near & timed),
        "moving car speed error km/h": (3.6 * speed_error_mps, moving & near & timed),
        "moving car speed within 5 km/h %": (100 * (3.6 * speed_error_mps <= 5), moving & near),
        "standing cars read as parked %": (100 * column["parked"], standing),
        "moving cars read as parked %": (100 * column["parked"], moving),
    }
    return {name: (values[rows].mean(), rows.sum()) for name, (values, rows) in expected.items() if rows.any()}


def main() -> None:
    """Print the figures of all the KITTI sequences that have results."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="a directory of sequences")
    parser.add_argument("results", type=Path, help="a directory with a run's output for each sequence")
    args = parser.parse_args()
    pairs = []
    for tracks in sorted(args.results.glob("*/tracks.jsonl")):
        sequence = args.data / tracks.parent.name
        if (sequence / "poses.txt").exists() and (sequence / "labels.txt").exists():
            pairs += match_labels(read_labels(sequence), map(json.loads, tracks.read_text().splitlines()))
    if not pairs:
        parser.error(f"{args.results} has no tracks that match a KITTI sequence of {args.data}")
    for name, (value, count) in compute_metrics(pairs).items():
        print(f"{name:38}{value:6.1f}  of {count} boxes")


if __name__ == "__main__":
    main()
