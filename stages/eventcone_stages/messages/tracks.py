"""Tracker output messages."""

import math
from dataclasses import dataclass

import numpy as np

from eventcone_stages.messages.base import Batch, Message
from eventcone_stages.messages.frame import Stamp
from eventcone_stages.messages.pose import GroundPlane, Pose


@dataclass(frozen=True, eq=False)
class TrackFrame(Batch):
    """The confirmed tracks on one frame. Any metric value that the geometry cannot support is NaN."""

    stamp: Stamp
    pose: Pose
    ground: GroundPlane
    ids: np.ndarray
    """(N,) from 1, never reused within a run."""
    labels: np.ndarray
    """(N,) class names, by vote over each track."""
    boxes: np.ndarray
    """(N, 4) x1, y1, x2, y2 in pixels."""
    scores: np.ndarray
    position_m: np.ndarray
    """(N, 3) world: the centre of the footprint."""
    velocity_mps: np.ndarray
    """(N, 3) world."""
    range_m: np.ndarray
    """(N,) along the ground from beneath the camera to `position_m`."""
    range_sigma_m: np.ndarray
    speed_mps: np.ndarray
    """(N,) over the ground."""
    speed_sigma_mps: np.ndarray
    heading_rad: np.ndarray
    """(N,) from world z towards world x."""
    size_m: np.ndarray
    """(N, 3) length, width, height."""
    parked: np.ndarray
    """(N,) bool: a vehicle whose best hypothesis is stationary."""
    observed: np.ndarray
    """(N,) bool: False where the box is interpolated over a gap in the detections."""
    ended: tuple[int, ...] = ()
    """Ids of terminated tracks, which are on neither this frame nor any later one. An occluded track is omitted from
    the frames on which it is occluded, but is not terminated."""
    ttc_s: np.ndarray | None = None
    """(N,) the time until the object reaches the camera, from its growth in the image; NaN unless it is on a collision
    course. The `looming` stage sets this and the following fields, on committed frames."""
    ttc_sigma_s: np.ndarray | None = None
    closing_mps: np.ndarray | None = None
    """(N,) the speed of that approach, from the typical size of the class."""
    clearance_m: np.ndarray | None = None
    """(N,) a conservative lateral distance at which the object's side passes the camera; negative if it covers it."""
    yaw_rate_dps: float = math.nan
    """The camera's rotation to the right in degrees a second, from the flow of the background."""
    pitch_rate_dps: float = math.nan
    """Likewise, downwards."""
    subclasses: np.ndarray | None = None
    """(N,) a subclass of each track's class, by vote; "" when undecided."""
    size_priors: np.ndarray | None = None
    """(N, 5) rows of `SizePrior`: the typical size of each track's subclasses, mixed by its votes."""

    def list_subclasses(self) -> list[str]:
        """Return the subclass of each track; "" when undecided, or when the tracker gives none."""
        return [""] * len(self) if self.subclasses is None else self.subclasses.tolist()


@dataclass(frozen=True, eq=False)
class Tracks(Message):
    """The tracker's output on one tick."""

    current: TrackFrame | None
    """This tick's frame, which may still be revised. None on the closing tick."""
    committed: tuple[TrackFrame, ...]
    """The frames that became final on this tick, oldest first. Every frame of the run is committed exactly once."""
    expected_boxes: np.ndarray
    """(M, 4) pixel boxes on this tick's frame of all active tracks, occluded or not: feedback for the detector."""
    expected_flow: np.ndarray
    """(M, 4) the velocity of those edges, in pixels per second."""
    expected_labels: np.ndarray
    """(M,)"""
