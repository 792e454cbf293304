"""Masks for odometry: the scene without static occluders, and the road without dynamic objects."""

import cv2
import numpy as np

from eventcone_stages.geometry.camera import Camera, Lens
from eventcone_stages.messages import Objects, Picture, SceneLabels
from eventcone_stages.messages.scene import PAVEMENT, ROAD
from eventcone_stages.sfm.road_mask import RoadSegmenter, get_grid_size
from eventcone_stages.sfm.scene_mask import SceneMask
from eventcone_stages.sfm.view import View

MIN_BOX_SCORE = 0.3
BOX_MARGIN = 0.1
"""Boxes are a few frames old, so they are dilated by this fraction of their size."""
MAX_BOX_AGE_S = 1.0
SAMPLE_HEIGHTS = (0.6, 4.0)
"""The travel between scene mask samples, in camera heights: before and after convergence."""
ROAD_INTERVAL_S = 0.45
SEED_HALF_WIDTH = 0.7
SEED_RANGE = 7.0
"""The seed region that is assumed to be road, in camera heights: as wide as the vehicle, and directly ahead."""
MIN_PAVED_PROBABILITY = 0.3


class FeatureMasks:
    """Maintains the masks of one camera, in the pixels of its `view`."""

    def __init__(self, view: View) -> None:
        self.view = view
        self.scene = SceneMask(view.size)
        self.dynamic_boxes = self._detected = np.zeros((0, 4))
        """(N, 4) boxes of potentially moving objects."""
        self.labels: SceneLabels | None = None
        """If set, the road mask is limited to the cells that these label as road or pavement."""
        self._boxes_s = self._road_s = -np.inf
        self._distance = 0.0
        self._segmenter = RoadSegmenter()
        self._road = np.ones(view.size[::-1], np.uint8)
        self._cache: tuple[np.ndarray | None, Lens, np.ndarray] | None = None

    @property
    def valid_mask(self) -> np.ndarray:
        """A uint8 mask that is 0 on and near pixels that do not show the scene."""
        mask = self.scene.mask
        if self._cache is None or self._cache[0] is not mask or self._cache[1] is not self.view.lens:
            scene = self.view.undistort_image(self._upsample_mask(np.ones((1, 1), bool) if mask is None else mask))
            self._cache = mask, self.view.lens, cv2.erode(scene, np.ones((9, 9), np.uint8))
        return self._cache[2]

    def update_boxes(self, objects: Objects | None, time_s: float) -> None:
        """Set `dynamic_boxes` from `objects`, or clear them if they are too old at `time_s`."""
        if objects is not None and objects.looked:
            self._detected = objects.boxes[objects.scores >= MIN_BOX_SCORE]
            boxes = self.view.map_boxes(self._detected)
            margins = BOX_MARGIN * (boxes[:, 2:] - boxes[:, :2])
            self.dynamic_boxes, self._boxes_s = boxes + np.hstack([-margins, margins]), time_s
        elif time_s - self._boxes_s > MAX_BOX_AGE_S:
            self.dynamic_boxes = self._detected = self.dynamic_boxes[:0]

    def get_static_mask(self) -> np.ndarray:
        """Return a copy of `valid_mask` that is also 0 on `dynamic_boxes`."""
        return self.valid_mask & self.get_box_mask()

    def get_box_mask(self) -> np.ndarray:
        """Return a uint8 mask that is 0 on `dynamic_boxes`."""
        mask = np.ones(self.view.size[::-1], np.uint8)
        for left, top, right, bottom in self.dynamic_boxes.clip(0).astype(int):
            mask[top:bottom, left:right] = 0
        return mask

    def get_road_mask(self, image: Picture, time_s: float, camera: Camera, forward: np.ndarray) -> np.ndarray:
        """Return the static mask, and 0 where `image` differs from the seed region along `forward` (3,), in the axes of
        `camera`."""
        static = self.get_static_mask()
        if time_s - self._road_s >= ROAD_INTERVAL_S:
            self._road_s, size = time_s, get_grid_size(self.view.size)
            centres = (np.mgrid[: size[1], : size[0]][::-1].reshape(2, -1).T + 0.5) * self.view.size / size
            axes = np.array([np.cross(camera.ground_normal, forward), camera.ground_normal, forward])
            lateral, vertical, depth = axes @ self.view.unproject(centres).T
            seeds = (
                (abs(lateral) < SEED_HALF_WIDTH * vertical)
                & (abs(depth) < SEED_RANGE * vertical)
                & (sample_image(static, centres) > 0)
            )
            bgr = self.view.undistort_image(image.bgr(self.view.size))
            self._road = self._upsample_mask(self._segmenter.update(bgr, seeds.reshape(size[::-1])))
            if self.labels is not None:
                is_paved = self.labels.probabilities[..., [ROAD, PAVEMENT]].sum(axis=2) > MIN_PAVED_PROBABILITY
                self._road &= self.view.undistort_image(self._upsample_mask(is_paved))
        return static & self._road

    def add_distance(self, image: Picture, heights: float, vanishing: np.ndarray) -> None:
        """Add a travel of `heights` camera heights along the (3,) ray `vanishing`, and sample `image` if due."""
        self._distance += heights
        if self._distance > SAMPLE_HEIGHTS[self.scene.converged]:
            self._distance = 0.0
            self.learn_occluders(image, vanishing * np.sign(vanishing[2]))

    def learn_occluders(self, image: Picture, vanishing: np.ndarray) -> None:
        """Update the scene mask with `image` after motion along `vanishing` (3,).

        Detections are excluded: a lead vehicle is static in the image, but is not a static occluder.
        """
        boxes = self._detected * np.tile(self.view.scale, 2)
        width, height = self.view.size
        is_hood = (boxes[:, 2] - boxes[:, 0] > 0.6 * width) & (boxes[:, 3] > 0.97 * height)  # detected as a car
        pixel = self.view.lens.project(vanishing)[0] * self.view.scale
        self.scene.update_occluders(image.grey(self.view.size), np.nan_to_num(pixel), boxes[~is_hood])

    def _upsample_mask(self, mask: np.ndarray) -> np.ndarray:
        return cv2.resize(mask.view(np.uint8), self.view.size, interpolation=cv2.INTER_NEAREST)


def sample_image(image: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """Return the (N,) values of `image` at (N, 2) `pixels`, which must lie inside it."""
    return image[pixels[:, 1].astype(int), pixels[:, 0].astype(int)]


def is_in_boxes(pixels: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Return a (B, N) mask of the (N, 2) `pixels` inside each of the (B, 4) `boxes`."""
    x, y = pixels.T
    return (x >= boxes[:, :1]) & (y >= boxes[:, 1:2]) & (x <= boxes[:, 2:3]) & (y <= boxes[:, 3:])
