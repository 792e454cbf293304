"""The low-resolution pinhole view in which ego-motion is measured."""

import math

import cv2
import numpy as np

from eventcone_stages.geometry.camera import Lens

WORKING_PIXELS = 130_000
"""About 640x200 or 480x270. Features are localised to 0.1 pixel, so more pixels cost time and add little."""
MAX_HALF_WIDTH = 1.3
"""The tangent of half the maximum undistorted field of view (105 degrees). A wider one makes the road too small."""


class View:
    """Downscales and undistorts images, so that later steps can assume a pinhole camera."""

    def __init__(self, lens: Lens) -> None:
        width, height = lens.image_size
        downscale = max(1.0, math.sqrt(width * height / WORKING_PIXELS))
        if abs(downscale - round(downscale)) < 0.15:  # integer factors resize several times faster
            downscale = round(downscale)
        self.size = (max(1, round(width / downscale)), max(1, round(height / downscale)))
        self.scale = np.divide(self.size, lens.image_size)
        """(2,) scale factors from the frame's pixels to those of a downscaled image."""
        self.centre = (np.array([lens.cx, lens.cy]) + 0.5) * self.scale - 0.5
        """(2,) the principal point, in this view's pixels."""
        self.set_lens(lens)

    def set_lens(self, lens: Lens) -> None:
        """Use `lens` for subsequent images."""
        self.lens = lens
        self.focal = np.array([lens.fx, lens.fy]) * self.scale
        """(2,) in this view's pixels."""
        self._maps: tuple[np.ndarray, np.ndarray] | None = None
        if lens.pinhole:
            return
        scaled_matrix = self.matrix
        columns = np.linspace(lens.cx, lens.image_size[0], 50)
        half_width = lens.unproject(np.c_[columns, np.full(50, lens.cy)])[:, 0].max()
        self.focal = self.focal * self.size[0] / 2 / min(half_width, MAX_HALF_WIDTH) / self.focal[0]
        make_maps = cv2.fisheye.initUndistortRectifyMap if lens.fisheye else cv2.initUndistortRectifyMap
        coefficients = np.pad(np.array(lens.distortion, float), (0, (4 if lens.fisheye else 14) - len(lens.distortion)))
        self._maps = make_maps(scaled_matrix, coefficients, np.eye(3), self.matrix, self.size, cv2.CV_16SC2)

    @property
    def matrix(self) -> np.ndarray:
        """The (3, 3) intrinsic matrix of this view."""
        return np.array([[self.focal[0], 0, self.centre[0]], [0, self.focal[1], self.centre[1]], [0, 0, 1]])

    def undistort_image(self, image: np.ndarray) -> np.ndarray:
        """Undistort an `image` of `size` to the pinhole view; pixels outside the lens's field of view are 0."""
        if self._maps is None:
            return np.ascontiguousarray(image)
        return cv2.remap(image, *self._maps, cv2.INTER_LINEAR)

    def unproject(self, pixels: np.ndarray) -> np.ndarray:
        """Unproject (N, 2) `pixels` of this view to (N, 3) rays in camera axes, with z = 1."""
        rays = np.ones((len(pixels), 3))
        rays[:, :2] = (pixels - self.centre) / self.focal
        return rays

    def project(self, points: np.ndarray) -> np.ndarray:
        """Project (N, 3) `points` in camera axes to (N, 2) pixels of this view; far outside it if behind the camera."""
        return points[:, :2] / np.maximum(points[:, 2:], 1e-3) * self.focal + self.centre

    def map_boxes(self, boxes: np.ndarray) -> np.ndarray:
        """Map (N, 4) `boxes` from the frame's pixels to this view's."""
        corners = self.project(self.lens.unproject(boxes[:, [0, 1, 2, 1, 0, 3, 2, 3]])).reshape(-1, 4, 2)
        return np.concatenate([corners.min(axis=1), corners.max(axis=1)], axis=1)
