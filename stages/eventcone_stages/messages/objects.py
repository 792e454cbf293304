"""Detections lifted to world coordinates."""

from dataclasses import dataclass

import numpy as np

from eventcone_stages.messages.base import Batch
from eventcone_stages.messages.frame import Stamp
from eventcone_stages.messages.pose import GroundPlane, Pose


@dataclass(frozen=True, eq=False)
class Objects(Batch):
    """The 3D hypotheses of one frame."""

    stamp: Stamp
    pose: Pose
    ground: GroundPlane
    boxes: np.ndarray
    """(N, 4) x1, y1, x2, y2 in pixels."""
    scores: np.ndarray
    labels: np.ndarray
    position_m: np.ndarray
    """(N, 3) world: the centre of the footprint."""
    covariance_m2: np.ndarray
    """(N, 2, 2) of world x and z."""
    size_m: np.ndarray
    """(N, 3) length, width, height."""
    heading_rad: np.ndarray
    """(N,) from world z towards world x; NaN when unknown."""
    looked: bool = True
    """False if the detector skipped this frame, in which case an empty batch is no evidence of absence."""
    driving: np.ndarray | None = None
    """(N,) bool: the class moves along its length, as vehicles do."""
    size_spread: np.ndarray | None = None
    """(N,) the relative standard deviation of `size_m`, the typical size of the class or its subclasses; NaN for a class
    with no configured size, whose other metric values are unknown too."""
    clipped_edges: np.ndarray | None = None
    """(N, 4) bool: the edge is truncated by the image border."""
    cut_edges: np.ndarray | None = None
    """(N, 4) bool: the edge is truncated, or occluded by a nearer object or the ego hood."""
    offset_m: np.ndarray | None = None
    """(N, 3) camera axes: where the centre of the footprint would be if the object were of typical size."""
    offset_noise: np.ndarray | None = None
    """(N, 2) the sigma of `offset_m` from box noise, across and along the line of sight, relative to its length."""
    smallness: np.ndarray | None = None
    """(N, 3) the inverse scale (typical size over true size) if the object is on the ground plane; its standard
    deviation for an exactly known camera height; and the part of that which varies between frames. The true offset is
    `offset_m` divided by the inverse scale."""
    colours: np.ndarray | None = None
    """(N, C) float32 square roots of the colour histogram under the mask; None without an image."""
    descriptors: np.ndarray | None = None
    riding: np.ndarray | None = None
    subclass_probabilities: np.ndarray | None = None
    subclass_names: tuple[str, ...] = ()
    """These four are as in `Detections`."""
    outlines: np.ndarray | None = None
    """(N, 8) the undistorted edges of the box as x / z and y / z; then the extent of a vehicle's mask towards each corner,
    as in `measure_corner_extents`, or NaN."""
