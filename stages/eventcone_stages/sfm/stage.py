"""The ego-motion stage."""

from collections import Counter
from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field

from eventcone_stages.contract import Run, Stage
from eventcone_stages.geometry.camera_file import CameraFile
from eventcone_stages.messages import Frame, Objects, Pose, SceneLabels

if TYPE_CHECKING:
    from eventcone_stages.sfm.odometry import Odometry

Cue = Literal["homography", "points", "sizes", "gps", "road_mask", "road_flow"]


class StructureFromMotion(Stage):
    """The metric pose and speed of a camera on a vehicle, and estimates of values missing from the camera file."""

    cues: tuple[Cue, ...] = Field(default=("homography", "points", "sizes", "gps", "road_mask", "road_flow"), min_length=1)
    """Scale cues: the road's pixels, features on the road, parked cars and GPS speed; whether a self-trained road
    mask restricts the first two; and the road's flow, for when features fail."""

    _camera_file: CameraFile
    _odometry: Odometry | None
    _motion_counts: Counter[str]

    def open(self, run: Run) -> None:
        self._camera_file, self._odometry, self._motion_counts = run.camera or CameraFile(), None, Counter()

    def process(self, frame: Frame, objects: Objects | None = None, scene: SceneLabels | None = None) -> Pose:
        if self._odometry is None:
            from eventcone_stages.sfm.odometry import Odometry

            self._odometry = Odometry(self._camera_file.to_camera(frame.size, "vehicle"), self.cues)
        pose = self._odometry.update(frame, objects, scene)
        self._motion_counts[pose.motion] += 1
        return pose

    def summary(self) -> dict[str, Any]:
        return {"ego_motion_frames": dict(self._motion_counts)}
