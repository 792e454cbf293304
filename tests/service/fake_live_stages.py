"""Stages that give a live camera deterministic results, regardless of its images."""

import os
from pathlib import Path

import numpy as np

from eventcone_stages.contract import Stage
from eventcone_stages.messages import Detections, Frame, Regions


class StaticBoxDetector(Stage):
    """Detects one stationary person at the centre. While the file `crash` exists, it raises with the password."""

    crash: Path | None = None

    def process(self, frame: Frame, regions: Regions | None = None) -> Detections:
        if self.crash and self.crash.exists():
            raise ValueError(f"failed with {os.environ['CAMERA_PASSWORD']}")
        return Detections(frame.stamp, np.array([[150.0, 100, 175, 180]]), np.array([0.9]), np.array(["pedestrian"]))
