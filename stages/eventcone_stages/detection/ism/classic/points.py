"""Scale-invariant interest points, and the patch around each."""

from collections.abc import Iterator
from typing import Literal

import cv2
import numpy as np

Detector = Literal["dog", "harris", "hessian"]
PATCH_SIZE = 25
PATCH_SIGMAS = 12.0
"""A patch's side, in units of its point's scale."""
FIRST_SIGMA, LEVELS = 1.3, 3
"""The smallest sigma of an octave, and the number of levels per doubling."""
MIN_RESPONSE = {"dog": 8.0, "harris": 6.0, "hessian": 8.0}
"""In grey levels. Low, since the votes of a low-response point are harmless unless they agree."""
MAX_POINT_COUNT = 1500
"""Per detector and octave: bounds the run time on dense texture such as foliage."""


def find_patches(grey: np.ndarray, detectors: tuple[Detector, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Run `detectors` on `grey`; return (N, 3) x, y and side, and (N, PATCH_SIZE, PATCH_SIZE) float32 patches."""
    keypoints, patches = [np.zeros((0, 3))], [np.zeros((0, PATCH_SIZE, PATCH_SIZE), np.float32)]
    for factor, blurred in _build_octaves(grey):
        sigmas = FIRST_SIGMA * 2 ** (np.arange(-1, LEVELS + 1) / LEVELS)
        points = np.concatenate([_detect_points(blurred, sigmas, detector) for detector in detectors])
        row, column, level = points[np.unique((points / (2, 2, 1)).round(), axis=0, return_index=True)[1]].T
        sides = PATCH_SIGMAS * FIRST_SIGMA * 2 ** ((level - 1) / LEVELS)
        keypoints.append(np.column_stack([(column + 0.5) * factor, (row + 0.5) * factor, sides * factor]))
        patches.append(extract_patches(blurred[0], np.column_stack([column + 0.5, row + 0.5, sides]), PATCH_SIZE))
    return np.concatenate(keypoints), np.concatenate(patches)


def extract_patches(image: np.ndarray, keypoints: np.ndarray, patch_size: int) -> np.ndarray:
    """Sample (N, patch_size, patch_size) float32 patches of `image` at (N, 3) `keypoints`: x, y and side."""
    grid = np.stack(np.meshgrid(*[(np.arange(patch_size) + 0.5) / patch_size - 0.5] * 2), axis=-1).reshape(1, -1, 2)
    coordinates = (keypoints[:, None, :2] - 0.5 + keypoints[:, None, 2:] * grid).astype(np.float32)
    if not len(keypoints):
        return np.zeros((0, patch_size, patch_size), np.float32)
    patches = cv2.remap(image.astype(np.float32), coordinates, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    return patches.reshape(-1, patch_size, patch_size)


def _build_octaves(grey: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each octave's downscale factor and its (levels, H, W) stack of increasingly blurred images."""
    image, factor = grey.astype(np.float32), 1
    while min(image.shape) >= 16:
        sigmas = FIRST_SIGMA * 2 ** (np.arange(-1, LEVELS + 1) / LEVELS)
        yield factor, np.stack([cv2.GaussianBlur(image, (0, 0), sigma) for sigma in sigmas])
        even = image[: len(image) // 2 * 2, : image.shape[1] // 2 * 2]
        image, factor = cv2.resize(even, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA), 2 * factor


def _detect_points(blurred: np.ndarray, sigmas: np.ndarray, detector: Detector) -> np.ndarray:
    """Return (N, 3) row, column and fractional level of the spatial maxima at their characteristic scale."""
    blob = np.abs(np.stack([cv2.Laplacian(b, -1) * float(s**2) for b, s in zip(blurred, sigmas, strict=True)]))
    points, responses = [], []
    for level in range(1, len(blurred) - 1):
        if detector == "dog":
            response = np.abs(blurred[level + 1] - blurred[level - 1]) * float(LEVELS / (2 * np.log(2)))
        else:
            response = _RESPONSES[detector](blurred[level], float(sigmas[level]))
        peaks = (response >= cv2.dilate(response, None)) & (response > MIN_RESPONSE[detector])
        rows, columns = np.nonzero(peaks & (blob[level] >= 0.9 * np.maximum(blob[level - 1], blob[level + 1])))
        below, middle, above = blob[level - 1 : level + 2, rows, columns]
        offset = (above - below) / (2 * np.maximum(2 * middle - below - above, 1e-3))
        points.append(np.column_stack([rows, columns, level + offset.clip(-0.5, 0.5)]))
        responses.append(response[rows, columns])
    return np.concatenate(points)[np.argsort(-np.concatenate(responses))[:MAX_POINT_COUNT]]


def _compute_harris(image: np.ndarray, sigma: float) -> np.ndarray:
    dx, dy = (cv2.Sobel(image, -1, *order, scale=sigma / 8) for order in ((1, 0), (0, 1)))
    xx, yy, xy = (cv2.GaussianBlur(p, (0, 0), sigma) for p in (dx * dx, dy * dy, dx * dy))
    return 2 * np.sqrt(np.sqrt(np.maximum(xx * yy - xy * xy - 0.04 * (xx + yy) ** 2, 0)))


def _compute_hessian(image: np.ndarray, sigma: float) -> np.ndarray:
    xx, yy, xy = (cv2.Sobel(image, -1, *order, scale=sigma**2 / 4) for order in ((2, 0), (0, 2), (1, 1)))
    return 2 * np.sqrt(np.abs(xx * yy - xy * xy))


_RESPONSES = {"harris": _compute_harris, "hessian": _compute_hessian}
