"""Cars and trucks: a lofted body with painted windows, lights and trim, on wheels.

A vehicle faces along z with its footprint centred on the origin. Painting is in metres, with heights positive.
"""

from dataclasses import dataclass, replace

import numpy as np

from eventcone_stages.core.object_classes import CLASSES
from eventcone_stages.synthetic.meshes import (
    Colour,
    Mesh,
    Texture,
    TexturePainter,
    make_cuboid,
    make_loft,
    make_noise,
    merge_meshes,
    modulate_colour,
)


@dataclass(frozen=True)
class Style:
    """A body's profile. Positions run from the rear (0) to the front (1); heights are fractions of the total."""

    cabin: tuple[float, float, float, float]
    """The bottom and the top of the rear window, then the top and the bottom of the windscreen."""
    belt: float
    """The lower edge of the windows."""
    nose: float


STYLES = (
    Style((0.13, 0.30, 0.56, 0.75), 0.65, 0.48),  # saloon
    Style((0.03, 0.17, 0.56, 0.77), 0.63, 0.48),  # hatchback
    Style((0.02, 0.11, 0.57, 0.73), 0.65, 0.50),  # estate
    Style((0.02, 0.09, 0.58, 0.73), 0.64, 0.56),  # SUV
    Style((0.015, 0.06, 0.64, 0.84), 0.60, 0.49),  # people carrier
)
CAB = Style((0.02, 0.06, 0.74, 0.93), 0.58, 0.52)
CAB_LENGTH_M = 2.0
PAINTS = (
    *((235, 235, 235), (225, 228, 230), (185, 182, 178), (160, 158, 155), (100, 96, 92), (58, 54, 52), (24, 22, 22)),
    *((30, 28, 28), (110, 55, 25), (150, 90, 40), (35, 30, 170), (35, 28, 105), (60, 78, 45), (140, 165, 180)),
)
"""Mostly white, grey and black, as on real roads."""
GLASS, TRIM, SHADOW, CHROME = (30, 28, 24, 255), (26, 26, 26, 40), (8, 8, 8, 0), (190, 190, 190, 220)
SIDE, TOP = (0.01, 0.01, 0.99, 0.32), (0.01, 0.34, 0.74, 0.58)
FRONT, REAR, WHEEL = (0.01, 0.61, 0.48, 0.99), (0.52, 0.61, 0.99, 0.99), (0.76, 0.35, 0.99, 0.58)
"""Each view's region of a vehicle's texture."""


def has_car_shape(label: str, subclass: str = "") -> bool:
    """Whether `subclass` of `label` is a vehicle under 2 m tall. Any other vehicle is drawn as a box truck."""
    return CLASSES.get_group(label) == "vehicle" and CLASSES.get_prior(label, subclass).height_m < 2


def make_vehicle(
    label: str, size_m: tuple[float, float, float], colour: Colour | None, rng: np.random.Generator, subclass: str = ""
) -> list[Mesh]:
    """Return the meshes of a car, or of a box truck, for `label`, `subclass` and `size_m` (length, width, height)."""
    length, width, height = size_m
    paint = colour or PAINTS[rng.integers(len(PAINTS))]
    if has_car_shape(label, subclass):
        style = STYLES[rng.integers(len(STYLES))]
        if subclass:
            style = min(STYLES, key=lambda s: abs(s.cabin[2] - s.cabin[1] - CLASSES.get_prior(label, subclass).roof))
        body = _Body(style, size_m, paint, rng, axles=(-0.3 * length, 0.31 * length))
        return [merge_meshes([body.make_shell(), *body.make_wheels(body.axles), *body.make_mirrors()])]
    cab = _Body(CAB, (CAB_LENGTH_M, width * 0.94, height * 0.82), paint, rng, axles=(0.0,))
    offset = (length - CAB_LENGTH_M) / 2
    parts = merge_meshes([cab.make_shell(), *cab.make_wheels((0.0, -0.28 * length - offset)), *cab.make_mirrors()])
    return [parts.apply_transform(np.eye(3), np.array([0, 0, offset])), _make_cargo_box(size_m, rng)]


class _Body:
    def __init__(
        self,
        style: Style,
        size_m: tuple[float, float, float],
        paint: Colour,
        rng: np.random.Generator,
        axles: tuple[float, ...],
    ) -> None:
        length, width, self.height = size_m
        self.rng, self.axles, self.end, self.half = rng, axles, length / 2, width / 2
        self.cabin = (np.array(style.cabin) + rng.uniform(-0.01, 0.01, 4) - 0.5) * length
        self.belt, self.nose, self.radius = style.belt * self.height, style.nose * self.height, 0.205 * self.height
        self.floor, self.paint = 0.55 * self.radius, (*paint, 150)
        bgra = modulate_colour(paint, make_noise(rng, 64, 0.6).repeat(8, 0).repeat(8, 1), 0.015)
        bgra[..., 3] = self.paint[3]
        self.side = TexturePainter(bgra, SIDE, (-self.end, self.height, self.end, 0))
        self.top = TexturePainter(bgra, TOP, (-self.end, -self.half, self.end, self.half))
        self.front, self.rear = (
            TexturePainter(bgra, patch, (-self.half, self.height, self.half, 0)) for patch in (FRONT, REAR)
        )
        self.wheel = TexturePainter(bgra, WHEEL, (-1, -1, 1, 1))
        for paint_view in (self._paint_side, self._paint_top, self._paint_front, self._paint_rear, self._paint_wheel):
            paint_view()
        self.texture = Texture(bgra)

    def make_shell(self) -> Mesh:
        """Return the body shell. Each triangle takes its texture from the view that it faces."""
        ends = self.end - np.array([0.001, 0, 0.03, 0.1, 0.25])
        between = np.linspace(self.cabin, np.r_[self.cabin[1:], ends[-1]], 3, endpoint=False).ravel()
        stations = np.r_[-ends, np.sort(between[np.abs(between) < ends[-1] - 0.02]), ends[::-1]]
        rings = np.array([self._make_section(z) for z in stations])
        rings[[0, -1], :, :2] = rings[[1, -2], :, :2].mean(axis=1, keepdims=True)
        rings[[0, -1], :, 2] *= 1.001
        shell = make_loft(rings, self.texture)
        x, y, z = shell.points.transpose(2, 0, 1)
        cell = np.arange(len(x)) // 2
        station, segment = np.divmod(cell, rings.shape[1] - 1)
        upper, cap = np.abs(segment - (rings.shape[1] - 2) / 2) < 2, np.minimum(station, len(rings) - 2 - station)
        choices = [(cap == 0) | ((cap < 4) & ~upper), upper]
        xy, zy = np.dstack([x, -y]), np.dstack([z, -y])
        end_uv = np.where(z[..., None] > 0, self.front.to_uv(xy), self.rear.to_uv(xy))
        uv = np.select([c[:, None, None] for c in choices], [end_uv, self.top.to_uv(np.dstack([z, x]))], self.side.to_uv(zy))
        return replace(shell, uv=uv)

    def make_wheels(self, axles: tuple[float, ...]) -> list[Mesh]:
        """Return a pair of wheels at each z position in `axles`."""
        angles = np.linspace(0, 2 * np.pi, 15)
        profile = np.array([(-0.24, 0), (-0.24, 1), (-0.03, 1), (0.005, 0.88), (0.0, 0.66), (0.0, 0.0)])
        y, z = profile[:, 1:] * np.cos(angles), profile[:, 1:] * np.sin(angles)
        rings = np.dstack([profile[:, :1] + self.half + 0 * y, self.radius * (y - 1), self.radius * z])
        wheel = make_loft(rings, self.texture)
        uv = self.wheel.to_uv(wheel.points[..., 1:] / self.radius + (1, 0))
        uv[: 2 * (len(angles) - 1)] = self.wheel.to_uv(np.array([0.95, 0]))
        wheel = replace(wheel, uv=uv)
        return [wheel.apply_transform(np.diag([side, 1, 1]), np.array([0, 0, axle])) for side in (-1, 1) for axle in axles]

    def make_mirrors(self) -> list[Mesh]:
        """Return the door mirrors."""
        dark, z = np.tile(self.wheel.to_uv(np.array([0.95, 0])), 2), self.cabin[3] - 0.38
        low, high = (self.half * 0.88, -self.belt - 0.13, z), (self.half + 0.09, -self.belt - 0.02, z + 0.08)
        mirror = make_cuboid(low, high, self.texture, [dark] * 3)
        return [mirror, mirror.apply_transform(np.diag([-1, 1, 1]), np.zeros(3))]

    def _get_beltline(self, z: float) -> float:
        positions = (-self.end, 0.06 - self.end, self.cabin[0] + 0.1, self.cabin[3], self.end - 0.2, self.end)
        heights = (self.belt * 0.9, self.belt, self.belt * 1.04, self.belt, self.nose * 1.06, self.nose * 0.88)
        return float(np.interp(z, np.maximum.accumulate(positions), heights))

    def _get_roof_fraction(self, z: float) -> float:
        """Return the cabin's height fraction at `z`: 0 over the hood and the boot, 1 at the top of the roof."""
        positions = np.insert(self.cabin, 2, self.cabin[1:3].mean())
        return float(np.interp(z, positions, (0, 0.93, 1, 0.92, 0)))

    def _make_section(self, z: float) -> np.ndarray:
        """Return the (K, 3) cross-section at `z`, from the bottom centre up the right side and over the roof."""
        inset, beltline, cabin = self.end - abs(z), self._get_beltline(z), self._get_roof_fraction(z)
        half = self.half * np.interp(inset, (0, 0.03, 0.1, 0.25, 0.8), (0.62, 0.78, 0.89, 0.96, 0.99))
        floor, top = self.floor * np.interp(inset, (0, 0.6), (1.5, 1)), beltline + cabin * (self.height - beltline)
        edge = 0.91 - 0.17 * cabin
        x = half * np.array([0, 0.9, 0.97, 1, 0.99, 0.94, edge, edge - 0.1, 0.35, 0])
        heights = [
            floor,
            floor,
            floor + 0.06,
            0.6 * beltline,
            beltline - 0.17,
            beltline - 0.06,
            top - 0.05,
            top - 0.02,
            top - 0.004,
            top,
        ]
        right = np.c_[x, np.negative(heights), np.full(len(heights), z)]
        return np.delete(np.vstack([right, right[-2::-1] * (-1, 1, 1)]), [8, 10], axis=0)

    def _paint_side(self) -> None:
        side, (a, b, c, d), belt = self.side, self.cabin, self.belt - 0.03
        top, middle = 0.93 * self.height - 0.03, 0.45 * b + 0.55 * c
        window = np.array([(a + 0.38, belt + 0.07), (b + 0.18, top), (middle, top + 0.03), (c - 0.04, top), (d - 0.16, belt)])
        side.fill_polygon(window + 0.02 * np.sign(window - window.mean(axis=0)), CHROME if self.rng.random() < 0.3 else TRIM)
        side.fill_polygon(window, GLASS)
        for z in (b + 0.45, middle + 0.15, d - 0.12):
            side.fill_rectangle(z - 0.004, belt, z + 0.004, self.floor + 0.08, TRIM)
        for z in (b + 0.45, middle + 0.15):
            side.fill_rectangle(z - 0.04, belt + 0.03, z + 0.04, top, TRIM)
            side.fill_ellipse((z + 0.17, belt - 0.11), (0.09, 0.018), TRIM if self.rng.random() < 0.5 else CHROME, 0.5)
        side.fill_rectangle(-self.end, self.floor + self.rng.uniform(0.03, 0.13), self.end, 0, TRIM)
        if self.rng.random() < 0.4:
            side.fill_rectangle(-0.45 * self.end, 0.52 * belt, 0.45 * self.end, 0.52 * belt + 0.04, TRIM)
        for z in self.axles:
            side.fill_ellipse((z, self.radius), (1.2 * self.radius,) * 2, SHADOW)
        side.fill_ellipse((self.end - 0.2, self.nose - 0.07), (0.22, 0.055), CHROME)
        side.fill_ellipse((0.15 - self.end, belt - 0.11), (0.22, 0.06), (25, 20, 150, 200))

    def _paint_top(self) -> None:
        (a, b, c, d), base_half, top_half = self.cabin, 0.78 * self.half, 0.62 * self.half
        for low, high in ((a + 0.12 * (b - a), b - 0.1 * (b - a)), (d - 0.02, c + 0.03)):
            self.top.fill_polygon([(low, -base_half), (low, base_half), (high, top_half), (high, -top_half)], GLASS)
        self.top.fill_rectangle(d - 0.04, -base_half, d + 0.05, base_half, TRIM)
        for x in (-top_half, top_half):
            self.top.fill_rectangle(b, x - 0.008, c, x + 0.008, TRIM)
        if self.rng.random() < 0.25:
            self.top.fill_rectangle(c - 0.6, -0.35, c - 0.15, 0.35, GLASS)

    def _paint_front(self) -> None:
        front, half, level, uniform = self.front, self.half, self.nose * 0.88 - 0.1, self.rng.uniform
        grille = np.array([uniform(0.35, 0.52) * half, uniform(0.05, 0.1)])
        front.fill_ellipse((0, level - 0.02), grille + 0.015, CHROME if uniform() < 0.5 else TRIM, 0.4)
        front.fill_ellipse((0, level - 0.02), grille, SHADOW, 0.4)
        front.fill_ellipse((0, level - 0.01), (0.045, 0.045), CHROME)
        front.fill_ellipse((0, 1.5 * self.floor + 0.07), (uniform(0.45, 0.8) * half, uniform(0.04, 0.08)), SHADOW, 0.4)
        radii = np.array([uniform(0.17, 0.24) * half, uniform(0.05, 0.075)])
        for side in (-1, 1):
            front.fill_ellipse((side * 0.76 * half, level + 0.03), radii + 0.012, TRIM, 0.6)
            front.fill_ellipse((side * 0.76 * half, level + 0.03), radii, (165, 160, 155, 255), 0.6)
            front.fill_ellipse((side * 0.72 * half, level + 0.03), (0.05, 0.04), (255, 255, 255, 255))
            front.fill_ellipse((side * 0.78 * half, 1.5 * self.floor + 0.08), (0.08, 0.04), TRIM, 0.6)
        front.fill_rectangle(-half, 1.5 * self.floor, half, 0, TRIM)
        paint_plate(front, level - 0.2, self.rng)

    def _paint_rear(self) -> None:
        rear, half, level, uniform = self.rear, self.half, 0.9 * self.belt - 0.1, self.rng.uniform
        rear.fill_rectangle(-half, 1.5 * self.floor + uniform(0.04, 0.2), half, 0, TRIM)
        rear.fill_rectangle(-half, 0.58 * self.belt, half, 0.58 * self.belt + 0.008, TRIM)
        radii, red = np.array([uniform(0.14, 0.3) * half, uniform(0.055, 0.11)]), (22, 18, uniform(120, 220), 170)
        for side in (-1, 1):
            centre = (side * (0.98 * half - radii[0]), level + 0.02)
            rear.fill_ellipse(centre, radii + 0.01, TRIM, 0.5)
            rear.fill_ellipse(centre, radii, red, 0.5)
            rear.fill_ellipse(centre, radii * (0.6, 0.2), (170, 175, 210, 200), 0.5)
        rear.fill_ellipse((0, level + 0.06), (0.04, 0.035), CHROME)
        paint_plate(rear, level - 0.09 if uniform() < 0.6 else 0.48 * self.belt, self.rng)

    def _paint_wheel(self) -> None:
        metal = (*[self.rng.uniform(110, 215)] * 3, 90)
        self.wheel.fill_rectangle(-1, -1, 1, 1, (24, 24, 24, 0))
        self.wheel.fill_ellipse((0, 0), (0.68, 0.68), metal)
        spokes = self.rng.integers(5, 10)
        for angle in 2 * np.pi * np.arange(spokes) / spokes:
            angles, radii = angle + np.array([0, -2, 0, 2]) / spokes, np.array([[0.18], [0.58], [0.62], [0.58]])
            self.wheel.fill_polygon(radii * np.c_[np.cos(angles), np.sin(angles)], SHADOW)


def paint_plate(painter: TexturePainter, height_m: float, rng: np.random.Generator) -> None:
    """Paint a number plate at `height_m` with `painter`, with bars for characters."""
    painter.fill_rectangle(-0.275, height_m - 0.068, 0.275, height_m + 0.068, TRIM)
    painter.fill_rectangle(
        -0.26, height_m - 0.055, 0.26, height_m + 0.055, (240, 240, 240, 0) if rng.random() < 0.8 else (40, 205, 235, 0)
    )
    for x in np.delete(np.linspace(-0.2, 0.2, 8), rng.integers(2, 5)):
        painter.fill_rectangle(x - 0.012, height_m - 0.03, x + 0.012, height_m + 0.03, (60, 60, 60, 0))


def _make_cargo_box(size_m: tuple[float, float, float], rng: np.random.Generator) -> Mesh:
    """Return a truck's cargo box and the chassis under it."""
    length, width, height = size_m
    half, floor = width / 2, 0.33 * height
    bgra = modulate_colour(PAINTS[rng.choice([0, 1, 2, 9])], make_noise(rng, 256, 0.7), 0.03)
    side, rear = TexturePainter(bgra, SIDE, (0, 0, 1, 1)), TexturePainter(bgra, REAR, (-half, height, half, 0.45))
    side.fill_rectangle(0, 0.93, 1, 1, TRIM)
    side.fill_ellipse(rng.uniform(0.35, 0.6, 2), rng.uniform(0.1, 0.3, 2), (*rng.uniform(20, 200, 3), 0), 0.3)
    for x in np.array([-0.97, -0.35, 0, 0.35, 0.97]) * half:
        rear.fill_rectangle(x - 0.015, height, x + 0.015, floor, (110, 110, 110, 60))
    rear.fill_rectangle(-half, floor + 0.06, half, 0, TRIM)
    for x in (-0.8 * half, 0.8 * half):
        rear.fill_ellipse((x, 0.75), (0.17, 0.06), (22, 18, 200, 170), 0.4)
    paint_plate(rear, 0.72, rng)
    texture, front = Texture(bgra), length / 2 - CAB_LENGTH_M - 0.05
    seam, dark = rear.to_uv(np.array([0, floor]))[1], np.tile(rear.to_uv(np.array([-0.4 * half, 0.55])), 2)
    box = make_cuboid((-half, -height, -length / 2), (half, -floor, front), texture, [(*REAR[:3], seam), SIDE, TOP])
    low, high = (-0.9 * half, -floor, 0.05 - length / 2), (0.9 * half, -0.45, front + 0.3)
    return merge_meshes([box, make_cuboid(low, high, texture, [(REAR[0], seam, *REAR[2:]), dark, dark])])
