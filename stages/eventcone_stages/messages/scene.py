"""Scene labels, and the prior on the position and scale of objects."""

from dataclasses import dataclass

import numpy as np

from eventcone_stages.messages.base import Message
from eventcone_stages.messages.frame import Stamp

SCENE_LABELS = ("other", "road", "pavement", "sky", "own_vehicle")
"""The channels of `SceneLabels.probabilities`. Pavement is the footway; road users are `other`."""
OTHER, ROAD, PAVEMENT, SKY, OWN_VEHICLE = range(len(SCENE_LABELS))
OBJECT_GROUPS = ("vehicle", "person")
"""The channels of the object priors, which are groups of the class registry."""


@dataclass(frozen=True, eq=False)
class SceneLabels(Message):
    """Low-resolution maps that each span the whole frame. One message is repeated until the next image is labelled."""

    stamp: Stamp
    """Of the most recently labelled frame."""
    size: tuple[int, int]
    """The frame's width and height."""
    probabilities: np.ndarray
    """(rows, columns, 5) float32, in the order of `SCENE_LABELS`."""
    occurrence: np.ndarray
    """(rows, columns, 2) the density of the bottom centres of each of `OBJECT_GROUPS`, relative to a uniform density."""
    object_heights: np.ndarray
    """(rows, columns, 2) the median height of a box whose bottom centre is in the cell, as a fraction of the frame's."""
    height_sigmas: np.ndarray
    """(2,) the standard deviation of the logarithm of that height."""

    def get_mask(self, label: str) -> np.ndarray:
        """Return a (rows, columns) boolean mask of the cells whose most probable label is `label`."""
        return self.probabilities.argmax(axis=2) == SCENE_LABELS.index(label)
