"""Finds licence plates and faces inside objects' boxes, with one small fully convolutional network."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from eventcone_stages.detection.ism.votes import expit
from eventcone_stages.detection.onnx_session import open_network
from eventcone_stages.messages import Batch

MODEL_PATH = Path(__file__).with_name("plates-and-faces.onnx")
PLATE, FACE = 0, 1
"""The network's classes, which are its first output channels. The centre offset and log size of a box follow."""
CLASS_COUNT = 2
STRIDE_PX = 8
"""The distance between output cells. An input's sides are multiples of twice this."""
BOX_UNIT_PX = 24.0
"""The unit of the regressed offset and size."""
MIN_SCORES = np.array([0.45, 0.55])
"""By class."""
MAX_SIDE_PX, MIN_COARSE_SIDE_PX, MIN_SIDE_PX = 448, 110, 56
"""A box's longer side: at most, at the finest level; at least, at a coarser one; and at least, to be searched at all."""
SCALE_STEP = 2.0
"""Between pyramid levels. The network covers a factor of five in size."""
CONTEXT_MARGIN = 0.08
"""Searched around a box, as a fraction of its longer side."""


@dataclass(frozen=True, eq=False)
class Windows(Batch):
    """Detected plates and faces. One of them may have a row for each pyramid level."""

    boxes: np.ndarray
    scores: np.ndarray
    classes: np.ndarray


class WindowDetector:
    """Runs the network at `model_path`."""

    def __init__(self, model_path: Path = MODEL_PATH) -> None:
        trial_input = {"pixels": np.zeros((1, 32, 32, 3), np.uint8)}
        self._session = open_network(model_path, 1, lambda session: session.run(None, trial_input))

    def detect_windows(self, bgr: np.ndarray, box: np.ndarray) -> Windows:
        """Return the plates and faces in and just around `box` of the image `bgr`."""
        margin = CONTEXT_MARGIN * (box[2:] - box[:2]).max()
        x1, y1, x2, y2 = (box + margin * np.array([-1, -1, 1, 1])).clip(0, bgr.shape[1::-1] * 2).astype(int).tolist()
        levels = [Windows(np.zeros((0, 4)), np.zeros(0), np.zeros(0, int))]
        crop_side_px = max(x2 - x1, y2 - y1)
        side_px = float(min(crop_side_px, MAX_SIDE_PX))
        while side_px >= (MIN_SIDE_PX if len(levels) == 1 else MIN_COARSE_SIDE_PX) and min(x2 - x1, y2 - y1) > 0:
            levels.append(self._scan_crop(bgr[y1:y2, x1:x2], side_px / crop_side_px, (x1, y1)))
            side_px /= SCALE_STEP
        return Windows.concatenate(levels)

    def _scan_crop(self, crop: np.ndarray, scale: float, origin: tuple[int, int]) -> Windows:
        crop_size = np.array(crop.shape[1::-1])
        size = 2 * STRIDE_PX * np.ceil(crop_size * scale / (2 * STRIDE_PX)).astype(int)
        pixels = cv2.resize(crop, size.tolist(), interpolation=cv2.INTER_AREA if scale < 0.7 else cv2.INTER_LINEAR)
        cells = self._session.run(None, {"pixels": pixels[None]})[0][0]
        scores = expit(cells[:CLASS_COUNT])
        is_maximum = scores == np.array([cv2.dilate(plane, np.ones((3, 3), np.uint8)) for plane in scores])
        classes, rows, columns = np.nonzero(is_maximum & (scores >= MIN_SCORES[:, None, None]))
        offsets, log_sizes = np.split(cells[CLASS_COUNT:, rows, columns].T, 2, axis=1)
        centers = (np.c_[columns, rows] + 0.5) * STRIDE_PX + offsets * BOX_UNIT_PX
        half_sizes = np.exp(log_sizes) * BOX_UNIT_PX / 2
        boxes = np.c_[centers - half_sizes, centers + half_sizes] * np.tile(crop_size / size, 2) + origin * 2
        return Windows(boxes, scores[classes, rows, columns], classes)
