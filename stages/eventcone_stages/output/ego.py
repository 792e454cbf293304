"""The rows of ego.csv, and which runs have them."""

import math

from eventcone_stages.events.samples import is_continuous
from eventcone_stages.geometry.camera_file import CameraFile
from eventcone_stages.messages import Pose, TrackFrame

EGO_HEADER = "frame,time_s,speed_mps,speed_sigma_mps,acceleration_mps2,yaw_rate_dps,x_m,z_m,latitude_deg,longitude_deg,motion\n"


def is_moving_camera(camera: CameraFile | None, first_pose: Pose) -> bool:
    """Whether a run's camera is on a vehicle. A known mount decides, since a blank fixed camera's motion is "lost"."""
    return camera.mount == "vehicle" if camera and camera.mount else first_pose.motion != "fixed"


def format_ego_line(frame: TrackFrame, previous: Pose | None) -> str:
    """Return the row of `EGO_HEADER` for `frame`, with unknown values empty. `previous` is the preceding frame's pose."""
    pose, stamp, fix = frame.pose, frame.pose.stamp, frame.pose.stamp.fix
    speeds = (pose.speed_mps, pose.speed_sigma_mps, pose.acceleration_mps2) if pose.has_speed else (None,) * 3
    position_m = (None, None) if pose.motion == "lost" else pose.world_from_cam[[0, 2], 3].tolist()
    cells = [_format_number(value, 3) for value in (*speeds, _compute_yaw_rate_dps(frame, previous), *position_m)]
    cells += [_format_number(value, 7) for value in ((fix.latitude_deg, fix.longitude_deg) if fix else (None, None))]
    return f"{stamp.index},{round(float(stamp.time_s), 6)},{','.join(cells)},{pose.motion}\n"


def _compute_yaw_rate_dps(frame: TrackFrame, previous: Pose | None) -> float:
    """Return the rate of rotation to the right since `previous`; without two valid poses, that of the image motion."""
    pose = frame.pose
    is_valid = pose.motion != "lost" and not pose.cut and not pose.stamp.rate_assumed
    if not (is_valid and previous and previous.motion != "lost" and is_continuous(previous.stamp, pose.stamp)):
        return frame.yaw_rate_dps
    rotation = pose.world_from_cam[:3, :3] @ previous.world_from_cam[:3, :3].T
    angle_rad = math.atan2(rotation[0, 2] - rotation[2, 0], rotation[0, 0] + rotation[2, 2])
    return math.degrees(angle_rad) / (pose.stamp.time_s - previous.stamp.time_s)


def _format_number(value: float | None, decimals: int) -> str:
    return f"{value:z.{decimals}f}" if value is not None and math.isfinite(value) else ""
