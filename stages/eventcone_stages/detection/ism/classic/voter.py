"""Votes from interest points and stored occurrences."""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from eventcone_stages.detection.ism.classic import chamfer, mining, words
from eventcone_stages.detection.ism.classic.codebook import Occurrences, activate_entries, find_occurrences
from eventcone_stages.detection.ism.classic.descriptors import Descriptor, describe_patches
from eventcone_stages.detection.ism.classic.points import Detector, find_patches
from eventcone_stages.detection.ism.votes import ModelMetadata, Votes
from eventcone_stages.geometry.boxes import compute_areas

OBJECT_PX = 72.0
"""Training scales images so that the square root of their objects' area equals this."""
SIMILARITY: dict[Descriptor, float] = {"patch": 0.7, "shape_context": 0.8}
"""The minimum correlation of two matching patches."""


class Settings(BaseModel):
    """The training settings of a classic model."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    points: tuple[Detector, ...] = Field(("dog", "harris", "hessian"), min_length=1)
    descriptor: Descriptor = "shape_context"
    chamfer: bool = True
    bag_of_words: bool = True
    mining: bool = False
    smallest: float = Field(0.65, gt=0)
    """The range of object sizes to vote for, relative to training's."""
    largest: float = Field(5.0, gt=0)


class Features(NamedTuple):
    """The keypoints and descriptors of one image."""

    keypoints: np.ndarray
    descriptors: np.ndarray


def find_features(bgr: np.ndarray, settings: Settings) -> Features:
    """Detect and describe the interest points of the image `bgr`, as `settings` specifies."""
    keypoints, patches = find_patches(cv2.cvtColor(bgr, cv2.COLOR_BGR2GRAY), settings.points)
    return Features(keypoints, describe_patches(patches, settings.descriptor))


@dataclass(frozen=True, eq=False)
class ClassicVotes(Votes):
    """Votes, with all of the image's features for the verification cues."""

    features: Features


class ClassicModel:
    """Each patch has one vote, split among its matching entries and all their occurrences."""

    size_multiple = 1

    def __init__(self, metadata: ModelMetadata, arrays: dict[str, np.ndarray]) -> None:
        self.subclasses: tuple[str, ...] = ()
        self.classes, self.search, self.arrays = metadata.classes, metadata.search, arrays
        self.settings = Settings.model_validate(metadata.settings)
        self.occurrences = Occurrences(*(arrays[name] for name in Occurrences._fields))

    def cast_votes(self, bgr: np.ndarray) -> ClassicVotes:
        return self.cast_feature_votes(find_features(bgr, self.settings))

    def cast_feature_votes(self, features: Features, excluded: int = -1) -> ClassicVotes:
        """Cast the votes of `features`, without the occurrences from the training sample `excluded`."""
        settings, stored = self.settings, self.occurrences
        patch, entry, weight = activate_entries(features.descriptors, self.arrays["centres"], SIMILARITY[settings.descriptor])
        if settings.mining:
            items = mining.make_neighbourhoods(features.keypoints, self.assign_words(features))
            weight = weight * (mining.match_sets(items, self.arrays["configurations"]).sum(axis=1) > 0)[patch]
        match, occurrence, counts = find_occurrences(entry, stored)
        weights = (weight * self.arrays["on_object"][entry])[match] / counts
        keypoints = features.keypoints[patch[match]]
        scales = np.sqrt(compute_areas(stored.box))[occurrence] * keypoints[:, 2] / OBJECT_PX
        keep = (scales > settings.smallest) & (scales < settings.largest) & (stored.example[occurrence] != excluded)
        keep &= weights > 0
        keypoints, occurrence, weights = keypoints[keep], occurrence[keep], weights[keep]
        return ClassicVotes(
            keypoints=keypoints,
            boxes=np.tile(keypoints[:, :2], 2) + stored.box[occurrence] * keypoints[:, 2:],
            precision=np.ones((len(keypoints), 4)),
            weights=weights[:, None] * (stored.label[occurrence, None] == np.arange(len(self.classes))),
            foreground_masks=stored.figure[occurrence] / np.float32(255),
            views=stored.view[occurrence],
            descriptors=np.zeros((len(keypoints), 0), np.float32),
            subclasses=np.zeros((len(keypoints), 0), np.float32),
            features=features,
        )

    def assign_words(self, features: Features) -> np.ndarray:
        """Return the (N,) index in the coarse vocabulary of each of the `features`."""
        return (features.descriptors @ self.arrays["vocabulary"].T).argmax(axis=1)

    def compute_cues(self, bgr: np.ndarray, votes: Votes, boxes: np.ndarray, masks: np.ndarray) -> dict[str, np.ndarray]:
        assert isinstance(votes, ClassicVotes)
        cues = {}
        if "outlines" in self.arrays:
            grey = cv2.cvtColor(bgr, cv2.COLOR_BGR2GRAY)
            cues["chamfer"] = chamfer.match_shapes(grey, boxes, masks, self.arrays["outlines"], self.arrays["shapes"])
        if "svm" in self.arrays:
            counts = words.compute_histograms(votes.features.keypoints, self.assign_words(votes.features), boxes)
            cues["bag_of_words"] = words.compute_margins(counts, self.arrays["svm"])
        return cues
