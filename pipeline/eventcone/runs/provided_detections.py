"""Detections that the caller supplies with each image, and the stage that replaces the detector with them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from eventcone.runtime import Graph
from eventcone.runtime.graph import Edge, StageNode
from eventcone.runtime.ports import get_ports
from eventcone_stages.contract import Stage
from eventcone_stages.core.object_classes import ClassRegistry
from eventcone_stages.errors import UsageError
from eventcone_stages.messages import Detections, Frame, Stamp
from eventcone_stages.messages.detector_names import DetectorNames


@dataclass(frozen=True, eq=False)
class DetectedFrame(Frame):
    """A frame with the caller's detections."""

    detections: Detections


class ProvidedDetections(Stage):
    """The detections that arrive with each frame. A frame without them had no detector pass."""

    def process(self, frame: Frame) -> Detections | None:
        return frame.detections if isinstance(frame, DetectedFrame) else None


@dataclass(frozen=True)
class DetectionColumns:
    """Validated (N, 4) `boxes`, (N,) `scores`, and the class name of each."""

    boxes: np.ndarray
    scores: np.ndarray
    names: Sequence[str]

    @classmethod
    def from_arguments(cls, boxes: Any, scores: Any, labels: Any) -> DetectionColumns:
        """Copy the arguments of `Tracker.update`, or raise a `UsageError` that names the invalid one."""
        if boxes is None or scores is None or labels is None:
            raise UsageError("boxes, scores and labels must be passed together")
        boxes, scores = _convert_numbers("boxes", boxes), _convert_numbers("scores", scores)
        if boxes.size and boxes.shape[1:] != (4,):
            raise UsageError(f"boxes: expected the shape (N, 4), as x1, y1, x2, y2 in pixels; got {boxes.shape}")
        boxes = boxes.reshape(-1, 4)
        if (boxes[:, 2:] < boxes[:, :2]).any():
            raise UsageError("boxes: x2, y2 must be the bottom right corner, not a size")
        if len(boxes) and 0 < boxes.max() <= 1:
            raise UsageError("boxes: expected pixels; got fractions of the image")
        if scores.shape != (len(boxes),):
            raise UsageError(f"scores: expected the shape ({len(boxes)},), one for each box; got {scores.shape}")
        if (is_invalid := (scores < 0) | (scores > 1)).any():
            raise UsageError(f"scores: expected values from 0 to 1; got {scores[is_invalid][0]:g}")
        if isinstance(labels, str | Mapping) or not hasattr(labels, "__len__") or len(labels) != len(boxes):
            raise UsageError(f"labels: expected a sequence of {len(boxes)} class names, one for each box")
        if invalid := [label for label in labels if not isinstance(label, str) or not any(map(str.isalpha, label))]:
            raise UsageError(f'labels: expected class names such as "car"; got {invalid[0]!r}')
        return cls(boxes, scores, [label.strip().lower() for label in labels])

    def to_detections(self, stamp: Stamp, classes: ClassRegistry) -> Detections:
        """Return the message for the frame `stamp`, with the names resolved in `classes`."""
        names, indices = np.unique(np.array(self.names, str), return_inverse=True)
        mapping = DetectorNames(names.tolist(), list(map(classes.resolve_label, names.tolist())), classes)
        has_area = (self.boxes[:, 2:] > self.boxes[:, :2]).all(axis=1)
        return mapping.make_detections(stamp, self.boxes[has_area], self.scores[has_area], indices[has_area])


def replace_detector(graph: Graph) -> Graph:
    """Return `graph` with `ProvidedDetections` as its first stage that outputs `Detections`."""
    name = next((name for name, node in graph.nodes.items() if node.ports.output.classes == (Detections,)), None)
    if name is None:
        raise UsageError("boxes: the configuration has no stage that outputs Detections")
    edges = {"frame": Edge(next(iter(graph.nodes)))}
    node = StageNode(name, "provided_detections", ProvidedDetections(), get_ports(ProvidedDetections), edges)
    return replace(graph, nodes=graph.nodes | {name: node})


def _convert_numbers(name: str, values: Any) -> np.ndarray:
    try:
        array = np.array(values.tolist() if hasattr(values, "tolist") else values, float)  # Also copies a tensor from a GPU.
    except (TypeError, ValueError) as error:
        raise UsageError(f"{name}: expected an array of numbers ({error})") from None
    if not np.isfinite(array).all():
        raise UsageError(f"{name}: expected finite numbers; got NaN or infinity")
    return array
