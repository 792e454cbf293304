"""A schematic of a junction from above, with an arrow and a count for each movement."""

import cmath
import math
from collections.abc import Sequence

import cv2
import numpy as np

from eventcone_stages.media import drawing
from eventcone_stages.study.arms import LEFT, RIGHT, THROUGH, U_TURN, ArmLayout
from eventcone_stages.study.content import Figure
from eventcone_stages.study.site_figure import shorten_name
from eventcone_stages.study.survey import Flow

SIZE_PX = (840, 640)
MOUTH_PX, ARM_END_PX, HALF_WIDTH_PX = 150, 250, 74
"""Distances from the centre to where the arrows begin and to the end of an arm, and half the width of an arm."""
MAX_ARROW_WIDTH_PX = 13
MAX_ARM_COUNT = 6
"""More arms do not fit."""
ROAD_COLOUR, BACKGROUND_COLOUR = (240, 236, 233), (255, 255, 255)
TURN_COLOURS = {LEFT: (225, 125, 47), THROUGH: (110, 95, 85), RIGHT: (42, 134, 232), U_TURN: (214, 98, 154)}


def draw_turning_diagram(layout: ArmLayout, movements: Sequence[Flow], title: str) -> Figure:
    """Return the figure `title` of `movements`, with the arms in the order of `layout`."""
    image = np.full((SIZE_PX[1], SIZE_PX[0], 3), BACKGROUND_COLOUR, np.uint8)
    bearings = _spread_bearings(layout)
    corners = {name: bearing * (MOUTH_PX + HALF_WIDTH_PX * np.array([1j, -1j])) for name, bearing in bearings.items()}
    drawing.fill_polygon(
        image, cv2.convexHull(drawing.to_fixed_point(_to_pixels(np.concatenate([*corners.values()])))), ROAD_COLOUR
    )
    for name, bearing in bearings.items():
        far_corners = corners[name][::-1] + bearing * (ARM_END_PX - MOUTH_PX)
        drawing.fill_polygon(image, _to_pixels(np.r_[corners[name], far_corners]), ROAD_COLOUR)
        drawing.draw_polylines(image, [_to_pixels(bearing * np.array([MOUTH_PX, ARM_END_PX]))], BACKGROUND_COLOUR, 2)
        _draw_arm_label(image, name, bearing, movements)
    max_count = max(1, *(len(flow.passages) for flow in movements))
    for origin, bearing in bearings.items():
        flows = [flow for flow in movements if flow.name == origin and (flow.passages or flow.observed)]
        # Seen by the driver, the lanes are U-turn, left, through and right.
        flows.sort(key=lambda flow: flow.turn != U_TURN)
        for rank, flow in enumerate(flows):
            lane_px = HALF_WIDTH_PX * (rank + 0.6) / (len(flows) + 0.2)
            if flow.passages:
                width_px = max(round(MAX_ARROW_WIDTH_PX * len(flow.passages) / max_count), 2)
                _draw_arrow(image, bearing, bearings[flow.direction], lane_px, width_px, TURN_COLOURS[flow.turn])
            stagger_px = 16 + 22 * rank if abs(bearing.imag) > 0.5 else 38
            _draw_centred(
                image, f"{len(flow.passages):,}", bearing * complex(MOUTH_PX + stagger_px, lane_px), TURN_COLOURS[flow.turn]
            )
    for row, (turn, colour) in enumerate(TURN_COLOURS.items()):
        drawing.draw_polylines(image, [np.array([(14.0, 20 + 20 * row), (36, 20 + 20 * row)])], colour, 4)
        drawing.draw_text(image, turn, (44, 25 + 20 * row), drawing.DARK)
    note = "Schematic, seen from above, with traffic drawn on the right. Each count stands at the start of its arrow."
    return Figure(title, cv2.imencode(".png", image)[1].tobytes(), "image/png", SIZE_PX, note)


def _spread_bearings(layout: ArmLayout) -> dict[str, complex]:
    """Return evenly spaced bearings in the order of those of `layout`. Three arms are a T if two of them are a through road."""
    names = sorted(layout.bearings, key=lambda name: cmath.phase(layout.bearings[name]))
    slots: list[str | None] = list(names)
    for index, name in enumerate(names if len(names) == 3 else ()):
        if layout.classify_turns(name)[names[index - 1]] == THROUGH:
            slots.insert(index, None)
            break
    spaced = {name: cmath.rect(1, math.tau * index / len(slots)) for index, name in enumerate(slots) if name is not None}
    rotation_rad = cmath.phase(sum(layout.bearings[name] / bearing for name, bearing in spaced.items()))
    return {name: bearing * 1j ** round(rotation_rad / (math.pi / 2)) for name, bearing in spaced.items()}


def _draw_arm_label(image: np.ndarray, name: str, bearing: complex, movements: Sequence[Flow]) -> None:
    entering = sum(len(flow.passages) for flow in movements if flow.name == name)
    leaving = sum(len(flow.passages) for flow in movements if flow.direction == name)
    centre = bearing * (ARM_END_PX + 30 + 52 * abs(bearing.real))
    _draw_centred(image, shorten_name(name, 17 if abs(bearing.real) > 0.5 else 40), centre + 10j, drawing.DARK, 16)
    _draw_centred(image, f"in {entering:,}, out {leaving:,}", centre - 10j, TURN_COLOURS[THROUGH], 12)


def _draw_arrow(
    image: np.ndarray, origin: complex, destination: complex, lane_px: float, width_px: int, colour: drawing.Colour
) -> None:
    """Draw a cubic curve from the arm along `origin` to that along `destination`, `lane_px` right of their centre lines."""
    start, end = origin * complex(MOUTH_PX, lane_px), destination * complex(MOUTH_PX, -lane_px)
    handle_px = max(0.4 * abs(end - start), 40)
    t = np.linspace(0, 1, 40)
    curve = (
        (1 - t) ** 3 * start
        + 3 * (1 - t) * t * ((1 - t) * (start - handle_px * origin) + t * (end - handle_px * destination))
        + t**3 * end
    )
    drawing.draw_polylines(image, [_to_pixels(curve)], colour, width_px)
    drawing.fill_polygon(image, _to_pixels(end + destination * (width_px / 2 + 6) * np.array([1j, 1.7, -1j])), colour)


def _draw_centred(image: np.ndarray, text: str, point: complex, colour: drawing.Colour, size_px: int = 14) -> None:
    [(x, y)] = _to_pixels(np.array([point]))
    drawing.draw_text(image, text, (x - drawing.measure_text_width(text, size_px) / 2, y + 0.38 * size_px), colour, size_px)


def _to_pixels(points: np.ndarray) -> np.ndarray:
    return np.c_[SIZE_PX[0] / 2 + points.real, SIZE_PX[1] / 2 - points.imag]
