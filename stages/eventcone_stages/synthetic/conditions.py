"""Adverse conditions of a dashcam, applied to a daylight rendering."""

from dataclasses import dataclass

import cv2
import numpy as np

from eventcone_stages.geometry.camera import Lens
from eventcone_stages.synthetic.meshes import make_noise
from eventcone_stages.synthetic.night import NightFilter
from eventcone_stages.synthetic.renderer import Rendering

DROP_RADII = (0.003, 0.014)
"""The range of a raindrop's radius, as a fraction of the image width."""
DROP_MAGNIFICATION = -4.0
"""A drop is a lens that shows an inverted, reduced image of its surroundings."""
WIPER_STROKE_S = 0.8
"""The duration of one sweep across the windscreen and back."""


@dataclass(frozen=True)
class Conditions:
    """What degrades a scene's images. The ground truth, including ids and masks, is that of the clear scene."""

    night: bool = False
    """Only lamps and what the headlights reach are visible, with sensor noise."""
    raindrop_count: int = 0
    """Drops on the windscreen, which are static in the image. Each wiper stroke replaces them."""
    reflection: float = 0.0
    """The opacity, from 0 to 1, of the dashboard's static reflection in the windscreen."""
    dashboard: float = 0.0
    """The fraction of the image height that the dashboard covers."""
    wiper_period_s: float | None = None
    """The interval between wiper strokes."""


class ConditionFilter:
    """Applies `conditions` to the renderings of a scene with `lens` and `seed`."""

    def __init__(self, conditions: Conditions, lens: Lens, seed: int) -> None:
        self._conditions, self._size, self._seed = conditions, lens.image_size, seed
        self._night = NightFilter(lens, seed) if conditions.night else None
        rng, (width, height) = np.random.default_rng([seed, 0, 1]), lens.image_size
        x, y = np.meshgrid(np.linspace(-1, 1, width), np.linspace(0, 1, height))
        shapes, grain = (cv2.resize(make_noise(rng, 256, roughness), self._size) for roughness in (0.6, 1.0))
        vents = (np.sin(60 * x + 25 * y * x) > 0.4) & (np.abs(y - rng.uniform(0.6, 0.75) - 0.1 * x**2) < 0.05)
        cabin = (120 + 70 * np.tanh(6 * shapes) + 14 * grain - 90 * vents).clip(0, 255) * (0.15 if conditions.night else 1)
        self._cabin = cv2.GaussianBlur(cv2.merge([cabin.astype(np.uint8)] * 3), (3, 3), 0)
        self._opacity = (conditions.reflection * np.interp(y, (0.15, 0.55), (0.2, 1))).astype(np.float32)
        self._is_dashboard = y > 1 - conditions.dashboard * (1.1 - 0.3 * x**2)
        self._drop_cycle, self._drops = 0, self._make_drops(0)

    def filter_image(self, rendering: Rendering) -> np.ndarray:
        """Return the (H, W, 3) uint8 image of `rendering` under the conditions."""
        conditions, time_s = self._conditions, rendering.tracks.stamp.time_s
        bgr = self._night.filter_image(rendering) if self._night else rendering.bgr.copy()
        cycle, phase_s = divmod(time_s, conditions.wiper_period_s) if conditions.wiper_period_s else (0, np.inf)
        if conditions.raindrop_count:
            if cycle != self._drop_cycle:
                self._drop_cycle, self._drops = int(cycle), self._make_drops(int(cycle))
            source_pixels, gain = self._drops
            bgr = cv2.multiply(cv2.remap(bgr, source_pixels, None, cv2.INTER_LINEAR), gain, scale=1 / 128)
            bgr = cv2.GaussianBlur(bgr, (3, 3), 0.6)
        if phase_s < WIPER_STROKE_S:
            self._draw_wiper(bgr, np.pi * np.sin(np.pi * phase_s / WIPER_STROKE_S) ** 2)
        if conditions.reflection:
            bgr = cv2.blendLinear(bgr, self._cabin, 1 - self._opacity, self._opacity)
        bgr[self._is_dashboard] = self._cabin[self._is_dashboard] // 3
        return bgr

    def _make_drops(self, cycle: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the (H, W, 2) pixel that each pixel shows in wiper cycle `cycle`, and its (H, W, 3) gain times 128."""
        rng, (width, height) = np.random.default_rng([self._seed, cycle, 2]), self._size
        pixels = np.dstack(np.meshgrid(np.arange(width), np.arange(height))).astype(np.float32)
        source_pixels, gain = pixels.copy(), np.full((height, width), 128, np.uint8)
        for x, y, size in rng.uniform(0, (width, height, 1), (self._conditions.raindrop_count, 3)):
            radius = width * np.interp(size**2, (0, 1), DROP_RADII)
            region = np.s_[max(int(y - radius), 0) : int(y + radius) + 2, max(int(x - radius), 0) : int(x + radius) + 2]
            offsets = pixels[region] - (x, y)
            distances = np.hypot(offsets[..., 0], 1.3 * offsets[..., 1]) / radius
            inside = distances < 1
            source_pixels[region][inside] = ((x, y) + DROP_MAGNIFICATION * offsets[inside]).clip(0, (width - 1, height - 1))
            gain[region][inside] = 150 - 90 * distances[inside] ** 3
        return source_pixels, cv2.merge([gain] * 3)

    def _draw_wiper(self, bgr: np.ndarray, angle_rad: float) -> None:
        """Draw the blade at `angle_rad` from the left, about a pivot below the image."""
        width, height = self._size
        pivot = np.array([0.55 * width, 1.15 * height])
        tip = pivot - 1.2 * height * np.array([np.cos(angle_rad), np.sin(angle_rad)])
        cv2.line(bgr, pivot.astype(int).tolist(), tip.astype(int).tolist(), (12, 12, 12), width // 25, cv2.LINE_AA)
