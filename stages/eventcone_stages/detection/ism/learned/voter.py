"""Votes from the trained network."""

import cv2
import numpy as np

from eventcone_stages.core.jit import jit
from eventcone_stages.detection.ism.learned import layout
from eventcone_stages.detection.ism.votes import ModelMetadata, SearchSettings, Votes
from eventcone_stages.detection.onnx_session import open_network

MIN_LOGIT = -2.2
"""Cells with a vote weight below 0.1, which are nearly all cells, cast no vote."""
SEARCH = SearchSettings(
    kernel=(0.25, 0.2, 0.3),
    support=1.2,
    least_density=0.25,
    full_evidence=4.0,  # four cells' patches cover each pixel
    fill=0.6,
    model_cost=0.03,
    score={"bias": -4.3, "vote_strength": 9.0, "density": 0.9},
)
"""The initial settings; training then fits the score."""
_LTRB, _LOG_SCALE, _VIEW, _FOREGROUND, _CLASS = (
    part.start for part in (layout.LTRB, layout.LOG_SCALE, layout.VIEW, layout.FOREGROUND, layout.CLASS)
)


def make_network_input(bgr: np.ndarray) -> dict[str, np.ndarray]:
    """Return the input feed for `bgr`. A fourth, unused channel enables onnxruntime's fast 8-bit kernels."""
    return {"pixels": cv2.cvtColor(bgr, cv2.COLOR_BGR2BGRA)[None]}


class LearnedModel:
    """Each cell of a dense grid casts one vote, read from the codebook entries that its descriptor activates."""

    size_multiple = layout.SIZE_MULTIPLE

    def __init__(self, metadata: ModelMetadata, arrays: dict[str, np.ndarray], threads: int) -> None:
        self.classes, self.subclasses, self.search = metadata.classes, metadata.subclasses, metadata.search
        trial_input = make_network_input(np.zeros((self.size_multiple, self.size_multiple, 3), np.uint8))
        self.session = open_network(
            arrays["network"].tobytes(),
            threads,
            run_trial=lambda session: session.run(None, trial_input),
            cpu_network=arrays["quantised"].tobytes(),
        )
        angles = np.arange(layout.VIEW_COUNT) * (2 * np.pi / layout.VIEW_COUNT)
        self.directions = np.column_stack([np.cos(angles), np.sin(angles)]).astype(np.float32)

    def cast_votes(self, bgr: np.ndarray) -> Votes:
        cells, descriptors = (output[0] for output in self.session.run(None, make_network_input(bgr)))
        return Votes(*_decode_votes(cells, descriptors, self.directions, len(self.classes)))

    def compute_cues(self, bgr: np.ndarray, votes: Votes, boxes: np.ndarray, masks: np.ndarray) -> dict[str, np.ndarray]:
        return {}


@jit(fastmath=True)
def _decode_votes(
    cells: np.ndarray, feature_map: np.ndarray, directions: np.ndarray, class_count: int
) -> tuple[np.ndarray, ...]:
    """Return the columns of `Votes` from the network's (channels, rows, columns) outputs."""
    voting = np.zeros(cells.shape[1:], np.bool_)
    for channel in range(_CLASS, _CLASS + class_count):
        for row, column in np.ndindex(voting.shape):
            voting[row, column] |= cells[channel, row, column] > MIN_LOGIT
    rows, columns = np.nonzero(voting)
    count = len(rows)
    keypoints, boxes, precision = np.empty((count, 3)), np.empty((count, 4)), np.empty((count, 4))
    weights, views = np.empty((count, class_count), np.float32), np.zeros((count, 2), np.float32)
    masks, descriptors = (np.empty((count, layout.PATCH_SIZE**2), np.float32), np.empty((count, len(feature_map)), np.float32))
    subclasses = np.empty((count, len(cells) - _CLASS - class_count), np.float32)
    for n in range(count):
        cell = cells[:, rows[n], columns[n]]
        keypoints[n] = (columns[n] + 0.5) * layout.STRIDE, (rows[n] + 0.5) * layout.STRIDE, 2.0 * layout.STRIDE
        for edge in range(4):
            distance = layout.LTRB_UNIT_PX * np.exp(min(max(cell[_LTRB + edge], -4), 4))
            boxes[n, edge] = keypoints[n, edge % 2] + (distance if edge > 1 else -distance)
            precision[n, edge] = np.exp(-2 * min(max(cell[_LOG_SCALE + edge], -3), 4))
        total = 0.0
        for view in range(layout.VIEW_COUNT):
            odds = np.exp(min(max(cell[_VIEW + view], -30), 30))
            total += odds
            for axis in range(2):
                views[n, axis] += (directions[view, axis] - views[n, axis]) * odds / total
        for probabilities, first in ((weights[n], _CLASS), (masks[n], _FOREGROUND)):
            for k in range(len(probabilities)):
                probabilities[k] = 1 / (1 + np.exp(min(-cell[first + k], 30)))
        total = 0.0
        for k in range(subclasses.shape[1]):
            subclasses[n, k] = np.exp(min(max(cell[_CLASS + class_count + k], -40), 40))
            total += subclasses[n, k]
        for k in range(subclasses.shape[1]):
            subclasses[n, k] /= total
        for k in range(len(feature_map)):
            descriptors[n, k] = feature_map[k, rows[n], columns[n]]
    return (
        keypoints,
        boxes,
        precision,
        weights,
        masks.reshape(count, layout.PATCH_SIZE, layout.PATCH_SIZE),
        views,
        descriptors,
        subclasses,
    )
