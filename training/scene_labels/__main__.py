"""Rebuild the scene network: python -m training.scene_labels IMAGES WORK

docs/scene-labels.md lists the directories in IMAGES. An interrupted run resumes from the files in WORK.
"""

import argparse
import pickle
from collections.abc import Callable
from pathlib import Path

import cv2
import torch

from training.scene_labels.fitting import fit_model
from training.scene_labels.network import export_model
from training.scene_labels.rendered import render_sample
from training.scene_labels.sources import IMAGE_COUNTS, load_source

RENDERED_COUNT = 150


def load_or_compute[Result](path: Path, compute: Callable[[], Result]) -> Result:
    """Return the result cached at `path`, or else call `compute` and cache its result."""
    if not path.exists():
        path.with_suffix(".partial").write_bytes(pickle.dumps(compute()))
        path.with_suffix(".partial").replace(path)
    return pickle.loads(path.read_bytes())


def main() -> None:
    """Write scene-labels.onnx into the work directory."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("images", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--steps", type=int, default=1700)
    arguments = parser.parse_args()
    from training.scene_labels.pseudo_labels import compute_features, detect_boxes, predict_labels  # after telemetry is off

    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    work = arguments.work
    work.mkdir(parents=True, exist_ok=True)
    photographs = load_or_compute(
        work / "photographs.pickle",
        lambda: [sample for name in IMAGE_COUNTS for sample in load_source(arguments.images / name)],
    )
    rendered = load_or_compute(work / "rendered.pickle", lambda: [render_sample(seed) for seed in range(RENDERED_COUNT)])
    dashcam_samples = [sample for sample in photographs if sample.is_dashcam]
    detected_boxes = load_or_compute(work / "boxes.pickle", lambda: detect_boxes(dashcam_samples))
    for sample, boxes in zip(dashcam_samples, detected_boxes, strict=True):
        sample.boxes = boxes
    features = load_or_compute(work / "features.pickle", lambda: compute_features(photographs))
    for sample, labels in zip(photographs, predict_labels(photographs, features), strict=True):
        sample.labels = labels
    export_model(fit_model(photographs + rendered, arguments.steps, work / "checkpoint.pt"), work / "scene-labels.onnx")


if __name__ == "__main__":
    main()
