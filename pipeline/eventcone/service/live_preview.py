"""A camera's preview images for the browser, rendered only on request."""

import time
from threading import Event

import cv2
import numpy as np

from eventcone_stages.core.object_classes import CLASSES, ClassRegistry
from eventcone_stages.log.frame_buffer import JPEG_PARAMS, MAX_PIXELS
from eventcone_stages.messages import Pose
from eventcone_stages.output.live_view import TickOutputs
from eventcone_stages.preview.composer import PreviewComposer
from eventcone_stages.redaction.redactor import Redactor

REQUEST_TTL_S = 3.0
"""How long one request keeps its image type rendering."""
RENDER_INTERVALS_S = {"view": 0.08, "still": 1.0}
TRAJECTORY_S = 4.0


class LivePreviewRenderer:
    """The tracking thread calls `update()`, which is cheap, and another thread calls `render_images()`."""

    def __init__(self, blur_people: bool, classes: ClassRegistry = CLASSES) -> None:
        self._redactor = Redactor(classes) if blur_people else None
        self._wakeup = Event()
        self._latest: TickOutputs | None = None
        self._composer: PreviewComposer | None = None
        self._segment: int | None = None
        self._expiry_s: dict[str, float] = {}
        self._due_s = dict.fromkeys(RENDER_INTERVALS_S, 0.0)

    def request_image(self, image_type: str) -> None:
        self._expiry_s = self._expiry_s | {image_type: time.monotonic() + REQUEST_TTL_S}
        self._wakeup.set()

    def update(self, tick: TickOutputs) -> None:
        if self._redactor:
            self._redactor.update(*tick)
        self._latest = tick if tick.frame else self._latest
        if self._list_requested():
            self._wakeup.set()

    def render_images(self) -> dict[str, bytes]:
        """Wait for a request or a new frame, and return the JPEG of each requested image type that is due."""
        self._wakeup.wait()
        self._wakeup.clear()
        now_s, tick, jpegs = time.monotonic(), self._latest, {}
        for image_type in self._list_requested():
            if tick and now_s >= self._due_s[image_type] and (bgr := self._draw_image(image_type, tick)) is not None:
                self._due_s[image_type] = now_s + RENDER_INTERVALS_S[image_type]
                jpegs[image_type] = cv2.imencode(".jpg", bgr, JPEG_PARAMS)[1].tobytes()
        return jpegs

    def _list_requested(self) -> list[str]:
        return [image_type for image_type, expiry_s in self._expiry_s.items() if expiry_s > time.monotonic()]

    def _draw_image(self, image_type: str, tick: TickOutputs) -> np.ndarray | None:
        frame, tracks = tick.frame, tick.tracks.current if tick.tracks else None
        if frame is None or frame.picture is None:
            return None
        if self._composer is None or self._segment != frame.stamp.segment:
            self._composer, self._segment = PreviewComposer(frame.size, MAX_PIXELS, TRAJECTORY_S), frame.stamp.segment
        bgr = frame.picture.bgr(self._composer.image_size if image_type == "view" else None)
        if self._redactor:
            bgr = self._redactor.redact_image(bgr, frame.stamp.time_s)
        if tracks is None:
            return bgr
        return self._composer.draw_frame(bgr, tracks) if image_type == "view" else _warp_to_first_view(bgr, tracks.pose)


def _warp_to_first_view(bgr: np.ndarray, pose: Pose) -> np.ndarray:
    """Lines, zones and ground points are drawn on the still, and are defined in the first view."""
    if pose.reference_from_image is None or np.isnan(pose.reference_from_image).any():
        return bgr
    return cv2.warpPerspective(bgr, pose.reference_from_image, (bgr.shape[1], bgr.shape[0]))
