"""Fits a fixed camera to clicked ground points or lengths, and says what the fit does and whether to trust it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from eventcone.runs.calibration_warnings import list_estimate_warnings, list_measurement_warnings, list_traffic_warnings
from eventcone.runs.measurements import fit_lengths, update_camera_file
from eventcone_stages.calibration.grid_image import describe_camera, get_render_size
from eventcone_stages.errors import UsageError
from eventcone_stages.geometry.camera import Camera
from eventcone_stages.geometry.camera_file import (
    FOV_SIGMA,
    GIVEN_SIGMAS,
    CameraFile,
    GroundPoint,
    format_camera_file,
    has_ground_plane,
)
from eventcone_stages.geometry.ground_grid import compute_ground_grid
from eventcone_stages.geometry.resection import measure_lengths
from eventcone_stages.geometry.speed_area import compute_speed_area
from eventcone_stages.log import track_store
from eventcone_stages.log.reader import Log
from eventcone_stages.log.traffic_sample import SpeedSummary, TrafficEvidence, measure_traffic
from eventcone_stages.parsing import ErrorCollector, Node, SourceLocation, convert_node
from eventcone_stages.parsing.errors import format_unknown_name

LENS_KEYS = {"fx", "fy", "cx", "cy", "distortion", "fisheye", "focal_sigma"}
FREED_HEIGHT_SIGMA = 0.5
"""The relative sigma with which lengths may change a height that was given."""
GRID_TOLERANCE_PX = 0.5

Polyline = list[list[float]]
"""[x, y] as fractions of the image."""


@dataclass(frozen=True)
class CalibrationCheck:
    """A fitted camera file, with what a user needs to judge it."""

    camera_file: CameraFile
    yaml: str
    description: list[str]
    """One line for each parameter, with its sigma."""
    residuals_px: list[float]
    """For each ground point, and then for each length."""
    grid: list[Polyline]
    """A polyline may end outside the image."""
    grid_step_m: int
    speed_area: Polyline | None
    speeds_before: SpeedSummary | None
    speeds_after: SpeedSummary | None
    warnings: list[str]


def check_calibration(
    image_size: tuple[int, int],
    *,
    ground_points: Sequence[Mapping[str, Any]] = (),
    lengths: Sequence[Sequence[float | str]] = (),
    current: CameraFile | None,
    log: Log | None,
    stream: str | None,
) -> CalibrationCheck:
    """Fit `ground_points`, as in a camera file, and `lengths`, each u1, v1, u2, v2 and metres, in pixels of `image_size`.

    Points keep only a given lens of the `current` camera, and lengths then only check them. Lengths alone adjust
    `current`. The speeds and the checks against traffic need the name of a `stream` in `log`.
    """
    size = image_size[0], image_size[1]
    points, segments = _parse_measurements(ground_points, lengths)
    previous = current and current.resolve_ground_points(size).model_copy(update={"mount": "fixed"})
    residuals_px: list[float] = []
    if points:
        values = {"mount": "fixed", "image_size": size, "ground_points": points} | _get_lens_values(current, size)
        camera_file = update_camera_file(CameraFile(), values, "camera")
        fit = camera_file.fit_ground_points(size)
        resolved_file, residuals_px = camera_file.with_resection(fit), fit.residuals_px.tolist()
        if len(segments):
            fit_lengths(resolved_file, size, segments)
    else:
        camera_file = resolved_file = fit_lengths(_free_height(previous or CameraFile(mount="fixed")), size, segments)[0]
    camera = resolved_file.to_camera(size, "fixed")
    if not has_ground_plane(camera):
        raise UsageError(
            "the camera's angles are unknown: mark 4 or more ground points, or 3 or more lengths at different positions"
        )
    errors = abs(measure_lengths(camera, segments[:, :4].reshape(-1, 2, 2)) / segments[:, 4] - 1)
    residuals_px += (errors * np.hypot(*(segments[:, 2:4] - segments[:, :2]).T)).tolist()
    evidence = _measure_stream(log, stream, resolved_file, previous) if log and stream else TrafficEvidence()
    warnings = list_estimate_warnings(camera, previous.to_camera(size, "fixed")) if previous else []
    warnings += list_traffic_warnings(evidence) + list_measurement_warnings(camera_file, size, len(segments))
    area, (grid, grid_step_m) = compute_speed_area(camera), _make_grid(camera, resolved_file.make_pose(camera))
    return CalibrationCheck(
        camera_file=camera_file,
        yaml=format_camera_file(camera_file),
        description=describe_camera(camera),
        residuals_px=[round(each, 1) for each in residuals_px],
        grid=grid,
        grid_step_m=grid_step_m,
        speed_area=None if area is None else area.round(3).tolist(),
        speeds_before=evidence.speeds_before,
        speeds_after=evidence.speeds_after,
        warnings=warnings,
    )


def _parse_measurements(
    ground_points: Sequence[Mapping[str, Any]], lengths: Sequence[Sequence[float | str]]
) -> tuple[list[dict[str, Any]], np.ndarray]:
    """Return the validated points, and the lengths as (N, 5) numbers."""
    errors = ErrorCollector()

    def convert_all(name: str, values: Sequence[Any], target: Any) -> list[Any]:
        nodes = (Node.from_value(value, SourceLocation(f"{name} {number}")) for number, value in enumerate(values, 1))
        return [convert_node(node, target, errors) for node in nodes]

    points = convert_all("point", ground_points, GroundPoint)
    segments = convert_all("length", lengths, tuple[float, float, float, float, float])
    errors.raise_errors()
    if not points and not segments:
        raise UsageError("mark at least 4 ground points, or one known length")
    for number, segment in enumerate(segments, 1):
        if not np.isfinite(segment).all() or segment[4] <= 0 or segment[:2] == segment[2:4]:
            raise UsageError(f"length {number}: give two different pixels, and the metres between them as a positive number")
    return [point.model_dump(mode="json", exclude_none=True) for point in points], np.reshape(segments, (-1, 5))


def _get_lens_values(current: CameraFile | None, size: tuple[int, int]) -> dict[str, Any]:
    """Return the given intrinsics of `current`, scaled to `size`."""
    if current is None:
        return {}
    lens_file = current.model_copy(update={"ground_points": ()})
    camera = lens_file.to_camera(size, "fixed")
    # A focal length that was fitted to earlier measurements is "given" too, but it has a sigma of its own.
    is_measured = camera.focal_sigma <= GIVEN_SIGMAS["focal"] or camera.focal_sigma == FOV_SIGMA or not camera.lens.pinhole
    is_given = lens_file.get_origin("focal") == "given" and is_measured
    keys = LENS_KEYS if is_given else {"distortion", "fisheye"}
    return CameraFile().with_camera(camera).model_dump(mode="json", include=keys, exclude_defaults=True)


def _free_height(camera_file: CameraFile) -> CameraFile:
    """Return `camera_file` with a height that lengths can change, as they must to replace an earlier measurement."""
    if camera_file.height_m is None or camera_file.get_origin("height") != "given":
        return camera_file
    origins = camera_file.origins | {"height": "estimated"}
    return camera_file.model_copy(update={"origins": origins, "height_sigma_m": FREED_HEIGHT_SIGMA * camera_file.height_m})


def _measure_stream(log: Log, name: str, camera_file: CameraFile, previous: CameraFile | None) -> TrafficEvidence:
    streams = {stream["name"]: stream for stream in log.list_streams()}
    if name not in streams:
        raise UsageError(format_unknown_name("stream", name, list(streams)))
    if streams[name]["kind"] == "driving":
        raise UsageError(f"{name} is from a moving camera; use eventcone calibrate, and run the video again")
    if (sample := next(track_store.scenes(log, name), None)) is None:
        return TrafficEvidence()
    old_camera = previous.to_camera(sample.image_size, "fixed") if previous else None
    return measure_traffic(log, streams[name], camera_file.to_camera(sample.image_size, "fixed"), old_camera)


def _make_grid(camera: Camera, world_from_cam: np.ndarray) -> tuple[list[Polyline], int]:
    """Return the parts of the grid's lines that pass through the image, without redundant vertices, and its step."""
    render_size, scale = get_render_size(camera.lens.image_size)
    grid, polylines = compute_ground_grid(camera, world_from_cam, scale), []
    for _, line in grid.lines:
        is_overlapping = (np.maximum(line[1:], line[:-1]) >= 0) & (np.minimum(line[1:], line[:-1]) <= render_size)
        if len(indices := np.flatnonzero(is_overlapping.all(axis=1))):
            vertices = line[indices[0] : indices[-1] + 2].astype(np.float32)
            simplified = cv2.approxPolyDP(vertices, GRID_TOLERANCE_PX, closed=False)[:, 0]
            polylines.append((simplified / render_size).round(4).tolist())
    return polylines, grid.step_m
