"""The static scene behind the traffic of a fixed camera, and the calibration cues in it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from eventcone_stages.calibration.dash_detection import detect_dashed_lines
from eventcone_stages.calibration.vertical_segments import VerticalSegments
from eventcone_stages.media.image import ArrayImage
from eventcone_stages.media.median_image import compute_median_image
from eventcone_stages.messages import Frame

MAX_PIXELS = 1280 * 720
FRAME_COUNT = 5
"""The median of this many frames removes a vehicle that covers a pixel in two of them."""
FIRST_INTERVAL_S, MAX_INTERVAL_S = 2.0, 60.0
"""The interval between samples. It grows after each search, which is repeated in case the lighting improves."""
COMPARISON_SIZE, MIN_CORRELATION = (480, 270), 0.35
MAX_EDGE_RESPONSE = 20
"""Stronger edges are clipped, so that burnt-in text does not outweigh the scene."""


@dataclass(frozen=True)
class StaticCues:
    """The calibration cues of a background image."""

    segments: VerticalSegments
    dashed_lines: list[np.ndarray]
    """As returned by `detect_dashed_lines`."""

    def merge(self, other: StaticCues) -> StaticCues:
        """Return the more numerous cues of each type, from these and `other`."""
        segments = max(self.segments, other.segments, key=lambda segments: len(segments.endpoints))
        return StaticCues(segments, max(self.dashed_lines, other.dashed_lines, key=lambda lines: sum(map(len, lines))))


class BackgroundSampler:
    """Collects a few frames of a fixed camera, and detects the cues in their median when a fit needs them."""

    def __init__(self) -> None:
        self._images: list[np.ndarray] = []
        self._frame: Frame | None = None
        self._cues: StaticCues | None = None
        self._due_s, self._interval_s = -np.inf, FIRST_INTERVAL_S

    def add_frame(self, frame: Frame, force: bool = False) -> None:
        """Keep the image of `frame` if a sample is due, or with `force`."""
        if frame.picture is None or not (force or frame.stamp.time_s >= self._due_s):
            return
        scale = max(np.sqrt(np.prod(frame.size) / MAX_PIXELS), 1.0)
        image = frame.picture.bgr((max(round(frame.size[0] / scale), 1), max(round(frame.size[1] / scale), 1)))
        self._images, self._frame = [*self._images[1 - FRAME_COUNT :], image], replace(frame, picture=None)
        self._due_s = frame.stamp.time_s + self._interval_s

    def detect_cues(self) -> StaticCues | None:
        """Return the best cues so far; None without images. Each full set of images is searched once."""
        is_full = len(self._images) == FRAME_COUNT
        if self._frame and (is_full or self._cues is None):
            cues = _detect_static_cues(self._frame, self._images)
            self._cues = cues.merge(self._cues) if self._cues else cues
        if is_full:
            self._images, self._interval_s = [], min(4 * self._interval_s, MAX_INTERVAL_S)
        return self._cues


def is_same_view(first: Frame, second: Frame) -> bool:
    """Return whether the edges of `first` and `second` coincide, as they do unless the camera has moved between them."""
    if first.picture is None or second.picture is None:
        return False
    images = (cv2.GaussianBlur(each.grey(COMPARISON_SIZE), (5, 5), 1.0) for each in (first.picture, second.picture))
    a, b = (cv2.Laplacian(image, cv2.CV_32F, ksize=3).clip(-MAX_EDGE_RESPONSE, MAX_EDGE_RESPONSE) for image in images)
    return bool((a * b).sum() > MIN_CORRELATION * np.linalg.norm(a) * np.linalg.norm(b))


def _detect_static_cues(frame: Frame, images: Sequence[np.ndarray]) -> StaticCues:
    """Return the cues, in the pixels of `frame`, of the median of `images`."""
    median = compute_median_image(images)
    background = replace(frame, picture=ArrayImage(median))
    return StaticCues(VerticalSegments(background), detect_dashed_lines(median, frame.size))
