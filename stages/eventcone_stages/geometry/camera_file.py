"""The camera file: a partial camera description, completed with assumed values into a `Camera`."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
import yaml
from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt, model_validator

from eventcone_stages.errors import UsageError
from eventcone_stages.geometry import cuboids, geodesy, resection
from eventcone_stages.geometry.camera import Camera, Lens, Origin
from eventcone_stages.geometry.geodesy import Location
from eventcone_stages.parsing import load_yaml

Mount = Literal["vehicle", "fixed"]
Quantity = Literal["focal", "height", "pitch", "roll"]
Sigma = Annotated[float, Field(ge=0)]


@dataclass(frozen=True)
class _MountPrior:
    """The means and sigmas of the camera parameters for one mount type."""

    fov_deg: float
    focal_sigma: float
    height_m: float
    height_sigma_m: float
    pitch_deg: float
    pitch_sigma_deg: float
    roll_sigma_deg: float


MOUNT_PRIORS: dict[Mount, _MountPrior] = {
    # Behind the windscreen of a car or van, with a lens from 55 to 120 degrees.
    "vehicle": _MountPrior(80.0, 0.3, 1.5, 0.27, 0.0, 4.0, 2.0),
    # From a tripod to a lamp post, with a lens from 30 to 90 degrees.
    "fixed": _MountPrior(55.0, 0.4, 5.0, 3.0, 15.0, 12.0, 3.0),
}
FISHEYE_FOV_DEG = 140.0
"""Assumed for a fisheye whose field of view is not stated."""
GIVEN_SIGMAS: dict[Quantity, float] = {"focal": 0.005, "height": 0.015, "pitch": 0.2, "roll": 0.3}
"""Default sigmas of given values: a chessboard calibration, a tape measure (both relative), a spirit level
(degrees)."""
FOV_SIGMA = 0.03
"""A field of view is usually a rounded figure from a data sheet, so it fixes the focal length less well than `fx`."""
ASPECT_TOLERANCE = 0.02
"""The relative aspect ratio difference up to which an image counts as a resized `image_size`."""
MAX_GROUND_POINTS = 1000
MAX_SITE_RADIUS_M = 5000.0
"""A ground point further from the others has a wrong digit or sign."""
MIN_DECIMAL_COUNT = 5
"""Of a latitude or longitude. The fifth is about a metre."""
GEODETIC_KEYS = ("origin_deg", "ground_deg")
VERSION = 1
KEYS: dict[Quantity, tuple[str, ...]] = {
    "focal": ("fx", "fy", "fov_deg", "focal_sigma"),
    "height": ("height_m", "height_sigma_m"),
    "pitch": ("pitch_deg", "pitch_sigma_deg"),
    "roll": ("roll_deg", "roll_sigma_deg"),
}
"""The keys that specify each quantity, followed by the key of its sigma."""


class _Model(BaseModel):
    """Stored runs are matched by the `repr` and the JSON of their camera file, so unset `GEODETIC_KEYS` are in neither."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    def __repr_args__(self) -> Iterator[tuple[str | None, Any]]:
        return ((key, value) for key, value in super().__repr_args__() if key not in GEODETIC_KEYS or value is not None)


class GroundPoint(_Model):
    """A control point on the ground, with a known position."""

    pixel: tuple[float, float]
    ground_m: tuple[float, float] | None = None
    """As on a map: to the right (east), then up the page (north). They become world x and z."""
    ground_deg: Location | None = Field(None, exclude_if=lambda value: value is None)
    """Instead of `ground_m`: latitude and longitude."""

    @model_validator(mode="after")
    def _validate_position(self) -> Self:
        if (self.ground_m is None) == (self.ground_deg is None):
            raise ValueError("a point needs either ground_m: [east, north] or ground_deg: [latitude, longitude]")
        return self


class CameraFile(_Model):
    """A partial camera description; docs/calibration.md explains each key.

    >>> camera = CameraFile(image_size=(1280, 720), fx=1000, height_m=1.3).to_camera((640, 360), "vehicle")
    >>> camera.lens.fx, camera.origins["height"], camera.origins["pitch"]
    (500.0, 'given', 'assumed')
    """

    version: PositiveInt = VERSION
    mount: Mount | None = None
    image_size: tuple[PositiveInt, PositiveInt] | None = None
    fx: PositiveFloat | None = None
    fy: PositiveFloat | None = None
    cx: float | None = None
    cy: float | None = None
    fov_deg: Annotated[float, Field(ge=1, le=220)] | None = None
    distortion: Annotated[tuple[float, ...], Field(max_length=14)] = ()
    fisheye: bool = False
    height_m: Annotated[float, Field(gt=0, le=1000)] | None = None
    pitch_deg: Annotated[float, Field(ge=-90, le=120)] | None = None
    roll_deg: Annotated[float, Field(ge=-180, le=180)] | None = None
    yaw_deg: Annotated[float, Field(ge=-180, le=180)] | None = None
    position_m: tuple[float, float] | None = None
    heading_deg: float | None = None
    origin_deg: Location | None = Field(None, exclude_if=lambda value: value is None)
    ground_points: Annotated[tuple[GroundPoint, ...], Field(max_length=MAX_GROUND_POINTS)] = ()
    focal_sigma: Sigma | None = None
    height_sigma_m: Sigma | None = None
    pitch_sigma_deg: Sigma | None = None
    roll_sigma_deg: Sigma | None = None
    origins: dict[Quantity, Origin] = {}

    @model_validator(mode="after")
    def _validate_fields(self) -> Self:
        if self.version > VERSION:
            raise ValueError(f"this file is of version {self.version}, which needs a newer eventcone")
        if self.fov_deg and (self.fx or self.fy):
            raise ValueError("give the focal length either as fx and fy or as fov_deg, not both")
        if self.fov_deg and self.fov_deg > 150 and not self.fisheye:
            raise ValueError(f"fov_deg is {self.fov_deg:g}; above 150 the lens is a fisheye: add fisheye: true")
        if self.fisheye and len(self.distortion) > 4:
            raise ValueError(f"distortion has {len(self.distortion)} values; a fisheye has at most 4, k1 to k4")
        if 0 < len(self.ground_points) < 4:
            raise ValueError(f"ground_points needs at least 4 points and has {len(self.ground_points)}")
        if len({point.ground_deg is None for point in self.ground_points}) > 1:
            raise ValueError("ground_points has both ground_m and ground_deg; use one of them for all points")
        if self.origin_deg and self.heading_deg is None and not self.ground_points:
            raise ValueError("origin_deg needs heading_deg, the viewing direction clockwise from north, or ground_points")
        return self

    def get_origin_deg(self) -> Location | None:
        """Return the latitude and longitude of the world's origin: `origin_deg`, or else those of the first ground point."""
        return self.origin_deg or (self.ground_points[0].ground_deg if self.ground_points else None)

    def get_origin(self, quantity: Quantity) -> Origin:
        """Return the origin of `quantity`. A provided value is "given" unless `origins` overrides that."""
        if self.ground_points:
            return "given"
        is_provided = any(getattr(self, key) is not None for key in KEYS[quantity][:-1])
        return self.origins.get(quantity, "given") if is_provided else "assumed"

    def drop_estimates(self) -> CameraFile:
        """Return a copy without the estimated and assumed values."""
        return self.model_copy(update={key: None for name in KEYS if self.get_origin(name) != "given" for key in KEYS[name]})

    def to_camera(self, size: tuple[int, int], mount: Mount) -> Camera:
        """Return the camera for images of `size` (width, height). Missing values come from the prior for `mount`."""
        if self.ground_points:
            return self.resolve_ground_points(size).to_camera(size, mount)
        prior = MOUNT_PRIORS[mount]
        height_m = self.height_m or prior.height_m
        given_focal_sigma = FOV_SIGMA if self.fov_deg else GIVEN_SIGMAS["focal"]
        given_height_sigma = GIVEN_SIGMAS["height"] * height_m
        return Camera(
            lens=self._make_lens(size, prior),
            height_m=height_m,
            pitch_deg=prior.pitch_deg if self.pitch_deg is None else self.pitch_deg,
            roll_deg=self.roll_deg or 0.0,
            yaw_deg=self.yaw_deg or 0.0,
            focal_sigma=self._get_sigma("focal", self.focal_sigma, given_focal_sigma, prior.focal_sigma),
            height_sigma_m=self._get_sigma("height", self.height_sigma_m, given_height_sigma, prior.height_sigma_m),
            pitch_sigma_deg=self._get_sigma("pitch", self.pitch_sigma_deg, GIVEN_SIGMAS["pitch"], prior.pitch_sigma_deg),
            roll_sigma_deg=self._get_sigma("roll", self.roll_sigma_deg, GIVEN_SIGMAS["roll"], prior.roll_sigma_deg),
            origins={quantity: self.get_origin(quantity) for quantity in GIVEN_SIGMAS},
        )

    def with_camera(self, camera: Camera) -> CameraFile:
        """Return the file that completes to `camera`, with this file's mount and site position."""
        lens = camera.lens
        values = {name: getattr(lens, name) for name in ("image_size", "fx", "fy", "cx", "cy", "distortion", "fisheye")}
        values |= {name: value for name, value in vars(camera).items() if name in CameraFile.model_fields}
        resolved = self.resolve_ground_points(lens.image_size)
        site = {name: getattr(resolved, name) for name in ("position_m", "heading_deg", "origin_deg")}
        return CameraFile(mount=self.mount, **site, **values)

    def get_point_pixels(self, size: tuple[int, int]) -> np.ndarray:
        """Return the (N, 2) pixels of the ground points in an image of `size` (width, height)."""
        return np.array([point.pixel for point in self.ground_points]).reshape(-1, 2) * self.get_scale_factors(size)

    def get_point_positions_m(self) -> np.ndarray:
        """Return the (N, 2) world x and z of the ground points."""
        origin_deg, locations_deg = self.get_origin_deg(), self._get_point_locations_deg()
        if origin_deg is None or locations_deg is None:
            return np.array([point.ground_m for point in self.ground_points])
        if (locations_deg == locations_deg.round(MIN_DECIMAL_COUNT - 1)).all():
            raise UsageError(f"the ground points' degrees have under {MIN_DECIMAL_COUNT} decimals, or 10 m: give 6 or more")
        positions_m = geodesy.to_metres(origin_deg, locations_deg)
        distances_m = np.hypot(*(positions_m - np.median(positions_m, axis=0)).T)
        if distances_m.max() > MAX_SITE_RADIUS_M:
            raise UsageError(
                f"ground point {distances_m.argmax() + 1} is {distances_m.max() / 1000:,.0f} km from the others: check its "
                "digits and signs, and that its latitude and longitude are not swapped"
            )
        if (distance_m := np.hypot(*positions_m.T).min()) > MAX_SITE_RADIUS_M:
            raise UsageError(f"origin_deg is {distance_m / 1000:,.0f} km from the ground points: correct it, or omit it")
        return positions_m

    def fit_ground_points(self, size: tuple[int, int]) -> resection.CameraResection:
        """Fit the camera to the ground points for images of `size`, holding other given values fixed."""
        pixels = self.get_point_pixels(size)
        if (outside := ((pixels < -1) | (pixels > np.add(size, 1))).any(axis=1)).any():
            raise UsageError(f"ground point {outside.argmax() + 1} is outside the {size[0]}x{size[1]} image")
        prior = self.model_copy(update={"ground_points": ()}).drop_estimates().to_camera(size, self.mount or "fixed")
        return resection.resect_camera(prior, pixels, self.get_point_positions_m(), self._list_corrections)

    def resolve_ground_points(self, size: tuple[int, int]) -> CameraFile:
        """Return this file with its ground points, if any, replaced by the values fitted for images of `size`."""
        return self.with_resection(self.fit_ground_points(size)) if self.ground_points else self

    def with_resection(self, fit: resection.CameraResection) -> CameraFile:
        """Return this file with its ground points replaced by the values of their `fit`."""
        site = {"position_m": fit.position_m, "heading_deg": fit.heading_deg, "origin_deg": self.get_origin_deg()}
        return CameraFile(mount=self.mount).model_copy(update=site).with_camera(fit.camera)

    def make_pose(self, camera: Camera) -> np.ndarray:
        """Return the (4, 4) pose of the fixed `camera` at this file's site position and heading."""
        heading_rad = math.radians((self.heading_deg or 0.0) + camera.yaw_deg)
        return cuboids.make_camera_pose(camera, self.position_m or (0.0, 0.0), heading_rad)

    def get_scale_factors(self, size: tuple[int, int]) -> tuple[float, float]:
        """Return the x and y scale factors from this file's pixels to those of an image of `size`."""
        width, height = self.image_size or size
        scale_x, scale_y = size[0] / width, size[1] / height
        in_pixels = self.fx or self.fy or self.cx is not None or self.cy is not None or self.ground_points
        if in_pixels and abs(scale_x / scale_y - 1) > ASPECT_TOLERANCE:
            raise UsageError(
                f"the camera file describes {width}x{height} images and the video's are {size[0]}x{size[1]}, "
                "another shape: it may be cropped, rotated or from another camera. Calibrate it at this size."
            )
        return scale_x, scale_y

    def _get_point_locations_deg(self) -> np.ndarray | None:
        locations_deg = [point.ground_deg for point in self.ground_points]
        return None if None in locations_deg else np.array(locations_deg)

    def _list_corrections(self) -> dict[str, np.ndarray]:
        """Return the (N, 2) positions that the ground points have without each common error, by its message."""
        mirrored_m = self.get_point_positions_m()[:, ::-1]
        if (locations_deg := self._get_point_locations_deg()) is None:
            hint = "give them as on a map, east (right) first and north (up) second"
            return {f"the ground points are a mirror image: {hint}": mirrored_m}
        hint = "a sign is missing (south and west are negative)"
        corrections = {f"the ground points are a mirror image: {hint}": mirrored_m}
        if abs(swapped_deg := locations_deg[:, ::-1])[:, 0].max() > 90:
            return corrections
        message = f"the ground points are a mirror image: latitude and longitude are swapped, or {hint}"
        return {message: geodesy.to_metres(tuple(swapped_deg[0]), swapped_deg)} | corrections

    def _get_sigma(self, quantity: Quantity, provided: float | None, given: float, assumed: float) -> float:
        if provided is not None:
            return provided
        return assumed if self.get_origin(quantity) == "assumed" else given

    def _make_lens(self, size: tuple[int, int], prior: _MountPrior) -> Lens:
        scale_x, scale_y = self.get_scale_factors(size)
        half_fov = math.radians(self.fov_deg or (FISHEYE_FOV_DEG if self.fisheye else prior.fov_deg)) / 2
        fx = fy = size[0] / 2 / (half_fov if self.fisheye else math.tan(half_fov))
        if provided := self.fx or self.fy:
            fx, fy = provided * scale_x, (self.fy or provided) * scale_y
        cx = size[0] / 2 if self.cx is None else self.cx * scale_x
        cy = size[1] / 2 if self.cy is None else self.cy * scale_y
        return Lens(size, fx, fy, cx, cy, self.distortion, self.fisheye)


def has_ground_plane(camera: Camera) -> bool:
    """Return whether both the height and the pitch of `camera` are given or estimated."""
    return all(camera.origins.get(name) != "assumed" for name in ("height", "pitch"))


def read_camera_file(path: Path) -> CameraFile:
    """Load the camera file at `path`; a `UsageError` lists its validation errors by line."""
    return load_yaml(path, CameraFile)


def write_camera_file(path: Path, camera_file: CameraFile) -> None:
    """Write `camera_file` to `path`, such that `read_camera_file` loads an equivalent one."""
    path.write_text(format_camera_file(camera_file), "utf-8")


def format_camera_file(camera_file: CameraFile) -> str:
    """Return `camera_file` as YAML."""
    values = {"version": camera_file.version} | camera_file.model_dump(mode="json", exclude_defaults=True)
    return yaml.safe_dump(_round_floats(values), sort_keys=False, default_flow_style=None)


def _round_floats(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: item if key in GEODETIC_KEYS else _round_floats(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_round_floats(item) for item in value]
    return round(value, 6) if isinstance(value, float) else value
