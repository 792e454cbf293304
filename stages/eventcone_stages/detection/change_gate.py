"""Skips detection on the frames of a fixed camera that show no change."""

import math
from dataclasses import dataclass, replace

import cv2
import numpy as np
from pydantic import Field

from eventcone_stages.calibration.landmarks import get_comparison_size
from eventcone_stages.contract import Run, Stage
from eventcone_stages.messages import Frame, GatedFrame, Tracks

MIN_CHANGED_PIXELS = 3
"""In an image 192 pixels wide. The smallest detectable person, 1/30 of the image height, covers about 5."""
MIN_SPEED = 0.15
"""In box heights per second, above which a track counts as moving: a fifth of walking speed."""
HOLD_S = 1.5
"""The detector runs on every frame for this long at the start and after motion, so that tracks are confirmed."""


@dataclass(frozen=True)
class _IdleTest:
    """Compares an image with that of the last detector pass, so that slow changes accumulate."""

    reference: np.ndarray
    pass_s: float
    """The time of the `reference`."""
    motion_s: float
    """The last time at which a track was moving."""
    interval_s: float
    grey_levels: int

    def is_idle(self, frame: Frame) -> bool:
        time_s = frame.stamp.time_s
        if time_s - self.motion_s <= HOLD_S or time_s - self.pass_s >= self.interval_s:
            return False
        differences = cv2.absdiff(_downscale_frame(frame), self.reference)
        return int(np.count_nonzero(differences > self.grey_levels)) < MIN_CHANGED_PIXELS


def _downscale_frame(frame: Frame) -> np.ndarray:
    """Return the grey image at half the size that displacement detection uses. A 2x2 mean halves the noise."""
    assert frame.picture is not None
    grey = frame.picture.grey(get_comparison_size(frame.size))
    return cv2.resize(grey, (grey.shape[1] // 2, grey.shape[0] // 2))


def _has_moving_track(tracks: Tracks) -> bool:
    if not len(boxes := tracks.expected_boxes):
        return False
    flow = tracks.expected_flow
    return bool(
        (np.hypot(flow[:, 0] + flow[:, 2], flow[:, 1] + flow[:, 3]) / 2 > MIN_SPEED * (boxes[:, 3] - boxes[:, 1])).any()
    )


class ChangeGate(Stage):
    """Passes a fixed camera's frame to the detector only if the image has changed or a track is moving."""

    grey_levels: int = Field(10, ge=0, le=255)
    """A smaller difference in brightness is noise; 0 passes nearly every frame."""
    standing_s: float = Field(0.85, ge=0, le=2)
    """The maximum detection interval while a stationary object is tracked. Below the lag, its track has no gap."""
    empty_s: float = Field(3.0, ge=0, le=600)
    """The maximum detection interval while nothing is tracked."""

    _idle_test: _IdleTest | None = None
    _motion_s: float = -math.inf

    def open(self, run: Run) -> None:
        self._idle_test, self._motion_s = None, -math.inf

    def process(self, frame: Frame, tracks: Tracks | None = None) -> Frame | None:
        if frame.picture is None:
            return frame
        if tracks is None or _has_moving_track(tracks):
            self._motion_s = frame.stamp.time_s
        interval_s = self.standing_s if tracks and len(tracks.expected_boxes) else self.empty_s
        if self._idle_test and replace(self._idle_test, motion_s=self._motion_s, interval_s=interval_s).is_idle(frame):
            return None
        self._idle_test = _IdleTest(_downscale_frame(frame), frame.stamp.time_s, self._motion_s, interval_s, self.grey_levels)
        return GatedFrame(frame.stamp, frame.size, frame.picture, self._idle_test.is_idle)
