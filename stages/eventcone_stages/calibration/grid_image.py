"""The calibration image for visual verification: the horizon, a metric grid and posts of known height."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from eventcone_stages.core.object_classes import CLASSES, PERSON_LABEL
from eventcone_stages.geometry import cuboids
from eventcone_stages.geometry.camera import Camera
from eventcone_stages.geometry.ground_grid import compute_ground_grid, project_world_points
from eventcone_stages.geometry.speed_area import compute_speed_area
from eventcone_stages.media import drawing

IMAGE_FILE = "calibration.jpg"
WIDTHS_PX = (960, 1280)
"""The image width is scaled into this range, so that the text is in proportion."""
POST_POSITIONS = ((0.25, 0.9), (0.75, 0.75), (0.35, 0.6), (0.65, 0.45), (0.45, 0.3))
"""The positions of the posts of pedestrian height, as fractions of the image size."""
GRID_COLOR, HORIZON_COLOR, MARKER_COLOR = drawing.PALETTE[0], drawing.PALETTE[1], drawing.PALETTE[3]
SPEED_AREA_COLOR = drawing.PALETTE[2]
DISPLAY_NAMES = {"focal": "focal length", "height": "height", "pitch": "pitch", "roll": "roll"}


def describe_camera(camera: Camera) -> list[str]:
    """Return one line for each parameter of `camera`, with its sigma and origin."""
    lens = camera.lens
    values = {
        "focal": f"{lens.fx:.0f} ±{lens.fx * camera.focal_sigma:.0f} px",
        "height": f"{camera.height_m:.2f} ±{camera.height_sigma_m:.2f} m",
        "pitch": f"{camera.pitch_deg:.1f} ±{camera.pitch_sigma_deg:.1f}°",
        "roll": f"{camera.roll_deg:.1f} ±{camera.roll_sigma_deg:.1f}°",
    }
    return [f"{DISPLAY_NAMES[name]} {text}, {camera.origins.get(name, 'given')}" for name, text in values.items()]


def get_render_size(size: tuple[int, int]) -> tuple[tuple[int, int], float]:
    """Return the render size for a frame of `size` (width, height), and the scale factor to it."""
    scale = min(float(np.clip(size[0], *WIDTHS_PX)) / size[0], WIDTHS_PX[1] / size[1])
    return (max(int(size[0] * scale), 1), max(int(size[1] * scale), 1)), scale


def draw_calibration_image(
    bgr: np.ndarray,
    camera: Camera,
    world_from_cam: np.ndarray | None,
    markers: Sequence[np.ndarray] = (),
    is_fixed: bool = False,
) -> np.ndarray:
    """Draw a world-aligned grid for `camera` on `bgr`; no grid if `world_from_cam` is None (unknown plane).

    Each of `markers` is (K, 2) pixels that the user measured: a control point, or the endpoints of a length.
    With `is_fixed`, the area in which speeds are valid is outlined.
    """
    size, scale = get_render_size(camera.lens.image_size)
    image = cv2.resize(bgr, size, interpolation=cv2.INTER_AREA)
    title = "No ground plane: metres are unknown"
    if world_from_cam is not None:
        title = _draw_ground(image, camera, world_from_cam, scale)
        if is_fixed:
            title += _draw_speed_area(image, camera)
    for number, marker in enumerate(markers, 1):
        drawing.draw_polylines(image, [marker * scale], MARKER_COLOR, 2)
        for x, y in np.rint(marker * scale).astype(int).tolist():
            cv2.circle(image, (x, y), 6, MARKER_COLOR, 2, cv2.LINE_AA)
        drawing.draw_caption(image, str(number), tuple((marker[0] * scale + 8).clip(0).astype(int)))
    for row, line in enumerate([title, *describe_camera(camera)]):
        drawing.draw_caption(image, line, (0, row * (drawing.TEXT_PX + 12)))
    return image


def save_image(path: Path, image: np.ndarray) -> None:
    """Write `image` to `path` as JPEG. `cv2.imwrite` raises no errors, and fails on non-ASCII paths on Windows."""
    path.write_bytes(cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 88])[1].tobytes())


def _draw_ground(image: np.ndarray, camera: Camera, world_from_cam: np.ndarray, scale: float) -> str:
    def project_points(world_m: np.ndarray) -> np.ndarray:
        return project_world_points(camera, world_from_cam, world_m) * scale

    (cell_m, radius_m, lines), (x, _, z) = compute_ground_grid(camera, world_from_cam, scale), world_from_cam[:3, 3]
    overlay = image.copy()
    for multiple, line in lines:
        drawing.draw_polylines(overlay, [line], GRID_COLOR, 1 + (multiple % 5 == 0))
    cv2.addWeighted(overlay, 0.6, image, 0.4, 0, dst=image)
    directions = cuboids.make_yaw_rotation(np.arctan2(*world_from_cam[::2, 2]) + np.radians(np.arange(-85, 86)))[:, :, 2]
    _stroke_visible(image, project_points(world_from_cam[:3, 3] + 1e4 * directions), HORIZON_COLOR, 2)
    person_m = CLASSES[PERSON_LABEL].size_m[2]
    positions = np.array(POST_POSITIONS) * camera.lens.image_size
    for base in camera.project_to_ground(positions) @ world_from_cam[:3, :3].T + world_from_cam[:3, 3]:
        range_m, post = np.hypot(base[0] - x, base[2] - z), project_points(np.array([base, base - (0, person_m, 0)]))
        if range_m < 2 * radius_m and np.isfinite(post).all():
            drawing.draw_polylines(image, [post], drawing.DARK, 5)
            drawing.draw_polylines(image, [post], drawing.WHITE, 2)
            drawing.draw_caption(image, f"{range_m:.1f} m", (int(post[0, 0]) + 6, int(post[0, 1]) - 12))
    return f"{cell_m} m grid; posts are {person_m} m tall, with their range"


def _draw_speed_area(image: np.ndarray, camera: Camera) -> str:
    if (area := compute_speed_area(camera)) is None:
        return "; too far for speeds"
    outline = (area * image.shape[1::-1]).clip(3, np.subtract(image.shape[1::-1], 4))
    drawing.draw_polylines(image, [np.vstack([outline, outline[:1]])], SPEED_AREA_COLOR, 3)
    return "; speeds are valid in the outline"


def _stroke_visible(image: np.ndarray, line: np.ndarray, colour: drawing.Colour, width: int) -> None:
    line = line[np.isfinite(line[:, 0])]
    if len(line) > 1:
        drawing.draw_polylines(image, [line], colour, width)
