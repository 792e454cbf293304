"""Describes the views of one object by a colour name, and by a vector whose cosine with another is their similarity."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from eventcone_stages.appearance.views import VIEW_PX
from eventcone_stages.detection.onnx_session import open_network

NETWORK_PATH = Path(__file__).with_name("appearance.onnx")
"""Its first output is the PCA and Fisher projection. Another network needs another `search_index.VERSION`."""
COLOR_NAMES = ("white", "gray", "black", "red", "yellow", "green", "blue")
"""The network's second output has their probabilities, and then that of an unknown colour."""


class Appearance(NamedTuple):
    descriptor: bytes
    """A direction in the subspace, as one signed byte for each dimension."""
    color: str | None
    """Of a vehicle's paint or a person's upper clothing."""


def describe_views(views: Sequence[np.ndarray]) -> Appearance:
    """Return the mean appearance of the BGR `views` of one object. Every second one is mirrored; a single one runs twice."""
    images = [cv2.resize(view, (VIEW_PX, VIEW_PX)) for view in (views if len(views) > 1 else [*views] * 2)]
    images[1::2] = [cv2.flip(image, 1) for image in images[1::2]]
    outputs = [_open_session().run(None, {"pixels": image}) for image in images]
    vectors, probabilities = map(np.array, zip(*outputs, strict=True))
    mean = _normalize_rows(vectors).mean(axis=0)
    descriptor = np.rint(127 * mean / np.abs(mean).max()).astype(np.int8).tobytes()
    return Appearance(descriptor, (*COLOR_NAMES, None)[probabilities.mean(axis=0).argmax()])


def compute_similarities(descriptors: Sequence[bytes], example: bytes) -> np.ndarray:
    """Return the (N,) cosine of each of `descriptors` with `example`."""
    vectors = _normalize_rows(np.frombuffer(b"".join([example, *descriptors]), np.int8).reshape(-1, len(example)))
    return vectors[1:] @ vectors[0]


def _normalize_rows(matrix: np.ndarray) -> np.ndarray:
    matrix = matrix.astype(np.float32)
    return matrix / np.linalg.norm(matrix, axis=1, keepdims=True)


@cache
def _open_session() -> Any:
    return open_network(NETWORK_PATH, 1)
