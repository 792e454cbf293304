"""Compares two images of a fixed camera by their landmarks: edges, tracked corners and descriptors, in order of cost."""

from functools import cached_property

import cv2
import numpy as np

from eventcone_stages.geometry.homography import is_inside, normalize_homography, transform_points

WIDTH_PX = 384
MIN_SIMILARITY = 0.5
"""The mean cosine between the gradients of the reference and of the image, above which the view is unchanged."""
MIN_DISPLACEMENT = 0.007
"""The smallest reported displacement, as a fraction of the image width. Wind sway of a pole is smaller."""
MIN_MATCHES, MIN_EDGES, MAX_CORNERS = 20, 60, 500
WINDOW_PX, MAX_RESIDUAL_PX = 11, 1.5
MAX_PATCH_ERROR = 14
"""Between corresponding patches of `_normalized`. Unrelated patches differ by about 35."""
MIN_COVERAGE = 0.15
"""The image fraction that the convex hull of the matches must cover. An overlay clock or one vehicle covers less."""
MIN_STATIC_CELLS = 12
"""This many background cells at their expected position confirm it, even if a bus that fills the rest moves."""
MAX_ZOOM = 3.0
"""Between two images. It is the range of the descriptors' pyramid."""
OVERLAY_FRACTION = 0.12
"""The top and bottom of the image, where overlay text stays aligned in any view."""
MAX_ALIGNED_PX, MIN_ALIGNED_RESPONSE = 1.0, 0.08
"""The offset and the height of the phase correlation peak of two aligned images."""
GRID = (12, 16)
MIN_GRADIENT = 40.0
"""Sobel magnitude: about ten grey levels, well above the noise of a dark image."""


class ReferenceImage:
    """A low-resolution greyscale image that others are compared with."""

    def __init__(self, grey: np.ndarray, time_s: float) -> None:
        self.grey, self.time_s = np.ascontiguousarray(grey), time_s
        magnitude = self._compute_magnitude()[1:-1, 1:-1]
        cell_h, cell_w = np.maximum(np.floor_divide(magnitude.shape, GRID), 1)
        row_count, column_count = len(magnitude) // cell_h, magnitude.shape[1] // cell_w
        cells = (
            magnitude[: row_count * cell_h, : column_count * cell_w]
            .reshape(row_count, cell_h, column_count, cell_w)
            .swapaxes(1, 2)
        )
        rows, columns = np.divmod(cells.reshape(row_count, column_count, -1).argmax(axis=2), cell_w)
        rows, columns = rows + cell_h * np.arange(row_count)[:, None], columns + cell_w * np.arange(column_count)
        strong = magnitude[rows, columns] > MIN_GRADIENT
        self._neighbours = rows[strong, None] + (1, 2, 1, 0), columns[strong, None] + (2, 1, 0, 1)
        """The pixels right of, below, left of and above each of the strongest edges."""
        self._directions = self._sample_gradients(self.grey)

    @property
    def textured(self) -> bool:
        """False for darkness, fog or a covered lens."""
        return len(self._neighbours[0]) >= MIN_EDGES

    def has_same_edges(self, grey: np.ndarray) -> bool:
        """Return whether this image's strongest edges, one per grid cell, are at the same positions in `grey`."""
        return self.textured and (self._directions * self._sample_gradients(grey)).sum(axis=1).mean() > MIN_SIMILARITY

    def is_aligned_with(self, other: ReferenceImage) -> bool:
        """Return whether `other` has this image's outlines at the same positions, whatever their contrast and polarity."""
        rows = slice(round(OVERLAY_FRACTION * len(self.grey)), round((1 - OVERLAY_FRACTION) * len(self.grey)))
        first, second = (np.sqrt(image._compute_magnitude()[rows]) for image in (self, other))
        shift, response = cv2.phaseCorrelate(first, second, cv2.createHanningWindow(first.shape[::-1], cv2.CV_32F))
        return bool(np.hypot(*shift) < MAX_ALIGNED_PX and response > MIN_ALIGNED_RESPONSE)

    def track_landmarks(self, other: ReferenceImage, guess: np.ndarray) -> np.ndarray | None:
        """Return the homography from this image to `other` if it is within some pixels of `guess`, or None."""
        src, dst = self._track_corners(other, guess)
        is_expected = np.hypot(*(dst - transform_points(guess, src)).T) < MIN_DISPLACEMENT * WIDTH_PX
        is_confirmed = self.count_cells(src[is_expected]) >= MIN_STATIC_CELLS
        rows = is_expected if is_confirmed else np.ones(len(src), bool)
        homography = cv2.findHomography(src[rows], dst[rows], cv2.RANSAC, MAX_RESIDUAL_PX)[0] if rows.sum() >= 4 else None
        if homography is not None and np.linalg.det(homography):
            rows = np.hypot(*(dst - transform_points(normalize_homography(homography), src)).T) < MAX_RESIDUAL_PX
            if rows.sum() >= MIN_MATCHES and self._compute_coverage(src[rows], dst[rows]) > MIN_COVERAGE:
                return normalize_homography(cv2.findHomography(src[rows], dst[rows])[0])
        return guess if is_confirmed else None

    def search_landmarks(self, other: ReferenceImage) -> np.ndarray | None:
        """Return the homography from this image to `other`, from descriptors with a consistent geometry, or None."""
        (src, query), (dst, train) = self._features, other._features
        pairs = cv2.BFMatcher(cv2.NORM_HAMMING, crossCheck=True).match(query, train) if len(src) and len(dst) else ()
        if len(pairs) < MIN_MATCHES:
            return None
        src, dst = src[[pair.queryIdx for pair in pairs]], dst[[pair.trainIdx for pair in pairs]]
        # A similarity needs only two matches, and dense traffic leaves few inliers.
        similarity = cv2.estimateAffinePartial2D(src, dst, ransacReprojThreshold=5.0, maxIters=5000)[0]
        if similarity is None or not 1 / MAX_ZOOM < np.hypot(*similarity[0, :2]) < MAX_ZOOM:
            return None
        guess = self.track_landmarks(other, normalize_homography(np.vstack([similarity, (0, 0, 1)])))
        return None if guess is None else self.track_landmarks(other, guess)

    def describe_corners(self) -> tuple[np.ndarray, np.ndarray]:
        """Return (N, 2) corners that are spread over the image whatever its contrast, and their (N, 32) upright descriptors."""
        corners = cv2.goodFeaturesToTrack(self._normalized, 2 * MAX_CORNERS, 0.02, 4)
        points = [cv2.KeyPoint(x, y, 21, 0) for x, y in ([] if corners is None else corners[:, 0].tolist())]
        points, descriptors = cv2.ORB.create(nlevels=1, edgeThreshold=11, patchSize=21).compute(self._normalized, points)
        pixels = np.array([point.pt for point in points], np.float32).reshape(-1, 2)
        return pixels, descriptors if len(pixels) else np.zeros((0, 32), np.uint8)

    def _track_corners(self, other: ReferenceImage, guess: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return corners of this image and their matches in `other`, tracked from the homography `guess`."""
        size = self.grey.shape[1], self.grey.shape[0]
        corners = self._corners[is_inside(transform_points(guess, self._corners), size, WINDOW_PX / 2)]
        if not len(corners):
            return corners, corners
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        warped = cv2.warpPerspective(other._normalized, guess, size, flags=flags, borderValue=128)
        window = (WINDOW_PX, WINDOW_PX)
        moved, status, error = cv2.calcOpticalFlowPyrLK(self._normalized, warped, corners, None, winSize=window, maxLevel=1)
        valid = (status & (error < MAX_PATCH_ERROR)).ravel() > 0
        return corners[valid], transform_points(guess, moved.reshape(-1, 2)[valid]).astype(np.float32)

    def _compute_coverage(self, src: np.ndarray, dst: np.ndarray) -> float:
        return max(cv2.contourArea(cv2.convexHull(pixels)) for pixels in (src, dst)) / self.grey.size

    def _compute_magnitude(self) -> np.ndarray:
        return cv2.magnitude(*(cv2.Sobel(self.grey, cv2.CV_32F, *order) for order in ((1, 0), (0, 1))))

    @cached_property
    def _corners(self) -> np.ndarray:
        corners = cv2.goodFeaturesToTrack(self._normalized, MAX_CORNERS, 0.02, 7)
        return np.zeros((0, 2), np.float32) if corners is None else corners[:, 0]

    @cached_property
    def _normalized(self) -> np.ndarray:
        """The contrast-normalised image: a local standard deviation of 40 grey levels wherever there is texture."""
        detail = self.grey - cv2.blur(self.grey.astype(np.float32), (9, 9))
        contrast = np.sqrt(np.abs(cv2.blur(detail**2, (15, 15))) + 3**2)
        return (128 + 40 * detail / contrast).clip(0, 255).astype(np.uint8)

    def count_cells(self, pixels: np.ndarray) -> int:
        """Count the `GRID` cells with two or more `pixels`, excluding the top and bottom rows (overlay text)."""
        rows, columns = (pixels[:, ::-1] * GRID // self.grey.shape).astype(int).T
        inner = (rows > 0) & (rows < GRID[0] - 1)
        return int((np.bincount((rows * GRID[1] + columns)[inner]) >= 2).sum())

    @cached_property
    def _features(self) -> tuple[np.ndarray, np.ndarray]:
        orb = cv2.ORB.create(1500, nlevels=6, edgeThreshold=16, patchSize=21, fastThreshold=8)
        points, descriptors = orb.detectAndCompute(self.grey, None)
        return np.array([point.pt for point in points], np.float32).reshape(-1, 2), descriptors

    def _sample_gradients(self, grey: np.ndarray) -> np.ndarray:
        neighbours = grey[self._neighbours].astype(float)
        gradients = neighbours[:, :2] - neighbours[:, 2:]
        return gradients / (np.hypot(*gradients.T)[:, None] + 1e-9)


def get_comparison_size(size: tuple[int, int]) -> tuple[int, int]:
    """Return the (width, height) at which images of `size` are compared."""
    return WIDTH_PX, min(max(round(WIDTH_PX * size[1] / size[0]), 32), 4 * WIDTH_PX)
