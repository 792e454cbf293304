"""The ground plane stage for a moving camera."""

from eventcone_stages.contract import Run, Stage
from eventcone_stages.ground.plane import MAX_KNOWN_SIGMA_DEG, PlaneEstimator
from eventcone_stages.messages import GroundPlane, Objects, Pose


class RoadPlane(Stage):
    """The ground under a moving camera, from its motion, the road normal and objects' ground contact points."""

    _plane: PlaneEstimator

    def open(self, run: Run) -> None:
        self._plane = PlaneEstimator()

    def process(self, pose: Pose, objects: Objects | None = None) -> GroundPlane:
        camera = self._plane.update(pose, objects)
        return GroundPlane(pose.stamp, camera, known=camera.pitch_sigma_deg < MAX_KNOWN_SIGMA_DEG)
