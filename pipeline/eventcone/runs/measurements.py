"""Applies a user's values and measured lengths to a camera file."""

from dataclasses import replace
from typing import Any

import numpy as np

from eventcone_stages.errors import UsageError
from eventcone_stages.geometry import resection
from eventcone_stages.geometry.camera_file import KEYS, CameraFile, has_ground_plane
from eventcone_stages.parsing import ErrorCollector, Node, SourceLocation, convert_node

MAX_LENGTH_ERROR = 0.15
"""The maximum relative error of a fitted length. Above it, the measured lengths are inconsistent."""


def update_camera_file(camera_file: CameraFile, values: dict[str, Any], name: str) -> CameraFile:
    """Return `camera_file` with `values` set, with the origin "given". `name` is their source in error messages."""
    retained, errors = camera_file.model_dump(mode="json", exclude_defaults=True), ErrorCollector()
    for quantity, keys in KEYS.items():
        if values.keys() & set(keys):
            retained = {key: value for key, value in retained.items() if key not in keys}
            retained.get("origins", {}).pop(quantity, None)
    updated = convert_node(Node.from_value(retained | values, SourceLocation(name)), CameraFile, errors)
    errors.raise_errors()
    return updated


def fit_lengths(camera_file: CameraFile, size: tuple[int, int], segments: np.ndarray) -> tuple[CameraFile, list[str]]:
    """Fit `camera_file` to (N, 5) `segments`: two pixels in an image of `size`, and the metres between them.

    Return the new file and a line for each residual; the same file and no lines if they determine no ground plane.
    """
    endpoints, lengths_m = segments[:, :4].reshape(-1, 2, 2), segments[:, 4]
    if (is_outside := ((endpoints < 0) | (endpoints > size)).any(axis=(1, 2))).any():
        raise UsageError(f"length {is_outside.argmax() + 1} ends outside the {size[0]}x{size[1]} image")
    mount = camera_file.mount or "fixed"
    camera = resection.fit_to_lengths(camera_file.to_camera(size, mount), endpoints, lengths_m)
    if not has_ground_plane(camera):
        return camera_file, []
    fitted_m = resection.measure_lengths(camera, endpoints)
    messages = [f"length {k + 1}: {fitted_m[k]:.2f} m, measured as {lengths_m[k]:g} m" for k in range(len(endpoints))]
    if not np.abs(fitted_m / lengths_m - 1).max() < MAX_LENGTH_ERROR:
        raise UsageError("the lengths contradict each other, or the camera's given values: " + "; ".join(messages))
    # A run must not refine what the lengths determine. On a vehicle the angles vary with the load, so they stay free.
    fixed_origins = dict.fromkeys(KEYS if mount == "fixed" else ["height"], "given")
    fitted_file = camera_file.with_camera(replace(camera, origins={**camera.origins, **fixed_origins}))  # type: ignore[dict-item]
    return fitted_file, [*messages, f"residual {np.sqrt(np.mean((fitted_m - lengths_m) ** 2)):.2f} m"]
