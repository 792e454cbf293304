"""Search regions and detections in an image."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from eventcone_stages.core.object_classes import ClassRegistry
from eventcone_stages.errors import UsageError
from eventcone_stages.messages.base import Batch, Message
from eventcone_stages.messages.frame import Stamp
from eventcone_stages.messages.pose import GroundPlane


@dataclass(frozen=True, eq=False)
class Regions(Message):
    """Predictions for the next frame, from the geometry and the tracks."""

    ground: GroundPlane | None
    """The ground plane that supports objects; None if unknown."""
    rows: tuple[float, float]
    """The region of interest: the top and bottom rows in which objects can appear, as fractions of the height."""
    expected_boxes: np.ndarray
    """(N, 4) pixels: the predicted boxes of tracked objects."""
    expected_labels: np.ndarray
    """(N,) their classes."""
    scene_mask: np.ndarray | None = None
    """As in `Pose`."""
    moving: bool = False
    """The camera is moving, so the whole image changes."""


@dataclass(frozen=True, eq=False)
class Detections(Batch):
    """The objects detected in one image, including those with low scores."""

    stamp: Stamp
    boxes: np.ndarray
    """(N, 4) x1, y1, x2, y2 in pixels."""
    scores: np.ndarray
    """(N,) from 0 to 1; at 0.5 a true and a false positive are about equally likely."""
    labels: np.ndarray
    """(N,) labels of the class registry, or other names."""
    masks: np.ndarray | None = None
    """(N, rows, columns) float32 foreground probability, resampled over each box."""
    views_rad: np.ndarray | None = None
    """(N,) KITTI's alpha, the heading relative to the line of sight: 0 faces right, pi/2 faces the camera, pi faces
    left, -pi/2 faces away. NaN when unknown."""
    descriptors: np.ndarray | None = None
    """(N, D) float32: the mean descriptor of the patches that voted for each detection."""
    people: tuple[tuple[float, ...], ...] = ()
    """With blurring enabled: the box of every person in the image, reported or not. This is not a column."""
    scaled_to: tuple[int, int] | None = None
    """The (width, height) to which the detector converted the image; that conversion is cached."""
    riding: np.ndarray | None = None
    """(N,) the probability, from appearance alone, that a pedestrian or rider is a rider. Defaults to the label."""
    subclass_probabilities: np.ndarray | None = None
    """(N, K) the probability of each of `subclass_names`, from appearance alone and independent of `labels`. What a
    row lacks to 1 is the probability of no particular subclass."""
    subclass_names: tuple[str, ...] = ()
    """The K names of those subclasses. This is not a column."""


def get_people_mask(names: Sequence[str], classes: ClassRegistry) -> np.ndarray:
    """Return a boolean mask of the detector's class `names` that go into `Detections.people`."""
    is_person = np.array([classes.get_group(classes.resolve_label(name)) == "person" for name in names], bool)
    if not any(flag and not classes.is_two_wheeler(name) for flag, name in zip(is_person, names, strict=True)):
        raise UsageError("people cannot be blurred (--blur-people): the detector has no person class")
    return is_person
