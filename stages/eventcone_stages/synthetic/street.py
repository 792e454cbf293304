"""Static scenery: road, verges, houses, trees and sky, all textured so that features can be tracked."""

import cv2
import numpy as np

from eventcone_stages.geometry.cuboids import make_yaw_rotation
from eventcone_stages.synthetic.meshes import (
    Mesh,
    Texture,
    TexturePainter,
    make_cuboid,
    make_noise,
    make_quad,
    merge_meshes,
    modulate_colour,
    to_triangles,
)
from eventcone_stages.synthetic.raster import Lighting

LANE_M = 3.5
LEFT_M, RIGHT_M = -11.0, 7.5
"""The paved width, from left to right: pavement, parking, oncoming lane, ego lane, parking, pavement."""
KERBS_M = (-7.6, 4.1)
TILE_M = 18.0
"""The length of road after which its texture repeats: two dashes and their gaps."""
EXTENSION_M = 160.0
"""The length of street beyond each end of the route."""
STEP_M = 2.0
WALL_COLOURS = ((175, 200, 215), (95, 115, 165), (205, 210, 210), (140, 175, 205), (150, 150, 150), (110, 135, 175))


def make_lighting(rng: np.random.Generator) -> Lighting:
    """Draw a lighting from `rng`, from overcast to direct sun."""
    azimuth, elevation, clearness = rng.uniform(0, 2 * np.pi), rng.uniform(0.6, 1.15), rng.uniform(0.15, 1)
    sun = np.array([np.cos(elevation) * np.sin(azimuth), -np.sin(elevation), np.cos(elevation) * np.cos(azimuth)])
    return Lighting(sun, 0.65 * clearness, 0.98 - 0.33 * clearness, (240, 228 - 10 * clearness, 222 - 25 * clearness))


def make_centreline(path: np.ndarray) -> np.ndarray:
    """Return (N, 3) x, z and heading every `STEP_M` along the (M, 5) route states `path`, extended at both ends."""
    path = path[np.unique(np.maximum.accumulate(path[:, 4]), return_index=True)[1]]
    distances = np.arange(path[0, 4] - EXTENSION_M, path[-1, 4] + EXTENSION_M, STEP_M)
    x, z, heading = (np.interp(distances, path[:, 4], column) for column in (path[:, 0], path[:, 1], np.unwrap(path[:, 2])))
    overshoot = distances - distances.clip(path[0, 4], path[-1, 4])
    return np.c_[x + overshoot * np.sin(heading), z + overshoot * np.cos(heading), heading]


def make_ground(line: np.ndarray, rng: np.random.Generator) -> list[Mesh]:
    """Return the meshes of the road along the centreline `line` and of the grass around it."""
    bends = np.flatnonzero(np.abs(np.diff(line[:, 2], 1)) > 1e-6)
    rows = np.unique(np.r_[0, bends, bends + 1, len(line) - 1])
    fractions = np.linspace(0, 1, 9 if len(bends) else 2)  # on a bend, wide triangles would make the markings zigzag
    offsets = make_yaw_rotation(line[rows, 2])[:, None, :, 0] * (LEFT_M + (RIGHT_M - LEFT_M) * fractions[:, None])
    points = to_triangles(np.insert(line[rows, :2], 1, 0, axis=1)[:, None] + offsets)
    uv = to_triangles(np.dstack(np.meshgrid(fractions, rows * STEP_M / TILE_M)))
    road = Mesh(points, np.zeros_like(points) - (0, 1, 0), uv, _make_road_texture(rng))
    grass = Texture(modulate_colour((62, 118, 96), make_noise(rng, 512, 1.1), 0.2))
    x, z, size = *line[len(line) // 2, :2], 3000 + STEP_M * len(line)
    field = make_quad((x - size, 0, z + size), (2 * size, 0, 0), (0, 0, -2 * size), grass, (0, 0, size / 8, size / 8))
    return [road, field]


def make_sky(light: Lighting, rng: np.random.Generator) -> Mesh:
    """Return a skybox of clouds and distant hills for `light`, to be kept centred on the camera."""
    up = np.linspace(1, 0, 256)[:, None, None]
    blue = light.sky + (np.array([225, 160, 110]) - light.sky) * np.sqrt(up) * light.direct / 0.65
    cloud = (0.5 * make_noise(rng, 256, 0.62)[np.arange(256) * 3 % 256]).clip(0, 1)[..., None] * (1 - up)
    image = blue + (248 - blue) * cloud
    hills = up[..., 0] < 0.035 + 0.008 * make_noise(rng, 256, 0.7)[0]
    image[hills] = 0.55 * np.array(light.sky) + (35, 45, 35)
    wall, far = (0, 0.004, 1, 0.996), 8000.0
    texture = Texture(modulate_colour(image, np.zeros((256, 256)), 0), "glowing")
    return make_cuboid((-far, -far, -far), (far, 100, far), texture, [wall, wall, (0, 0.004, 0, 0.004)])


def make_scenery(line: np.ndarray, reserved: np.ndarray, rng: np.random.Generator) -> list[Mesh]:
    """Return houses, trees and lamp posts on both sides of `line`, clear of it and the (N, 2) `reserved` positions."""
    facades, foliage = [_make_facade_texture(rng) for _ in range(4)], [_make_tree_texture(rng) for _ in range(2)]
    steel = Texture(modulate_colour((120, 120, 118), make_noise(rng, 8), 0.05))
    occupied, meshes = np.vstack([reserved, line[:, :2]]), []

    def add_mesh(mesh: Mesh, row: int, across_m: float, margin_m: float) -> None:
        rotation = make_yaw_rotation(line[row, 2])
        centre = np.insert(line[row, :2], 1, 0) + across_m * rotation[:, 0]
        is_within = np.abs((occupied - centre[::2]) @ rotation[::2, ::2]) < mesh.points.max(axis=(0, 1))[::2] + margin_m
        if not is_within.all(axis=1).any():
            meshes.append(mesh.apply_transform(rotation, centre))

    for side, edge in ((-1, LEFT_M), (1, RIGHT_M)):
        for row in range(0, len(line), 8):
            if rng.random() < 0.8:
                add_mesh(_make_house(facades[rng.integers(4)], rng), row, edge + side * rng.uniform(8.5, 11), 3.0)
            if rng.random() < 0.8:
                tree = _make_cross_billboard(foliage[rng.integers(2)], rng.uniform(5, 9))
                add_mesh(tree, min(row + 4, len(line) - 1), edge + side * rng.uniform(1, 4), -1.0)
            if row % 16 == 0:
                post = make_cuboid((-0.06, -6, -0.06), (0.06, 0, 0.06), steel, [(0, 0, 1, 1)] * 3)
                add_mesh(post, min(row + 2, len(line) - 1), edge - side * 0.3, 0.6)
    return meshes


def _make_road_texture(rng: np.random.Generator) -> Texture:
    bgr = np.full((1024, 1024, 3), rng.uniform(88, 125) * np.array([1.02, 1, 0.99]), np.uint8)
    painter = TexturePainter(bgr, (0, 0, 1, 1), (LEFT_M, 0, RIGHT_M, TILE_M))
    for _ in range(40):
        centre, radii = rng.uniform((KERBS_M[0], 1), (KERBS_M[1], TILE_M - 1)), rng.uniform(0.04, (0.25, 0.6))
        painter.fill_ellipse(centre, radii, bgr[0, 0] * rng.uniform(0.8, 1.12), rng.uniform(0.3, 1.2))
    for edge, kerb in zip((LEFT_M, RIGHT_M), KERBS_M, strict=True):
        painter.fill_rectangle(edge, 0, kerb, TILE_M, (146, 152, 158))
        for z in np.arange(0, TILE_M, 0.75):
            painter.fill_rectangle(edge, z, kerb, z + 0.005, (120, 125, 130))
        for x in np.linspace(edge, kerb, 5).tolist():
            painter.fill_rectangle(x, 0, x + 0.005, TILE_M, (120, 125, 130))
        painter.fill_rectangle(kerb - 0.1, 0, kerb + 0.1, TILE_M, (70, 72, 74))
        painter.fill_rectangle(kerb, 0, kerb + 0.18 * np.sign(edge), TILE_M, (178, 180, 182))
    for x, start, end in ((-0.5, 1, 4), (-0.5, 10, 13), (0.5, 0, TILE_M), (-1.5, 0, TILE_M)):
        painter.fill_rectangle(x * LANE_M - 0.05, start, x * LANE_M + 0.05, end, (215, 218, 218))
    return Texture(modulate_colour(bgr, make_noise(rng, 1024, 1.08), 0.1))


def _make_facade_texture(rng: np.random.Generator) -> Texture:
    """Return a texture of four storeys and four bays, with a different random pattern in each window."""
    bgra = modulate_colour(WALL_COLOURS[rng.integers(len(WALL_COLOURS))], make_noise(rng, 512, 1.0), 0.06)
    painter, (half, half_height) = (TexturePainter(bgra, (0, 0, 1, 1), (0, 0, 4, 4)), rng.uniform((0.16, 0.2), (0.3, 0.28)))
    for x, y in np.ndindex(4, 4):
        left, right, top, bottom = x + 0.5 - half, x + 0.5 + half, y + 0.45 - half_height, y + 0.45 + half_height
        painter.fill_rectangle(left - 0.025, top - 0.025, right + 0.025, bottom + 0.04, (225, 228, 230, 0))
        painter.fill_rectangle(left, top, right, bottom, (*rng.uniform(25, 70) * np.array([1.15, 1, 0.9]), 160))
        painter.fill_rectangle(
            left, top, right, top + rng.uniform(0, 1.2) * half_height, (*rng.uniform(120, 190) * np.ones(3), 60)
        )
        painter.fill_rectangle(x + 0.494, top, x + 0.506, bottom, (225, 228, 230, 0))
        painter.fill_rectangle(x, y + 0.97, x + 1, y + 0.98, (105, 110, 115, 0))
    return Texture(bgra)


def _make_house(facade: Texture, rng: np.random.Generator) -> Mesh:
    storeys, bays, (u, v) = rng.integers(2, 5), rng.integers(4, 6), rng.integers(4, size=2) / 4
    patches = [(u, v, u + count / 4, v + storeys / 4) for count in (3, bays)]
    return make_cuboid((-4.5, -3.0 * storeys, -1.4 * bays), (4.5, 0, 1.4 * bays), facade, [*patches, (0, 0, 0.03, 0.03)])


def _make_tree_texture(rng: np.random.Generator) -> Texture:
    x, y = np.meshgrid(*[np.linspace(-1, 1, 256)] * 2)
    clumps = make_noise(rng, 256, 1.0)
    crown = np.hypot(x / 0.8, (y + 0.27) / 0.6) + 0.13 * clumps < 0.95
    trunk = (np.abs(x) < 0.035 + 0.015 * y) & (y > 0)
    colours = np.where((trunk & ~crown)[..., None], (48, 60, 72), rng.uniform(0.85, 1.15) * np.array([48, 98, 74]))
    bgra = modulate_colour(colours, make_noise(rng, 256, 1.15) - 0.6 * clumps - 1.5 * y * crown, 0.22)
    bgra[..., 3] = cv2.blur(255 * (crown | trunk).astype(np.uint8), (2, 2))
    return Texture(bgra, "cutout")


def _make_cross_billboard(foliage: Texture, height_m: float) -> Mesh:
    half, patch = 0.4 * height_m, (0, 0.01, 1, 0.99)
    quad = make_quad((-half, -height_m, 0), (2 * half, 0, 0), (0, height_m, 0), foliage, patch)
    return merge_meshes([quad, quad.apply_transform(make_yaw_rotation(np.pi / 2), np.zeros(3))])
