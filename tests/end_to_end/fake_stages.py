"""Stages that let a test decide when a run stalls or fails."""

import errno
import os
import time
from pathlib import Path

import numpy as np

from eventcone_stages.contract import Stage
from eventcone_stages.messages import Detections, Frame


class BlockingStage(Stage):
    """On frame 15 of a file with `match` in its name: writes `folder`/reached, and waits while `folder`/shut exists."""

    folder: Path
    match: str = ""

    def process(self, frame: Frame) -> None:
        if frame.stamp.index == 15 and self.match in Path(frame.stamp.source).name:
            (self.folder / "pid").write_text(str(os.getpid()))
            (self.folder / "pid").replace(self.folder / "reached")
            while (self.folder / "shut").exists():
                time.sleep(0.01)


class FailingStage(Stage):
    how: str
    match: str = ""

    def process(self, frame: Frame) -> None:
        if frame.stamp.index == 15 and self.match in Path(frame.stamp.source).name:
            raise OSError(errno.ENOSPC, "No space left on device") if self.how == "disk" else KeyError("a bug")


class MovingBoxDetector(Stage):
    """Outputs one pedestrian box that moves to the right, regardless of the image."""

    def process(self, frame: Frame) -> Detections:
        x = 100 + 40 * frame.stamp.time_s
        return Detections(frame.stamp, np.array([[x, 124, x + 25, 200]]), np.array([0.9]), np.array(["pedestrian"]))
