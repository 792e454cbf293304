"""Rendered drives, and a runner for the pose and ground stages that is wired like the dashcam preset."""

from dataclasses import dataclass, replace
from functools import cache, lru_cache

import numpy as np

from eventcone_stages.contract import Run
from eventcone_stages.geometry.camera import Camera
from eventcone_stages.geometry.camera_file import CameraFile
from eventcone_stages.ground.stage import RoadPlane
from eventcone_stages.lifting.stage import Lift3d
from eventcone_stages.media.image import ArrayImage
from eventcone_stages.messages import Frame
from eventcone_stages.sfm.stage import StructureFromMotion
from eventcone_stages.synthetic import Actor, Route, Scene, pinhole

SIZE = (480, 270)
CAMERA = Camera(pinhole(SIZE, 80), 1.4, pitch_deg=2.0)
PARKED_CARS = [Actor("car", Route.standing((3.2, z))) for z in range(14, 100, 11)]


@cache
def make_cruise():
    """Return a scene of 3 s at 10 m/s past parked cars."""
    return Scene(CAMERA, Route.straight((0, 0), 0, 10), PARKED_CARS, frames=30, shake_deg=0.3)


@lru_cache(100)
def render_image(scene, index):
    return scene.render(index).bgr


def make_camera_file(camera):
    """Return a camera file with only the lens and the height of `camera`."""
    lens_fields = ("image_size", "fx", "fy", "cx", "cy", "distortion", "fisheye")
    return CameraFile(height_m=camera.height_m, **{name: getattr(camera.lens, name) for name in lens_fields})


@dataclass
class DriveResult:
    scene: Scene
    poses: list
    grounds: list

    def get_column(self, name):
        return np.array([getattr(pose, name) for pose in self.poses])

    @property
    def true_speeds(self):
        return np.array([self.scene.pose(pose.stamp.index).speed_mps for pose in self.poses])

    def get_error_m(self, first=0, last=-1):
        """Return the translation error in metres between the frames at indices `first` and `last`."""
        a, b = self.poses[first], self.poses[last]
        actual = np.linalg.solve(a.world_from_cam, b.world_from_cam)
        expected = np.linalg.solve(*(self.scene.pose(pose.stamp.index).world_from_cam for pose in (a, b)))
        return np.linalg.norm(actual[:3, 3] - expected[:3, 3])


def run_drive(scene, camera_file=None, edit_image=None, edit_stamp=None, detect=True, **options):
    """Run the stages over `scene`. `edit_image(index, bgr)` and `edit_stamp(stamp)` return modified inputs."""
    stages = StructureFromMotion(**options), RoadPlane(), Lift3d(colours=False)
    for stage in stages:
        stage.open(Run(camera=camera_file or make_camera_file(scene.camera)))
    result, objects = DriveResult(scene, [], []), [None, None]
    for index in range(scene.frames):
        bgr = edit_image(index, render_image(scene, index).copy()) if edit_image else render_image(scene, index)
        frame = Frame(scene.stamp(index), scene.camera.lens.image_size, ArrayImage(bgr))
        frame = replace(frame, stamp=edit_stamp(frame.stamp)) if edit_stamp else frame
        pose = stages[0].process(frame, objects[-2])
        ground = stages[1].process(pose, objects[-2])
        objects.append(stages[2].process(frame, scene.detections(index, 0.01) if detect else None, pose, ground))
        result.poses.append(pose)
        result.grounds.append(ground)
    return result
