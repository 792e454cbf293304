"""Runs the scene network on one image."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from eventcone_stages.detection.onnx_session import open_network

BUILT_IN_MODEL = Path(__file__).parent / "models" / "scene-labels.onnx"
INPUT_SIZE = (256, 160)
"""Every image is stretched to this width and height."""


class ScenePrediction(NamedTuple):
    """The network's outputs, with a cell for every 8 input pixels. The fields are those of `SceneLabels`."""

    probabilities: np.ndarray
    occurrence: np.ndarray
    object_heights: np.ndarray
    height_sigmas: np.ndarray


class SceneNetwork:
    """The ONNX network at `path`, on one thread."""

    def __init__(self, path: Path = BUILT_IN_MODEL) -> None:
        blank = np.zeros((*INPUT_SIZE[::-1], 3), np.uint8)
        self._session = open_network(path, 1, lambda session: session.run(None, {"pixels": blank}))

    def predict_scene(self, bgr: np.ndarray) -> ScenePrediction:
        """Return the prediction for the uint8 image `bgr` of `INPUT_SIZE`."""
        return ScenePrediction(*self._session.run(ScenePrediction._fields, {"pixels": bgr}))
