"""The ground plane per frame, from the mount at rest, the vehicle's attitude offset, and reference objects."""

import math
from dataclasses import replace

import numpy as np

from eventcone_stages.calibration.moving.mount import SelfCalibration
from eventcone_stages.calibration.moving.reference_objects import ReferenceObjects, fit_plane
from eventcone_stages.geometry.camera import Camera
from eventcone_stages.messages import Objects, Pose

DECAY_M = 10.0
DECAY_S = 5.0
"""Decay constants of the attitude offset: a brief tilt is due to the suspension, a longer one to a change of slope."""
NORMAL_SMOOTHING_M = 10.0
"""The distance over which the normal of the road just ahead is averaged."""
PITCH_SIGMA_DEG = 0.45
ROLL_SIGMA_DEG = 1.0
HEIGHT_SIGMA_M = 0.04
"""The deviation of the ground under objects from the road under the vehicle."""
MAX_OBJECT_AGE_S = 1.0
MAX_KNOWN_SIGMA_DEG = 3.0
"""With a larger pitch sigma, the plane is reported as unknown."""


class PlaneEstimator:
    """Tracks the ground plane from frame to frame.

    Reference objects correct each frame's plane independently and are not accumulated: repeated observations of one
    tall person must not shrink the sigma, and a wrong plane must not reinforce itself.
    """

    def __init__(self) -> None:
        self._previous: Pose | None = None
        self._offset_deg = np.zeros(2)
        """The attitude offset: pitch and roll relative to the mount's, in degrees."""
        self._calibration: SelfCalibration | None = None
        self._observation: tuple[Pose, ReferenceObjects] | None = None
        self._road_m = 0.0

    def update(self, pose: Pose, objects: Objects | None) -> Camera:
        """Return the camera relative to the ground at `pose`. `objects` may be a few frames old."""
        previous, self._previous = self._previous, pose
        step = None
        if previous is None or pose.cut or pose.stamp.segment != previous.stamp.segment:
            self._offset_deg[:], self._observation = 0.0, None
        else:
            step = _get_relative_pose(pose, previous)
        mount = pose.camera if pose.calibrating else self._calibrate(pose, step, objects)
        if step is not None and previous is not None:
            self._update_offset(mount, pose, step, pose.stamp.time_s - previous.stamp.time_s)
        if objects is not None and objects.looked:
            self._observation = (objects.pose, ReferenceObjects.from_objects(objects))
        inflation = 2.0 if pose.motion == "lost" else 1.0
        prior = replace(
            mount,
            pitch_deg=mount.pitch_deg + self._offset_deg[0],
            roll_deg=mount.roll_deg + self._offset_deg[1],
            pitch_sigma_deg=math.hypot(mount.pitch_sigma_deg, inflation * PITCH_SIGMA_DEG),
            roll_sigma_deg=math.hypot(mount.roll_sigma_deg, inflation * ROLL_SIGMA_DEG),
            height_sigma_m=HEIGHT_SIGMA_M,
        )
        plane = self._fit_to_objects(prior, pose)
        return replace(plane, height_sigma_m=math.hypot(plane.height_sigma_m, mount.height_sigma_m))

    def _calibrate(self, pose: Pose, step: np.ndarray | None, objects: Objects | None) -> Camera:
        if self._calibration is None:
            self._calibration = SelfCalibration(pose.camera)
        if step is not None:
            self._calibration.add_motion(-step[:3, 3], abs(step[0, 2]))
        if objects is not None:
            self._calibration.add_objects(objects)
        return self._calibration.update(pose.stamp.time_s)

    def _update_offset(self, mount: Camera, pose: Pose, step: np.ndarray, duration_s: float) -> None:
        distance_m = float(np.linalg.norm(step[:3, 3]))
        rest_deg = np.array([mount.pitch_deg, mount.roll_deg])
        tilted = replace(mount, pitch_deg=rest_deg[0] + self._offset_deg[0], roll_deg=rest_deg[1] + self._offset_deg[1])
        self._offset_deg = _to_pitch_roll(step[:3, :3] @ tilted.ground_normal) - rest_deg
        self._offset_deg *= math.exp(-distance_m / DECAY_M - duration_s / DECAY_S)
        self._road_m += distance_m
        if pose.road_down is not None:
            gain = 1 - math.exp(-min(self._road_m, 3.0) / NORMAL_SMOOTHING_M)
            self._offset_deg += gain * (_to_pitch_roll(pose.road_down) - rest_deg - self._offset_deg)
            self._road_m = 0.0

    def _fit_to_objects(self, prior: Camera, pose: Pose) -> Camera:
        if self._observation is None or not len(self._observation[1]):
            return prior
        earlier, references = self._observation
        age_s = pose.stamp.time_s - earlier.stamp.time_s
        if age_s > MAX_OBJECT_AGE_S:
            return prior
        step, contacts = _get_relative_pose(pose, earlier), references.locate_contacts(prior)
        sigmas_m = references.compute_height_sigmas(contacts, prior.height_m)
        return fit_plane(prior, contacts @ step[:3, :3].T + step[:3, 3], sigmas_m, references.weights, iterations=2)


def _get_relative_pose(later: Pose, earlier: Pose) -> np.ndarray:
    """Return the (4, 4) transform from the camera axes of `earlier` to those of `later`."""
    return np.linalg.solve(later.world_from_cam, earlier.world_from_cam)


def _to_pitch_roll(normal: np.ndarray) -> np.ndarray:
    """Return pitch and roll in degrees for the (3,) ground `normal` in camera axes."""
    return np.degrees([math.atan2(normal[2], math.hypot(normal[0], normal[1])), math.atan2(normal[0], normal[1])])
