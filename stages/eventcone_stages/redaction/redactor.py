"""Redacts the images of one stream."""

from threading import Lock

import numpy as np

from eventcone_stages.core.object_classes import CLASSES, ClassRegistry
from eventcone_stages.media.blur import BlurMask, blur_image
from eventcone_stages.messages import Detections, Frame, Tracks
from eventcone_stages.redaction.history import ObjectHistory
from eventcone_stages.redaction.people import mark_people
from eventcone_stages.redaction.plates_and_faces import mark_plates_and_faces
from eventcone_stages.redaction.window_detector import WindowDetector


class Redactor:
    """Call `update()` on every tick, and `redact_image()`, from any thread, on each image that is saved or shown."""

    def __init__(self, classes: ClassRegistry = CLASSES) -> None:
        self._classes, self._history, self._detector, self._lock = classes, ObjectHistory(classes), WindowDetector(), Lock()

    def update(self, frame: Frame | None, detections: Detections | None, tracks: Tracks | None) -> None:
        """Record the `frame`, `detections` and `tracks` of one tick."""
        with self._lock:
            self._history.update(frame, detections, tracks)

    def compute_mask(self, bgr: np.ndarray, time_s: float) -> BlurMask | None:
        """Return what to blur in `bgr`, the frame at `time_s` at any scale; None, for all of it, without a detector pass."""
        with self._lock:
            selection = self._history.select_objects(time_s)
        if selection is None:
            return None
        size = bgr.shape[1], bgr.shape[0]
        mask, scale = BlurMask(size), np.tile(np.divide(size, selection.frame_size), 2)
        mark_people(mask, selection, time_s, scale)
        mark_plates_and_faces(mask, bgr, selection, scale, self._detector, self._classes)
        return mask

    def redact_image(self, bgr: np.ndarray, time_s: float) -> np.ndarray:
        """Return a copy of `bgr`, the frame at `time_s` at any scale, with people, faces and plates blurred."""
        mask = self.compute_mask(bgr, time_s)
        return blur_image(bgr) if mask is None else mask.apply_blur(bgr)
