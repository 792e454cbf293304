"""A plot with axes, as numbers and strings that the page template renders as SVG."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from eventcone_stages.log.bins import Interval
from eventcone_stages.log.reader import is_utc_timestamp
from eventcone_stages.report.formatting import TimeFormatter

WIDTH_PX = 1040
"""The width that a full-width plot is laid out for. The page scales its shapes to the window."""
TIME_STEPS_S = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10_800, 21_600, 43_200, 86_400)
_TICK_SPACING_PX = 90
_NARROW_TICK_COUNT = 5
"""A phone shows at most this many ticks along a scaled axis."""
_MAX_COORDINATE_PX = 1e5  # browsers render larger coordinates incorrectly


class Shape(NamedTuple):
    path: str
    style: str
    tooltip: str


class Marker(NamedTuple):
    x: float
    y: float
    style: str
    text: str
    tooltip: str
    link: str


@dataclass
class Plot:
    """`x` is the (left, right) and `y` the (bottom, top) axis limits, in data units."""

    title: str
    x: Interval
    y: Interval
    height: int
    width: int = WIDTH_PX
    note: str = ""
    has_equal_scales: bool = False
    """It is a map, whose height shrinks with its width."""
    shapes: list[Shape] = field(default_factory=list)
    markers: list[Marker] = field(default_factory=list)
    legend: dict[str, str] = field(default_factory=dict)
    """The CSS classes of each legend entry, by name."""
    x_ticks: list[tuple[float, str]] = field(default_factory=list)
    y_ticks: list[tuple[float, str]] = field(default_factory=list)
    left: int = 44
    right: int = 28
    top: int = 10
    bottom: int = 22
    """Margins in pixels, which contain the tick labels."""

    @property
    def inner_size(self) -> tuple[int, int]:
        """The size without the margins."""
        return self.width - self.left - self.right, self.height - self.top - self.bottom

    def to_pixels(self, points: np.ndarray | list[Interval]) -> np.ndarray:
        """Convert (N, 2) `points` in data units to pixels from the top left of the area inside the margins."""
        limits = np.array([self.x, self.y[::-1]], float)
        fractions = (np.reshape(points, (-1, 2)) - limits[:, 0]) / (limits[:, 1] - limits[:, 0])
        return (fractions * self.inner_size).clip(-_MAX_COORDINATE_PX, _MAX_COORDINATE_PX).round(1)

    def to_percent(self, axis: int, position_px: float) -> str:
        """Return `position_px` along `axis` (0: x, 1: y) as an SVG percentage of the area inside the margins."""
        return f"{round(100 * position_px / self.inner_size[axis], 3):g}%"

    def list_ticks(self, axis: int) -> list[tuple[str, str, bool]]:
        """Return the position, the label, and whether a phone omits it, for each tick along `axis`."""
        ticks = (self.x_ticks, self.y_ticks)[axis]
        is_scaled = self.has_equal_scales or (axis == 0 and self.width == WIDTH_PX)
        stride = math.ceil(len(ticks) / _NARROW_TICK_COUNT) if is_scaled else 1
        origin = next((index for index, (_, label) in enumerate(ticks) if label == "0"), 0)
        return [(self.to_percent(axis, px), label, (k - origin) % stride > 0) for k, (px, label) in enumerate(ticks)]

    def add_line(self, points: np.ndarray | list[Interval], style: str, tooltip: str = "", closed: bool = False) -> None:
        """Add a polyline through (N, 2) `points`, split at NaN. An isolated point is rendered as a dot."""
        parts, is_connected = [], False
        for x, y in self.to_pixels(points).tolist():
            if math.isfinite(x + y):
                parts.append(f"L{x:g} {y:g}" if is_connected else f"M{x:g} {y:g}h0")
            is_connected = math.isfinite(x + y)
        if parts:
            self.shapes.append(Shape("".join(parts) + "Z" * closed, style, tooltip))

    def add_bars(
        self, boxes: list[tuple[float, float, float, float]], style: str, tooltip: str = "", gap_px: float = 0
    ) -> None:
        """Add `boxes` (left, bottom, right, top) as rectangles, each at least one pixel wide."""
        corners = self.to_pixels(np.array(boxes)).reshape(-1, 4).tolist()
        path = "".join(f"M{x1:g} {y1:g}V{y2:g}h{max(x2 - x1 - gap_px, 1):.1f}V{y1:g}Z" for x1, y1, x2, y2 in corners)
        if path:
            self.shapes.append(Shape(path, style, tooltip))

    def add_marker(self, point: Interval, style: str, text: str = "", tooltip: str = "", link: str = "") -> None:
        """Add a dot or a label at `point`, clipped to the plot area."""
        x, y = self.to_pixels([point])[0].clip(0, self.inner_size).tolist()
        self.markers.append(Marker(x, y, style, text, tooltip, link))

    def add_number_ticks(self, axis: int, step: float | None = None, min_step: float = 0.0, factor: float = 1.0) -> None:
        """Add ticks along `axis` (0: x, 1: y) every `step`; by default a round step of at least `min_step`.

        The steps and labels are in a unit of which `factor` make one data unit.
        """
        low, high = sorted(limit * factor for limit in (self.x, self.y)[axis])
        step = step or max(
            ceil_step((high - low) * (_TICK_SPACING_PX, _TICK_SPACING_PX / 3)[axis] / self.inner_size[axis]), min_step
        )
        values = np.arange(math.ceil(low / step), math.floor(high / step + 1e-9) + 1) * step
        positions_px = self.to_pixels(np.c_[values, values] / factor)[:, axis].tolist()
        labels = [f"{value / 1000:g}k" if step >= 1000 and value else f"{value:g}" for value in values]
        (self.x_ticks, self.y_ticks)[axis].extend(zip(positions_px, labels, strict=True))

    def add_time_ticks(self, formatter: TimeFormatter, origin_s: float = 0.0) -> None:
        """Add ticks at round times along x, where x = 0 is the timestamp `origin_s`."""
        step_s = ceil_time_step_s((self.x[1] - self.x[0]) * _TICK_SPACING_PX / self.inner_size[0])
        offset_s = origin_s + formatter.get_utc_offset_s(origin_s + self.x[0])
        for index in range(math.ceil((self.x[0] + offset_s) / step_s), math.floor((self.x[1] + offset_s) / step_s) + 1):
            time_s = index * step_s - offset_s
            clock_s = round(origin_s + time_s)
            is_midnight = is_utc_timestamp(clock_s) and index * step_s % 86_400 == 0
            # Adding 3600 s keeps the date correct across a daylight saving change.
            label = (
                formatter.format_day(clock_s + 3600)
                if is_midnight
                else formatter.format_time(clock_s, with_seconds=step_s < 60)
            )
            self.x_ticks.append((float(self.to_pixels([(time_s, 0)])[0, 0]), label))


def ceil_step(min_step: float) -> float:
    """Return the smallest of 1, 2, 5, 10, 20, ... that is at least `min_step`."""
    decade = 10 ** math.floor(math.log10(min_step))
    return next(decade * factor for factor in (1, 2, 5, 10) if decade * factor >= min_step)


def ceil_time_step_s(min_step_s: float) -> int:
    """Return the smallest round duration that is at least `min_step_s`."""
    return next((step_s for step_s in TIME_STEPS_S if step_s >= min_step_s), math.ceil(min_step_s / 86_400) * 86_400)


def compute_envelope(points: np.ndarray, interval: Interval, column_count: int = 400) -> np.ndarray:
    """Decimate (N, 2) `points` (time, value) to the minimum and maximum per column of `interval`, keeping peaks."""
    if len(points) <= 2 * column_count:
        return points
    column = ((points[:, 0] - interval[0]) / (interval[1] - interval[0]) * column_count).astype(int).clip(0, column_count - 1)
    ranges = np.full((2, column_count), np.nan)
    np.fmin.at(ranges[0], column, points[:, 1])
    np.fmax.at(ranges[1], column, points[:, 1])
    times = interval[0] + (np.arange(column_count) + 0.5) * (interval[1] - interval[0]) / column_count
    return np.c_[times.repeat(2), ranges.T.ravel()]
