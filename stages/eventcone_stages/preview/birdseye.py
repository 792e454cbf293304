"""The bird's-eye map: a top-down view of the ground, with the camera at the bottom and forward pointing up."""

import cv2
import numpy as np

from eventcone_stages.core.units import METRIC, Unit
from eventcone_stages.geometry import cuboids
from eventcone_stages.geometry.camera import Camera
from eventcone_stages.media import drawing
from eventcone_stages.messages import TrackFrame
from eventcone_stages.preview.layout import TrackLayout, TrajectoryPoints

MAP_EXTENTS_M = (12, 20, 30, 45, 65, 100, 150, 250)
"""The map's extent changes in discrete, infrequent steps, so that it stays readable."""
ZOOM_IN_DELAY_S = 10.0
"""How long the tracks must fit a smaller extent before the map zooms in."""
REFRESH_S = 1.0
"""Interval between renderings of a fixed camera's base layer."""
BACKGROUND_STEP = 20
"""Maximum change of a fixed camera's background per refresh, in grey levels, so that moving objects are excluded."""
ARROW_HORIZON_S = 1.0
"""A velocity arrow ends at the track's predicted position after this time."""
EGO_FOOTPRINT_M = np.array([(-0.9, 0, 1.7), (0.9, 0, 1.7), (0.9, 0, -2.5), (-0.9, 0, -2.5)])
ARROW_HEAD_PX = np.array([0, 0, -5 + 3j, 0, -5 - 3j])
"""Offset of each vertex of the arrow's polyline: the real part is longitudinal, the imaginary part lateral."""
MARGIN_PX, MIN_RADIUS_PX = 30, 4
FOV_COLOUR = (46, 37, 31)


class BirdsEyeRenderer:
    """Draws a map of `size` (width, height) for each frame in turn, with range rings in `length_unit`."""

    def __init__(self, size: tuple[int, int], length_unit: Unit = METRIC.length) -> None:
        self._size, self._length_unit = size, length_unit
        self._near_m = 0.0
        """Distance from the camera to the map's near edge."""
        self._fit_m: float | None = None
        self._time_s, self._is_ground_known, self._is_fixed = 0.0, False, False
        self._camera: Camera | None = None
        self._extent_m, self._last_zoom_s, self._refreshed_s = 0, 0.0, -np.inf
        self._base_layer = np.zeros((size[1], size[0], 3), np.uint8)
        self._background: np.ndarray | None = None

    def draw_map(
        self, panel: np.ndarray, tracks: TrackFrame, layout: TrackLayout, trajectories: TrajectoryPoints, bgr: np.ndarray | None
    ) -> None:
        """Draw the map of `tracks` into `panel`. A fixed camera's image `bgr` is warped onto the ground plane."""
        # A fixed camera's motion is "lost" while its image is blank.
        is_fixed = self._is_fixed = self._is_fixed or tracks.pose.motion == "fixed"
        camera = tracks.ground.camera
        changed = (is_fixed and camera is not self._camera) or tracks.ground.known != self._is_ground_known
        self._camera, self._is_ground_known = camera, tracks.ground.known
        if is_fixed and changed:
            self._near_m = _compute_min_ground_range_m(camera)
        if self._update_zoom(tracks, layout) or changed or (is_fixed and tracks.stamp.time_s - self._refreshed_s >= REFRESH_S):
            self._render_base_layer(tracks, bgr)
        panel[:] = self._base_layer
        if not tracks.ground.known:
            return
        if not is_fixed:
            self._draw_world_grid(panel, layout)
        self._draw_tracks(panel, tracks, layout, trajectories)
        if not is_fixed:
            drawing.fill_polygon(panel, self._to_pixels(EGO_FOOTPRINT_M), drawing.WHITE)

    @property
    def _px_per_m(self) -> float:
        return (self._size[1] - 2 * MARGIN_PX) / self._extent_m

    @property
    def _origin(self) -> np.ndarray:
        """The camera's position in map pixels."""
        return np.array([self._size[0] / 2, self._size[1] - MARGIN_PX + self._near_m * self._px_per_m])

    def _to_pixels(self, level_m: np.ndarray) -> np.ndarray:
        return self._origin + level_m[..., ::2] * (self._px_per_m, -self._px_per_m)

    def _update_zoom(self, tracks: TrackFrame, layout: TrackLayout) -> bool:
        """Select the extent that contains all but the farthest tracks; return whether it changed."""
        x, _, z = layout.corners[layout.is_metric, 0].T
        extents_m = np.sort(np.maximum(z - self._near_m, np.abs(x) * 1.6 * self._size[1] / self._size[0]))
        if len(extents_m):
            target_m, gain = (extents_m[int(0.85 * (len(extents_m) - 1))], min((tracks.stamp.time_s - self._time_s) / 2, 1))
            self._fit_m = target_m if self._fit_m is None else self._fit_m + gain * (target_m - self._fit_m)
        fit_m, self._time_s = self._fit_m or 0.0, tracks.stamp.time_s
        if not self._is_fixed:
            fit_m = min(max(fit_m, MAP_EXTENTS_M[3]), MAP_EXTENTS_M[4])
        step_m = next((extent for extent in MAP_EXTENTS_M if extent >= fit_m), MAP_EXTENTS_M[-1])
        if step_m < self._extent_m and tracks.stamp.time_s - self._last_zoom_s < ZOOM_IN_DELAY_S:
            return False
        changed, self._extent_m, self._last_zoom_s = step_m != self._extent_m, step_m, tracks.stamp.time_s
        return changed

    def _render_base_layer(self, tracks: TrackFrame, bgr: np.ndarray | None) -> None:
        self._refreshed_s, camera, base_layer = tracks.stamp.time_s, tracks.ground.camera, self._base_layer
        cv2.rectangle(base_layer, (0, 0, *self._size), drawing.DARK, cv2.FILLED)
        if not tracks.ground.known:
            for line, text in enumerate(("Metres unknown:", "no ground plane yet")):
                position = ((self._size[0] - drawing.measure_text_width(text)) / 2, self._size[1] / 2 + 18 * line)
                drawing.draw_text(base_layer, text, position, drawing.MUTED)
            return
        if self._is_fixed and bgr is not None:
            self._warp_to_ground(camera, self._update_background(bgr, tracks.pose.cut or tracks.pose.turning))
        else:
            width, height = camera.lens.image_size
            edge_rays = camera.lens.unproject(np.array([(0, height / 2), (width, height / 2)])) @ camera.level_from_cam.T
            far = 4 * self._extent_m * edge_rays / np.linalg.norm(edge_rays, axis=1, keepdims=True)
            drawing.fill_polygon(
                base_layer, self._to_pixels(np.array([(0, 0, 0), far[0], (0, 0, 4 * self._extent_m), far[1]])), FOV_COLOUR
            )
        self._draw_range_rings()
        if self._is_fixed:
            drawing.fill_polygon(base_layer, self._origin + np.array([(0, 5), (-7, -7), (7, -7)]), drawing.WHITE)

    def _update_background(self, bgr: np.ndarray, reset: bool) -> np.ndarray:
        """Update the static background with `bgr`: a running estimate of each pixel's median."""
        estimate = cv2.resize(bgr, None, fx=0.5, fy=0.5)
        if self._background is not None and not reset:
            step = (BACKGROUND_STEP,) * 3
            estimate = cv2.min(cv2.max(estimate, cv2.subtract(self._background, step)), cv2.add(self._background, step))
        self._background = estimate
        return estimate

    def _warp_to_ground(self, camera: Camera, background: np.ndarray) -> None:
        """Project `background` onto the ground plane. The warp is smooth, so it is computed on a coarse grid."""
        columns, rows = (np.linspace(0, side, 65)[:-1] + side / 128 for side in self._size)
        x, z = np.meshgrid((columns - self._origin[0]) / self._px_per_m, (self._origin[1] - rows) / self._px_per_m)
        points = np.dstack([x, np.full_like(x, camera.height_m), z]) @ camera.level_from_cam
        pixels = cuboids.project_clamped(points, camera.lens) * np.divide(background.shape[1::-1], camera.lens.image_size)
        pixels[points[..., 2] < cuboids.NEAR_M] = -1e4
        warp = cv2.resize(pixels.astype(np.float32), self._size)
        dimmed = cv2.convertScaleAbs(background, alpha=0.42, beta=16)
        cv2.remap(dimmed, warp, None, cv2.INTER_LINEAR, self._base_layer, cv2.BORDER_CONSTANT, drawing.DARK)

    def _draw_range_rings(self) -> None:
        symbol, factor = self._length_unit
        near, extent = self._near_m * factor, self._extent_m * factor
        step = next(step for step in (2, 5, 10, 20, 50, 100, 200) if extent / step <= 6.5)
        x, y = self._origin.astype(int).tolist()
        for ring_range in range(step * max(int(near // step), 1), int(near + 1.1 * extent) + 1, step):
            radius = round(ring_range / factor * self._px_per_m)
            cv2.ellipse(self._base_layer, (x, y), (radius, radius), 0, 180, 360, (112, 104, 98), 1, cv2.LINE_AA)
            offset_x = min(radius * (0.3 if self._near_m else 0.8), x - 8)
            position = (x - offset_x + 4, y - np.sqrt(radius**2 - offset_x**2) + 10)
            drawing.draw_text(self._base_layer, f"{ring_range} {symbol}", position, drawing.MUTED, drawing.TEXT_PX - 2)

    def _draw_world_grid(self, panel: np.ndarray, layout: TrackLayout) -> None:
        """Draw grid points that are fixed in the world frame, to show the ego-motion."""
        step_m = 5.0
        steps = np.arange(-1.5 * self._extent_m // step_m, 1.5 * self._extent_m // step_m)
        x, y, z = layout.world_from_level[:3, 3]
        grid_m = np.stack(np.meshgrid((x // step_m + steps) * step_m, [y], (z // step_m + steps) * step_m), axis=-1)
        pixels = self._to_pixels(cuboids.to_camera_axes(grid_m.reshape(-1, 3), layout.world_from_level))
        columns, rows = pixels[((pixels >= 0) & (pixels < np.subtract(self._size, 1))).all(axis=1)].astype(int).T
        for dy, dx in np.ndindex(2, 2):
            panel[rows + dy, columns + dx] = (92, 80, 70)

    def _draw_tracks(self, panel: np.ndarray, tracks: TrackFrame, layout: TrackLayout, trajectories: TrajectoryPoints) -> None:
        """Draw each track's trajectory, ±1 sigma range bar, footprint, velocity arrow and id."""
        origin, footprints = self._origin, self._to_pixels(layout.corners[:, :4])
        centres = footprints.mean(axis=1, keepdims=True)
        radii = np.abs(footprints - centres).max(axis=(1, 2), keepdims=True) + 1e-3
        footprints = centres + (footprints - centres) * np.maximum(MIN_RADIUS_PX / radii, 1)
        relative_sigmas = np.nan_to_num(tracks.range_sigma_m / np.maximum(tracks.range_m, 1e-3))[:, None, None]
        bars = centres + (centres - origin) * relative_sigmas * np.array([[-1], [1]])
        tips = np.nan_to_num(self._to_pixels(layout.velocity_mps * ARROW_HORIZON_S) - origin) @ (1, 1j)
        arrows = tips[:, None] * (np.array([0, 1, 1, 1, 1]) + ARROW_HEAD_PX / (np.abs(tips[:, None]) + 1e-3))
        has_arrow = np.abs(tips) > radii.ravel() + 4
        paths = self._to_pixels(cuboids.to_camera_axes(trajectories.points[:, :3], layout.world_from_level))
        shapes = drawing.to_fixed_point(np.hstack([footprints, bars, centres + np.dstack([arrows.real, arrows.imag])]))
        paths, ids, rows = drawing.to_fixed_point(paths), tracks.ids.tolist(), np.flatnonzero(layout.is_metric).tolist()
        drawing.draw_polylines(panel, [shapes[row, 4:6] for row in rows], drawing.MUTED)
        for row in rows:
            colour = drawing.get_track_colour(ids[row])
            dim_colour = drawing.blend_colours(colour, drawing.DARK, 0.45)
            if row in trajectories.slices:
                drawing.draw_polylines(panel, [paths[trajectories.slices[row]]], dim_colour, 2)
            drawing.fill_polygon(panel, shapes[row, :4], dim_colour if tracks.parked[row] else colour)
            if has_arrow[row]:
                drawing.draw_polylines(panel, [shapes[row, 6:]], colour)
        for row, position in zip(
            rows, (np.c_[footprints[..., 0].max(axis=1), centres[:, 0, 1]] + 4)[rows].tolist(), strict=True
        ):
            drawing.draw_text(panel, str(ids[row]), position, drawing.get_track_colour(ids[row]), drawing.TEXT_PX - 2)


def _compute_min_ground_range_m(camera: Camera) -> float:
    """Return the forward distance to the nearest visible ground; 0 if the map can include the camera too."""
    width, height = camera.lens.image_size
    forward_m = (camera.project_to_ground(np.array([(width / 2, height)])) @ camera.level_from_cam.T)[0, 2]
    return float(forward_m) if forward_m > MAP_EXTENTS_M[0] / 2 else 0.0
