"""Renders a street and its actors."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from eventcone_stages.core.object_classes import CLASSES
from eventcone_stages.geometry import cuboids
from eventcone_stages.geometry.camera import Lens
from eventcone_stages.messages import Detections, TrackFrame
from eventcone_stages.messages.detector_names import encode_subclasses
from eventcone_stages.synthetic import street
from eventcone_stages.synthetic.meshes import Mesh, Texture, make_quad
from eventcone_stages.synthetic.people import PedestrianModel
from eventcone_stages.synthetic.raster import FrameBuffers
from eventcone_stages.synthetic.routes import Actor, Route
from eventcone_stages.synthetic.vehicles import make_vehicle

GROUND, SCENERY, SKY = -1, -2, -3
"""The values in `Rendering.ids` of pixels that show no actor."""
MAX_RANGE_M = 170.0
"""Houses and trees beyond this range are culled."""
UNDERBODY_LIGHT = 0.3
"""The fraction of the light that reaches the ground beneath a car."""


@dataclass(frozen=True, eq=False)
class Rendering:
    """One rendered frame and its ground truth."""

    bgr: np.ndarray
    """(H, W, 3) uint8."""
    ids: np.ndarray
    """(H, W) the id of the actor that each pixel shows, or else `GROUND`, `SCENERY` or `SKY`."""
    tracks: TrackFrame
    """The actors with any visible pixel. Boxes enclose the rendered meshes tightly, including occluded parts."""
    inverse_depth: np.ndarray
    """(H, W) float32, 1 / depth in metres."""

    def compute_masks(self, side: int = 32) -> np.ndarray:
        """Return (N, side, side) float32 masks of the visible part of each of `tracks`, resized from its box."""
        masks = np.zeros((len(self.tracks), side, side), np.float32)
        corners = np.c_[np.floor(self.tracks.boxes[:, :2]), np.ceil(self.tracks.boxes[:, 2:])].astype(int)
        for mask, actor, (x1, y1, x2, y2) in zip(masks, self.tracks.ids, corners, strict=True):
            foreground = (self.ids[y1:y2, x1:x2] == actor).astype(np.float32)
            mask[:] = cv2.resize(foreground, mask.shape, interpolation=cv2.INTER_AREA) if foreground.size else 0
        return masks

    def detections(self, mask_side: int = 32) -> Detections:
        """Return `tracks` as ground-truth detections, with view angles and masks of `mask_side` samples square."""
        return replace(make_detections(self.tracks), masks=self.compute_masks(mask_side))


def make_detections(tracks: TrackFrame) -> Detections:
    """Return the boxes, labels, view angles and any subclasses of `tracks` as detections."""
    detections = Detections(tracks.stamp, tracks.boxes, tracks.scores, tracks.labels, views_rad=compute_view_angles(tracks))
    if not any(subclasses := tracks.list_subclasses()):
        return detections
    names = CLASSES.subclass_table.names
    return replace(detections, subclass_probabilities=encode_subclasses(subclasses, names), subclass_names=names)


class Renderer:
    """Owns a scene's meshes and buffers; the parameters are as in `Scene`, which spans `times_s`. Not thread-safe."""

    def __init__(
        self, lens: Lens, route: Route | None, actors: list[Actor], times_s: np.ndarray, seed: int, scenery: bool, samples: int
    ) -> None:
        rng = np.random.default_rng(seed)
        self._lens, self._route, self._actors, self._seed, self._samples = lens, route, actors, seed, samples
        self._light = street.make_lighting(rng)
        path = np.array([(route or Route.standing((0, 0))).get_state(t) for t in times_s])
        centreline = street.make_centreline(path)
        self._ground, self._sky = street.make_ground(centreline, rng), street.make_sky(self._light, rng)
        self._scenery = street.make_scenery(centreline, self._find_occupied_positions(times_s, path), rng) if scenery else []
        self._positions = np.array([mesh.points.mean(axis=(0, 1)) for mesh in self._scenery]).reshape(-1, 3)
        self._canvas, self._shadows = FrameBuffers(lens, samples), FrameBuffers(lens, 1)
        self._shadow_texture = Texture(np.zeros((1, 1, 4), np.uint8), "glowing")
        self._models: dict[int, PedestrianModel | list[Mesh]] = {}

    def render(self, tracks: TrackFrame) -> Rendering:
        """Render the frame of `tracks`, which are all actors that exist in it."""
        tracks = tracks.take(np.flatnonzero(np.isfinite(tracks.boxes[:, 0])))
        world_from_cam, canvas = tracks.pose.world_from_cam, self._canvas
        actors = [(int(k), self._make_actor_meshes(int(k), tracks.stamp.time_s)) for k in tracks.ids]
        depths = cuboids.to_camera_axes(self._positions, world_from_cam)[:, 2]
        scenery = [self._scenery[k] for k in np.argsort(depths) if -20 < depths[k] < MAX_RANGE_M]
        solids = [(k, mesh) for k, meshes in actors for mesh in meshes] + [(SCENERY, mesh) for mesh in scenery]
        sky = self._sky.apply_transform(np.eye(3), world_from_cam[:3, 3])
        canvas.clear_buffers()
        for object_id, mesh in [*solids, *((GROUND, mesh) for mesh in self._ground), (SKY, sky)]:
            canvas.draw_mesh(mesh, object_id, world_from_cam, self._light)
        illumination = self._render_shadows([mesh for _, mesh in solids], tracks)
        illumination = cv2.resize(illumination, canvas.ids.shape[::-1])
        illumination[canvas.ids != GROUND] = 255
        bgr = cv2.multiply(canvas.bgr, cv2.merge([illumination] * 3), scale=1 / 255)
        lens, samples = self._lens, self._samples
        bgr = cv2.resize(bgr, lens.image_size, interpolation=cv2.INTER_AREA)
        bgr = cv2.GaussianBlur(bgr, (3, 3), 0.55 if samples == 1 else 0.4)
        centres = np.s_[samples // 2 :: samples, samples // 2 :: samples]
        ids, inverse_depth = canvas.ids[centres].copy(), canvas.inverse_depth[centres].copy()
        return Rendering(bgr, ids, self._get_visible_tracks(tracks, [meshes for _, meshes in actors], ids), inverse_depth)

    def _get_visible_tracks(self, tracks: TrackFrame, shapes: list[list[Mesh]], ids: np.ndarray) -> TrackFrame:
        boxes = np.empty((len(tracks), 4))
        for box, meshes in zip(boxes, shapes, strict=True):
            points = np.concatenate([mesh.points for mesh in meshes]).reshape(1, -1, 3)
            box[:] = compute_bounding_boxes(cuboids.to_camera_axes(points, tracks.pose.world_from_cam), self._lens)[0]
        is_visible = np.isin(tracks.ids, ids[ids > 0]) & np.isfinite(boxes[:, 0])
        return replace(tracks, boxes=(boxes + 0.5).clip(0, self._lens.image_size * 2)).take(is_visible)

    def _find_occupied_positions(self, times_s: np.ndarray, path: np.ndarray) -> np.ndarray:
        """Return (N, 2) positions of the camera and the actors and, for a fixed camera, its lines of sight to them."""
        positions = np.array([a.route.get_state(t)[:2] for a in self._actors for t in times_s[::4]]).reshape(-1, 2)
        fractions = [1.0] if self._route else np.linspace(0.1, 1, 10)
        return np.unique(np.vstack([path[:, :2], *(fraction * positions for fraction in fractions)]).round(), axis=0)

    def _make_actor_meshes(self, actor_id: int, time_s: float) -> list[Mesh]:
        actor = self._actors[actor_id - 1]
        if actor_id not in self._models:
            rng, size_m = np.random.default_rng([self._seed, actor_id]), actor.dimensions_m
            is_pedestrian = CLASSES.get_group(actor.label) == "person"
            self._models[actor_id] = (
                PedestrianModel(size_m[2], actor.colour, rng)
                if is_pedestrian
                else make_vehicle(actor.label, size_m, actor.colour, rng, actor.subclass)
            )
        model, state = self._models[actor_id], actor.route.get_state(time_s)
        meshes = [model.make_posed_mesh(state.travelled_m, state.speed_mps)] if isinstance(model, PedestrianModel) else model
        return [
            mesh.apply_transform(cuboids.make_yaw_rotation(state.heading_rad), np.array([state.x, 0, state.z]))
            for mesh in meshes
        ]

    def _render_shadows(self, casters: list[Mesh], tracks: TrackFrame) -> np.ndarray:
        """Return the (H, W) uint8 ground illumination: 255 in the sun, lower in shadows, lowest beneath vehicles."""
        light, canvas, world_from_cam = self._light, self._shadows, tracks.pose.world_from_cam
        canvas.clear_buffers()
        vehicles = tracks.take(np.array([CLASSES.get_group(label) != "person" for label in tracks.labels], bool))
        for a, b, _, d in cuboids.compute_corners(vehicles.position_m, 0.96 * vehicles.size_m, vehicles.heading_rad)[:, :4]:
            canvas.draw_mesh(make_quad(a, b - a, d - a, self._shadow_texture, (0, 0, 1, 1)), 2, world_from_cam, light)
        shadow_projection = np.eye(3) - np.outer(light.sun / light.sun[1], (0, 1, 0))
        for mesh in casters:
            texture = mesh.texture if mesh.texture.kind == "cutout" else self._shadow_texture
            canvas.draw_mesh(
                replace(mesh.apply_transform(shadow_projection, np.zeros(3)), texture=texture), 1, world_from_cam, light
            )
        shaded = 0.92 * light.ambient / (light.ambient - light.direct * light.sun[1])
        levels = (255 * np.array([1, shaded, UNDERBODY_LIGHT * shaded])).astype(np.uint8)
        return cv2.GaussianBlur(levels[canvas.ids], (5, 3), 0)


def compute_bounding_boxes(shapes: np.ndarray, lens: Lens) -> np.ndarray:
    """Return the (N, 4) pixel boxes of (N, K, 3) `shapes` in camera axes through `lens`; NaN if behind the camera."""
    pixels = cuboids.project_clamped(shapes, lens)
    boxes = np.c_[pixels.min(axis=1), pixels.max(axis=1)]
    return np.where(shapes[..., 2:].max(axis=1) > cuboids.NEAR_M, boxes, np.nan)


def compute_view_angles(tracks: TrackFrame) -> np.ndarray:
    """Return (N,) KITTI's alpha of each of `tracks`, as in `Detections.views_rad`."""
    line_of_sight = tracks.position_m - tracks.pose.world_from_cam[:3, 3]
    return (tracks.heading_rad - np.arctan2(line_of_sight[:, 0], line_of_sight[:, 2]) + np.pi / 2) % (2 * np.pi) - np.pi
