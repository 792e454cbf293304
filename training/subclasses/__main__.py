"""Rebuild the subclass classifier as WORK/subclasses.onnx: python -m training.subclasses SETS WORK

docs/model-card.md says what SETS contains. A repeated command resumes.
"""

import argparse
from pathlib import Path

import cv2
import numpy as np
import torch

from eventcone_stages.core.files import write_atomically
from eventcone_stages.detection.subclass_classifier import CROP_PX, NETWORK_PATH
from training.onnx_export import export_network
from training.subclasses.crops import TEACHER_COUNTS, extract_crops
from training.subclasses.fitting import fit_network
from training.teacher import SubclassTeacher


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--steps", type=int, default=3000)
    arguments = parser.parse_args()
    cv2.setNumThreads(0)
    torch.set_flush_denormal(True)
    arguments.work.mkdir(parents=True, exist_ok=True)
    paths = {name: arguments.work / f"{name}.npz" for name in TEACHER_COUNTS}
    if missing_names := [name for name, path in paths.items() if not path.exists()]:
        teacher = SubclassTeacher()
        for name in missing_names:
            with write_atomically(paths[name]) as path, path.open("wb") as file:
                np.savez(file, **extract_crops(name, arguments.sets, teacher))
    network = fit_network([dict(np.load(path)) for path in paths.values()], arguments.steps, arguments.work / "checkpoint.pt")
    export_network(network, (CROP_PX, CROP_PX, 3), ["probabilities"], arguments.work / NETWORK_PATH.name)


if __name__ == "__main__":
    main()
