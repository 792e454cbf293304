"""Combines the network's predictions for one camera over time."""

from collections.abc import Collection

import cv2
import numpy as np

from eventcone_stages.core.object_classes import ClassRegistry
from eventcone_stages.messages import Picture, SceneLabels, Stamp
from eventcone_stages.messages.scene import OTHER, OWN_VEHICLE
from eventcone_stages.scene.colour_model import ColourModel, normalize_probabilities
from eventcone_stages.scene.network import INPUT_SIZE, SceneNetwork, ScenePrediction
from eventcone_stages.scene.travel import TravelMap

GRID_SIZE = (64, 40)
"""The columns and rows of every map in `SceneLabels`."""
FIXED_WINDOW, MOVING_WINDOW = 30, 4
"""The number of images in the running means, for a fixed and for a moving camera."""


class SceneEstimator:
    """The scene of one camera between two cuts. `cues` are as in the stage; `is_fixed` is True for a fixed camera."""

    def __init__(self, network: SceneNetwork, classes: ClassRegistry, cues: Collection[str], is_fixed: bool) -> None:
        self._network, self._is_fixed = network, is_fixed
        self._colours = ColourModel() if "colour" in cues else None
        self.travel = TravelMap(GRID_SIZE, classes) if is_fixed and "travel" in cues else None
        self._mean: ScenePrediction | None = None
        self._image_count, self._time_s = 0, 0.0

    def update(self, image: Picture, stamp: Stamp, size: tuple[int, int]) -> SceneLabels:
        """Label `image`, which is the frame of `stamp` and `size`, and return the estimate."""
        prediction = self._predict_scene(image.bgr(INPUT_SIZE))
        self._image_count += 1
        rate = 1 / min(self._image_count, FIXED_WINDOW if self._is_fixed else MOVING_WINDOW)
        pairs = zip(self._mean or prediction, prediction, strict=True)
        mean = self._mean = ScenePrediction(*(old + rate * (new - old) for old, new in pairs))
        if self._is_fixed:
            probabilities = mean.probabilities
        else:  # only the own vehicle is static in the image
            own_vehicle = mean.probabilities[..., OWN_VEHICLE]
            probabilities = _remove_own_vehicle(prediction.probabilities) * (1 - own_vehicle[..., None])
            probabilities[..., OWN_VEHICLE] = own_vehicle
        if self.travel:
            self.travel.decay_counts(stamp.time_s - self._time_s)
            probabilities = self.travel.refine_labels(probabilities)
        self._time_s = stamp.time_s
        return SceneLabels(stamp, size, probabilities, *mean[1:])

    def _predict_scene(self, bgr: np.ndarray) -> ScenePrediction:
        *maps, height_sigmas = self._network.predict_scene(bgr)
        probabilities, occurrence, object_heights = (cv2.resize(values, GRID_SIZE) for values in maps)
        if self._is_fixed:
            probabilities = _remove_own_vehicle(probabilities)
        if self._colours:
            probabilities = self._colours.refine_labels(cv2.resize(bgr, GRID_SIZE, interpolation=cv2.INTER_AREA), probabilities)
        return ScenePrediction(probabilities, occurrence, object_heights, height_sigmas)


def _remove_own_vehicle(probabilities: np.ndarray) -> np.ndarray:
    """Return the `probabilities` conditional on the label not being `own_vehicle`."""
    weights = probabilities.copy()
    weights[..., OWN_VEHICLE] = 0
    weights[..., OTHER] += 1e-6
    return normalize_probabilities(weights)
