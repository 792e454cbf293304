"""Describes the main object of a user's image, which may be a tight crop or a whole photograph."""

import av
import cv2
import numpy as np

from eventcone_stages.appearance.descriptor import describe_views
from eventcone_stages.appearance.views import crop_view, resize_to_fit
from eventcone_stages.core.object_classes import CLASSES
from eventcone_stages.detection.ism.model_file import load_model, resolve_model_path
from eventcone_stages.detection.ism.scanning import is_person, scan_full_image
from eventcone_stages.detection.ism.votes import Model, expit
from eventcone_stages.errors import UsageError
from eventcone_stages.geometry.boxes import compute_areas

MAX_IMAGE_PIXELS = 51_000_000
CODECS = {b"\xff\xd8\xff": "mjpeg", b"\x89PNG": "png", b"RIFF": "webp"}
"""By the first bytes of a file."""
SCAN_SIDES_PX, PADDING_PX = (128, 640), 32
"""An object that fills the image is detected at the first size, with a border around it; a small one at the second."""
MIN_SCORE = 0.4


def describe_image(content: bytes) -> bytes:
    """Return the descriptor of the largest road user in the image file `content`, or of all of it if none is detected."""
    bgr, model = resize_to_fit(decode_image(content), 2 * SCAN_SIDES_PX[-1]), load_model(resolve_model_path(None))
    box, people = np.array([0, 0, *bgr.shape[1::-1]]), np.zeros((0, 4))
    for side_px in [side for side in SCAN_SIDES_PX if side == SCAN_SIDES_PX[0] or 2 * max(bgr.shape) > side]:
        boxes, scores, labels = _detect_objects(model, bgr, side_px)
        if len(boxes):
            box, people = boxes[np.argmax(scores * compute_areas(boxes))], boxes[is_person(labels, CLASSES)]
            break
    return describe_views([crop_view(bgr, box, people)]).descriptor


def decode_image(content: bytes) -> np.ndarray:
    """Return the upright BGR pixels of the file `content`. The decoder checks `MAX_IMAGE_PIXELS` before it allocates them."""
    codec_name = next((name for signature, name in CODECS.items() if content.startswith(signature)), None)
    if codec_name is None:
        raise UsageError("--image: expected a JPEG, PNG or WebP file")
    decoder = av.Codec(codec_name).create("video")
    decoder.options, decoder.thread_count = {"max_pixels": str(MAX_IMAGE_PIXELS)}, 1
    try:
        frame = decoder.decode(av.Packet(content))[0]
        return np.ascontiguousarray(np.rot90(frame.to_ndarray(format="bgr24"), round(frame.rotation / 90)))
    except av.FFmpegError, IndexError:
        raise UsageError(f"--image: the file is corrupt, or has over {MAX_IMAGE_PIXELS // 10**6} megapixels") from None


def _detect_objects(model: Model, bgr: np.ndarray, side_px: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the boxes, scores and labels of the confident detections in `bgr`, scanned at a size of `side_px`."""
    reduced = resize_to_fit(bgr, side_px)
    padded = cv2.copyMakeBorder(reduced, *[PADDING_PX] * 4, cv2.BORDER_CONSTANT, value=(114, 114, 114))
    scan = scan_full_image(model, padded, padded[..., 0].size / 1e6)
    scores = expit(scan.log_odds)
    is_kept = scan.hypotheses.selected & (scores >= MIN_SCORE)
    boxes = (scan.hypotheses.boxes[is_kept] - PADDING_PX) * max(bgr.shape[:2]) / max(reduced.shape[:2])
    return boxes, scores[is_kept], np.array(model.classes)[scan.hypotheses.classes[is_kept]]
