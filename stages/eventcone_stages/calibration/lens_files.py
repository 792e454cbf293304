"""Lenses from other tools' calibration files: OpenCV's (YAML, JSON or XML), ROS's and KITTI's."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal
from xml.etree import ElementTree

import numpy as np
import yaml

from eventcone_stages.errors import UsageError
from eventcone_stages.parsing.tables import open_text

LensModel = Literal["pinhole", "fisheye"]

MAX_BYTES = 2 << 20
"""OpenCV's calibration program can write every detected corner too, which takes a few hundred kilobytes."""
MAX_VALUE_COUNT = 16
"""Per matrix row or list. Longer ones are invalid anyway, and YAML aliases can make them arbitrarily long."""
MAX_CENTRE_OFFSET = 0.1
"""A principal point further from the image centre, as a fraction of the size, indicates another resolution."""

# Keys and model names are in lower case, without punctuation.
MATRIX_KEYS = ("cameramatrix", "intrinsicmatrix", "intrinsics", "mtx", "k", "m", "m1")
RECTIFIED_MATRIX_KEYS = ("prect02", "p2", "p0")
"""KITTI's projection matrices, whose images are already undistorted."""
DISTORTION_KEYS = (
    *(prefix + suffix for prefix in ("distortion", "dist") for suffix in ("coefficients", "coeffs", "coefs", "coeff")),
    *("distortion", "dist", "d", "d1"),
)
SIZE_KEYS = ("srect02", "imagesize", "cameraresolution", "resolution", "dim", "imgsize", "framesize")
MODEL_KEYS = ("fisheyemodel", "fisheye", "distortionmodel", "cameramodel", "lensmodel", "model")
FISHEYE_NAMES = ("1", "true", "fisheye", "equidistant", "equi", "kannalabrandt", "opencvfisheye")
PINHOLE_NAMES = ("0", "false", "pinhole", "plumbbob", "rationalpolynomial", "radtan", "radialtangential", "opencv")


@dataclass(frozen=True)
class LensFile:
    """The result of `read_lens`."""

    camera_values: dict[str, Any]
    """Keys of a camera file."""
    warnings: list[str]


@dataclass(frozen=True)
class _Entries:
    """The top-level entries of the file at `path`: its key and the value, by normalised key."""

    path: Path
    items: dict[str, tuple[str, Any]]

    def find_key(self, keys: Iterable[str]) -> str | None:
        return next((key for key in keys if key in self.items), None)

    def read_numbers(self, *keys: str) -> list[float]:
        """The numbers under the first of `keys` that is present, or an empty list."""
        if (key := self.find_key(keys)) is None:
            return []
        name, value = self.items[key]
        try:
            return _parse_numbers(value)
        except ValueError as error:
            raise UsageError(f"{self.path}: {name}: {error}") from None


def read_lens(path: Path, default_size: tuple[int, int] | None = None, model: LensModel | None = None) -> LensFile:
    """Read the lens in `path`.

    `default_size` (width, height) is the resolution of a file that states none. `model` overrides the file's own.
    """
    entries = _Entries(path, {_normalise_name(key): (key, value) for key, value in _read_entries(path).items()})
    values: dict[str, Any] = {**_read_intrinsics(entries), "fov_deg": None, "focal_sigma": None}
    values["distortion"] = _read_distortion(entries)
    values["fisheye"] = (model or _read_model(entries, len(values["distortion"]))) == "fisheye"
    warnings = []
    if entries.find_key(MATRIX_KEYS) and not entries.find_key(DISTORTION_KEYS):
        warnings.append(f"{path} has no distortion_coefficients, dist_coefs or D, so no distortion is corrected")
    if size := _read_size(entries, (values["cx"], values["cy"]), default_size):
        values["image_size"] = size
    else:
        warnings.append(f"{path} has no image_width and image_height, so the lens cannot be scaled to another size")
    return LensFile(values, warnings)


def _read_intrinsics(entries: _Entries) -> dict[str, float]:
    matrix = entries.read_numbers(*MATRIX_KEYS, *RECTIFIED_MATRIX_KEYS)
    if len(matrix) not in (9, 12):
        raise UsageError(f"{entries.path}: no 3x3 camera_matrix (OpenCV, ROS) or 3x4 P2 or P_rect_02 (KITTI) is in it")
    (fx, _, cx), (_, fy, cy), last_row = np.reshape(matrix, (3, -1))[:, :3].tolist()
    if not (min(fx, fy) > 0 and np.allclose(last_row, (0, 0, 1))):
        raise UsageError(f"{entries.path}: the camera matrix should read fx, 0, cx, 0, fy, cy, 0, 0, 1, row by row")
    return {"fx": fx, "fy": fy, "cx": cx, "cy": cy}


def _read_distortion(entries: _Entries) -> list[float]:
    if not entries.find_key(DISTORTION_KEYS):
        for key, (name, _) in entries.items.items():
            if key not in MODEL_KEYS and re.search(r"distort|distco|^k[1c]$", key):
                raise UsageError(
                    f"{entries.path}: {name} is not supported; list k1, k2, p1, p2, k3 under distortion_coefficients"
                )
    return entries.read_numbers(*DISTORTION_KEYS)


def _read_model(entries: _Entries, coefficient_count: int) -> LensModel:
    hint = "pass --lens-model pinhole (k1, k2, p1, p2) or --lens-model fisheye (k1 to k4)"
    for key in MODEL_KEYS:
        name, value = entries.items.get(key, (key, ""))
        if not isinstance(value, str) or not value:
            continue
        if _normalise_name(value) in FISHEYE_NAMES:
            return "fisheye"
        if _normalise_name(value) in PINHOLE_NAMES:
            return "pinhole"
        if key not in ("cameramodel", "lensmodel", "model"):  # These may name a product instead.
            raise UsageError(f'{entries.path}: {name} "{value}" is not a known model; if it is equivalent, {hint}')
    if coefficient_count == 4:
        raise UsageError(f"{entries.path}: 4 distortion coefficients fit two models and the file names neither; {hint}")
    return "pinhole"


def _read_size(
    entries: _Entries, principal_point: tuple[float, float], default_size: tuple[int, int] | None
) -> list[float] | None:
    """The (width, height) at which the lens was calibrated, checked against `principal_point`."""
    file_size = entries.read_numbers("imagewidth", "width") + entries.read_numbers("imageheight", "height")
    file_size = file_size if len(file_size) == 2 else entries.read_numbers(*SIZE_KEYS) or file_size
    if file_size and (len(file_size) != 2 or min(file_size) <= 0):
        raise UsageError(f"{entries.path}: expected a positive image width and height, found {file_size}")
    if not (size := file_size or list(default_size or ())):
        return None
    offset = np.abs(np.divide(principal_point, size) - 0.5).max()
    if offset > (0.5 if file_size else MAX_CENTRE_OFFSET):
        raise UsageError(
            f"{entries.path}: the principal point ({principal_point[0]:g}, {principal_point[1]:g}) is "
            f"{'outside' if offset > 0.5 else 'far from the centre of'} the {size[0]:g}x{size[1]:g} image; "
            "set image_width and image_height in the file to the resolution at which it was calibrated"
        )
    return size


def _normalise_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()


def _read_entries(path: Path) -> dict[str, Any]:
    with open_text(path, MAX_BYTES) as file:
        text = file.read().strip()
    try:
        if text.startswith("<"):
            return {
                entry.tag: {child.tag: child.text or "" for child in entry}
                if entry.find("data") is not None
                else " ".join(entry.itertext()).strip()
                for entry in ElementTree.fromstring(text)
            }
        if re.search(r"^(P\d|P_rect_\d\d):?([ \t]+\S+){12}", text, re.MULTILINE | re.IGNORECASE):
            return dict(re.findall(r"^[ \t]*(\w+)[ \t]*:?([^#\n]*)", text, re.MULTILINE))
        # OpenCV writes a first line and tags that are not quite YAML; the base loader lets any tag pass.
        entries = yaml.load(re.sub(r"^%YAML.*", "", text).expandtabs(), yaml.BaseLoader)
    except (yaml.YAMLError, ElementTree.ParseError, RecursionError) as error:
        raise UsageError(f"{path}: it is not an OpenCV, ROS or KITTI calibration file: {error}") from None
    return entries if isinstance(entries, dict) else {}


def _parse_numbers(value: Any) -> list[float]:
    """Flatten text, a list, a list of rows, a `width` and `height`, or a matrix with `data`. Raises `ValueError`."""
    shape = []
    if isinstance(value, dict) and "data" in value:
        value, shape = value["data"], [value[key] for key in ("rows", "cols") if isinstance(value.get(key), str)]
    elif isinstance(value, dict) and value.keys() == {"width", "height"}:
        value = [value["width"], value["height"]]
    cells = [cell for row in _to_list(value) for cell in _to_list(row)]
    if not all(isinstance(cell, str) for cell in cells):
        raise ValueError("expected a list of numbers, or a matrix with rows, cols and data")
    tokens = re.findall(r"[^\s,;\[\]()]+", re.sub(r"(?<=\d)x(?=\d)", " ", " ".join(cells)))
    numbers = [float(token) for token in tokens]
    if not all(map(math.isfinite, numbers)):
        raise ValueError("every value must be finite")
    if len(shape) == 2 and math.prod(map(float, shape)) != len(numbers):
        raise ValueError(f"rows is {shape[0]} and cols is {shape[1]}, but data has {len(numbers)} values")
    return numbers


def _to_list(value: Any) -> list[Any]:
    return value[:MAX_VALUE_COUNT] if isinstance(value, list) else [value]
