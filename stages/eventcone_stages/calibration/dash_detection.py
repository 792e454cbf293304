"""Detection of dashed road lines in an image: collinear bright marks whose spacing is even up to perspective."""

import cv2
import numpy as np

MAX_PAINT_WIDTH = 0.025
"""As a fraction of the image width. Wider bright regions are background."""
MIN_CONTRAST = 12
"""Grey levels between paint and road."""
MIN_AREA_PX, MAX_MARK_COUNT = 6, 1500
MIN_SEED_LENGTH_PX, MIN_SEED_ELONGATION = 10.0, 2.0
"""A mark with this length and ratio of length to width has a reliable direction, and so starts a search."""
MAX_SEED_COUNT = 200
MAX_ANGLES_RAD = np.radians(10).item(), np.radians(3.5).item()
"""The maximum turn towards the next dash: from a seed's own direction, and from that of two dashes."""
GAP_RATIOS = (0.4, 8.0)
"""The range of the distance between the first two dashes' centres, in lengths of the nearer one."""
MAX_SPACING_ERROR, MAX_LENGTH_RATIO = 0.15, 1.5
"""Tolerances of a dash's centre, as a fraction of the spacing, and of its length, against the prediction."""
MIN_DASH_COUNT = 4
"""Any three collinear marks are evenly spaced in some perspective."""


def detect_dashed_lines(bgr: np.ndarray, size: tuple[int, int]) -> list[np.ndarray]:
    """Return the (K, 2, 2) endpoints of the consecutive dashes of each line in `bgr`, from near to far.

    They are in the pixels of a frame of `size` (width, height), of which `bgr` may be a smaller copy.
    """
    # Yellow paint is as bright as white in the red channel, but no brighter than concrete in luma.
    centres, covariances = _find_marks(np.ascontiguousarray(bgr[..., 2]))
    scale = np.divide(size, bgr.shape[1::-1])
    variances, axes = np.linalg.eigh(covariances)
    widths_px, lengths_px = np.sqrt(12 * variances).T
    is_seed = (lengths_px >= MIN_SEED_LENGTH_PX) & (lengths_px >= MIN_SEED_ELONGATION * widths_px)
    lines, is_used = [], np.zeros(len(centres), bool)
    for seed in sorted(np.flatnonzero(is_seed).tolist(), key=lambda index: -lengths_px[index])[:MAX_SEED_COUNT]:
        if is_used[seed]:
            continue
        direction = axes[seed, :, 1] * (-1 if axes[seed, 1, 1] > 0 else 1)
        if len(indices := _follow_line(centres, covariances, seed, direction, is_used)) >= MIN_DASH_COUNT:
            is_used[indices] = True
            directions = np.gradient(centres[indices], axis=0)
            directions /= np.linalg.norm(directions, axis=1, keepdims=True)
            offsets = directions * np.sqrt(3 * np.einsum("ki,kij,kj->k", directions, covariances[indices], directions))[:, None]
            lines.append((np.stack([centres[indices] - offsets, centres[indices] + offsets], axis=1) + 0.5) * scale)
    return lines


def _find_marks(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the (N, 2) centres and (N, 2, 2) covariances of the whole, thin, bright regions on a smooth background."""
    kernel_size = 2 * round(MAX_PAINT_WIDTH * image.shape[1] / 2) + 3
    smooth = cv2.GaussianBlur(image, (3, 3), 0)
    contrast = cv2.subtract(smooth, cv2.medianBlur(smooth, kernel_size))
    # A mark ends at half of its own contrast, so that blur does not change its length.
    mask = (contrast >= MIN_CONTRAST) & (contrast > cv2.dilate(contrast, np.ones((7, 7), np.uint8)) // 2)
    mask = cv2.morphologyEx(mask.astype(np.uint8), cv2.MORPH_CLOSE, np.ones((3, 3), np.uint8))  # Worn paint has cracks.
    count, labels, stats, centres = cv2.connectedComponentsWithStats(mask)
    rows, columns = np.nonzero(mask)
    indices, areas = labels[rows, columns], np.maximum(stats[:, cv2.CC_STAT_AREA], 1)
    x, y = columns - centres[indices, 0], rows - centres[indices, 1]
    moments = np.array([np.bincount(indices, product, count) / areas for product in (x * x, x * y, x * y, y * y)])
    covariances = moments.T.reshape(-1, 2, 2) + np.eye(2) / 12
    is_whole = (stats[:, :2] > 0).all(axis=1) & (stats[:, :2] + stats[:, 2:4] < image.shape[::-1]).all(axis=1)
    is_solid = areas > 0.75 * 12 * np.sqrt(np.abs(np.linalg.det(covariances)))
    valid = np.flatnonzero(is_whole & is_solid & (areas >= MIN_AREA_PX))
    valid = valid[np.argsort(-areas[valid])[:MAX_MARK_COUNT]]
    return centres[valid], covariances[valid]


def _follow_line(
    centres: np.ndarray, covariances: np.ndarray, seed: int, direction: np.ndarray, is_used: np.ndarray
) -> list[int]:
    """Return the indices of the consecutive dashes from mark `seed` along the unit vector `direction`."""
    indices, spacing_px, shrinkage = [seed], 0.0, 1.0
    while True:
        normal, last = np.array([-direction[1], direction[0]]), indices[-1]
        lengths_px, widths_px = (np.sqrt(12 * axis @ covariances @ axis) for axis in (direction, normal))
        along_px, across_px = (centres - centres[last]) @ direction, np.abs((centres - centres[last]) @ normal)
        is_match = ~is_used & (across_px < 1 + MAX_ANGLES_RAD[len(indices) > 1] * along_px)
        is_match &= (widths_px < 1.3 * widths_px[last] + 1) & (widths_px > 0.4 * widths_px[last])
        if len(indices) == 1:
            is_match &= (along_px > (1 + GAP_RATIOS[0]) * (lengths_px + lengths_px[last]) / 2) & (
                lengths_px < 1.2 * lengths_px[last]
            )
            is_match &= (along_px < GAP_RATIOS[1] * lengths_px[last]) & (lengths_px > 0.2 * lengths_px[last])
            errors = along_px
        else:
            # In perspective, a mark's distance from the camera grows linearly, and its length falls with the square.
            next_shrinkage = 1 / (2 - shrinkage)
            errors = np.abs(along_px / (spacing_px * shrinkage * next_shrinkage) - 1)
            is_match &= errors < MAX_SPACING_ERROR * (1 + (len(indices) == 2))
            is_match &= np.abs(np.log((lengths_px + 1) / (lengths_px[last] * next_shrinkage**2 + 1))) < np.log(MAX_LENGTH_RATIO)
        if not is_match.any():
            return indices
        match = int(np.flatnonzero(is_match)[errors[is_match].argmin()])
        if len(indices) == 1:
            shrinkage = min(np.sqrt(lengths_px[match] / lengths_px[last]), 1.0)
        else:
            shrinkage = min((1 + along_px[match] / spacing_px) / 2, 1.0)
        step = centres[match] - centres[last]
        spacing_px = float(np.hypot(*step))
        direction = step / spacing_px
        indices.append(match)
