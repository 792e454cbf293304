"""The scene labels inside the presets: the road outlines of fixed cameras, the drift with each road mask, and the own vehicle.

    python benchmarks/scene_graphs.py outlines DATA/field RESULTS
    python benchmarks/scene_graphs.py drift DATA/video RESULTS
    python benchmarks/scene_graphs.py own-vehicle DATA/field

RESULTS has a directory for each sequence with the `detections.csv` of an earlier run, which replaces the detector.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import yaml
from scoring.odometry import compute_segment_errors, read_poses

import eventcone
from eventcone.runs.configuration import resolve_config_path
from eventcone_stages.contract import Run
from eventcone_stages.scene.stage import SceneLabeler
from eventcone_stages.sfm.stage import StructureFromMotion
from eventcone_stages.sources.video.reader import read_frames

ROAD_POLYGONS = {
    "aicity-first-half": ["29,15 37,12 56,14 63,27 86,60 100,92 100,100 0,100 0,91 7,86 18,51 14,47 0,42 0,36 21,36 25,25"],
    "toll-road-night": ["39,32 44,32 41,50 34,100 0,100 0,64 29,43", "45,31 49,31 60,42 100,71 100,100 56,100 48,50"],
    "toll-road-wet": ["37,25 41,25 39,45 32,100 0,100 0,57 19,41", "45,24 50,24 55,32 100,64 100,78 93,79 92,100 55,100 48,50"],
}
"""Model-labelled, in percent of the image size."""
OWN_VEHICLE_POLYGONS = {
    "dashcam-collision": ["0,77 45,76 75,70 88,64 100,55 100,100 0,100"],
    "dashcam-overtake": ["0,93 25,90 60,91 100,96 100,100 0,100"],
    "dashcam-reflection": ["0,50 10,55 13,75 11,85 25,82 75,82 100,86 100,100 0,100", "92,0 100,0 100,73 78,66 98,42"],
    "lyft-front": ["0,90 12,88 25,83 50,80 72,83 87,90 100,90 100,100 0,100"],
    "dashcam-rain-motorway": [],
}
"""Likewise: the hood, dashboard and pillars."""
OWN_VEHICLE_DURATION_S = 10.0
LABEL_OPTIONS = {
    "first_image": {"cues": [], "interval_s": 1e6},
    "mean": {"cues": []},
    "colour": {"cues": ["colour"]},
    "travel": {"cues": ["travel"]},
    "both": {"cues": ["colour", "travel"]},
}
OUTPUT_STAGES = ("preview", "calibration", "events", "log")


class LabelerVariant(SceneLabeler):
    """Built-in stages overwrite each other's summary keys. After the first, these go under the stage's name."""

    def summary(self) -> dict[str, Any]:
        return super().summary()


def run_preset(preset: str, added_stages: dict[str, Any], sequence: Path, results: Path, output: Path, **options: Any) -> dict:
    """Run `preset` with `added_stages` and without `OUTPUT_STAGES` on `sequence`, and return the summary."""
    stages = yaml.safe_load(resolve_config_path(preset).read_text())["stages"] | added_stages
    config = output / "config.yaml"
    config.write_text(yaml.safe_dump({"stages": {k: v for k, v in stages.items() if k not in OUTPUT_STAGES}}, sort_keys=False))
    detections = results / sequence.name / "detections.csv"
    return eventcone.run(
        sequence / "video.mp4", out=output / "run", config=config, detections=detections, serial=True, **options
    )


def parse_polygon(text: str) -> np.ndarray:
    """Return the (N, 2) points of `text` as fractions of the image size."""
    return np.array([point.split(",") for point in text.split()], float) / 100


def rasterize_polygons(polygons: list[Any]) -> np.ndarray:
    """Return a square boolean mask of `polygons`, whose points are fractions of the image size."""
    points = [np.round(400 * np.array(polygon)).astype(np.int32) for polygon in polygons]
    return cv2.fillPoly(np.zeros((400, 400), np.uint8), points, 1) > 0


def print_outline_scores(data: Path, results: Path) -> None:
    """Print the IoU of the summary's road outlines with `ROAD_POLYGONS`, for each of `LABEL_OPTIONS`."""
    ports = {"frame": "frame", "pose": "pose", "tracks": "tracks"}
    stages = {
        name: {"use": "scene_graphs:LabelerVariant", "in": dict(ports), **options} for name, options in LABEL_OPTIONS.items()
    }
    print("sequence", *stages, "ms a frame with travel", sep=" | ")
    for name, polygons in ROAD_POLYGONS.items():
        with tempfile.TemporaryDirectory() as output:
            summary = run_preset("surveillance", stages, data / name, results, Path(output))
        expected = rasterize_polygons([parse_polygon(text) for text in polygons])
        masks = [rasterize_polygons(summary.get(stage, summary)["scene_outlines"]["road"]) for stage in stages]
        cpu_ms = 1000 * summary["stages"]["travel"]["cpu_seconds"] / summary["frames"]
        print(name, *(f"{(mask & expected).sum() / (mask | expected).sum():.1%}" for mask in masks), f"{cpu_ms:.2f}", sep=" | ")


def print_drift(data: Path, results: Path) -> None:
    """Print the drift of each road mask, pooled and for each sequence, with and without the camera files."""
    other_cues = [cue for cue in StructureFromMotion().cues if cue != "road_mask"]
    variants = {
        "no road mask": ({}, {"pose.cues": other_cues}),
        "mixture": ({}, {}),
        "mixture and labels": ({"scene": {"use": "scene_labels", "in": "frame"}}, {"pose.in.scene": "scene"}),
    }
    for has_camera in (True, False):
        for name, (stages, settings) in variants.items():
            errors = {}
            for path in sorted(data.glob("*/poses.txt")):
                options = {"camera": path.with_name("camera.yaml") if has_camera else None, "settings": settings}
                with tempfile.TemporaryDirectory() as output:
                    run_preset("dashcam", stages, path.parent, results, Path(output), exports="poses", **options)
                    segments = compute_segment_errors(read_poses(path), read_poses(Path(output, "run", "poses.txt")))
                errors[path.parent.name] = [translation for translation, _ in segments]
            errors["all"] = [error for values in errors.values() for error in values]
            cells = (f"{sequence} {np.mean(values):.2%}" for sequence, values in errors.items() if values)
            print("camera file" if has_camera else "no camera file", name, *cells, sep=" | ", flush=True)


def print_own_vehicle_scores(data: Path) -> None:
    """Print how `own_vehicle`, and what `Pose.scene_mask` excludes, match `OWN_VEHICLE_POLYGONS` after some driving."""
    print("sequence | own_vehicle: IoU, recall, other pixels | scene_mask: the same | both: the same")
    for name, polygons in OWN_VEHICLE_POLYGONS.items():
        odometry, labeler = StructureFromMotion(), SceneLabeler()
        for stage in (odometry, labeler):
            stage.open(Run())
        for frame in read_frames(data / name / "video.mp4", duration_s=OWN_VEHICLE_DURATION_S):
            scene = labeler.process(frame, pose := odometry.process(frame))
        expected = rasterize_polygons([parse_polygon(text) for text in polygons])
        masks = [scene.get_mask("own_vehicle"), np.zeros((1, 1)) if pose.scene_mask is None else ~pose.scene_mask]
        masks = [cv2.resize(mask.astype(np.uint8), expected.shape, interpolation=cv2.INTER_NEAREST) > 0 for mask in masks]
        cells = [
            f"{(mask & expected).sum() / max((mask | expected).sum(), 1):.0%}, "
            f"{(mask & expected).sum() / max(expected.sum(), 1):.0%}, {mask[~expected].mean():.0%}"
            for mask in (*masks, masks[0] | masks[1])
        ]
        print(name, *cells, sep=" | ", flush=True)


def main() -> None:
    """Run the measurement that the first argument names."""
    measurements = {"outlines": print_outline_scores, "drift": print_drift}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measurement", choices=[*measurements, "own-vehicle"])
    parser.add_argument("data", type=Path)
    parser.add_argument("results", type=Path, nargs="?")
    arguments = parser.parse_args()
    if arguments.measurement == "own-vehicle":
        print_own_vehicle_scores(arguments.data)
    elif arguments.results is None:
        parser.error(f"{arguments.measurement} requires the results directory")
    else:
        measurements[arguments.measurement](arguments.data, arguments.results)


if __name__ == "__main__":
    main()
