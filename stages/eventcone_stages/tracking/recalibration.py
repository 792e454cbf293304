"""Preserves the image positions of the tracks when the camera estimate changes."""

import numpy as np

from eventcone_stages.messages import Pose
from eventcone_stages.tracking.records import SLOTS
from eventcone_stages.tracking.window import Window, update_projections


def apply_recalibration(window: Window, pose: Pose, pool: np.ndarray, identities: np.ndarray) -> None:
    """Transform `window`, `pool` and `identities` if `pose` has a new lens, or a new pose of a fixed camera at rest."""
    if pose.turning:
        return
    last, lens = window.messages[-1].pose, pose.camera.lens
    fixed = pose.motion == "fixed" and last.motion == "fixed"
    if lens == last.camera.lens and not (fixed and (pose.world_from_cam != last.world_from_cam).any()):
        return
    frames, newest = window.frames, window.now % SLOTS
    old_projection, focal_ratio = frames["projection"][newest].copy(), lens.fy / last.camera.lens.fy
    if fixed:  # The older frames keep their rotation and zoom relative to the newest.
        frames["lens"][:, :2] *= lens.fx / last.camera.lens.fx, focal_ratio
        frames["lens"][:, 2:] = lens.cx, lens.cy
        rotation = pose.world_from_cam[:3, :3] @ last.world_from_cam[:3, :3].T
        frames["world_from_cam"][..., :3] = rotation @ frames["world_from_cam"][..., :3]
        frames["world_from_cam"][..., 3] = pose.world_from_cam[:3, 3]
    else:
        frames["lens"] = lens.fx, lens.fy, lens.cx, lens.cy
    update_projections(frames, window.oldest, window.now)
    new_projection = frames["projection"][newest]
    transform = np.eye(8)
    transform[:3, :3] = transform[3:6, 3:6] = np.linalg.solve(new_projection[:, :3], focal_ratio * old_projection[:, :3])
    translation = np.linalg.solve(new_projection[:, :3], focal_ratio * old_projection[:, 3] - new_projection[:, 3])
    for table in (pool, identities):
        table["state"] = table["state"] @ transform.T
        table["state"][:, :3] += translation
    pool["covariance"] = transform @ pool["covariance"] @ transform.T
    window.table["offset_m"][..., 2] *= focal_ratio
