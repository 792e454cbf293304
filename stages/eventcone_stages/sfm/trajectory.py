"""The camera's trajectory in the world, from measured steps and extrapolation between them."""

import math

import cv2
import numpy as np

VELOCITY_S = 0.08
ACCELERATION_S = 0.2
"""Smoothing time constants: long enough to suppress timestamp jitter, and short relative to a braking manoeuvre."""
MAX_COAST_S = 1.5
"""The maximum duration of extrapolation without a measurement. After it the position is held."""
LEVELLING_M = 1500.0
"""Roads are level on average over this distance, which removes the drift of the world's vertical."""
TILT_TOLERANCE_RAD = math.radians(1.5)
"""A smaller tilt is within the slope of ordinary roads, and does not justify a discontinuity in the trajectory."""
STEEP_RAD = math.radians(6.0)
STEEP_LEVELLING_M = 100.0
"""A slope above 10% is more likely an error, and is levelled over this shorter distance."""


class Trajectory:
    """Maintains the step from the last keyframe to the current frame: `rotation @ point + translation`."""

    def __init__(self, level_from_cam: np.ndarray, height_m: float) -> None:
        self._world_from_key = np.eye(4)
        self._world_from_key[:3, :3], self._world_from_key[1, 3] = level_from_cam, -height_m
        self._level_normal = level_from_cam[1]
        self.rotation, self.translation = self._measured = (np.eye(3), np.zeros(3))
        self.velocity, self.acceleration, self._step_velocity, self._angular_velocity = np.zeros((4, 3))
        """Each (3,), in camera axes. A change of scale does not count as acceleration."""
        self.unmeasured_s = math.inf
        """The time since the last measurement."""

    @property
    def world_from_cam(self) -> np.ndarray:
        """The current (4, 4) pose."""
        key_from_cam = np.eye(4)
        key_from_cam[:3, :3], key_from_cam[:3, 3] = self.rotation.T, -self.rotation.T @ self.translation
        return self._world_from_key @ key_from_cam

    def extrapolate(self, duration_s: float, velocity: np.ndarray | None = None) -> None:
        """Extrapolate by `duration_s` at the last velocity, or at an external (3,) `velocity` in camera axes."""
        self.unmeasured_s += duration_s
        if velocity is None:
            velocity = self._step_velocity * (self.unmeasured_s <= MAX_COAST_S)
        delta = cv2.Rodrigues(self._angular_velocity * duration_s * math.exp(-self.unmeasured_s))[0]
        self.rotation, self.translation = delta @ self.rotation, delta @ self.translation - velocity * duration_s

    def invalidate_motion(self) -> None:
        """Stop extrapolating the current motion."""
        self.unmeasured_s = math.inf

    def set_rotation(self, rotation: np.ndarray) -> None:
        """Replace the predicted rotation with the (3, 3) `rotation`, keeping the camera position."""
        self.rotation, self.translation = rotation, rotation @ self.rotation.T @ self.translation

    def initialize(self, rotation: np.ndarray, translation: np.ndarray, duration_s: float) -> None:
        """Set the first step of a new map: `rotation` (3, 3) and `translation` (3,) over `duration_s`."""
        self._angular_velocity = cv2.Rodrigues(rotation @ self._measured[0].T)[0].ravel() / duration_s
        self.velocity = self._step_velocity = -translation / duration_s
        self.acceleration = np.zeros(3)
        self._set_measured(rotation, translation)

    def set_velocity(self, velocity: np.ndarray) -> None:
        """Accept the extrapolated step, and continue straight at the (3,) `velocity` in camera axes."""
        self.velocity = self._step_velocity = velocity
        self._angular_velocity = np.zeros(3)
        self._set_measured(self.rotation, self.translation)

    def set_stationary(self, rotation: np.ndarray) -> None:
        """Set the step since the keyframe to the pure (3, 3) `rotation`."""
        self.initialize(rotation, np.zeros(3), self.unmeasured_s)

    def update_step(self, rotation: np.ndarray, translation: np.ndarray) -> None:
        """Replace the predicted step with the measured `rotation` (3, 3) and `translation` (3,)."""
        delta, duration_s = rotation @ self._measured[0].T, self.unmeasured_s
        self._angular_velocity = cv2.Rodrigues(delta)[0].ravel() / duration_s
        self._step_velocity = (delta @ self._measured[1] - translation) / duration_s
        change = (self._step_velocity - self.velocity) * -math.expm1(-duration_s / VELOCITY_S)
        self.velocity = self.velocity + change
        innovation = change / duration_s - self.acceleration
        self.acceleration = self.acceleration - innovation * math.expm1(-duration_s / ACCELERATION_S)
        self._set_measured(rotation, translation)

    def _set_measured(self, rotation: np.ndarray, translation: np.ndarray) -> None:
        self.rotation, self.translation = self._measured = (rotation.copy(), translation.copy())
        self.unmeasured_s = 0.0

    def rescale(self, factor: float) -> None:
        """Scale the current step and the velocity by `factor`."""
        self.translation, self._measured = self.translation * factor, (self._measured[0], self._measured[1] * factor)
        self.velocity, self._step_velocity = self.velocity * factor, self._step_velocity * factor

    def correct_tilt(self, normal: np.ndarray) -> None:
        """Re-level the world for a revised (3,) mount `normal`, leaving a tilt of up to `TILT_TOLERANCE_RAD`."""
        axis = np.cross(normal, self._level_normal)
        if (angle := math.hypot(*axis)) > TILT_TOLERANCE_RAD:
            delta = cv2.Rodrigues(axis * (1 - TILT_TOLERANCE_RAD / angle))[0]
            self._world_from_key[:3, :3] = self._world_from_key[:3, :3] @ delta
            self._level_normal = self._level_normal @ delta

    def add_keyframe(self, normal: np.ndarray) -> None:
        """Start a new step, and rotate the world slightly towards the road's (3,) `normal` in camera axes."""
        distance_m, pose = math.hypot(*self.translation), self.world_from_cam
        x, _, z = pose[:3, :3] @ normal
        steep = max(0.0, 1 - STEEP_RAD / max(math.hypot(x, z), 1e-9))
        gain = min(1.0, distance_m * (1 / LEVELLING_M + steep / STEEP_LEVELLING_M))
        pose[:3, :3] = cv2.Rodrigues(gain * np.array([-z, 0.0, x]))[0] @ pose[:3, :3]
        self._world_from_key = pose
        self.rotation, self.translation = self._measured = (np.eye(3), np.zeros(3))
