"""Polygons around labelled regions, as candidates for zones."""

import cv2
import numpy as np

MIN_AREA_FRACTION = 0.01
UPSAMPLING = 4
"""Contours pass through pixel centres, so the mask is upsampled to place them on its cells' edges."""
TOLERANCE_CELLS = 1.0


def find_outlines(mask: np.ndarray) -> list[list[list[float]]]:
    """Return the outer polygon of each region of the boolean `mask`, largest first, as x, y fractions of the image."""
    regions = cv2.morphologyEx(mask.astype(np.uint8), cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))
    regions = regions.repeat(UPSAMPLING, axis=0).repeat(UPSAMPLING, axis=1)
    contours = cv2.findContours(regions, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    polygons = [cv2.approxPolyDP(contour, TOLERANCE_CELLS * UPSAMPLING, True) for contour in contours]
    return [
        (polygon[:, 0] / np.subtract(regions.shape[::-1], 1)).round(3).tolist()
        for polygon in sorted(polygons, key=cv2.contourArea, reverse=True)
        if cv2.contourArea(polygon) >= MIN_AREA_FRACTION * regions.size
    ]
