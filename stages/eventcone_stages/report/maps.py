"""Top-down plots of trajectories."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

import numpy as np

from eventcone_stages.core.units import METRIC, Unit
from eventcone_stages.errors import UsageError
from eventcone_stages.events.samples import TrackSample
from eventcone_stages.geometry.camera_file import read_camera_file
from eventcone_stages.geometry.cuboids import make_camera_pose
from eventcone_stages.log.media_files import find_run_file
from eventcone_stages.report.event_cards import EventCard
from eventcone_stages.report.plot import WIDTH_PX, Plot, ceil_step
from eventcone_stages.report.recording import Recording
from eventcone_stages.report.trajectories import TrajectorySample, TrajectorySet

HEIGHTS_PX = (320, 620)
MIN_EXTENT_M = 12.0
OUTLIER_PERCENT = 1
"""Percentage of points at each edge that may lie outside the map, so that one outlier does not set the scale."""

Transform = Callable[[np.ndarray], np.ndarray]


def plot_map(recording: Recording, trajectories: TrajectorySet, cards: Sequence[EventCard]) -> Plot | None:
    """Plot `trajectories` on the ground, or in image coordinates if there was never a ground plane."""
    if trajectories.last_sample is None:
        return None
    if recording.is_driving:
        plot = _plot_drive(recording, trajectories, cards)
    elif trajectories.ground.trajectories:
        plot = _plot_site(recording, trajectories, trajectories.last_sample, cards)
    else:
        return _plot_in_image(recording, trajectories, trajectories.last_sample)
    if recording.is_subsampled or trajectories.ground.stride > 1:
        plot.note += " An even sample of the tracks is drawn."
    return plot


def _plot_drive(recording: Recording, trajectories: TrajectorySet, cards: Sequence[EventCard]) -> Plot:
    """Plot a drive, rotated so that its overall direction is horizontal."""
    ego_path = trajectories.ego.points
    farthest = ego_path[np.linalg.norm(ego_path - ego_path[0], axis=1).argmax()] - ego_path[0]
    east, north = farthest / np.linalg.norm(farthest) if np.linalg.norm(farthest) > MIN_EXTENT_M else (1.0, 0.0)

    def rotate_points(points: np.ndarray) -> np.ndarray:
        return (points - ego_path[0]) @ np.array([[east, -north], [north, east]])

    plot = _make_metric_plot(recording.units.length, trajectories.ground, rotate_points, rotate_points(ego_path))
    plot.add_line(rotate_points(ego_path), "ego")
    plot.legend["own path"] = "bar ink"
    _draw_trajectories(plot, recording, trajectories.ground, rotate_points, cards)
    plot.add_marker((0, 0), "camera", "start")
    plot.note = "From the camera's own motion, so a long route bends a little. A dot ends each trail."
    return plot


def _plot_site(recording: Recording, trajectories: TrajectorySet, sample: TrackSample, cards: Sequence[EventCard]) -> Plot:
    outlines = list(iter_rule_outlines(recording, make_ground_transform(recording, sample), np.asarray))
    camera = np.array([[sample.ego.x_m, sample.ego.z_m]])
    max_range_m = max(
        np.linalg.norm(trajectory.points - camera, axis=1).max() for trajectory in trajectories.ground.trajectories.values()
    )
    corners = np.concatenate([camera, *(outline for _, outline, _ in outlines)])
    in_range = np.linalg.norm(corners - camera, axis=1) <= 1.5 * max_range_m  # a line to the horizon is unbounded
    plot = _make_metric_plot(recording.units.length, trajectories.ground, np.asarray, corners[in_range])
    _draw_trajectories(plot, recording, trajectories.ground, np.asarray, cards, outlines)
    plot.add_marker((sample.ego.x_m, sample.ego.z_m), "camera", "camera")
    plot.note = "World x across and z up. A dot ends each trail."
    return plot


def _plot_in_image(recording: Recording, trajectories: TrajectorySet, sample: TrackSample) -> Plot | None:
    if not trajectories.image.trajectories:
        return None
    plot = Plot("Paths in the picture", (0, 1), (1, 0), HEIGHTS_PX[1], has_equal_scales=True)
    plot.width = min(round(plot.inner_size[1] * sample.image_size[0] / sample.image_size[1]) + plot.left + plot.right, WIDTH_PX)
    _draw_trajectories(
        plot, recording, trajectories.image, np.asarray, (), list(iter_rule_outlines(recording, np.asarray, None))
    )
    plot.add_number_ticks(0, 0.2)
    plot.add_number_ticks(1, 0.2)
    plot.note = "The ground was never known, so there are no metres. A camera file would give them."
    return plot


def _make_metric_plot(unit: Unit, subsample: TrajectorySample, transform: Transform, required: np.ndarray) -> Plot:
    """Return an empty plot in `unit` with equal axis scales, which contains the inliers of `subsample` and `required`."""
    if subsample.trajectories:
        points = transform(np.concatenate([trajectory.points for trajectory in subsample.trajectories.values()]))
        required = np.r_[required, np.percentile(points, [OUTLIER_PERCENT, 100 - OUTLIER_PERCENT], axis=0)]
    low, high = np.nanmin(required, axis=0), np.nanmax(required, axis=0)
    centre, extents = (low + high) / 2, np.maximum(1.15 * (high - low), MIN_EXTENT_M)
    title = f"From above, in {'metres' if unit == METRIC.length else 'feet'}"
    height = int(np.clip(WIDTH_PX * extents[1] / extents[0], *HEIGHTS_PX))
    width = int(np.clip(height * extents[0] / extents[1], height, WIDTH_PX))
    plot = Plot(title, (0, 1), (0, 1), height, width, has_equal_scales=True)
    metres_per_px = (extents / plot.inner_size).max()
    half_extents = metres_per_px * np.array(plot.inner_size) / 2
    plot.x, plot.y = zip(centre - half_extents, centre + half_extents, strict=True)
    for axis in (0, 1):
        plot.add_number_ticks(axis, ceil_step(45 * metres_per_px * unit.factor), factor=unit.factor)
    return plot


def _draw_trajectories(
    plot: Plot,
    recording: Recording,
    subsample: TrajectorySample,
    transform: Transform,
    cards: Sequence[EventCard],
    outlines: Sequence[tuple[str, np.ndarray, bool]] = (),
) -> None:
    for (track_id, _), trajectory in subsample.trajectories.items():
        colour_index = recording.colour_indices.get(trajectory.label)
        style, points = "c7" if colour_index is None else f"c{colour_index}", transform(trajectory.points)
        plot.legend["other" if colour_index is None else trajectory.label] = f"bar {style}"
        plot.add_line(points, f"trajectory {style}", f"{trajectory.label[:60]} {track_id}")
        plot.add_line(points[-1:], f"end {style}")
    for name, outline, is_zone in outlines:
        plot.add_line(outline, "zone" if is_zone else "counting-line", name, closed=is_zone)
        plot.add_marker(tuple(outline.mean(axis=0)) if is_zone else tuple(outline[0]), "label", name[:40])
    for card in reversed(cards):
        if card.event["x_m"] is not None:
            position = transform(np.array([[card.event["x_m"], card.event["z_m"]]]))[0]
            plot.add_marker(tuple(position), card.level, str(card.rank), card.title, card.anchor)


def iter_rule_outlines(
    recording: Recording, from_fractions: Transform | None, from_metres: Transform | None
) -> Iterator[tuple[str, np.ndarray, bool]]:
    """Yield the name of each zone and line, its outline in map units, and whether it is a zone."""
    for group in ("zones", "lines"):
        for name, rule in recording.row["rules"].get(group, {}).items():
            transform = from_fractions if rule.get("units", "fractions") == "fractions" else from_metres
            if transform and np.isfinite(outline := transform(np.array(rule["points"], float))).all():
                yield name, outline, group == "zones"


def make_ground_transform(recording: Recording, sample: TrackSample) -> Transform | None:
    """Return the transform from normalized image coordinates to world (x, z), using the run's final camera."""
    if (path := find_run_file(recording.log, recording.name, "camera.yaml")) is None:
        return None
    with suppress(UsageError, OSError):
        camera = read_camera_file(path).to_camera(sample.image_size, "fixed")
        world_from_cam = make_camera_pose(camera, (sample.ego.x_m, sample.ego.z_m), sample.ego.heading_rad)
        rotation, origin = world_from_cam[:3, :3], world_from_cam[:3, 3]
        return lambda fractions: (camera.project_to_ground(fractions * sample.image_size) @ rotation.T + origin)[:, ::2]
    return None
