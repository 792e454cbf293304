"""The camera pose and the ground plane."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from eventcone_stages.geometry.camera import Camera
from eventcone_stages.messages.base import Message
from eventcone_stages.messages.frame import Stamp

Motion = Literal["fixed", "moving", "still", "lost"]


@dataclass(frozen=True, eq=False)
class Pose(Message):
    """The camera's pose in the world on one frame."""

    stamp: Stamp
    world_from_cam: np.ndarray
    """(4, 4), in metres. Extrapolated when `motion` is "lost"."""
    motion: Motion
    camera: Camera
    """The current estimate of the lens and of the mount at rest."""
    speed_mps: float = 0.0
    """The ego speed, negative when reversing."""
    speed_sigma_mps: float = 0.0
    cut: bool = False
    """The frame is discontinuous with the previous one: a scene cut, or a displacement of a fixed camera that was not
    followed."""
    scene_mask: np.ndarray | None = None
    """A low-resolution (rows, columns) boolean mask: False on ego hood, dashboard, overlay text and letterbox bars."""
    acceleration_mps2: float | None = None
    """Along the vehicle, negative when braking; None if not measured. Unlike the change in `speed_mps`, it does not
    jump when the scale or the calibration is revised."""
    road_down: np.ndarray | None = None
    """(3,) the unit normal of the road just ahead, in camera axes, on frames in which it was measured."""
    calibrating: bool = False
    """The producer of this pose also updates `camera`. For recorded poses the ground stage does that."""
    reference_from_image: np.ndarray | None = None
    """For a fixed camera that has left its first view: the (3, 3) homography from this frame's pixels to that view's, as
    in `geometry.homography`. It is NaN if the two views have no known relation."""
    turning: bool = False
    """A fixed camera has rotated or zoomed since the previous frame. Otherwise a change of `camera` is a new estimate."""
    origin_deg: tuple[float, float] | None = None
    """For a georeferenced fixed camera: the latitude and longitude of the world's origin. World x is east and z north."""

    @property
    def is_localized(self) -> bool:
        """Whether the view is known in the world, and relative to the first view of a fixed camera."""
        return self.motion != "lost" and (self.reference_from_image is None or not np.isnan(self.reference_from_image[0, 0]))

    @property
    def has_speed(self) -> bool:
        """Whether `speed_mps` and `speed_sigma_mps` are a measurement, if only by GPS. Otherwise the ego speed is unknown."""
        is_measured = self.motion != "lost" or (self.stamp.fix is not None and self.speed_mps == self.stamp.fix.speed_mps)
        return is_measured and not self.stamp.rate_assumed and math.isfinite(self.speed_mps + self.speed_sigma_mps)


@dataclass(frozen=True, eq=False)
class GroundPlane(Message):
    """The ground plane estimate on one frame."""

    stamp: Stamp
    camera: Camera
    """Height, pitch, roll and their sigmas are relative to the ground that is visible in this frame."""
    known: bool = True
    """False if no evidence supports a plane: `camera` is then only the prior, and metric values are unknown."""
