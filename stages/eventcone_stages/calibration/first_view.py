"""A live camera's first view in a form that can be stored: keypoints with binary descriptors, and no image."""

import logging
from dataclasses import dataclass
from typing import NamedTuple, Self

import cv2
import numpy as np

from eventcone_stages.calibration import landmarks
from eventcone_stages.calibration.landmarks import ReferenceImage
from eventcone_stages.geometry.camera_file import CameraFile
from eventcone_stages.geometry.homography import compute_shift, normalize_homography, transform_points

log = logging.getLogger(__name__)

SEARCH_RADII_PX = (6.0, 3.0, 2.0)
"""Each fit uses the matches within the next of these of the previous fit."""
MAX_HAMMING_DISTANCE = 64
"""Of 256 bits. Unrelated descriptors differ in about 128."""


class ViewLandmarks(NamedTuple):
    """The keypoints of one image of the comparison size."""

    pixels: np.ndarray
    """(N, 2)"""
    descriptors: np.ndarray
    """(N, 32) bytes"""
    map_from_image: np.ndarray
    """The homography from `pixels` to those of the first view."""

    @classmethod
    def from_image(cls, image: ReferenceImage, map_from_image: np.ndarray) -> Self:
        return cls(*image.describe_corners(), map_from_image)

    def match_view(self, image: ReferenceImage, other: ViewLandmarks) -> np.ndarray | None:
        """Return the homography from the landmarks `other` of `image` to these, or None if too few agree.

        Enough of the background at the same pixels gives the identity, however much of the image is moving traffic.
        """
        matcher = cv2.BFMatcher(cv2.NORM_HAMMING, crossCheck=True)
        pairs = matcher.match(other.descriptors, self.descriptors) if len(self.pixels) and len(other.pixels) else ()
        if len(pairs := [pair for pair in pairs if pair.distance <= MAX_HAMMING_DISTANCE]) < landmarks.MIN_MATCHES:
            return None
        src, dst = other.pixels[[pair.queryIdx for pair in pairs]], self.pixels[[pair.trainIdx for pair in pairs]]

        def find_inliers(homography: np.ndarray, radius_px: float) -> np.ndarray | None:
            rows = np.hypot(*(dst - transform_points(homography, src)).T) < radius_px
            return rows if image.count_cells(src[rows]) >= landmarks.MIN_STATIC_CELLS else None

        if find_inliers(np.eye(3), SEARCH_RADII_PX[-1]) is not None:
            return np.eye(3)
        similarity = cv2.estimateAffinePartial2D(src, dst, ransacReprojThreshold=3.0, maxIters=5000)[0]
        homography = None if similarity is None else np.vstack([similarity, (0, 0, 1)])
        for radius_px in SEARCH_RADII_PX:
            if homography is None or (rows := find_inliers(homography, radius_px)) is None:
                return None
            homography = cv2.findHomography(src[rows], dst[rows], cv2.RANSAC, radius_px)[0]
        return None if homography is None else normalize_homography(homography)


@dataclass(frozen=True, eq=False)
class FirstView:
    """The view in which a camera's lines, zones and calibration are defined."""

    camera_file: CameraFile
    """The estimated camera in that view."""
    first: ViewLandmarks
    """Matching these adds no drift, however many restarts there were."""
    latest: ViewLandmarks
    """These have the most similar light."""

    def locate_image(self, image: ReferenceImage) -> np.ndarray:
        """Return the homography from `image` to the first view. Unless it has moved, that is `latest.map_from_image`."""
        size, current = (image.grey.shape[1], image.grey.shape[0]), ViewLandmarks.from_image(image, np.eye(3))
        for stored in (self.first, self.latest):
            if (homography := stored.match_view(image, current)) is not None:
                view = stored.map_from_image @ homography
                for known in (self.latest.map_from_image, np.eye(3)):
                    if compute_shift(np.linalg.solve(known, view), size) < landmarks.MIN_DISPLACEMENT:
                        return known
                return view
        log.warning("the image matches no stored landmarks, as in other light; the camera is assumed not to have moved")
        return self.latest.map_from_image
