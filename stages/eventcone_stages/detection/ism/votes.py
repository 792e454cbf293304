"""Votes, and the interface of a model that casts them. All later processing is independent of the model type."""

from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from eventcone_stages.messages import Batch

FORMAT = 2
"""The version of the model file. Version 1 has no subclasses."""


@dataclass(frozen=True, eq=False)
class Votes(Batch):
    """The votes of one image's patches, in pixels of that image."""

    keypoints: np.ndarray
    """(N, 3) x and y of the voting patch's centre, and its side."""
    boxes: np.ndarray
    """(N, 4) the object that is voted for: its centre and scale, as x1, y1, x2, y2."""
    precision: np.ndarray
    """(N, 4) precision of each box edge, relative to other votes."""
    weights: np.ndarray
    """(N, classes)"""
    foreground_masks: np.ndarray
    """(N, P, P) float32 p(foreground) over the patch."""
    views: np.ndarray
    """(N, 2) cosine and sine of the view angle; the norm decreases with uncertainty."""
    descriptors: np.ndarray
    """(N, D) float32; D may be 0."""
    subclasses: np.ndarray
    """(N, subclasses) float32 probabilities; a model may have none."""


def expit(log_odds: np.ndarray) -> np.ndarray:
    """Convert `log_odds` to probabilities. Importing SciPy's version would add 0.25 s to start-up."""
    return 0.5 + 0.5 * np.tanh(log_odds / 2)


class SearchSettings(BaseModel):
    """Parameters that convert a model's votes to objects. Stored in the model file."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    kernel: tuple[float, float, float]
    """Mean-shift radii: x and y as fractions of the object's size, and log scale."""
    support: float
    """Votes within this many radii of a hypothesis are back-projected for it."""
    least_density: float
    """The minimum density of a hypothesis: weighted patch area divided by box area."""
    full_evidence: float
    """The back-projected weight of a pixel that is certainly foreground."""
    fill: float
    """The fraction of its box that an object is expected to cover."""
    model_cost: float
    """The saving required to select a hypothesis, as a fraction of its expected area."""
    score: dict[str, float]
    """Weights of the cues whose sum is a detection's log odds."""


class ModelMetadata(BaseModel):
    """The metadata of a model file, stored in the array `about`."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    format: int = FORMAT
    kind: Literal["learned", "classic"]
    classes: tuple[str, ...] = Field(min_length=1)
    subclasses: tuple[str, ...] = ()
    search: SearchSettings
    settings: dict[str, float | bool | str | list[str]] = {}
    """Settings specific to the model type."""


class Model(Protocol):
    """An Implicit Shape Model."""

    classes: tuple[str, ...]
    subclasses: tuple[str, ...]
    search: SearchSettings
    size_multiple: int
    """The width and height of an input image must be multiples of this."""

    def cast_votes(self, bgr: np.ndarray) -> Votes:
        """Describe the patches of the image `bgr`, activate the codebook and cast the votes."""

    def compute_cues(self, bgr: np.ndarray, votes: Votes, boxes: np.ndarray, masks: np.ndarray) -> dict[str, np.ndarray]:
        """Return model-specific top-down cues, each (H,), for the hypotheses with `boxes` and `masks` in `bgr`."""
