"""`eventcone calibrate`: a camera file from measurements, another tool's file, or the video itself."""

import re
from collections.abc import Generator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from eventcone.runs.calibration_warnings import list_estimate_warnings, list_measurement_warnings
from eventcone.runs.job import Job
from eventcone.runs.measurements import fit_lengths, update_camera_file
from eventcone.runs.planning import make_plan
from eventcone.runs.session import Session
from eventcone.runs.survey import estimate_camera
from eventcone_stages.calibration.grid_image import IMAGE_FILE, describe_camera, draw_calibration_image, save_image
from eventcone_stages.calibration.lens_files import LensModel, read_lens
from eventcone_stages.errors import InputError, UsageError
from eventcone_stages.geometry.camera_file import KEYS, CameraFile, has_ground_plane, write_camera_file
from eventcone_stages.geometry.geodesy import to_degrees
from eventcone_stages.media.blur import blur_image
from eventcone_stages.media.image import ArrayImage
from eventcone_stages.media.names import IMAGE_SUFFIXES
from eventcone_stages.messages import Frame, Stamp, TrackFrame
from eventcone_stages.parsing.degrees import LOCATION_COLUMNS, parse_degrees
from eventcone_stages.parsing.tables import read_table
from eventcone_stages.sources.video.reader import read_frames

POINT_COLUMNS = {
    "u": ("u_px", "pixel_x", "x_px", "image_x", "px", "column", "col"),
    "v": ("v_px", "pixel_y", "y_px", "image_y", "py", "row"),
    "east_m": ("east", "easting", "x", "x_m", "ground_x", "world_x"),
    "north_m": ("north", "northing", "y", "y_m", "z_m", "ground_y", "world_y"),
}
MIN_POINT_SPREAD_M = 0.05
"""Ground points that span less than this are latitudes and longitudes."""


@dataclass
class Calibration:
    """A camera file, with the frame, pixel annotations and residuals of its fit."""

    camera_file: CameraFile
    frame: Frame | None = None
    annotations: list[np.ndarray] = field(default_factory=list)
    residuals: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def size(self) -> tuple[int, int] | None:
        """Width and height in pixels, if the frame or the camera file provides them."""
        return self.frame.size if self.frame else self.camera_file.image_size

    def format_report(self) -> list[str]:
        """Return the lines for the terminal: the camera's parameters and the residuals."""
        if self.size is None:
            return self.residuals
        return describe_camera(self.camera_file.to_camera(self.size, self.camera_file.mount or "fixed")) + self.residuals

    def save(self, file_path: Path, image_path: Path, blur_people: bool) -> list[Path]:
        """Write the camera file to `file_path` and, with a frame, the grid to `image_path`. Returns the paths."""
        file_path.parent.mkdir(parents=True, exist_ok=True)
        write_camera_file(file_path, self.camera_file)
        if self.frame is None or self.frame.picture is None:
            return [file_path]
        camera = self.camera_file.to_camera(self.frame.size, self.camera_file.mount or "fixed")
        bgr = blur_image(self.frame.picture.bgr()) if blur_people else self.frame.picture.bgr()
        world_from_cam = self.camera_file.make_pose(camera) if has_ground_plane(camera) else None
        is_fixed = self.camera_file.mount != "vehicle"
        save_image(image_path, draw_calibration_image(bgr, camera, world_from_cam, self.annotations, is_fixed))
        return [file_path, image_path]


def get_output_paths(path: Path) -> tuple[Path, Path]:
    """Return the camera file and image paths for `path`, a YAML file or a directory. Neither may exist."""
    is_file = path.suffix.lower() in (".yaml", ".yml")
    paths = (path, path.with_suffix(".jpg")) if is_file else (path / "camera.yaml", path / IMAGE_FILE)
    if existing_paths := [each for each in paths if each.exists()]:
        raise UsageError(f"{existing_paths[0]} exists; choose another --out, or move it")
    return paths


def calibrate_camera(
    job: Job,
    provided_values: dict[str, Any],
    lens: Path | None = None,
    points: Path | None = None,
    lengths: Sequence[str] = (),
    at_s: float = 0.0,
    lens_model: LensModel | None = None,
) -> Calibration:
    """Start from the camera file of `job` and `provided_values`, fit the measurements, and estimate the rest.

    `lens` and `points` are files, `lengths` are `--length` values, and `at_s` is the offset of the frame to draw on.
    """
    segments = np.array([_parse_length(text) for text in lengths]).reshape(-1, 5)
    camera_file = update_camera_file(job.load_camera_file(), provided_values, "calibrate")
    if lens_model and not lens:
        raise UsageError(f"--lens-model {lens_model} needs --lens")
    frame, warnings = _read_frame(job, at_s), []
    if frame and not camera_file.image_size:
        camera_file = camera_file.model_copy(update={"image_size": frame.size})
    if lens:
        lens_file = read_lens(lens, camera_file.image_size, lens_model)
        previous_file, warnings = camera_file, lens_file.warnings
        camera_file = update_camera_file(camera_file, lens_file.camera_values, str(lens))
        if previous_file.ground_points and camera_file.image_size:
            pixels = previous_file.get_point_pixels(camera_file.image_size)
            positions = [point.model_dump(mode="json", exclude_none=True) for point in previous_file.ground_points]
            camera_file = _set_ground_points(camera_file, pixels, positions, str(lens))
    # Pixels in `points` are those of the frame, which may be another size than the camera file's `image_size`.
    scale = camera_file.get_scale_factors(frame.size) if frame else (1.0, 1.0)
    if points:
        pixels, positions = _read_points(points)
        camera_file = _set_ground_points(camera_file, pixels / scale, positions, str(points))
    result = Calibration(camera_file, frame, warnings=warnings)
    if result.size is None and (camera_file.ground_points or lengths or not lens):
        raise UsageError("give an INPUT: a video or an image from the camera")
    previous_file = job.load_camera_file()
    if camera_file.ground_points:
        _fit_points(result)
    elif job.detections or (job.inputs and not _is_still_image(job)):
        _fit_video(result, replace(job, inputs=()) if _is_still_image(job) else job)
        previous_file = result.camera_file
    if lengths:
        _fit_lengths(result, segments)
    if result.size and not lens and not has_ground_plane(result.camera_file.to_camera(result.size, "fixed")):
        raise InputError(
            "cannot estimate the ground plane: too few people or cars pass, or the vehicle does not move. "
            "Give --points, three or more --length at different positions and directions, or a longer video"
        )
    if result.size and (points or lengths):
        mount = result.camera_file.mount or "fixed"
        cameras = (each.to_camera(result.size, mount) for each in (result.camera_file, previous_file))
        result.warnings += list_estimate_warnings(*cameras) + list_measurement_warnings(camera_file, result.size, len(lengths))
    return result


def _parse_length(text: str) -> list[float]:
    try:
        numbers = [float(part) for part in re.split(r"[\s,;:=]+", text.strip().removesuffix("m").strip())]
    except ValueError:
        numbers = []
    if len(numbers) != 5 or not np.isfinite(numbers).all() or numbers[4] <= 0 or numbers[:2] == numbers[2:4]:
        raise UsageError(f'--length "{text}": give two different pixels and the metres between them, as 410,300,470,420,3.5')
    return numbers


def _read_points(path: Path) -> tuple[np.ndarray, list[dict[str, Any]]]:
    """Return the (N, 2) pixels, and the position of each as the key and value of a ground point."""
    optional = ("east_m", "north_m", *LOCATION_COLUMNS)
    table = read_table(path, POINT_COLUMNS | LOCATION_COLUMNS, optional, headerless=tuple(POINT_COLUMNS))
    if not len(table):
        raise UsageError(f"{path}: it has no points")
    pixels = np.column_stack([table.parse_numbers("u"), table.parse_numbers("v")])
    has_metres = "east_m" in table and "north_m" in table
    if not has_metres and "latitude" in table and "longitude" in table:
        locations_deg = np.column_stack([parse_degrees(table, name) for name in LOCATION_COLUMNS])
        return pixels, [{"ground_deg": row} for row in locations_deg.tolist()]
    if not has_metres:
        raise InputError(f"{path}: the header needs the columns east_m and north_m, or latitude and longitude")
    positions_m = np.column_stack([table.parse_numbers("east_m"), table.parse_numbers("north_m")])
    if 0 < (spread_m := np.ptp(positions_m, axis=0).max()) < MIN_POINT_SPREAD_M:
        raise UsageError(
            f"{path}: east_m and north_m span only {spread_m:.2g} m; give metres, not degrees, "
            "or name the columns latitude and longitude"
        )
    return pixels, [{"ground_m": row} for row in positions_m.tolist()]


def _set_ground_points(camera_file: CameraFile, pixels: np.ndarray, positions: list[dict[str, Any]], name: str) -> CameraFile:
    points = [position | {"pixel": pixel} for pixel, position in zip(pixels.tolist(), positions, strict=True)]
    return update_camera_file(camera_file, {"ground_points": points}, name)


def _is_still_image(job: Job) -> bool:
    return bool(job.inputs) and job.inputs[0].suffix.lower() in IMAGE_SUFFIXES


def _read_frame(job: Job, at_s: float) -> Frame | None:
    if not job.inputs:
        return None
    if _is_still_image(job):
        bgr = cv2.imdecode(np.frombuffer(job.inputs[0].read_bytes() or b" ", np.uint8), cv2.IMREAD_COLOR)
        if bgr is None:
            raise InputError(f"{job.inputs[0]}: it is not an image, or it is corrupt")
        return Frame(Stamp(0, 0.0), (bgr.shape[1], bgr.shape[0]), ArrayImage(bgr))
    frame = next(read_frames(job.inputs[0], fps=job.fps, start_s=at_s), None)
    if frame is None:
        raise UsageError(f"--at {at_s:g}: {job.inputs[0]} ends before that offset")
    return frame


def _fit_points(result: Calibration) -> None:
    assert result.size is not None
    point_file = result.camera_file.model_copy(update={"mount": result.camera_file.mount or "fixed"})
    residuals_px = point_file.fit_ground_points(result.size).residuals_px
    result.camera_file, pixels = point_file.resolve_ground_points(result.size), point_file.get_point_pixels(result.size)
    camera = result.camera_file.to_camera(result.size, "fixed")
    world_from_cam = result.camera_file.make_pose(camera)
    projected_m = (camera.project_to_ground(pixels) @ world_from_cam[:3, :3].T + world_from_cam[:3, 3])[:, ::2]
    residuals_m = np.hypot(*(projected_m - point_file.get_point_positions_m()).T)
    result.annotations += list(pixels[:, None])
    if origin_deg := result.camera_file.origin_deg:
        latitude_deg, longitude_deg = to_degrees(origin_deg, world_from_cam[None, :3:2, 3])[0]
        result.residuals.append(f"the camera is at latitude {latitude_deg:.6f}, longitude {longitude_deg:.6f}")
    result.residuals.append(
        f"residual {np.sqrt(np.mean(residuals_px**2)):.1f} px, {np.sqrt(np.mean(residuals_m**2)):.2f} m over "
        f"{len(pixels)} points; the worst is point {residuals_px.argmax() + 1}, {residuals_px.max():.1f} px"
    )


def _fit_video(result: Calibration, job: Job) -> None:
    job = replace(job, camera=result.camera_file, survey=False)
    plan = make_plan(job)
    result.camera_file = plan.camera

    def run_survey(camera: CameraFile, max_fps: float | None = None) -> Generator[TrackFrame]:
        settings = {"frame.max_fps": max_fps} if max_fps and not job.detections else {}
        return Session(replace(job, config=plan.config, camera=camera, settings=settings), None).iterate_frames()

    if any(plan.camera.get_origin(name) != "given" for name in KEYS):
        source, mount = next(iter(job.inputs), None), plan.camera.mount or "fixed"
        result.camera_file = estimate_camera(source, plan.camera, mount, run_survey, True, plan.graph.classes)


def _fit_lengths(result: Calibration, segments: np.ndarray) -> None:
    assert result.size is not None
    result.camera_file, messages = fit_lengths(result.camera_file, result.size, segments)
    result.annotations += list(segments[:, :4].reshape(-1, 2, 2))
    result.residuals += messages
