"""Top-down verification: matches training silhouettes against the image's edges and the segmentation."""

import cv2
import numpy as np

from eventcone_stages.detection.ism.segmentation import MASK_SIZE

OUTLINE_POINTS = 64
MAX_SILHOUETTES = 40
MAX_DISTANCE = 0.08
"""Distances to the nearest edge are capped at this fraction of the object's size."""
CHAMFER_WEIGHT = 0.45
"""The weight of the chamfer term in the score; the remainder weights the overlap with the segmentation."""
OFFSETS = (-0.03, 0.0, 0.03)


def extract_silhouettes(masks: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return (S, OUTLINE_POINTS, 2) outlines as box fractions and (S, MASK_SIZE, MASK_SIZE) shapes of `masks`."""
    masks = masks[:: len(masks) // MAX_SILHOUETTES + 1]
    outlines = []
    for mask in masks:
        outline = max(cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0], key=len)[:, 0]
        outlines.append((outline[np.arange(OUTLINE_POINTS) * len(outline) // OUTLINE_POINTS] + 0.5) / mask.shape[::-1])
    shapes = [cv2.resize(mask.astype(np.float32), (MASK_SIZE, MASK_SIZE), interpolation=cv2.INTER_AREA) for mask in masks]
    return np.array(outlines, np.float32), np.array(shapes)


def match_shapes(
    grey: np.ndarray, boxes: np.ndarray, masks: np.ndarray, outlines: np.ndarray, shapes: np.ndarray
) -> np.ndarray:
    """Return the (H,) best score, 0 to 1, of `outlines` and `shapes` at the `boxes` and `masks` in the image `grey`."""
    edges = cv2.Canny(cv2.GaussianBlur(grey, (0, 0), 1.2), 40, 100)
    distance = cv2.distanceTransform(255 - edges, cv2.DIST_L2, 3)
    sizes = boxes[:, 2:] - boxes[:, :2]
    max_distance = MAX_DISTANCE * np.sqrt(sizes.prod(axis=1))[:, None, None]
    edge_scores = np.zeros((len(boxes), len(outlines)))
    for offset in np.stack(np.meshgrid(OFFSETS, OFFSETS), axis=-1).reshape(-1, 2):
        points = boxes[:, None, None, :2] + (outlines + offset) * sizes[:, None, None]
        columns, rows = np.moveaxis(points.astype(int).clip(0, np.array(grey.shape[::-1]) - 1), -1, 0)
        edge_scores = np.maximum(edge_scores, 1 - np.minimum(distance[rows, columns] / max_distance, 1).mean(axis=2))
    actual, templates = (
        np.sqrt(m / (m.sum(axis=(1, 2), keepdims=True) + 1e-6)).reshape(-1, MASK_SIZE**2) for m in (masks, shapes)
    )
    return (CHAMFER_WEIGHT * edge_scores + (1 - CHAMFER_WEIGHT) * actual @ templates.T).max(axis=1)
