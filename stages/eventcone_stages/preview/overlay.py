"""Draws tracks over a frame's image."""

import math
from collections.abc import Collection

import cv2
import numpy as np

from eventcone_stages.core.units import METRIC, Units
from eventcone_stages.geometry import cuboids
from eventcone_stages.media import drawing
from eventcone_stages.messages import TrackFrame
from eventcone_stages.preview.layout import TrackLayout, TrajectoryPoints

FACES = np.array([(0, 1, 5, 4), (1, 2, 6, 5), (2, 3, 7, 6), (3, 0, 4, 7), (4, 5, 6, 7)])
"""A cuboid's front, right, rear, left and roof."""
MIN_BOLD_HEIGHT_PX = 45
"""Smaller boxes get thin lines, which would otherwise occlude the object."""
MAX_SPEED_SIGMA_MPS = 3.0
"""A speed is omitted when its sigma exceeds both this and a third of the speed."""


def draw_tracks(
    bgr: np.ndarray,
    tracks: TrackFrame,
    highlight: Collection[int] = (),
    trails: TrajectoryPoints | None = None,
    layout: TrackLayout | None = None,
    units: Units = METRIC,
) -> None:
    """Draw `tracks` in place on `bgr`, the frame's (H, W, 3) image at any scale; 2D boxes for non-metric tracks.

    If `highlight` has ids, those tracks are red and only they are labelled. `trails` is the result of
    `TrajectoryBuffer.update`; `layout` is computed from `tracks` by default. The labels are in `units`.
    """
    layout, camera = layout or TrackLayout.from_tracks(tracks), tracks.ground.camera
    scale = np.divide(bgr.shape[1::-1], camera.lens.image_size)
    boxes = tracks.boxes * np.tile(scale, 2)
    corners_px = cuboids.project_clamped(np.nan_to_num(layout.corners) @ camera.level_from_cam, camera.lens) * scale
    centres = layout.corners[:, FACES].mean(axis=2)
    visible = ((centres - layout.corners.mean(axis=1, keepdims=True)) * centres).sum(axis=2) < 0
    ids = tracks.ids.tolist()
    colours = [(drawing.ALERT if k in highlight else drawing.WHITE) if highlight else drawing.get_track_colour(k) for k in ids]
    far_to_near = np.lexsort((boxes[:, 3], [k in highlight for k in ids])).tolist()
    if trails:
        _draw_trajectories(bgr, trails, tracks, layout.is_metric, scale, colours)
    outlines, boxes_2d = (
        drawing.to_fixed_point(corners_px),
        drawing.to_fixed_point(boxes[:, [(0, 1), (2, 1), (2, 3), (0, 3)]]),
    )
    for row in far_to_near:
        width = 1 + bool(ids[row] in highlight if highlight else boxes[row, 3] - boxes[row, 1] > MIN_BOLD_HEIGHT_PX)
        if layout.is_metric[row]:
            _draw_cuboid(bgr, outlines[row], visible[row], colours[row], width)
        else:
            drawing.draw_polylines(bgr, [boxes_2d[row]], colours[row], width, closed=True)
    boxes[layout.is_metric, 1] = np.minimum(boxes[:, 1], corners_px[:, :, 1].min(axis=1))[layout.is_metric]
    occupied = np.zeros(bgr.shape[:2], bool)
    for row in reversed(far_to_near):
        if not highlight or ids[row] in highlight:
            _draw_label(bgr, boxes[row].tolist(), ids[row], format_label_lines(tracks, row, units), colours[row], occupied)


def format_label_lines(tracks: TrackFrame, row: int, units: Units = METRIC) -> list[str]:
    """Return the label of `row` in `tracks`: range with sigma, then subclass and speed; without a range, what it is."""
    length, sigma = (float(column[row]) * units.length.factor for column in (tracks.range_m, tracks.range_sigma_m))
    speed_mps, speed_sigma_mps = float(tracks.speed_mps[row]), float(tracks.speed_sigma_mps[row])
    subclass = "" if tracks.subclasses is None else str(tracks.subclasses[row])
    if math.isnan(length + sigma):
        return [subclass or str(tracks.labels[row])]
    decimals = int(sigma < 0.95)
    distance = f"{length:.{decimals}f} ±{sigma:.{decimals}f} {units.length.symbol}"
    speed = ""
    if tracks.parked[row]:
        speed = "parked"
    elif speed_sigma_mps < max(MAX_SPEED_SIGMA_MPS, speed_mps / 3):
        speed = units.speed.format_value(speed_mps, int(speed_mps * units.speed.factor < 9.9))
    return [distance, f"{subclass} {speed}".strip()] if subclass or speed else [distance]


def _draw_trajectories(
    bgr: np.ndarray,
    trajectories: TrajectoryPoints,
    tracks: TrackFrame,
    is_metric: np.ndarray,
    scale: np.ndarray,
    colours: list[drawing.Colour],
) -> None:
    """Draw on the ground plane; for a non-metric track of a fixed camera, through past boxes' bottom centres."""
    points = cuboids.to_camera_axes(trajectories.points[:, :3], tracks.pose.world_from_cam)
    in_front, bottom_centres = points[:, 2] > cuboids.NEAR_M, drawing.to_fixed_point(trajectories.points[:, 3:] * scale)
    pixels = drawing.to_fixed_point(cuboids.project_clamped(np.nan_to_num(points), tracks.ground.camera.lens) * scale)
    for row, span in trajectories.slices.items():
        if is_metric[row] or tracks.pose.motion == "fixed":
            line = pixels[span][in_front[span]] if is_metric[row] else bottom_centres[span]
            if len(line) > 1:
                drawing.draw_polylines(bgr, [line], colours[row])
                drawing.draw_polylines(bgr, [line[len(line) // 2 :]], colours[row], 2)


def _draw_cuboid(bgr: np.ndarray, corners: np.ndarray, visible: np.ndarray, colour: drawing.Colour, width: int) -> None:
    drawing.blend_polygon(bgr, corners[:4], colour, 0.3)
    drawing.draw_polylines(bgr, corners[FACES[visible]], colour, 1, closed=True)
    if width > 1:
        drawing.draw_polylines(bgr, [corners[:4]], colour, width, closed=True)


def _draw_label(
    bgr: np.ndarray, box: list[float], track_id: int, lines: list[str], colour: drawing.Colour, occupied: np.ndarray
) -> None:
    """Draw the label above `box`, with as many of `lines` as do not overlap `occupied` by nearer tracks' labels."""
    size_px = drawing.TEXT_PX - 1
    name, line_height_px = str(track_id), size_px + 3
    name_px = drawing.measure_text_width(name, size_px) + 8
    for kept_lines in (lines, lines[:1], []):
        width = name_px + max((drawing.measure_text_width(line, size_px) + 9 for line in kept_lines), default=0)
        height = line_height_px * max(len(kept_lines), 1) + 2
        x = int(min(max((box[0] + box[2] - width) / 2, 0), max(bgr.shape[1] - width, 0)))
        y = int(max(box[1] - height - 3, 0))
        region = np.s_[y : y + height, x : x + width]
        if np.count_nonzero(occupied[region]):
            continue
        occupied[region] = True
        bgr[region] >>= 2
        cv2.rectangle(bgr, (x, y, name_px, height), colour, cv2.FILLED)
        drawing.draw_text(bgr, name, (x + 4, y + (height + size_px) / 2 - 1), drawing.DARK, size_px)
        for k, line in enumerate(kept_lines):
            drawing.draw_text(
                bgr, line, (x + name_px + 4, y + line_height_px * (k + 1) - 2), colour if k else drawing.WHITE, size_px
            )
        return
