"""The camera's view, with a sample of the paths and the lines and arms of the study."""

import cmath
from pathlib import Path

import cv2
import numpy as np

from eventcone_stages.events.options import Line, RuleGeometry
from eventcone_stages.geometry.homography import is_inside, transform_points
from eventcone_stages.log.media_files import resolve_media_file
from eventcone_stages.media import drawing
from eventcone_stages.media.median_image import compute_median_image
from eventcone_stages.study.content import Figure
from eventcone_stages.study.sites import Site
from eventcone_stages.study.survey import Survey

MAX_SIZE_PX = (880, 620)
SNAPSHOT_COUNT = 9
"""The median of this many snapshots shows the road without its traffic."""
MAX_PATH_COUNT = 150
ARROW_PX = 26
POINTS_PER_EDGE = 500
"""An outline in metres is sampled this densely, to find its part in the image."""
LINE_COLOUR, CROSSWALK_COLOUR, ARM_COLOUR, PATH_COLOUR = (drawing.PALETTE[index] for index in (1, 3, 0, 2))


def draw_site_figure(survey: Survey) -> Figure:
    """Return the figure of `survey`."""
    scale = min(limit / side for limit, side in zip(MAX_SIZE_PX, survey.image_size, strict=True))
    size = max(round(survey.image_size[0] * scale), 1), max(round(survey.image_size[1] * scale), 1)
    image = _make_background(survey.site, size)
    overlay, paths = image.copy(), survey.sample.vehicles or survey.sample.pedestrians
    drawing.draw_polylines(
        overlay, (_to_pixels(path.pixels * scale) for path in paths[:: len(paths) // MAX_PATH_COUNT + 1]), PATH_COLOUR
    )
    image = cv2.addWeighted(overlay, 0.45, image, 0.55, 0)
    captions: list[tuple[str, complex, drawing.Colour]] = []
    if speed_area := survey.site.metadata[-1].get("speed_area"):
        drawing.draw_polylines(image, [np.multiply(speed_area, size)], drawing.WHITE, 1, closed=True)
        captions.append(("speed area", complex(*np.multiply(min(speed_area), size)), drawing.WHITE))
    homography, omitted = survey.site.metadata[-1].get("image_from_ground"), []
    for name, geometry in (*survey.arms.items(), *survey.lines.items()):
        points = _locate_geometry(geometry, homography, size)
        if len(points) < 2:
            omitted.append(shorten_name(name))
        elif isinstance(geometry, Line):
            colour = CROSSWALK_COLOUR if survey.site.is_for_pedestrians(geometry) else LINE_COLOUR
            captions.append((f"{name}: {geometry.direction_names[1]}", _draw_line(image, points[0], points[1], colour), colour))
        else:
            drawing.draw_polylines(image, [_to_pixels(points)], ARM_COLOUR, 2, closed=True)
            captions.append((name, complex(points.mean()), ARM_COLOUR))
    _draw_captions(image, captions)
    note = "Each arrow is named with its line and direction. Thin traces are a sample of the paths."
    if omitted:
        note += f" Not drawn, since they are out of view or the ground plane is unknown: {', '.join(omitted)}."
    title = "The site, with proposed lines or arms" if survey.proposal else "The site"
    return Figure(title, cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 85])[1].tobytes(), "image/jpeg", size, note)


def _locate_geometry(geometry: RuleGeometry, homography: list[list[float]] | None, size: tuple[int, int]) -> np.ndarray:
    """Return the vertices of `geometry` in an image of `size`, as complex pixels.

    One in metres is mapped to image fractions by `homography` and clipped to the image; it is empty if none remains.
    """
    fractions, is_line = np.array(geometry.points, float), isinstance(geometry, Line)
    if geometry.metric and homography is None:
        return np.empty(0, complex)
    if geometry.metric:
        ends_m = np.roll(fractions, -1, axis=0)
        outline_m = np.linspace(fractions, ends_m, POINTS_PER_EDGE, axis=1)[: 1 if is_line else None].reshape(-1, 2)
        fractions = transform_points(np.array(homography), outline_m)
        if not (is_visible := is_inside(fractions, (1, 1))).sum() > 1:
            return np.empty(0, complex)
        fractions = fractions[is_visible][[0, -1]] if is_line else fractions[np.isfinite(fractions[:, 0])].clip(0, 1)
    return fractions * size @ np.array([1, 1j])


def _draw_line(image: np.ndarray, start: complex, end: complex, colour: drawing.Colour) -> complex:
    """Draw a line with an arrow in its second direction, and return the position of its caption."""
    normal = cmath.rect(1, cmath.phase(1j * (end - start)))
    tip = (base := start + 0.3 * (end - start)) + ARROW_PX * normal
    arrow = [np.array([base, tip]), tip - 7 * normal * np.array([1 + 0.6j, 0, 1 - 0.6j])]
    drawing.draw_polylines(image, map(_to_pixels, [np.array([start, end]), *arrow]), colour, 2)
    return tip + 14 * normal


def _make_background(site: Site, size: tuple[int, int]) -> np.ndarray:
    """Return the dimmed median of snapshots of the latest stream of `site`, at `size`; plain if it has none."""
    sql = "SELECT snapshot FROM events INDEXED BY events_by_stream WHERE stream = ? AND snapshot NOT NULL LIMIT 2000"
    names = [name for (name,) in site.log.db.execute(sql, [site.streams[-1]["id"]])]
    images = [_read_snapshot(site.log.directory, name) for name in names[:: len(names) // SNAPSHOT_COUNT + 1]]
    if resized := [cv2.resize(image, size, interpolation=cv2.INTER_LINEAR) for image in images if image is not None]:
        return cv2.convertScaleAbs(compute_median_image(resized), alpha=0.7)
    return np.full((size[1], size[0], 3), 60, np.uint8)


def _read_snapshot(directory: Path, name: str) -> np.ndarray | None:
    path = resolve_media_file(directory, name)
    return cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR) if path and path.stat().st_size else None


def _draw_captions(image: np.ndarray, captions: list[tuple[str, complex, drawing.Colour]]) -> None:
    """Draw each text centred on its point, or as near above or below it as is free of the earlier ones."""
    boxes: list[tuple[int, int, int]] = []
    height_px = drawing.TEXT_PX + 7
    for full_text, point, colour in captions:
        text = shorten_name(full_text)
        width_px = drawing.measure_text_width(text) + 8
        x = max(min(round(point.real - width_px / 2), image.shape[1] - width_px), 0)
        tops = [
            max(min(round(point.imag + (k - 0.5) * height_px), image.shape[0] - height_px), 0) for k in (0, -1, 1, -2, 2, -3, 3)
        ]
        occupied = [top for left, right, top in boxes if left < x + width_px and x < right]
        y = next((top for top in tops if all(abs(top - other) >= height_px for other in occupied)), tops[0])
        boxes.append((x, x + width_px, y))
        image[y : y + height_px, x : x + width_px] >>= 2
        drawing.draw_text(image, text, (x + 4, y + drawing.TEXT_PX + 1), colour)


def shorten_name(name: str, max_length: int = 32) -> str:
    """Return `name` as one printable line of at most `max_length` characters.

    >>> shorten_name("High\\nStreet", 8)
    'High St…'
    """
    text = "".join(character if character.isprintable() else " " for character in name)
    return text if len(text) <= max_length else text[: max_length - 1] + "…"


def _to_pixels(points: np.ndarray) -> np.ndarray:
    return np.c_[points.real, points.imag]
