"""The area of the ground in which a fixed camera resolves distance well enough to measure speeds."""

import math

import cv2
import numpy as np

from eventcone_stages.core.object_classes import SUBCLASS_PRIORS
from eventcone_stages.geometry.camera import Camera

MAX_METRES_PER_PIXEL = 0.5
"""The limit of the range resolution. Box edges jitter by about a pixel, which is then 5% of a second's travel in town."""
MAX_DIAGONAL_PX = 1100
"""Boxes are no more precise in a larger image, so its pixels are counted at this size."""
MIN_BASELINE_M = SUBCLASS_PRIORS["car"].height_m
"""A camera that is lower than a car measures the range from the car's height instead of its own."""
GRID_SIZE = 200
"""The number of samples along each image axis from which the outline is traced."""


def compute_max_speed_range_m(camera: Camera) -> float:
    """Return the ground range from beneath `camera` at which one pixel spans `MAX_METRES_PER_PIXEL` of range."""
    focal_px = camera.lens.fy * min(MAX_DIAGONAL_PX / math.hypot(*camera.lens.image_size), 1.0)
    squared_distance_m2 = MAX_METRES_PER_PIXEL * focal_px * max(camera.height_m, MIN_BASELINE_M)
    return math.sqrt(max(squared_distance_m2 - camera.height_m**2, 0.0))


def compute_speed_area(camera: Camera) -> np.ndarray | None:
    """Return the (N, 2) outline, in image fractions, of the ground within that range; None if none is in view."""
    fractions = np.stack(np.meshgrid(*[np.linspace(0, 1, GRID_SIZE + 1)] * 2), axis=-1)
    ground_m = camera.project_to_ground(fractions * camera.lens.image_size) @ camera.level_from_cam.T
    is_inside = np.hypot(ground_m[:, 0], ground_m[:, 2]) <= compute_max_speed_range_m(camera)
    mask = is_inside.reshape(fractions.shape[:2]).astype(np.uint8)
    contours = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    outline = cv2.approxPolyDP(max(contours, key=cv2.contourArea), 1.0, closed=True)[:, 0] if contours else np.zeros((0, 2))
    return outline / GRID_SIZE if len(outline) >= 3 else None
