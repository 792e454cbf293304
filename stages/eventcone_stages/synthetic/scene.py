"""A scripted scene, and the ground-truth messages of each pipeline stage for it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from eventcone_stages.core.object_classes import CLASSES, PERSON_LABEL
from eventcone_stages.geometry import cuboids
from eventcone_stages.geometry.boxes import compute_areas
from eventcone_stages.geometry.camera import Camera, Lens
from eventcone_stages.geometry.camera_file import CameraFile
from eventcone_stages.messages import Detections, Frame, GroundPlane, Pose, Stamp, TrackFrame, Tracks
from eventcone_stages.synthetic.conditions import ConditionFilter, Conditions
from eventcone_stages.synthetic.renderer import Renderer, Rendering, compute_bounding_boxes, make_detections
from eventcone_stages.synthetic.routes import Actor, Route
from eventcone_stages.synthetic.vehicles import has_car_shape

PEDESTRIAN_OUTLINE = np.array(
    [(x, y, z) for r, y in ((0.2, 0), (0.5, -0.6), (0.1, -1)) for x, z in ((r, 0), (-r, 0), (0, r), (0, -r))]
)
"""A person's outline in a unit cuboid: feet, arms and head. The cuboid's corners would give too loose a box."""
CAR_OUTLINE = np.array(
    [
        (side * x, -up, z)
        for x, up, rear, front in (
            (0.5, 0, -0.31, 0.32),
            (0.44, 0.18, -0.49, 0.49),
            (0.45, 0.52, -0.49, 0.46),
            (0.34, 0.98, -0.32, 0.08),
        )
        for side in (-1, 1)
        for z in (rear, front)
    ]
)
"""The same for a car, close to the rendered meshes: tyres, bumpers, beltline and roof."""
MIN_VISIBLE_FRACTION = 0.15
"""An actor is in view when this fraction of its box is inside the image."""
SHAKE_HZ = (1.3, 2.9, 0.7)
"""Two pitch frequencies (the body at about 1 Hz, and the faster wheels) and one roll frequency."""
JOLT_HZ, JOLT_DECAY_S = 1.8, 0.35
"""A car's body pitches at this frequency after a jolt, and its dampers reduce the amplitude to 1/e in this time."""


def pinhole(size: tuple[int, int], fov_deg: float = 70.0) -> Lens:
    """Return an ideal lens for an image of `size` (width, height) with the horizontal field of view `fov_deg`."""
    return CameraFile(fov_deg=fov_deg).to_camera(size, "fixed").lens


@dataclass(frozen=True, eq=False)
class Scene:
    """A camera, a road and actors on level ground at y = 0. The same seed gives the same pixels.

    Only `render` and `frame` rasterise. The other methods cost well under a millisecond and ignore occlusion.

    >>> scene = Scene(Camera(pinhole((640, 360)), 1.4), actors=[Actor("car", Route.straight((0, 20), 0, 5))])
    >>> scene.track_frame(10).range_m
    array([25.])
    """

    camera: Camera
    route: Route | None = None
    """How the camera moves; None for a fixed camera above the origin. The road follows it, or else runs along z."""
    actors: Sequence[Actor] = ()
    frames: int = 100
    fps: float = 10.0
    seed: int = 0
    buildings: bool = True
    """Whether houses and trees line the road. They never intersect a route."""
    shake_deg: float = 0.0
    """The amplitude of the camera's pitch oscillation while it moves."""
    samples: int = 1
    """Rays along each side of a pixel: 2 smooths edges at four times the cost."""
    jolts: Sequence[tuple[float, float]] = ()
    """(Time in s, amplitude in degrees) of each damped pitch and roll oscillation: 1 for a pothole, 5 for a crash."""
    conditions: Conditions | None = None
    """Night, rain, reflections, a dashboard and wipers."""

    def stamp(self, index: int) -> Stamp:
        """Return the stamp of frame `index`."""
        return Stamp(index, index / self.fps, offset_s=index / self.fps)

    def ground(self, index: int) -> GroundPlane:
        """Return the ground-truth plane of frame `index`, including camera shake and jolts."""
        if not (self.shake_deg or self.jolts) or self.route is None:
            return GroundPlane(self.stamp(index), self.camera)
        time_s = index / self.fps
        amplitude = self.shake_deg * min(abs(self.route.get_state(time_s).speed_mps) / 5, 1)
        body_pitch, wheel_pitch, roll = amplitude * np.sin(2 * np.pi * np.array(SHAKE_HZ) * time_s)
        ages = [(time_s - start_s, amplitude_deg) for start_s, amplitude_deg in self.jolts if start_s <= time_s]
        jolt_deg = sum(deg * math.exp(-age_s / JOLT_DECAY_S) * math.sin(2 * math.pi * JOLT_HZ * age_s) for age_s, deg in ages)
        pitch_deg = self.camera.pitch_deg + 0.7 * body_pitch + 0.3 * wheel_pitch + jolt_deg
        roll_deg = self.camera.roll_deg + 0.5 * roll + 0.4 * jolt_deg
        return GroundPlane(self.stamp(index), replace(self.camera, pitch_deg=pitch_deg, roll_deg=roll_deg))

    def pose(self, index: int) -> Pose:
        """Return the ground-truth pose of frame `index`."""
        camera, yaw_rad = self.ground(index).camera, math.radians(self.camera.yaw_deg)
        if self.route is None:
            return Pose(self.stamp(index), cuboids.make_camera_pose(camera, heading_rad=yaw_rad), "fixed", self.camera)
        x, z, heading_rad, speed_mps, _ = self.route.get_state(index / self.fps)
        world_from_cam = cuboids.make_camera_pose(camera, (x, z), heading_rad + yaw_rad)
        motion = "moving" if abs(speed_mps) > 0.01 else "still"
        return Pose(self.stamp(index), world_from_cam, motion, self.camera, float(speed_mps))  # type: ignore[arg-type]

    def get_all_tracks(self, index: int) -> TrackFrame:
        """Return all actors that exist in frame `index`, in view or not, with boxes not clipped to the image."""
        time_s, pose = index / self.fps, self.pose(index)
        ids = np.array([k + 1 for k, a in enumerate(self.actors) if a.present_s[0] <= time_s <= a.present_s[1]], int)
        actors = [self.actors[k - 1] for k in ids]
        x, z, heading, speed, _ = np.array([actor.route.get_state(time_s) for actor in actors]).reshape(-1, 5).T
        labels, zeros = np.array([actor.label for actor in actors], str), np.zeros(len(ids))
        position_m, size_m = np.c_[x, zeros, z], np.array([a.dimensions_m for a in actors], float).reshape(-1, 3)
        boxes = np.empty((len(ids), 4))
        subclasses = np.array([actor.subclass for actor in actors], str)
        for label, subclass in {(actor.label, actor.subclass) for actor in actors}:
            unit = CAR_OUTLINE if has_car_shape(label, subclass) else cuboids.UNIT_CORNERS
            unit, rows = PEDESTRIAN_OUTLINE if label == PERSON_LABEL else unit, (labels == label) & (subclasses == subclass)
            outlines = cuboids.compute_corners(position_m[rows], size_m[rows], heading[rows], unit)
            boxes[rows] = compute_bounding_boxes(cuboids.to_camera_axes(outlines, pose.world_from_cam), self.camera.lens)
        return TrackFrame(
            stamp=pose.stamp,
            pose=pose,
            ground=self.ground(index),
            ids=ids,
            labels=labels,
            boxes=boxes,
            scores=zeros + 1,
            position_m=position_m,
            velocity_mps=np.c_[speed * np.sin(heading), zeros, speed * np.cos(heading)],
            range_m=np.hypot(x - pose.world_from_cam[0, 3], z - pose.world_from_cam[2, 3]),
            range_sigma_m=zeros,
            speed_mps=np.abs(speed),
            speed_sigma_mps=zeros,
            heading_rad=heading,
            size_m=size_m,
            parked=(speed == 0) & np.array([CLASSES.get_group(label) != "person" for label in labels], bool),
            observed=zeros == 0,
            subclasses=subclasses,
        )

    def track_frame(self, index: int) -> TrackFrame:
        """Return the tracks in view in frame `index`, with clipped boxes. An id ends after its last frame in view."""
        ended = tuple(k for k, last_index in self._last_visible_index.items() if last_index == index - 1)
        return replace(self.clip_to_view(self.get_all_tracks(index)), ended=ended)

    def tracks(self, index: int) -> Tracks:
        """Return the output of an ideal tracker with no lag for frame `index`."""
        current = self.track_frame(index)
        return Tracks(current, (current,), current.boxes, np.zeros_like(current.boxes), current.labels)

    def detections(self, index: int, noise: float = 0.0, miss: float = 0.0) -> Detections:
        """Return the ground-truth boxes of frame `index`, each dropped with probability `miss`.

        `noise` is the sigma of each edge, as a fraction of the box's side.
        """
        tracks, rng = self.clip_to_view(self.get_all_tracks(index)), np.random.default_rng([self.seed, index])
        sides = np.tile(tracks.boxes[:, 2:] - tracks.boxes[:, :2], 2)
        boxes = (tracks.boxes + noise * sides * rng.normal(size=sides.shape)).clip(0, self.camera.lens.image_size * 2)
        detections = replace(make_detections(tracks), boxes=boxes, scores=0.9 * tracks.scores)
        return detections.take(rng.random(len(tracks)) >= miss)

    def clip_to_view(self, tracks: TrackFrame) -> TrackFrame:
        """Return the `tracks` that are in view, with their boxes clipped to the image."""
        clipped = tracks.boxes.clip(0, self.camera.lens.image_size * 2)
        return replace(tracks, boxes=clipped).take(compute_areas(clipped) > MIN_VISIBLE_FRACTION * compute_areas(tracks.boxes))

    def render(self, index: int) -> Rendering:
        """Render frame `index`, with its masks and the boxes of the rendered meshes."""
        rendering = self._renderer.render(self.get_all_tracks(index))
        return replace(rendering, bgr=self._filter.filter_image(rendering)) if self._filter else rendering

    def frame(self, index: int, drawn: bool = True) -> Frame:
        """Return the source's message for frame `index`; it has an image only if `drawn`."""
        from eventcone_stages.media.image import ArrayImage

        picture = ArrayImage(self.render(index).bgr) if drawn else None
        return Frame(self.stamp(index), self.camera.lens.image_size, picture)

    @cached_property
    def _last_visible_index(self) -> dict[int, int]:
        return {int(k): index for index in range(self.frames) for k in self.clip_to_view(self.get_all_tracks(index)).ids}

    @cached_property
    def _filter(self) -> ConditionFilter | None:
        return ConditionFilter(self.conditions, self.camera.lens, self.seed) if self.conditions else None

    @cached_property
    def _renderer(self) -> Renderer:
        times_s = np.linspace(0, self.frames / self.fps, 2 * self.frames)
        return Renderer(self.camera.lens, self.route, list(self.actors), times_s, self.seed, self.buildings, self.samples)
