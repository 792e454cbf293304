"""Relights a daylight rendering with the camera vehicle's headlights and the lamps of the scene."""

import cv2
import numpy as np

from eventcone_stages.core.object_classes import CLASSES
from eventcone_stages.geometry import cuboids
from eventcone_stages.geometry.camera import Lens
from eventcone_stages.synthetic.renderer import GROUND, Rendering

AMBIENT_GAIN = 0.03
BEAM_RANGE_M, BEAM_HALF_ANGLE_RAD = 16.0, 0.4
"""Where a dipped beam has fallen to half its brightness, and to 1/e of it."""
MARKING_LEVEL, MARKING_GAIN = 150, 2.2
"""Ground brighter than this grey level is retroreflective paint, which returns more light by this factor."""
NOISE_SIGMA = 2.5
"""In grey levels."""
VEHICLE_LAMPS = np.array([(x, -0.5, z) for z in (-0.5, 0.5) for x in (-0.36, 0.36)])
"""Two tail lights and two headlights, in a unit cuboid."""
TAIL_LIGHT, HEADLIGHT, DISTANT_LAMP = (50, 60, 255), (255, 250, 240), (130, 210, 255)
LAMP_RADIUS_M = 0.13
DISTANT_LAMP_COUNT = 150


class NightFilter:
    """Relights the renderings of a scene with `lens` and `seed`."""

    def __init__(self, lens: Lens, seed: int) -> None:
        self._lens, self._seed, (width, height) = lens, seed, lens.image_size
        rays = np.nan_to_num(lens.unproject(np.dstack(np.meshgrid(np.arange(width), np.arange(height)))))
        x, y = rays[:, :2].T.reshape(2, height, width)
        self._beam = (np.exp(-((x / BEAM_HALF_ANGLE_RAD) ** 2)) * np.interp(y, (-0.08, 0.02), (0.15, 0.6))).astype(np.float32)
        rng = np.random.default_rng([seed, 0, 3])
        self._distant_lamps_m = rng.uniform((-900, -30, -600), (900, -6, 1500), (DISTANT_LAMP_COUNT, 3))

    def filter_image(self, rendering: Rendering) -> np.ndarray:
        """Return the (H, W, 3) uint8 image of `rendering` at night."""
        squared = (BEAM_RANGE_M * rendering.inverse_depth) ** 2
        gain = self._beam * squared / (1 + squared)
        gain[(rendering.ids == GROUND) & (rendering.bgr[..., 0] > MARKING_LEVEL)] *= MARKING_GAIN
        rng = np.random.default_rng([self._seed, rendering.tracks.stamp.index, 4])
        noise = NOISE_SIGMA * rng.standard_normal(gain.shape, np.float32)
        lit = rendering.bgr * (gain + AMBIENT_GAIN)[..., None] + noise[..., None]
        return cv2.add(lit.clip(0, 255).astype(np.uint8), self._draw_lamps(rendering))

    def _draw_lamps(self, rendering: Rendering) -> np.ndarray:
        """Return an image of the unoccluded lamps, with their glare."""
        tracks, image = rendering.tracks, np.zeros_like(rendering.bgr)
        vehicles = tracks.take(np.array([CLASSES.get_group(label) == "vehicle" for label in tracks.labels], bool))
        lamps = cuboids.compute_corners(vehicles.position_m, vehicles.size_m, vehicles.heading_rad, VEHICLE_LAMPS)
        points = cuboids.to_camera_axes(np.vstack([*lamps, self._distant_lamps_m]), tracks.pose.world_from_cam)
        colours = [TAIL_LIGHT, TAIL_LIGHT, HEADLIGHT, HEADLIGHT] * len(vehicles) + [DISTANT_LAMP] * DISTANT_LAMP_COUNT
        pixels = cuboids.project_clamped(points, self._lens)
        in_view = (points[:, 2] > cuboids.NEAR_M) & ((pixels >= 0) & (pixels < self._lens.image_size)).all(axis=1)
        for index in np.flatnonzero(in_view):
            (x, y), depth_m = pixels[index], points[index, 2]
            if rendering.inverse_depth[int(y), int(x)] * (depth_m - 0.5) < 1:
                radius = max(self._lens.fx * LAMP_RADIUS_M / depth_m, 0.7)
                cv2.circle(image, (round(16 * x), round(16 * y)), round(16 * radius), colours[index], -1, cv2.LINE_AA, 4)
        return cv2.add(image, cv2.blur(image, (7, 7)))
