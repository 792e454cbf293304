"""The latitude and longitude of tracks."""

import math

import numpy as np

from eventcone_stages.geometry.geodesy import to_degrees
from eventcone_stages.messages import Pose, TrackFrame


class Geolocator:
    """Locates tracks by a fixed camera's georeference, or relative to a vehicle's GPS fix. Pass every frame in order."""

    def __init__(self) -> None:
        self._azimuth_rad = math.nan
        """Of world z, clockwise from north. It is held while the vehicle stands, when GPS has no course."""

    def locate_tracks(self, frame: TrackFrame) -> np.ndarray:
        """Return the (N, 2) latitude and longitude of the tracks in `frame`; NaN where unknown."""
        pose, fix = frame.pose, frame.stamp.fix
        if pose.cut or not pose.is_localized:
            self._azimuth_rad = math.nan
        if pose.is_localized and pose.origin_deg and len(frame):
            return to_degrees(pose.origin_deg, frame.position_m[:, ::2])
        if pose.is_localized and fix and pose.motion != "fixed":
            if math.isfinite(fix.course_deg):
                self._azimuth_rad = math.radians(fix.course_deg) - _get_travel_heading_rad(pose)
            if len(frame):
                x_m, _, z_m = (frame.position_m - pose.world_from_cam[:3, 3]).T
                offsets_m = (z_m + 1j * x_m) * np.exp(1j * self._azimuth_rad)
                return to_degrees((fix.latitude_deg, fix.longitude_deg), np.column_stack((offsets_m.imag, offsets_m.real)))
        return np.full((len(frame), 2), np.nan)


def _get_travel_heading_rad(pose: Pose) -> float:
    """Return the direction in which the vehicle moves, from world z towards world x."""
    x, _, z = pose.world_from_cam[:3, :3] @ pose.camera.level_from_cam[2]
    return math.atan2(x, z) - math.radians(pose.camera.yaw_deg) + math.pi * (pose.speed_mps < 0)
